import type { IncomingHttpHeaders } from 'node:http'
import type { Socket } from 'node:net'
import { type Dispatcher, errors } from 'undici'
import type { AbortFlag } from './abort-flag.ts'
import { type BodySource, ReplyBody, type UpstreamReply } from './reply-body.ts'
import type { StreamReceiver } from './stream-tap.ts'

/** The call that a request to an engine is made for. */
export interface Requester {
  /** Aborted when the call is over, which closes the connection of an unfinished reply. */
  readonly signal: AbortFlag
  /** Told when the request has a connection to be written to. */
  sent(): void
}

const TICKS_A_TIMEOUT = 10

/** Receives one reply from undici's `dispatch`. It stands in for `request`, whose `Readable` costs a tenth of a short call. */
export class ReplyHandler implements Dispatcher.DispatchHandler, BodySource, StreamReceiver {
  readonly #body = new ReplyBody(this)
  readonly #requester: Requester
  readonly #resolve: (reply: UpstreamReply) => void
  readonly #reject: (error: Error) => void
  #controller: Dispatcher.DispatchController | undefined
  #aborted: Error | undefined
  /** Held until the body begins: vLLM and SGLang send a stream's headers before the prefill. */
  #head: UpstreamReply | undefined
  readonly #timeoutMs: number
  /** Set where the body is read straight from it. */
  #socket: Socket | undefined
  #begun = false
  #paused = false
  /** undici never sees such a body, so its silence is timed here, in ticks that cost a token nothing. */
  #quietTicks = 0
  #ticker: NodeJS.Timeout | undefined

  constructor(
    requester: Requester,
    timeoutMs: number,
    resolve: (reply: UpstreamReply) => void,
    reject: (error: Error) => void,
  ) {
    this.#timeoutMs = timeoutMs
    this.#requester = requester
    this.#resolve = resolve
    this.#reject = reject
    requester.signal.onAbort(() => this.#body.destroy())
  }

  onRequestStart(controller: Dispatcher.DispatchController): void {
    this.#controller = controller
    if (this.#aborted) controller.abort(this.#aborted)
    else this.#requester.sent()
  }

  onResponseStart(_: unknown, statusCode: number, headers: IncomingHttpHeaders): void {
    if (statusCode < 200) return
    this.#head = { statusCode, headers, body: this.#body }
    if (this.#begun) this.#answer()
    // Most plain replies end within this turn of the event loop.
    queueMicrotask(() => this.#timeSilence())
  }

  onResponseData(_: unknown, chunk: Buffer): void {
    this.#push(chunk, false)
  }

  onResponseEnd(): void {
    clearInterval(this.#ticker)
    this.#body.end(undefined)
    this.#answer()
  }

  onResponseError(_: unknown, error: Error): void {
    clearInterval(this.#ticker)
    this.#reject(error)
    this.#body.end(error)
  }

  takeOver(socket: Socket): void {
    this.#socket = socket
  }

  receive(bytes: Buffer): void {
    this.#push(bytes, true)
  }

  pause(): void {
    this.#paused = true
    ;(this.#socket ?? this.#controller)?.pause()
  }

  resume(): void {
    if (!this.#paused) return
    this.#paused = false
    ;(this.#socket ?? this.#controller)?.resume()
  }

  abort(error: Error): void {
    this.#aborted = error
    this.onResponseError(undefined, error)
    this.#controller?.abort(error)
  }

  #push(bytes: Buffer, borrowed: boolean): void {
    this.#quietTicks = 0
    this.#body.push(bytes, borrowed)
    if (this.#begun) return
    this.#begun = true
    this.#answer()
  }

  #answer(): void {
    if (this.#head) this.#resolve(this.#head)
    this.#head = undefined
  }

  #timeSilence(): void {
    if (this.#body.ended) return
    this.#ticker = setInterval(() => {
      if (!this.#paused && ++this.#quietTicks > TICKS_A_TIMEOUT) this.abort(new errors.BodyTimeoutError())
    }, this.#timeoutMs / TICKS_A_TIMEOUT).unref()
  }
}
