import { CachemeterError } from '../../errors.ts'
import { bodyTooLarge, MAX_BODY_BYTES } from '../../json/limits.ts'
import { type ReplySummary, ReplyUsageReader } from './reply-reader.ts'
import type { StreamWatcher } from './watch-stream.ts'

/** The memory that all calls in progress may hold together. */
export class Allowance {
  #left: number

  constructor(bytes: number) {
    this.#left = bytes
  }

  /** Takes bytes, or gives them back if negative. */
  take(bytes: number): void {
    if (bytes > 0 && bytes > this.#left) {
      throw new CachemeterError(
        'limit_exceeded',
        'the calls in progress use all of their share of maxMemoryBytes: raise that setting',
      )
    }
    this.#left -= bytes
  }
}

/** What becomes of an exchange. Each returns at once and does its work later. */
export interface Steps {
  sent(body: Uint8Array | string): void
  answered(): void
  /** `reply` is left out for a call that failed. The exchange's memory stays taken until `release` is called. */
  ended(reply: ReplySummary | undefined, release: () => void): void
  fault(error: unknown): void
}

/** What a call holds besides its text: a sample of its output, and bookkeeping. */
const OVERHEAD_BYTES = 16 * 1024

/** One request and its reply as they pass. No method throws or waits, whatever the order of the calls. */
export class Exchange {
  readonly #steps: Steps
  readonly #allowance: Allowance
  #chunks: Uint8Array[] = []
  #requestBytes = 0
  #taken = 0
  #reader: ReplyUsageReader | undefined = new ReplyUsageReader()
  #sent = false
  #answered = false
  /** Set once the reply is over. */
  #outcome: ReplySummary | undefined
  #closed = false

  constructor(steps: Steps, allowance: Allowance) {
    this.#steps = steps
    this.#allowance = allowance
  }

  /** For a request whose body comes in pieces. */
  readonly request: StreamWatcher = {
    feed: (bytes) =>
      this.#guard(() => {
        if (this.#sent) return
        this.#holdRequest(bytes.byteLength)
        this.#chunks.push(new Uint8Array(bytes))
      }),
    end: (whole) =>
      this.#guard(() => {
        if (this.#sent) return
        if (whole) this.#send(Buffer.concat(this.#chunks.splice(0)))
        else this.#close(undefined)
      }),
  }

  readonly reply: StreamWatcher = {
    feed: (bytes) =>
      this.#readReply((reader) => {
        reader.feed(bytes)
        if (reader.held > MAX_BODY_BYTES) throw bodyTooLarge('reply')
        this.#hold(reader.held)
      }),
    end: (whole) =>
      this.#guard(() => {
        if (this.#outcome !== undefined) return
        this.#readReply((reader) => {
          this.#outcome = reader.finish(whole)
        })
        this.#outcome ??= new ReplyUsageReader().finish(false)
        this.#reader = undefined
        this.#advance()
      }),
  }

  /** Whether it has nothing more to learn. */
  get closed(): boolean {
    return this.#closed
  }

  /** Whether its request is known already, as one without a body is. */
  get sent(): boolean {
    return this.#sent
  }

  /** For a request whose body is text. */
  sendText(body: string): void {
    this.#guard(() => {
      this.#holdRequest(body.length)
      this.#send(body)
    })
  }

  /** The provider has accepted the request and begun its reply. */
  answered(): void {
    this.#guard(() => {
      this.#answered = true
      if (this.#sent) this.#steps.answered()
    })
  }

  /** The provider refused the request, or was not reached. */
  failed(): void {
    this.#guard(() => this.#close(undefined))
  }

  /** Gives up on metering this call. */
  abandon(error: unknown): void {
    this.#guard(() => {
      throw error
    })
  }

  #holdRequest(bytes: number): void {
    this.#requestBytes += bytes
    if (this.#requestBytes > MAX_BODY_BYTES) throw bodyTooLarge()
    this.#hold(this.#reader?.held ?? 0)
  }

  #hold(replyBytes: number): void {
    const needed = OVERHEAD_BYTES + this.#requestBytes + replyBytes
    this.#allowance.take(needed - this.#taken)
    this.#taken = needed
  }

  #send(body: Uint8Array | string): void {
    this.#sent = true
    this.#steps.sent(body)
    if (this.#answered) this.#steps.answered()
    this.#advance()
  }

  /** A reply that cannot be read still leaves a request to meter, by our own count. */
  #readReply(read: (reader: ReplyUsageReader) => void): void {
    try {
      if (this.#reader) read(this.#reader)
    } catch (error) {
      this.#reader = undefined
      this.#steps.fault(error)
    }
  }

  #advance(): void {
    if (this.#sent && this.#outcome) this.#close(this.#outcome.failed ? undefined : this.#outcome)
  }

  #close(reply: ReplySummary | undefined): void {
    this.#closed = true
    this.#chunks = []
    this.#reader = undefined
    this.#steps.ended(reply, () => this.#allowance.take(-this.#taken))
  }

  #guard(work: () => void): void {
    if (this.#closed) return
    try {
      work()
    } catch (error) {
      this.#steps.fault(error)
      if (!this.#closed) this.#close(undefined)
    }
  }
}
