import { setTimeout as sleep } from 'node:timers/promises'
import type { Receipt } from '../billing/receipt.ts'
import { CachemeterError } from '../errors.ts'
import type { Ledger } from '../ledger/index.ts'
import { DEAD_AFTER_MS } from '../ledger/journal.ts'
import type { MeteredCall } from '../meter/call.ts'
import type { CacheMeter } from '../meter/meter.ts'
import type { Endpoint } from '../prompt/conversation.ts'
import { errorReply } from '../protocols/errors.ts'
import { type RawReply, type RelayOutcome, relayRaw } from '../relay/index.ts'
import type { Sent } from '../scheduler/replicas.ts'
import type { AbortFlag } from '../upstream/abort-flag.ts'
import { Delivery, type EngineReply } from '../upstream/reply-handler.ts'
import { CLIENT_LEFT, clientLeft } from '../upstream/transport.ts'
import type { Auth, Identity } from './auth.ts'
import type { Client } from './client.ts'
import type { Engines } from './engines.ts'
import { asSent, type Expanded, type History } from './history/history.ts'
import { Admission, checkModel } from './limits/admission.ts'
import type { Pools } from './limits/pools.ts'
import { addRateHeaders, Refusal } from './limits/refusals.ts'
import type { Reservation } from './limits/reservation.ts'
import { describeFailure, logFailure } from './log.ts'
import type { MediaGuard } from './media-urls.ts'
import type { Metrics } from './metrics.ts'
import { Note } from './notes.ts'
import { OpenCalls } from './open-calls.ts'
import type { GatewayLog, GatewayOptions } from './options.ts'
import { Upload, type Uploads } from './uploads.ts'

export const CALL_PATHS: ReadonlyMap<string, Endpoint> = new Map([
  ['/v1/chat/completions', 'chat'],
  ['/v1/responses', 'responses'],
  ['/v1/messages', 'messages'],
])

export interface CallServices {
  readonly meter: CacheMeter
  readonly ledger: Ledger
  readonly engines: Engines
  readonly history: History
  readonly auth: Auth
  readonly pools: Pools
  readonly uploads: Uploads
  readonly media: MediaGuard
  readonly metrics: Metrics
  readonly log: GatewayLog
  readonly onReceipt: GatewayOptions['onReceipt']
}

/** A call that has gone to an engine. */
interface OpenCall {
  readonly call: MeteredCall
  readonly caller: Identity
  readonly signal: AbortFlag
  readonly upload: Upload
  readonly reservation: Reservation | undefined
  overheadMs: number
  sent?: Sent<EngineReply>
  /** Set once a stream's output has begun. */
  note?: Note
  billed?: Receipt
  /** Set where the ledger did not confirm the receipt. It resolves once the ledger has it, or never will. */
  stored?: Promise<unknown>
  /** Set when its tenant is erased, after which nothing of it is kept. */
  erased?: true
}

const POLL_MS = 10

export function shuttingDown(): CachemeterError {
  return new CachemeterError('unavailable', 'the gateway is shutting down')
}

/** Takes each call from its key to its receipt. */
export class Calls {
  readonly #services: CallServices
  readonly #admission: Admission
  readonly #open = new OpenCalls<OpenCall>()
  /** Calls that were let in and have not yet gone to an engine. */
  #preparing = 0
  #drainedBy = Infinity
  #draining = false

  constructor(services: CallServices) {
    this.#services = services
    this.#admission = new Admission(services.pools, services.log)
  }

  get count(): number {
    return this.#open.size + this.#preparing
  }

  get draining(): boolean {
    return this.#draining
  }

