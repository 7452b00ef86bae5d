import type { IncomingMessage } from 'node:http'
import { CachemeterError } from '../../errors.ts'
import { bodyTooLarge, LARGE_BODY_BYTES } from '../../json/limits.ts'
import { SLICE_LENGTH } from '../../native/time-slices.ts'
import type { AbortFlag } from '../../upstream/abort-flag.ts'
import { clientLeft } from '../../upstream/transport.ts'
import { type Decoder, decoderFor, decompress } from './decompress.ts'

export interface HasHeaders {
  header(name: string): string | undefined
  readonly headers: Headers
}

/** A request, from `node:http` or as a `Request`. */
export interface Client extends HasHeaders {
  /** The body, decompressed. */
  body(limits: BodyLimits): Promise<Buffer>
}

/** The terms on which a body is read. */
export interface BodyLimits {
  readonly maxBytes: number
  readonly timeoutMs: number
  /** Aborted when the body is no longer wanted. */
  readonly signal: AbortFlag
  /** Gives a promise if a body of this length has to wait for room. */
  expect(bytes: number): Promise<void> | undefined
  /** Throws if there is no room for a body to come to this length. */
  grow(bytes: number): void
  /** Memory for a body of this length, if there is any to lend. */
  borrow(bytes: number): Buffer | undefined
}

export function headersOf({ headers }: Request): HasHeaders {
  return { headers, header: (name) => headers.get(name) ?? undefined }
}

/** A body's chunks, within its limits. */
class Collector {
  readonly #limits: BodyLimits
  readonly #chunks: Uint8Array[] = []
  /** For a long body of a known length. Joining its chunks at the end would hold the event loop, and twice the memory. */
  #whole: Buffer | undefined
  #length = 0

  constructor(limits: BodyLimits, announced = 0) {
    this.#limits = limits
    if (announced > 0)
      this.#whole = announced > LARGE_BODY_BYTES ? Buffer.allocUnsafeSlow(announced) : limits.borrow(announced)
  }

  get isLarge(): boolean {
    return this.#length > LARGE_BODY_BYTES
  }

  add(chunk: Uint8Array): void {
    const start = this.#length
    this.#length += chunk.length
    if (this.#length > this.#limits.maxBytes) throw bodyTooLarge('body', this.#limits.maxBytes)
    this.#limits.grow(this.#length)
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
  limits: BodyLimits,
  receive: (collector: Collector) => Promise<Buffer>,
): Promise<Buffer> {
  const length = Number(client.header('content-length')) || 0
  if (length > limits.maxBytes) throw bodyTooLarge('body', limits.maxBytes)
  const decoder = decoderFor(client.header('content-encoding'))
  limits.signal.throwIfAborted()
  const waiting = limits.expect(Math.max(0, length))
  if (waiting) await waiting
  limits.signal.throwIfAborted()
  const body = await receive(new Collector(limits, length))
  return decoder ? expand(decoder, body, limits) : body
}

async function expand(decoder: Decoder, body: Buffer, limits: BodyLimits): Promise<Buffer> {
  const collector = new Collector(limits)
  for await (const chunk of decompress(decoder, body)) collector.add(chunk)
  return collector.join()
}

/** Calls `fail` when the body is late or no longer wanted, unless the result has been called by then. */
function startDeadline({ timeoutMs, signal }: BodyLimits, fail: ((error: Error) => void) | undefined): () => void {
  const late = (): void =>
    fail?.(new CachemeterError('upload_timeout', `the body did not arrive within ${timeoutMs / 1000} seconds`))
  const timer = setTimeout(late, timeoutMs)
  signal.onAbort(() => fail?.(clientLeft()))
  return () => {
    clearTimeout(timer)
    fail = undefined
  }
}

export class FetchClient implements Client {
  readonly request: Request

  constructor(request: Request) {
    this.request = request
  }

  get headers(): Headers {
    return this.request.headers
  }

  header(name: string): string | undefined {
    return this.headers.get(name) ?? undefined
  }

  body(limits: BodyLimits): Promise<Buffer> {
    return readBody(this, limits, (collector) => this.#receive(limits, collector))
  }

  async #receive(limits: BodyLimits, collector: Collector): Promise<Buffer> {
    const reader = this.request.body?.getReader()
    let late: Error | undefined
    // Letting go fails the read that waits. Cancelling would close the connection that the refusal has to go out on.
    const stopDeadline = startDeadline(limits, (error) => {
      late = error
      reader?.releaseLock()
    })
    try {
      for (let next = await reader?.read(); next?.value; next = await reader?.read()) collector.add(next.value)
      return collector.join()
    } catch (error) {
      throw this.request.signal.aborted ? clientLeft() : (late ?? error)
    } finally {
      stopDeadline()
      reader?.releaseLock()
    }
  }
}

export class NodeClient implements Client {
  readonly #request: IncomingMessage

  constructor(request: IncomingMessage) {
    this.#request = request
  }

  get headers(): Headers {
    return new Headers(Object.entries(this.#request.headers).map(([name, value]) => [name, String(value)]))
  }

  header(name: string): string | undefined {
    return this.#request.headers[name] as string | undefined
  }

  body(limits: BodyLimits): Promise<Buffer> {
    return readBody(this, limits, (collector) => this.#receive(limits, collector))
  }

  #receive(limits: BodyLimits, collector: Collector): Promise<Buffer> {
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
        stopDeadline()
        request.off('data', onData).off('end', finish).off('error', onError)
        if (error) reject(error)
        else resolve(collector.join())
      }
      const stopDeadline = startDeadline(limits, finish)
      request.on('data', onData).on('end', finish).on('error', onError)
    })
  }
}
