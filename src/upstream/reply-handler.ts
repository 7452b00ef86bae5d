import type { IncomingHttpHeaders } from 'node:http'
import type { Dispatcher } from 'undici'
import { AbortFlag } from './abort-flag.ts'
import { clientLeft } from './transport.ts'

export interface EngineReply {
  readonly statusCode: number
  readonly headers: IncomingHttpHeaders
  readonly body: ReplyHandler
}

/** What a call's attempts share. */
export class Delivery {
  /** Aborted when the client leaves. */
  readonly client: AbortFlag
  /** Aborted to close the connection to the engine. */
  readonly engine: AbortFlag = new AbortFlag()
  /** Whether the latest attempt has had a connection to write its request to. */
  reached = false

  constructor(client: AbortFlag) {
    this.client = client
  }

  /** Tells the relay that the client has left. One that leaves before any engine has its prompt owes nothing. */
  watchClient(listener: () => void): void {
    this.client.onAbort(() => (this.reached ? listener() : this.engine.abort()))
  }
}

const PAUSE_AT_BYTES = 64 * 1024
const utf8 = new TextDecoder()

/**
 * Receives one reply from undici's `dispatch`, and is that reply's body. It stands in for `request`, whose `Readable`
 * and listeners cost a tenth of a short call.
 */
export class ReplyHandler implements Dispatcher.DispatchHandler, AsyncIterableIterator<Uint8Array> {
  readonly #delivery: Delivery
  readonly #resolve: (reply: EngineReply) => void
  readonly #reject: (error: Error) => void
  #controller: Dispatcher.DispatchController | undefined
  #chunks: Buffer[] = []
  #bytes = 0
  #ended = false
  #error: Error | undefined
  #wantsWhole = false
  #wake: (() => void) | undefined

  constructor(delivery: Delivery, resolve: (reply: EngineReply) => void, reject: (error: Error) => void) {
    this.#delivery = delivery
    this.#resolve = resolve
    this.#reject = reject
    delivery.reached = false
    delivery.engine.onAbort(() => this.destroy())
  }

  onRequestStart(controller: Dispatcher.DispatchController): void {
    this.#controller = controller
    if (this.#error) controller.abort(this.#error)
    else this.#delivery.reached = true
  }

  onResponseStart(_: unknown, statusCode: number, headers: IncomingHttpHeaders): void {
    if (statusCode >= 200) this.#resolve({ statusCode, headers, body: this })
  }

  onResponseData(controller: Dispatcher.DispatchController, chunk: Buffer): void {
    this.#chunks.push(chunk)
    this.#bytes += chunk.length
    if (this.#wantsWhole) return
    if (this.#bytes >= PAUSE_AT_BYTES) controller.pause()
    this.#notify()
  }

  onResponseEnd(): void {
    this.#ended = true
    this.#notify()
  }

  onResponseError(_: unknown, error: Error): void {
    this.#error ??= error
    this.#reject(this.#error)
    this.onResponseEnd()
  }

  [Symbol.asyncIterator](): this {
    return this
  }

  /** All that has come since the last call. What came before a failure is given first. */
  async next(): Promise<IteratorResult<Uint8Array, undefined>> {
    while (this.#bytes === 0 && !this.#ended) await this.#change()
    if (this.#bytes > 0) return { done: false, value: this.#take() }
    if (this.#error) throw this.#error
    return { done: true, value: undefined }
  }

  /** The whole body, which is left to be read. */
  async peek(): Promise<string> {
    await this.#whole()
    return utf8.decode(Buffer.concat(this.#chunks))
  }

  async #whole(): Promise<void> {
    this.#wantsWhole = true
    if (!this.#ended) this.#controller?.resume()
    while (!this.#ended) await this.#change()
  }

  async text(): Promise<string> {
    if (!this.#ended) await this.#whole()
    if (this.#error) throw this.#error
    return utf8.decode(this.#take())
  }

  /** Gives up a reply that is not wanted. One that has come whole keeps its connection. */
  async dump(): Promise<void> {
    this.destroy()
  }

  /** Closes the connection of an unfinished reply, which stops the engine. */
  destroy(): void {
    if (this.#ended) return
    const error = clientLeft()
    this.onResponseError(undefined, error)
    this.#controller?.abort(error)
  }

  #take(): Buffer {
    const taken = this.#chunks.length === 1 ? (this.#chunks[0] as Buffer) : Buffer.concat(this.#chunks, this.#bytes)
    this.#chunks = []
    this.#bytes = 0
    if (!this.#ended) this.#controller?.resume()
    return taken
  }

  #change(): Promise<void> {
    return new Promise((resolve) => {
      this.#wake = resolve
    })
  }

  #notify(): void {
    this.#wake?.()
    this.#wake = undefined
  }
}