  /** Never rejects: a failure is a reply in the endpoint's shape. */
  async handle(endpoint: Endpoint, client: Client): Promise<RawReply> {
    const { auth, ledger, history, meter, engines, uploads, media, metrics, log } = this.#services
    let caller: Identity | undefined
    let upload: Upload | undefined
    let reservation: Reservation | undefined
    let expanded: Expanded | undefined
    let call: MeteredCall | undefined
    this.#preparing++
    try {
      if (this.#draining) throw shuttingDown()
      caller = await auth.caller(client)
      const { tenant } = caller
      upload = new Upload(uploads, tenant)
      const bytes = await client.body(upload)
      if (!ledger.healthy) throw new CachemeterError('unavailable', 'the usage log cannot be written at the moment')
      const received = performance.now()
      const { signal } = client
      const begin = (body: Buffer): Promise<MeteredCall> =>
        uploads.inTurn(tenant, body, () =>
          signal.aborted ? Promise.reject(clientLeft()) : meter.begin({ endpoint, body, tenant }),
        )
      call = await begin(bytes)
      checkModel(caller, call.context.conversation.model)
      if (endpoint === 'responses') expanded = await history.expand(tenant, bytes, call.context.conversation)
      if (expanded?.body) {
        upload.grow(expanded.body.length)
        call = await begin(expanded.body)
      }
      media.check(call.context.conversation)
      const engine = engines.upstreamOf(call.context.model)
      const admitted =
        caller.limits || caller.tenantLimits ? await this.#admission.admit(call, caller, engine, signal) : undefined
      reservation = admitted?.reservation
      if (signal.aborted) throw clientLeft()
      const delivery = new Delivery(signal)
      const sending = engine.send(call, admitted?.chunks ?? call.engineChunks(engine.options), delivery)
      const overheadMs = performance.now() - received
      return this.#relay({ call, caller, signal, upload, reservation, overheadMs }, delivery, sending, expanded)
    } catch (cause) {
      call?.abort()
      upload?.release()
      reservation?.end(undefined, undefined)
      const error = expanded ? asSent(cause, expanded) : cause
      const reply = errorReply(endpoint, error)
      if (error instanceof Refusal) Object.assign(reply.headers, error.headers)
      metrics.ended(call?.context.model.configuredAs ?? '', endpoint, reply.status)
      logFailure(log, { endpoint, tenant: caller?.tenant, keyId: caller?.keyId }, error)
      return reply
    } finally {
      this.#preparing--
    }
  }

  /** The meter's `onReceipt`, which a reply's final event waits for. */
  async record(receipt: Receipt): Promise<void> {
    const { log, onReceipt } = this.#services
    const open = this.#open.get(receipt.id)
    if (open?.erased) return
    const keyId = open?.caller.keyId ?? null
    const started = performance.now()
    try {
      await this.#store(receipt, keyId, open)
    } catch (error) {
      // The log may now be the only record of what the engine served.
      log.error({ receipt, keyId }, 'receipt not stored')
      throw error
    }
    if (open) open.overheadMs += performance.now() - started
    try {
      if (onReceipt) await onReceipt(receipt)
    } catch (error) {
      log.error({ id: receipt.id, ...describeFailure(error) }, 'onReceipt failed')
    }
  }

  async #store(receipt: Receipt, keyId: string | null, open: OpenCall | undefined): Promise<void> {
    const {
      ledger,
      pools: { node },
    } = this.#services
    if (!open) return ledger.append(receipt, keyId)
    open.billed = receipt
    open.note?.end()
    const direct = open.reservation?.budgeted ? node.appendDirectly(receipt, keyId) : undefined
    try {
      await (direct ?? ledger.append(receipt, keyId))
    } catch (error) {
      // A stream has served its tokens, so its receipt is owed. A write that was given up may yet arrive.
      if (open.note) open.stored = node.appendLater(receipt, keyId)
      else if (direct) open.stored = sleep(DEAD_AFTER_MS, undefined, { ref: false })
      if (!direct || !open.note) throw error
      await ledger.append(receipt, keyId)
    }
    if (open.note) node.noteEnded(receipt.id)
  }

  /** Cuts an erased tenant's open calls. They get no receipts. */
  erase(tenant: string): void {
    for (const open of this.#open.all()) {
      if (open.caller.tenant !== tenant) continue
      open.erased = true
      open.note?.end()
      open.signal.abort()
    }
  }

