import { LARGE_BODY_BYTES } from '../../json/limits.ts'

/** A shorter body comes in one chunk, which is used as it is. */
const MIN_BYTES = 64 * 1024
const MAX_IDLE_BYTES = 32 * 1024 * 1024

/** Memory for request bodies, used again. V8 answers a new buffer for each with major collections. */
export class BufferPool {
  /** By their length, which is a power of two. */
  readonly #idle = new Map<number, Buffer[]>()
  #idleBytes = 0

  /** A buffer of at least this length, with another body's bytes still in it. Undefined for a length that is not pooled. */
  take(bytes: number): Buffer | undefined {
    if (bytes <= MIN_BYTES || bytes > LARGE_BODY_BYTES) return undefined
    const length = 2 ** Math.ceil(Math.log2(bytes))
    const idle = this.#idle.get(length)?.pop()
    if (idle) this.#idleBytes -= length
    return idle ?? Buffer.allocUnsafeSlow(length)
  }

  give(buffer: Buffer): void {
    const { length } = buffer
    if (this.#idleBytes + length > MAX_IDLE_BYTES) return
    this.#idleBytes += length
    const idle = this.#idle.get(length) ?? []
    this.#idle.set(length, idle)
    idle.push(buffer)
  }
}
