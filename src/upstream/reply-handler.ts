import type { IncomingHttpHeaders } from 'node:http'
import type { Dispatcher } from 'undici'
import type { AbortFlag } from './abort-flag.ts'
import { type BodySource, ReplyBody, type UpstreamReply } from './reply-body.ts'

/** The call that a request to an engine is made for. */
export interface Requester {
  /** Aborted when the call is over, which closes the connection of an unfinished reply. */
  readonly signal: AbortFlag
  /** Told when the request has a connection to be written to. */
  sent(): void
}

/** Receives one reply from undici's `dispatch`. It stands in for `request`, whose `Readable` costs a tenth of a short call. */
export class ReplyHandler implements Dispatcher.DispatchHandler, BodySource {
  readonly #body = new ReplyBody(this)
  readonly #requester: Requester
  readonly #resolve: (reply: UpstreamReply) => void
  readonly #reject: (error: Error) => void
  #controller: Dispatcher.DispatchController | undefined
  #aborted: Error | undefined
  /** Held until the body begins: vLLM and SGLang send a stream's headers before the prefill. */
  #head: UpstreamReply | undefined

  constructor(requester: Requester, resolve: (reply: UpstreamReply) => void, reject: (error: Error) => void) {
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
    if (statusCode >= 200) this.#head = { statusCode, headers, body: this.#body }
  }

  onResponseData(_: unknown, chunk: Buffer): void {
    this.#body.push(chunk)
    if (this.#head) this.#answer(this.#head)
  }

  onResponseEnd(): void {
    this.#body.end(undefined)
    if (this.#head) this.#answer(this.#head)
  }

  onResponseError(_: unknown, error: Error): void {
    this.#reject(error)
    this.#body.end(error)
  }

  pause(): void {
    this.#controller?.pause()
  }

  resume(): void {
    this.#controller?.resume()
  }

  abort(error: Error): void {
    this.#aborted = error
    this.#reject(error)
    this.#controller?.abort(error)
  }

  #answer(reply: UpstreamReply): void {
    this.#head = undefined
    this.#resolve(reply)
  }
}
