import { write, writeSync } from 'node:fs'
import { isatty } from 'node:tty'

const MAX_BACKLOG_BYTES = 1024 * 1024
const RETRY_MS = 100

/**
 * Lines for standard output or error. Each is written at once if it can be, so that a crash loses none. Otherwise it
 * waits, and once too many do, it is dropped and counted.
 */
export class LogOutput {
  readonly #descriptor: number
  readonly #describeLoss: (lines: number) => string
  /** A terminal blocks while it is paused, so it is written from the thread pool. */
  readonly #isTerminal: boolean
  readonly #backlog: Buffer[] = []
  #bytes = 0
  #dropped = 0
  #waiting = false

  constructor(descriptor: 1 | 2, describeLoss: (lines: number) => string) {
    this.#descriptor = descriptor
    this.#describeLoss = describeLoss
    this.#isTerminal = isatty(descriptor)
    // Node makes a pipe non-blocking when its stream is first asked for.
    void process[descriptor === 1 ? 'stdout' : 'stderr']
  }

  write(line: string): void {
    if (this.#bytes > MAX_BACKLOG_BYTES) return void this.#dropped++
    const bytes = Buffer.from(this.#dropped > 0 ? this.#describeLoss(this.#dropped) + line : line)
    this.#dropped = 0
    this.#backlog.push(bytes)
    this.#bytes += bytes.length
    if (!this.#waiting) this.#flush()
  }

  #flush(): void {
    this.#waiting = false
    for (let first = this.#backlog[0]; first && !this.#waiting; first = this.#backlog[0]) {
      if (this.#isTerminal) this.#writeToTerminal(first)
      else {
        try {
          this.#advance(writeSync(this.#descriptor, first))
        } catch {
          this.#retryLater()
        }
      }
    }
  }

  #writeToTerminal(bytes: Buffer): void {
    this.#waiting = true
    write(this.#descriptor, bytes, (error, written) => {
      if (error) return this.#retryLater()
      this.#advance(written)
      this.#flush()
    })
  }

  #advance(written: number): void {
    const first = this.#backlog[0] as Buffer
    this.#bytes -= written
    if (written < first.length) this.#backlog[0] = first.subarray(written)
    else this.#backlog.shift()
  }

  /** A full pipe may be read again, and a full disk cleared. */
  #retryLater(): void {
    this.#waiting = true
    setTimeout(() => this.#flush(), RETRY_MS).unref()
  }
}
