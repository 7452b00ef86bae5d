import type { Receipt } from '../billing/receipt.ts'
import { CachemeterError } from '../errors.ts'
import type { TokenCounts } from '../prompt/counts.ts'
import { ChatWriter } from '../protocols/chat/write.ts'
import { isWarmUp } from '../protocols/engine-fields.ts'
import { errorReply, type PlainReply, publicError } from '../protocols/errors.ts'
import { MessagesWriter } from '../protocols/messages/write.ts'
import { type Delta, emptyChoice, type Reply, type ReplyWriter } from '../protocols/reply.ts'
import type { ResponseObject } from '../protocols/responses/response.ts'
import { ResponsesWriter } from '../protocols/responses/write.ts'
import { statusError } from '../upstream/reply/error.ts'
import { ReplyReader } from '../upstream/reply/reader.ts'
import { StreamReader } from '../upstream/reply/stream-reader.ts'
import { CLIENT_LEFT, clientLeft, transportError } from '../upstream/transport.ts'
import type { ForwardedCall } from './call.ts'
import { Outbox, type ReplyStream } from './outbox.ts'
import { draftReply, type Progress, settleReply } from './settle.ts'
import { drain, type EngineReply, type Source, sourceOf } from './source.ts'

/** How a relayed call ended. */
export interface RelayOutcome {
  /** Absent if the call was not billed, or its receipt not delivered. */
  readonly receipt?: Receipt | undefined
  /** What failed, with any detail that the client was not shown in its `cause`. */
  readonly error?: CachemeterError | undefined
  /** Whether the client left before the end. */
  readonly left: boolean
}

export interface RelayOptions {
  /** Aborted when the client leaves. Give the same signal to the engine's request. */
  signal?: AbortSignal | { readonly aborted: boolean } | undefined
  /** How long a stream may be silent before a ping. Left out: 15 seconds. */
  pingMs?: number | undefined
  /** For the Response object to repeat, where you replaced `previous_response_id` with its history. */
  previousResponseId?: string | undefined
  /** Sees the finished Response object of a Responses call. The final event waits for a promise that it returns. */
  onResponse?: ((response: ResponseObject) => unknown) | undefined
  /** Called once, when the call is over. */
  onEnd?: ((outcome: RelayOutcome) => void) | undefined
}

/** What the gateway's own transport adds. */
export interface RawRelayOptions extends RelayOptions {
  /** Told the listener to call when the client leaves, where `signal` has no events. */
  watchClient?: ((listener: () => void) => void) | undefined
  /** Closes the connection to the engine, whether or not its reply has begun. */
  hangUp?: (() => void) | undefined
  /** A stream's first output waits for this. `draft` gives the receipt for what has been served by then. */
  beforeStreaming?: ((draft: () => Promise<Receipt>) => Promise<void>) | undefined
}

/** A reply for the client, before any server's own type is made of it. */
export interface RawReply extends Omit<PlainReply, 'body'> {
  readonly body: string | ReplyStream
}

const WRITERS = { chat: ChatWriter, responses: ResponsesWriter, messages: MessagesWriter }
const DEFAULT_PING_MS = 15_000
/** An engine refuses a prompt before it works on it, so one that has been silent for this long has taken it. */
const REFUSAL_MS = 2000
const WITHHOLD_MS = 100

/** One call, from the engine's reply to the receipt and the client's last byte. */
export class Exchange {
  readonly #call: ForwardedCall
  readonly #options: RawRelayOptions
  readonly #reader: ReplyReader
  readonly #writer: ReplyWriter
  #source: Source | undefined
  #outbox: Outbox | undefined
  /** Set once the engine's reply has begun. From then on the call is billed, however it ends. */
  #progress: Progress | undefined
  #cancelled = false
  readonly #sentAt = performance.now()
  #waiting: NodeJS.Timeout | undefined
  #hungUp = false
  #over = false
  /** How many deltas with output have gone to the client. */
  #pieces = 0
  /** The events of a stream that came whole, which wait for its receipt and so need no draft. */
  #withheld = ''

  constructor(call: ForwardedCall, options: RawRelayOptions) {
    const { conversation, at } = call.context
    const { previousResponseId } = options
    const created = Math.floor(at / 1000)
    this.#call = call
    this.#options = options
    this.#reader = new ReplyReader(conversation)
    this.#writer = new WRITERS[conversation.endpoint]({ conversation, id: call.id, created, previousResponseId })
  }

