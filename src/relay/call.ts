import type { CallStatus, Receipt } from '../billing/receipt.ts'
import type { Clock } from '../clock.ts'
import { CachemeterError } from '../errors.ts'
import type { Endpoint } from '../prompt/conversation.ts'
import type { TokenCounts } from '../prompt/counts.ts'
import { errorReply, publicError } from '../protocols/errors.ts'
import type { ReplyContext } from '../protocols/reply.ts'
import type { ResponseObject } from '../protocols/responses/response.ts'
import { ResponsesWriter } from '../protocols/responses/write.ts'
import { AbortFlag } from '../upstream/abort-flag.ts'
import { statusError } from '../upstream/reply/error.ts'
import type { BodySink, ReplyBody, UpstreamReply } from '../upstream/reply-body.ts'
import { clientLeft, transportError } from '../upstream/transport.ts'
import type { Downstream, DownstreamListener } from './downstream.ts'
import { type Ending, type Phase, statusOf } from './endings.ts'
import type { ForwardedCall } from './metered.ts'
import { knownCounts, RunningCount, settleReply } from './settle.ts'
import { type Codec, Translation } from './translation.ts'

/** How a relayed call ended. */
export interface RelayOutcome {
  /** Absent if the call was not billed, or its receipt not delivered. */
  readonly receipt?: Receipt | undefined
  /** What failed, with any detail that the client was not shown in its `cause`. */
  readonly error?: CachemeterError | undefined
  /** Whether the client left before the end. */
  readonly left: boolean
}

export interface ReplyOptions {
  /** How long a stream may be silent before a ping. If omitted, 15 seconds. */
  pingMs?: number | undefined
  /** For the Response object to repeat, where you replaced `previous_response_id` with its history. */
  previousResponseId?: string | undefined
  /** Sees the finished Response object of a Responses call. The final event waits for a promise that it returns. */
  onResponse?: ((response: ResponseObject) => unknown) | undefined
}

/** What a call needs of whoever runs it. A gateway keeps its receipts durable through these. */
export interface CallOwner {
  /** A stream's first output waits for this. */
  saveProvisional?(receipt: Receipt): Promise<void>
  /** The reply's end waits for this. If it rejects there is no bill, which it may not do once output was `served`. */
  store?(receipt: Receipt, served: boolean): Promise<void>
  /** Runs after `store`, and the final event waits for it. It must not reject. */
  stored?(receipt: Receipt): Promise<void> | undefined
  addHeaders?(headers: Record<string, string>): void
  /** Called once. `phase` is the last before `settled`. */
  ended(outcome: RelayOutcome, phase: Phase, unpaid: boolean): void
}

const DEFAULT_PING_MS = 15_000
const STREAM_HEADERS = { 'content-type': 'text/event-stream', 'cache-control': 'no-cache', 'x-accel-buffering': 'no' }

/** One call, from the client's first byte to its last. Its `phase` only moves forward, and `#end` alone settles it. */
export class RelayedCall implements BodySink, DownstreamListener {
  phase: Phase = 'received'
  /** Aborted as the call is settled, which ends whatever it waits for and hangs up on the engine. */
  readonly signal: AbortFlag = new AbortFlag()
  readonly #endpoint: Endpoint
  readonly #client: Downstream
  readonly #owner: CallOwner
  readonly #clock: Clock
  #admitted: { metered: ForwardedCall; translation: Translation; options: ReplyOptions } | undefined
  #body: ReplyBody | undefined
  #runningCount: RunningCount | undefined
  /** Set from the first output until the client has been sent it. */
  #starting: Promise<void> | undefined
  /** Whether the client has a stream's headers, after which the status cannot change. */
  #opened = false
  #erased = false
  #quietTicks = 0
  #stopPings: (() => void) | undefined

  constructor(endpoint: Endpoint, client: Downstream, owner: CallOwner, clock: Clock) {
    this.#endpoint = endpoint
    this.#client = client
    this.#owner = owner
    this.#clock = clock
  }

