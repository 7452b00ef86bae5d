import type { IncomingMessage, ServerResponse } from 'node:http'
import { CachemeterError } from '../errors.ts'
import { bodyTooLarge, MAX_BODY_BYTES } from '../prompt/limits.ts'
import { AbortFlag } from '../upstream/abort-flag.ts'
import { clientLeft } from '../upstream/relay/transport.ts'

export interface HasHeaders {
  header(name: string): string | undefined
  readonly headers: Headers
}

/** A request, from `node:http` or as a `Request`. */
export interface Client extends HasHeaders {
  readonly signal: AbortFlag
  body(): Promise<Buffer>
}

export function headersOf({ headers }: Request): HasHeaders {
  return { headers, header: (name) => headers.get(name) ?? undefined }
}

/** Refuses a body by its headers, before any of it is read. */
function checkBodyHeaders(client: HasHeaders): void {
  if (Number(client.header('content-length')) > MAX_BODY_BYTES) throw bodyTooLarge()
  const encoding = client.header('content-encoding')
  if (encoding && encoding.toLowerCase() !== 'identity') {
    throw new CachemeterError('unsupported', 'a compressed body (content-encoding) is not supported', { status: 415 })
  }
}

function join(chunks: readonly Uint8Array[], length: number): Buffer {
  return chunks.length === 1 && chunks[0] instanceof Buffer ? chunks[0] : Buffer.concat(chunks, length)
}

export class FetchClient implements Client {
  readonly signal: AbortFlag = new AbortFlag()
  /** Held whole, since a `Request` that has been collected no longer passes an abort on to its signal. */
  readonly #request: Request

  constructor(request: Request) {
    this.#request = request
    if (request.signal.aborted) this.signal.abort()
    else request.signal.addEventListener('abort', () => this.signal.abort(), { once: true })
  }

  get headers(): Headers {
    return this.#request.headers
  }

  header(name: string): string | undefined {
    return this.headers.get(name) ?? undefined
  }

  async body(): Promise<Buffer> {
    checkBodyHeaders(this)
    const chunks: Uint8Array[] = []
    let length = 0
    try {
      // Cancelling would close the connection that the refusal has to go out on.
      for await (const chunk of this.#request.body?.values({ preventCancel: true }) ?? []) {
        length += chunk.length
        if (length > MAX_BODY_BYTES) throw bodyTooLarge()
        chunks.push(chunk)
      }
    } catch (error) {
      throw this.signal.aborted ? clientLeft() : error
    }
    return join(chunks, length)
  }
}

export class NodeClient implements Client {
  readonly signal: AbortFlag = new AbortFlag()
  readonly #request: IncomingMessage

  constructor(request: IncomingMessage, response: ServerResponse) {
    this.#request = request
    response.on('close', () => response.writableFinished || this.signal.abort())
  }

  get headers(): Headers {
    return new Headers(Object.entries(this.#request.headers).map(([name, value]) => [name, String(value)]))
  }

  header(name: string): string | undefined {
    return this.#request.headers[name] as string | undefined
  }

  body(): Promise<Buffer> {
    const request = this.#request
    return new Promise((resolve, reject) => {
      checkBodyHeaders(this)
      if (request.readableEnded) {
        throw new CachemeterError('invalid_config', 'the body was read already: mount the gateway before body parsers')
      }
      if (request.destroyed) throw clientLeft()
      const chunks: Uint8Array[] = []
      let length = 0
      const onData = (chunk: Uint8Array): void => {
        length += chunk.length
        if (length > MAX_BODY_BYTES) finish(bodyTooLarge())
        else chunks.push(chunk)
      }
      const onError = (): void => finish(clientLeft())
      // Left in place, the listeners would hold the body for as long as the reply lasts. The rest of a body that is
      // too large is still read and dropped, since many clients look at no reply until they have sent it all.
      const finish = (error?: Error): void => {
        request.off('data', onData).off('end', finish).off('error', onError)
        if (error) reject(error)
        else resolve(join(chunks, length))
      }
      request.on('data', onData).on('end', finish).on('error', onError)
    })
  }
}
