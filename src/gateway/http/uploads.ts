import { LARGE_BODY_BYTES, MAX_BODY_BYTES } from '../../json/limits.ts'
import { FairQueue } from '../../native/fair-queue.ts'
import { WireError } from '../../protocols/errors.ts'
import { AbortFlag } from '../../upstream/abort-flag.ts'
import { clientLeft } from '../../upstream/transport.ts'
import { BufferPool } from './buffer-pool.ts'
import type { BodyLimits, Client } from './client.ts'

export const DEFAULT_INFLIGHT_BYTES: number = 8 * MAX_BODY_BYTES
const DEFAULT_UPLOAD_SECONDS = 60
const WAIT_MS = 10_000

/**
 * Bounds the bytes of the request bodies in progress. A tenant may hold half of what the others leave, so however many
 * fill their share, there is room for one more.
 */
export class Uploads {
  readonly timeoutMs: number
  readonly buffers: BufferPool = new BufferPool()
  readonly #maxBytes: number
  readonly #held = new Map<string, number>()
  readonly #waiting = new Set<() => void>()
  /** Reading a body takes several times its size, so large ones are read two at a time, and one for each tenant. */
  readonly #large = new FairQueue(2, 1)
  bytes = 0

  constructor(maxBytes: number = DEFAULT_INFLIGHT_BYTES, timeoutSeconds: number = DEFAULT_UPLOAD_SECONDS) {
    this.#maxBytes = maxBytes
    this.timeoutMs = timeoutSeconds * 1000
  }

  /** Reads a body and does `work` on it, for a route that needs the body no longer than that. */
  async read<T>(client: Client, tenant: string, work: (body: Buffer) => Promise<T>, maxBytes?: number): Promise<T> {
    const upload = new Upload(this, tenant, new AbortFlag(), maxBytes)
    try {
      const body = await client.body(upload)
      return await this.inTurn(tenant, body, () => work(body))
    } finally {
      upload.release()
    }
  }

  /** Runs the parsing and tokenizing of a body, a large one when it is its tenant's turn. */
  inTurn<T>(tenant: string, body: Buffer, work: () => Promise<T>): Promise<T> {
    return body.length > LARGE_BODY_BYTES ? this.#large.run(tenant, work) : work()
  }

  take(tenant: string, bytes: number): boolean {
    const held = this.#held.get(tenant) ?? 0
    if (held + bytes > (this.#maxBytes - (this.bytes - held)) / 2) return false
    this.#held.set(tenant, held + bytes)
    this.bytes += bytes
    return true
  }

  /** `take`, once there is room. The client's bytes wait in its socket meanwhile. */
  takeLater(tenant: string, bytes: number, signal: AbortFlag): Promise<void> {
    return new Promise((resolve, reject) => {
      const end = (settle: () => void): void => {
        clearTimeout(timer)
        this.#waiting.delete(retry)
        settle()
      }
      const retry = (): void => void (this.take(tenant, bytes) && end(resolve))
      const timer = setTimeout(() => end(() => reject(tooManyBytes())), WAIT_MS)
      this.#waiting.add(retry)
      signal.onAbort(() => end(() => reject(clientLeft())))
    })
  }

  give(tenant: string, bytes: number): void {
    const held = (this.#held.get(tenant) ?? 0) - bytes
    if (held === 0) this.#held.delete(tenant)
    else this.#held.set(tenant, held)
    this.bytes -= bytes
    for (const retry of this.#waiting) retry()
  }
}

/** One request's share of the bytes in flight. */
export class Upload implements BodyLimits {
  readonly timeoutMs: number
  readonly maxBytes: number
  readonly signal: AbortFlag
  /** Set by a caller that will `recycle` the body's memory. */
  pooled = false
  readonly #uploads: Uploads
  readonly #tenant: string
  #bytes = 0
  #buffer: Buffer | undefined

  constructor(uploads: Uploads, tenant: string, signal: AbortFlag, maxBytes: number = MAX_BODY_BYTES) {
    this.signal = signal
    this.#uploads = uploads
    this.#tenant = tenant
    this.timeoutMs = uploads.timeoutMs
    this.maxBytes = maxBytes
  }

  expect(bytes: number): Promise<void> | undefined {
    const taken = (): void => {
      this.#bytes = bytes
      if (this.signal.aborted) this.release()
    }
    if (this.#uploads.take(this.#tenant, bytes)) return void taken()
    return this.#uploads.takeLater(this.#tenant, bytes, this.signal).then(taken)
  }

  grow(bytes: number): void {
    this.signal.throwIfAborted()
    if (bytes <= this.#bytes) return
    if (!this.#uploads.take(this.#tenant, bytes - this.#bytes)) throw tooManyBytes()
    this.#bytes = bytes
  }

  borrow(bytes: number): Buffer | undefined {
    this.#buffer = this.pooled ? this.#uploads.buffers.take(bytes) : undefined
    return this.#buffer
  }

  /** Nothing may read the body after this, since another call's may take its place. */
  recycle(): void {
    if (this.#buffer) this.#uploads.buffers.give(this.#buffer)
    this.#buffer = undefined
  }

  release(): void {
    if (this.#bytes > 0) this.#uploads.give(this.#tenant, this.#bytes)
    this.#bytes = 0
  }
}

function tooManyBytes(): WireError {
  const problem = 'this tenant has too many large requests in progress: retry when one has finished'
  return new WireError('rate_limited', problem, { wireCode: 'rate_limit_exceeded', retryAfter: '2' })
}