  /** A stream's head waits for its first event or ping, so that an early failure can still be an HTTP error. */
  relay(reply: EngineReply | PromiseLike<EngineReply>): Promise<RawReply> {
    if (this.#call.context.conversation.body.value.stream !== true) return this.#run(reply)
    return new Promise((resolve, reject) => {
      const headers = { 'content-type': 'text/event-stream', 'cache-control': 'no-cache', 'x-accel-buffering': 'no' }
      const body = new Outbox({
        ping: () => this.#writer.keepAlive(),
        pingMs: this.#options.pingMs ?? DEFAULT_PING_MS,
        onOpen: () => resolve({ status: 200, headers, body }),
        onCancel: this.#leave,
      })
      this.#outbox = body
      this.#run(reply).then(resolve, reject)
    })
  }

  /** The engine is first given the time to refuse, since a prompt that it refuses is not billed. */
  readonly #leave = (): void => {
    if (this.#cancelled || this.#over) return
    this.#cancelled = true
    const wait = this.#progress ? 0 : this.#sentAt + REFUSAL_MS - performance.now()
    if (wait > 0) this.#waiting = setTimeout(this.#hangUp, wait)
    else this.#hangUp()
    this.#outbox?.cancel()
  }

  readonly #hangUp = (): void => {
    this.#hungUp = true
    this.#source?.cancel()
    this.#options.hangUp?.()
  }

