import { setTimeout as sleep } from 'node:timers/promises'
import type { Receipt } from '../billing/receipt.ts'
import { CachemeterError } from '../errors.ts'
import type { Ledger } from '../ledger/index.ts'
import type { MeteredCall } from '../meter/call.ts'
import type { CacheMeter } from '../meter/meter.ts'
import type { Endpoint } from '../prompt/conversation.ts'
import { errorReply } from '../protocols/errors.ts'
import type { AbortFlag } from '../upstream/abort-flag.ts'
import { type RawReply, type RelayOutcome, relayRaw } from '../upstream/relay/index.ts'
import { CLIENT_LEFT, clientLeft } from '../upstream/relay/transport.ts'
import { Delivery, type EngineReply } from '../upstream/reply-handler.ts'
import type { Sent } from '../upstream/routing/replicas.ts'
import type { Auth } from './auth.ts'
import type { Client } from './client.ts'
import type { Engines } from './engines.ts'
import { asSent, type Expanded, type History } from './history/history.ts'
import { describeFailure, logFailure } from './log.ts'
import type { Metrics } from './metrics.ts'
import { OpenCalls } from './open-calls.ts'
import type { Caller, GatewayLog, GatewayOptions } from './options.ts'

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
  readonly metrics: Metrics
  readonly log: GatewayLog
  readonly onReceipt: GatewayOptions['onReceipt']
}

/** A call that has gone to an engine. */
interface OpenCall {
  readonly call: MeteredCall
  readonly caller: Caller
  readonly signal: AbortFlag
  overheadMs: number
  sent: Sent<EngineReply> | undefined
}

const POLL_MS = 10

export function shuttingDown(): CachemeterError {
  return new CachemeterError('unavailable', 'the gateway is shutting down')
}

/** Takes each call from its key to its receipt. */
export class Calls {
  readonly #services: CallServices
  readonly #open = new OpenCalls<OpenCall>()
  /** Calls that were let in and have not yet gone to an engine. */
  #preparing = 0
  #drainedBy = Infinity
  #draining = false

  constructor(services: CallServices) {
    this.#services = services
  }

  get count(): number {
    return this.#open.size + this.#preparing
  }

  get draining(): boolean {
    return this.#draining
  }

  /** Never rejects: a failure is a reply in the endpoint's shape. */
  async handle(endpoint: Endpoint, client: Client): Promise<RawReply> {
    const { auth, ledger, history, meter, metrics, log } = this.#services
    let caller: Caller | undefined
    let expanded: Expanded | undefined
    let call: MeteredCall | undefined
    this.#preparing++
    try {
      if (this.#draining) throw shuttingDown()
      caller = await auth.caller(client)
      const bytes = await client.body()
      if (!ledger.healthy) throw new CachemeterError('unavailable', 'the usage log cannot be written at the moment')
      const received = performance.now()
      const { tenant } = caller
      call = await meter.begin({ endpoint, body: bytes, tenant })
      if (endpoint === 'responses') expanded = await history.expand(tenant, bytes, call.context.conversation)
      if (expanded?.body) call = await meter.begin({ endpoint, body: expanded.body, tenant })
      const { signal } = client
      if (signal.aborted) throw clientLeft()
      return this.#forward({ call, caller, signal, overheadMs: 0, sent: undefined }, received, expanded)
    } catch (cause) {
      call?.abort()
      const error = expanded ? asSent(cause, expanded) : cause
      const reply = errorReply(endpoint, error)
      metrics.ended(call?.context.model.configuredAs ?? '', endpoint, reply.status)
      logFailure(log, { endpoint, tenant: caller?.tenant, keyId: caller?.keyId }, error)
      return reply
    } finally {
      this.#preparing--
    }
  }

  /** The meter's `onReceipt`, which a reply's final event waits for. */
  async record(receipt: Receipt): Promise<void> {
    const { ledger, log, onReceipt } = this.#services
    const open = this.#open.get(receipt.id)
    const keyId = open?.caller.keyId ?? null
    const started = performance.now()
    try {
      await ledger.append(receipt, keyId)
    } catch (error) {
      // The log is now the only record of what the engine served.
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

  /** Throws at once what cannot be forwarded. The promise never rejects. */
  #forward(open: OpenCall, received: number, expanded: Expanded | undefined): Promise<RawReply> {
    const { engines, metrics } = this.#services
    const { call, signal } = open
    const engine = engines.upstreamOf(call.context.model)
    const remember = expanded?.remember
    const delivery = new Delivery(signal)
    const sending = engine.send(call, call.engineChunks(engine.options), delivery)
    open.overheadMs = performance.now() - received
    this.#open.add(call.id, open)

    const answering = sending.then((sent) => {
      open.sent = sent
      if (sent.reason) metrics.routed(sent.url, sent.reason)
      return sent.reply
    })
    const relaying = relayRaw(call, answering, {
      watchClient: (listener) => delivery.watchClient(listener),
      hangUp: () => delivery.engine.abort(),
      previousResponseId: expanded?.previousId,
      onResponse: remember && ((response) => remember(response).catch((error) => this.#forgotten(call, error))),
      onEnd: (outcome) => this.#end(open, outcome),
    })
    return relaying.then((reply) => {
      const { headers, body } = reply
      if (typeof body !== 'string') signal.onAbort(() => body.cancel())
      // OpenAI's clients read the first, and Anthropic's the second.
      headers['x-request-id'] = headers['request-id'] = call.id
      return reply
    })
  }

  /** The call has been served, and a later request for its history will be refused. */
  #forgotten({ id }: MeteredCall, error: unknown): void {
    this.#services.log.warn({ id, ...describeFailure(error) }, 'response not stored')
  }

  #end({ call, caller, signal, overheadMs, sent }: OpenCall, { receipt, error, left }: RelayOutcome): void {
    const { metrics, log } = this.#services
    const { id } = call
    const { at, tenant, model, conversation } = call.context
    const { endpoint } = conversation
    const status = left || signal.aborted ? CLIENT_LEFT : (error?.status ?? 200)
    this.#open.delete(id)
    sent?.release()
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