  /** Refuses new calls from now on. Called again, it can shorten the wait. */
  drain(timeoutMs: number): void {
    this.#draining = true
    this.#drainedBy = Math.min(this.#drainedBy, performance.now() + timeoutMs)
  }

  /** Resolves once no call is in progress, or the time for draining is over. */
  async idle(): Promise<void> {
    while (this.count > 0 && performance.now() < this.#drainedBy) await sleep(POLL_MS)
  }

  /** Ends each call that outlasts the delay as if its client had left, and waits for the receipts. */
  async abandonAfter(delayMs: number): Promise<void> {
    const deadline = performance.now() + delayMs
    while (this.#open.size > 0 && performance.now() < deadline) await sleep(POLL_MS)
    for (const { signal } of this.#open.all()) signal.abort()
    while (this.#open.size > 0) await sleep(POLL_MS)
  }

  /** The promise never rejects. */
  #relay(
    open: OpenCall,
    delivery: Delivery,
    sending: Promise<Sent<EngineReply>>,
    expanded: Expanded | undefined,
  ): Promise<RawReply> {
    const { metrics } = this.#services
    const { call, signal, reservation } = open
    const remember = expanded?.remember
    this.#open.add(call.id, open)

    const answering = sending.then((sent) => {
      open.sent = sent
      if (sent.reason) metrics.routed(sent.url, sent.reason)
      return sent.reply
    })
    const relaying = relayRaw(call, answering, {
      watchClient: (listener) => delivery.watchClient(listener),
      hangUp: () => delivery.engine.abort(),
      beforeStreaming: (draft) => this.#note(open, draft),
      previousResponseId: expanded?.previousId,
      onResponse: remember && ((response) => remember(response).catch((error) => this.#forgotten(call, error))),
      onEnd: (outcome) => this.#end(open, outcome),
    })
    return relaying.then((reply) => {
      const { headers, body } = reply
      if (typeof body !== 'string') signal.onAbort(() => body.cancel())
      // OpenAI's clients read the first, and Anthropic's the second.
      headers['x-request-id'] = headers['request-id'] = call.id
      if (reservation) addRateHeaders(headers, reservation.pools, call.context.conversation.endpoint === 'messages')
      return reply
    })
  }

  async #note(open: OpenCall, draft: () => Promise<Receipt>): Promise<void> {
    if (open.erased) return
    const note = new Note(
      this.#services.pools.node,
      open.caller.keyId ?? null,
      open.reservation?.budgeted === true,
      draft,
    )
    await note.open()
    open.note = note
    if (open.billed) note.end()
  }

  /** The call has been served, and a later request for its history will be refused. */
  #forgotten({ id }: MeteredCall, error: unknown): void {
    this.#services.log.warn({ id, ...describeFailure(error) }, 'response not stored')
  }

  #end(open: OpenCall, { receipt, error, left }: RelayOutcome): void {
    const { call, caller, signal, overheadMs, sent } = open
    const { metrics, pools, log } = this.#services
    const { id } = call
    const { at, tenant, model, conversation } = call.context
    const { endpoint } = conversation
    const status = left || signal.aborted ? CLIENT_LEFT : (error?.status ?? 200)
    this.#open.delete(id)
    sent?.release()
    open.upload.release()
    open.note?.end()
    if (open.erased) pools.node.dropNote(id).catch(() => {})
    open.reservation?.end(open.billed, open.stored)
    metrics.ended(model.configuredAs, endpoint, status)
    if (receipt) metrics.billed(model.configuredAs, receipt, overheadMs)

    const fields = {
      id,
      endpoint,
      tenant,
      keyId: caller.keyId,
      model: model.configuredAs,
      url: sent?.url,
      engineStatus: sent?.reply.statusCode,
      status,
      ms: Date.now() - at,
      tokens: receipt?.tokens,
    }
    if (error) logFailure(log, fields, error)
    else log.debug(fields, 'call ended')
  }
}