  /** The request has been read, and is within its limits. */
  admit(metered: ForwardedCall, options: ReplyOptions, codecFor?: (context: ReplyContext) => Codec): void {
    const { conversation, at } = metered.context
    const { previousResponseId, pingMs = DEFAULT_PING_MS } = options
    const context = { conversation, id: metered.id, created: Math.floor(at / 1000), previousResponseId }
    this.#admitted = { metered, translation: new Translation(context, codecFor?.(context)), options }
    this.phase = 'admitted'
    if (this.#admitted.translation.streams) this.#pingAfter(pingMs / 2)
  }

  /** Waits for the reply that `send` asks an engine for. */
  forward(send: () => PromiseLike<UpstreamReply>): void {
    this.phase = 'queued'
    send().then(
      (reply) => this.#receive(reply),
      (cause) => this.fail(transportError(cause)),
    )
  }

  /** An engine has been given the prompt. */
  sent(): void {
    if (this.phase === 'queued') this.phase = 'sent'
  }

  leave(): void {
    this.#end('left', undefined)
  }

  fail(error: unknown): void {
    this.#end('failed', publicError(error))
  }

  /** Cuts the call of a tenant that was erased. Nothing more of it is kept, even if it is being settled already. */
  erase(): void {
    this.#erased = true
    this.#end('erased', new CachemeterError('unauthorized', "this key's tenant has been erased"))
  }

  drained(): void {
    this.#quietTicks = Math.max(0, this.#quietTicks)
    if (this.phase === 'streaming') this.#body?.resume()
  }

  /** The receipt for what a stream has been sent so far. Undefined where there is nothing new to keep. */
  async provisional(): Promise<Receipt | undefined> {
    if (this.phase !== 'streaming') return undefined
    const receipt = await this.#runningCount?.receiptIfChanged()
    return this.phase === 'streaming' ? receipt : undefined
  }

  /** The engine's bytes. Once the call is `streaming`, they reach the client before this returns. */
  data(bytes: Uint8Array): void {
    const translation = this.#admitted?.translation as Translation
    if (this.phase === 'settled') return
    try {
      translation.push(bytes)
    } catch (cause) {
      return void this.#engineEnded(cause)
    }
    if (translation.done) return void this.close(undefined)
    if (this.phase === 'streaming') this.#write(translation.take())
    else if (translation.hasOutput) this.#starting ??= this.#start()
  }

  /** The end of the engine's bytes. */
  close(broke: unknown): void {
    if (this.phase === 'settled') return
    try {
      this.#admitted?.translation.close(broke)
    } catch (cause) {
      return void this.#engineEnded(cause)
    }
    this.#engineEnded(undefined)
  }

  async #receive({ statusCode, headers, body }: UpstreamReply): Promise<void> {
    if (this.phase === 'settled') return body.destroy()
    this.sent()
    this.signal.onAbort(() => body.destroy())
    if (statusCode < 200 || statusCode > 299) {
      return this.fail(statusError(statusCode, await body.peek(), headers['retry-after']?.toString()))
    }
    this.#body = body
    this.#admitted?.translation.expect(headers['content-type']?.toString() ?? '')
    body.pipe(this)
  }

  /** Output that came before a failure still reaches the client. A reply that came whole needs no provisional receipt. */
  #engineEnded(failure: unknown): void {
    const translation = this.#admitted?.translation as Translation
    const error = failure === undefined ? undefined : transportError(failure)
    if (error) this.#body?.destroy()
    else this.#body?.discard()
    if (this.phase === 'streaming') this.#write(translation.take())
    else if (translation.hasOutput && (error || !this.#owner.store)) this.#starting ??= this.#start()
    const end = (): void => this.#end(error ? 'failed' : 'finished', error)
    const waiting = this.#starting ?? (error ? undefined : this.#client.turn)
    if (waiting) waiting.then(end)
    else end()
  }

  /** The prompt is stored only here, so a client that leaves sooner gains no discount by it. */
  async #start(): Promise<void> {
    const { metered, translation } = this.#admitted as { metered: ForwardedCall; translation: Translation }
    this.#body?.pause()
    try {
      await this.#client.turn
      if (this.#owner.saveProvisional && this.phase === 'sent') {
        this.#runningCount = new RunningCount(metered, translation)
        const receipt = await this.#runningCount.receipt(0)
        if (this.phase === 'sent') await this.#owner.saveProvisional(receipt)
      }
      if (this.phase === 'sent') await metered.commit()
      const known = this.phase === 'sent' ? await knownCounts(metered, translation.reader) : {}
      if (this.phase !== 'sent') return
      this.phase = 'streaming'
      try {
        translation.start(known)
      } finally {
        if (this.#write(translation.take())) this.#body?.resume()
      }
    } catch (error) {
      this.fail(error)
    } finally {
      this.#starting = undefined
    }
  }

  /** Says whether the client keeps up. If not, the engine is read no further until it does. */
  #write(events: string): boolean {
    if (events === '') return true
    this.#quietTicks = 0
    this.#open()
    if (this.#client.write(events)) return true
    this.#body?.pause()
    this.#quietTicks = -Infinity
    return false
  }

  #open(): void {
    if (!this.#opened) this.#client.open(this.#headers({ ...STREAM_HEADERS }))
    this.#opened = true
  }

  #headers(headers: Record<string, string>): Record<string, string> {
    this.#owner.addHeaders?.(headers)
    return headers
  }

