import type { IncomingMessage, ServerResponse } from 'node:http'
import { CachemeterError } from '../errors.ts'
import { bodyTooLarge, LARGE_BODY_BYTES, MAX_BODY_BYTES } from '../json/limits.ts'
import { SLICE_LENGTH } from '../native/time-slices.ts'
import { AbortFlag } from '../upstream/abort-flag.ts'
import { clientLeft } from '../upstream/transport.ts'
import { type Decoder, decoderFor, decompress } from './decompress.ts'

export interface HasHeaders {
  header(name: string): string | undefined
  readonly headers: Headers
}

/** A request, from `node:http` or as a `Request`. */
export interface Client extends HasHeaders {
  readonly signal: AbortFlag
  /** The body, decompressed. */
  body(intake?: Intake): Promise<Buffer>
}

/** The terms on which a body is read. */
export interface Intake {
  readonly maxBytes: number
  readonly timeoutMs: number | undefined
  /** Gives a promise if a body of this length has to wait for room. */
  expect(bytes: number, signal: AbortFlag): Promise<void> | undefined
  /** Throws if there is no room for a body to come to this length. */
  grow(bytes: number): void
}

const UNSHARED: Intake = { maxBytes: MAX_BODY_BYTES, timeoutMs: undefined, expect: () => undefined, grow: () => {} }

export function headersOf({ headers }: Request): HasHeaders {
  return { headers, header: (name) => headers.get(name) ?? undefined }
}

/** A body's chunks, within its limits. */
class Collector {
  readonly #intake: Intake
  readonly #chunks: Uint8Array[] = []
  /** For a large body of a known length. Joining its chunks at the end would hold the event loop, and twice the memory. */
  #whole: Buffer | undefined
  #length = 0

  constructor(intake: Intake, announced = 0) {
    this.#intake = intake
    if (announced > LARGE_BODY_BYTES) this.#whole = Buffer.allocUnsafeSlow(announced)
  }

  get isLarge(): boolean {
    return this.#length > LARGE_BODY_BYTES
  }

  add(chunk: Uint8Array): void {
    const start = this.#length
    this.#length += chunk.length
    if (this.#length > this.#intake.maxBytes) throw bodyTooLarge('body', this.#intake.maxBytes)
    this.#intake.grow(this.#length)
    if (this.#whole && this.#length <= this.#whole.length) this.#whole.set(chunk, start)
    else this.#chunks.push(...this.#takeWhole(start), chunk)
  }

  join(): Buffer {
    const chunks = [...this.#takeWhole(this.#length), ...this.#chunks.splice(0)]
    return chunks.length === 1 && chunks[0] instanceof Buffer ? chunks[0] : Buffer.concat(chunks, this.#length)
  }

  #takeWhole(length: number): Buffer[] {
    const whole = this.#whole
    this.#whole = undefined
    return whole ? [whole.subarray(0, length)] : []
  }
}

/** Refuses a body by its headers, before any of it is read. Otherwise it calls `receive` once there is room. */
async function readBody(
  client: Client,
  intake: Intake,
  receive: (collector: Collector) => Promise<Buffer>,
): Promise<Buffer> {
  const length = Number(client.header('content-length')) || 0
  if (length > intake.maxBytes) throw bodyTooLarge('body', intake.maxBytes)
  const decoder = decoderFor(client.header('content-encoding'))
  const waiting = intake.expect(Math.max(0, length), client.signal)
  if (waiting) await waiting
  const body = await receive(new Collector(intake, length))
  return decoder ? expand(decoder, body, intake) : body
}

async function expand(decoder: Decoder, body: Buffer, intake: Intake): Promise<Buffer> {
  const collector = new Collector(intake)
  for await (const chunk of decompress(decoder, body)) collector.add(chunk)
  return collector.join()
}

function startDeadline({ timeoutMs }: Intake, fail: (error: Error) => void): NodeJS.Timeout | undefined {
  if (timeoutMs === undefined) return undefined
  const late = (): void =>
    fail(new CachemeterError('upload_timeout', `the body did not arrive within ${timeoutMs / 1000} seconds`))
  return setTimeout(late, timeoutMs)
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

  body(intake: Intake = UNSHARED): Promise<Buffer> {
    return readBody(this, intake, (collector) => this.#receive(intake, collector))
  }

  async #receive(intake: Intake, collector: Collector): Promise<Buffer> {
    const reader = this.#request.body?.getReader()
    let late: Error | undefined
    // Letting go fails the read that waits. Cancelling would close the connection that the refusal has to go out on.
    const timer = startDeadline(intake, (error) => {
      late = error
      reader?.releaseLock()
    })
    try {
      for (let next = await reader?.read(); next?.value; next = await reader?.read()) collector.add(next.value)
      return collector.join()
    } catch (error) {
      throw this.signal.aborted ? clientLeft() : (late ?? error)
    } finally {
      clearTimeout(timer)
      reader?.releaseLock()
    }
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

  body(intake: Intake = UNSHARED): Promise<Buffer> {
    return readBody(this, intake, (collector) => this.#receive(intake, collector))
  }

  #receive(intake: Intake, collector: Collector): Promise<Buffer> {
    const request = this.#request
    return new Promise((resolve, reject) => {
      if (request.readableEnded) {
        throw new CachemeterError('invalid_config', 'the body was read already: mount the gateway before body parsers')
      }
      if (request.destroyed) throw clientLeft()
      let unpaused = 0
      const onData = (chunk: Uint8Array): void => {
        try {
          collector.add(chunk)
          unpaused += chunk.length
          if (unpaused < SLICE_LENGTH || !collector.isLarge) return
          // Node would read megabytes from each socket in one turn of the event loop.
          unpaused = 0
          request.pause()
          setImmediate(() => request.resume())
        } catch (error) {
          finish(error as Error)
        }
      }
      const onError = (): void => finish(clientLeft())
      // Left in place, the listeners would hold the body for as long as the reply lasts.
      const finish = (error?: Error): void => {
        clearTimeout(timer)
        request.off('data', onData).off('end', finish).off('error', onError)
        if (error) reject(error)
        else resolve(collector.join())
      }
      const timer = startDeadline(intake, finish)
      request.on('data', onData).on('end', finish).on('error', onError)
    })
  }
}