  get #left(): boolean {
    return this.#cancelled || this.#options.signal?.aborted === true
  }

  async #run(reply: EngineReply | PromiseLike<EngineReply>): Promise<PlainReply> {
    const { signal, watchClient, onResponse, onEnd } = this.#options
    const events = signal && 'addEventListener' in signal ? signal : undefined
    events?.addEventListener('abort', this.#leave)
    watchClient?.(this.#leave)
    let error: CachemeterError | undefined
    let receipt: Receipt | undefined
    let refused = false
    // A request made with a signal that is aborted already never reaches the engine.
    const neverSent = this.#left
    try {
      const source = sourceOf(await reply)
      this.#source = source
      refused = source.status < 200 || source.status > 299
      if (refused) throw statusError(source.status, await source.text(), source.header('retry-after'))
      if (this.#left) this.#leave()
      if (this.#hungUp) throw clientLeft()
      await this.#receive(source)
    } catch (cause) {
      this.#source?.cancel()
      refused ||= !this.#progress && !this.#hungUp && cause instanceof CachemeterError && cause.status !== CLIENT_LEFT
      error = this.#left && !refused ? clientLeft() : transportError(cause)
    }
    this.#over = true
    clearTimeout(this.#waiting)

    const left = this.#left
    let last = ''
    const impatient = this.#withheld === '' ? undefined : setTimeout(() => this.#sendWithheld(), WITHHOLD_MS)
    try {
      const progress = this.#progress ?? (left && !refused && this.#wasTaken(neverSent) ? 'worked' : undefined)
      if (progress) receipt = await settleReply(this.#call, this.#reader, progress)
      else this.#call.abort()
      if (receipt && !error) last = this.#succeed(receipt.tokens)
    } catch (cause) {
      // A ledger that is down is a 503, which clients retry.
      const reason = (cause as Error | undefined)?.cause
      error = publicError(reason instanceof CachemeterError && reason.code === 'unavailable' ? reason : cause)
    }
    // The call is billed by now, so the client gets its reply even if the hook fails.
    let unheard: CachemeterError | undefined
    const response = !error && this.#writer instanceof ResponsesWriter && this.#writer.response
    try {
      if (response && onResponse) await onResponse(response)
    } catch (cause) {
      unheard = publicError(cause)
    }

    events?.removeEventListener('abort', this.#leave)
    const outbox = this.#outbox
    clearTimeout(impatient)
    const withheld = receipt ? this.#withheld : ''
    this.#withheld = ''
    const failsInStream = error && (outbox?.opened || withheld !== '' || this.#writer.failsInStream?.(error))
    outbox?.end(withheld + (error ? (failsInStream ? this.#writer.fail(error, receipt?.tokens) : '') : last))
    onEnd?.({ receipt, error: error?.status === CLIENT_LEFT ? undefined : (error ?? unheard), left })
    if (error) return errorReply(this.#call.context.conversation.endpoint, error)
    return { status: 200, headers: { 'content-type': 'application/json' }, body: last }
  }

  /** Whether the engine was at work on a prompt whose client left before any answer. */
  #wasTaken(neverSent: boolean): boolean {
    const { promptTokens, context } = this.#call
    if (promptTokens > (context.model.engine.contextTokens ?? Infinity)) return false
    return (
      this.#source !== undefined || (!neverSent && (this.#hungUp || performance.now() - this.#sentAt >= REFUSAL_MS))
    )
  }

  #succeed(tokens: TokenCounts): string {
    const reply: Reply = isWarmUp(this.#call.context.conversation)
      ? { choices: [{ ...emptyChoice(0), finish: 'length' }], extras: undefined }
      : this.#reader
    return this.#outbox ? this.#writer.end(reply, tokens) : this.#writer.whole(reply, tokens)
  }

  /** Either form of reply serves either form of request. */
  async #receive(source: Source): Promise<void> {
    const type = source.header('content-type') ?? ''
    if (type.includes('event-stream') || (this.#outbox && !type.includes('json'))) await this.#receiveStream(source)
    else {
      const deltas = this.#reader.read(await source.text())
      this.#reader.checkWhole()
      if (this.#outbox || this.#left) await this.#send(deltas, true)
      this.#progress = 'served'
    }
  }

  async #receiveStream(source: Source): Promise<void> {
    const stream = new StreamReader(this.#reader)
    let broken: unknown
    for (let open = true; open && !stream.done; ) {
      let bytes: Uint8Array | undefined
      try {
        bytes = (await source.read()).value
      } catch (cause) {
        broken = cause
      }
      if (this.#left && (this.#progress || this.#hungUp || !bytes)) throw clientLeft()
      open = bytes !== undefined
      const deltas = bytes ? stream.feed(bytes) : stream.flush()
      if (deltas.length > 0) await this.#send(deltas, stream.done)
      if (stream.failure) throw stream.failure
    }
    if (stream.done) void drain(source)
    // Some engines never send `[DONE]`, and a connection may break with only the usage still to come.
    else if (!this.#reader.finished) {
      throw (
        broken ?? new CachemeterError('upstream_error', 'the engine closed the stream before its reply was finished')
      )
    }
    this.#reader.checkWhole()
  }

  async #send(deltas: readonly Delta[], ended: boolean): Promise<void> {
    const outbox = this.#outbox
    const whole = ended && !this.#progress && this.#options.beforeStreaming !== undefined
    let events = ''
    if (!this.#progress) {
      this.#progress = this.#left ? 'answered' : 'served'
      if (this.#left) throw clientLeft()
      await this.#call.commit()
      if (outbox) events = this.#writer.start(this.#reader, await this.#knownCounts())
      if (outbox && !whole) await this.#announce()
    }
    if (!outbox) return
    try {
      if (!isWarmUp(this.#call.context.conversation)) for (const delta of deltas) events += this.#writer.delta(delta)
    } finally {
      for (const { text, reasoning, refusal, calls } of deltas)
        if (text || reasoning || refusal || calls[0]) this.#pieces++
      if (whole) this.#withheld = events
      else await outbox.write(events)
    }
  }

  /** Output does not wait long for a slow receipt or hook. */
  async #sendWithheld(): Promise<void> {
    try {
      await this.#announce()
    } catch {
      return
    }
    this.#outbox?.write(this.#withheld)
    this.#withheld = ''
  }

  /** A call that cannot be noted serves nothing, and is not billed. */
  async #announce(): Promise<void> {
    try {
      await this.#options.beforeStreaming?.(() => draftReply(this.#call, this.#reader, this.#pieces))
    } catch (error) {
      this.#progress = undefined
      throw error
    }
  }

  /** The input counts that are certain when the reply begins. Only Messages shows any that early. */
  async #knownCounts(): Promise<Partial<TokenCounts>> {
    const { conversation, model, cacheKeys } = this.#call.context
    if (conversation.endpoint !== 'messages') return {}
    const { input } = this.#reader.counts
    const predicted = input === null ? undefined : await this.#call.predictUsage(input)
    const mayWrite =
      model.policy.stores === 'markers' && (cacheKeys.markers.length > 0 || model.cachedFrom === 'upstream')
    return predicted ?? (mayWrite ? {} : { cacheWriteByTtl: {} })
  }
}