  /** It counts ticks, since resetting a timer for each token would cost more. */
  #pingAfter(tickMs: number): void {
    this.#stopPings = this.#clock.after(tickMs, () => {
      this.#pingAfter(tickMs)
      if (++this.#quietTicks < 2 || this.#client.turn) return
      this.#open()
      this.#quietTicks = 0
      this.#client.write(this.#admitted?.translation.writer.keepAlive() ?? '')
    })
  }

  #end(ending: Ending, error: CachemeterError | undefined): void {
    const { phase } = this
    if (phase === 'settled') return
    this.phase = 'settled'
    this.signal.abort()
    const status = statusOf(ending, phase)
    if (status) return void this.#bill(status, ending, phase, error)
    // An engine that took the prompt keeps it. A client can bring that about by leaving, or by a reply that we refuse.
    const unpaid =
      phase === 'sent' && (ending === 'left' || (this.#body !== undefined && error?.code === 'invalid_request'))
    this.#admitted?.metered.abandon(unpaid)
    this.#finish({ error, left: ending === 'left' }, phase, unpaid, error)
  }

  async #bill(status: CallStatus, ending: Ending, phase: Phase, failure: CachemeterError | undefined): Promise<void> {
    const { metered, translation, options } = this.#admitted as {
      metered: ForwardedCall
      translation: Translation
      options: ReplyOptions
    }
    const { reader, writer } = translation
    const served = phase === 'streaming'
    let [error, events] = [failure, '']
    let receipt: Receipt | undefined
    try {
      if (translation.streams && !served) translation.start(await knownCounts(metered, reader))
      const billed = await settleReply(metered, reader, status)
      if (!error && ending === 'finished') events = translation.finish(billed.tokens)
      if (!this.#erased) await this.#owner.store?.(billed, served)
      receipt = billed
      this.#write(translation.take())
      if (!this.#erased) await this.#owner.stored?.(billed)
    } catch (cause) {
      // A ledger that is down is a 503, which clients retry.
      const reason = (cause as Error | undefined)?.cause
      error = publicError(reason instanceof CachemeterError && reason.code === 'unavailable' ? reason : cause)
    }
    // The call is billed by now, so the client gets its reply even if the hook fails.
    let unheard: CachemeterError | undefined
    const response = !error && !this.#erased && writer instanceof ResponsesWriter && writer.response
    try {
      if (response && options.onResponse) await options.onResponse(response)
    } catch (cause) {
      unheard = publicError(cause)
    }
    this.#finish({ receipt, error: error ?? unheard, left: ending === 'left' }, phase, false, error, events)
  }

  #finish(outcome: RelayOutcome, phase: Phase, unpaid: boolean, error: CachemeterError | undefined, last = ''): void {
    const { writer, streams } = this.#admitted?.translation ?? {}
    const tokens: TokenCounts | undefined = outcome.receipt?.tokens
    this.#stopPings?.()
    if (this.#opened || (streams && !outcome.left && (!error || writer?.failsInStream?.(error)))) {
      this.#open()
      this.#client.end(error && !outcome.left ? (writer?.fail(error, tokens) ?? '') : last)
    } else {
      const reply =
        error || outcome.left
          ? errorReply(this.#endpoint, error ?? clientLeft())
          : { status: 200, headers: { 'content-type': 'application/json' }, body: last }
      this.#headers(reply.headers)
      this.#client.reply(reply)
    }
    this.#owner.ended(outcome, phase, unpaid)
  }
}
