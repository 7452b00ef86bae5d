import { type CallEndpoint, isRawEndpoint, type Receipt } from '../billing/receipt.ts'
import { nextTurn } from '../clock.ts'
import { CachemeterError } from '../errors.ts'
import type { CallIdentity } from '../ledger/receipts/node.ts'
import { notWritable } from '../ledger/receipts/queue.ts'
import { checkModel } from '../limits/models.ts'
import { addRateHeaders, Refusal } from '../limits/refusals.ts'
import { Reservation } from '../limits/reservation.ts'
import { WorstCase } from '../limits/worst-case.ts'
import type { MeteredCall } from '../meter/call.ts'
import { type CallOwner, RelayedCall, type RelayOutcome } from '../relay/call.ts'
import type { Downstream } from '../relay/downstream.ts'
import type { Phase } from '../relay/endings.ts'
import type { Sent } from '../scheduler/failover.ts'
import { CLIENT_LEFT } from '../upstream/transport.ts'
import type { Identity } from './auth.ts'
import { asSent, type Expanded } from './history/history.ts'
import type { Client } from './http/client.ts'
import { Upload } from './http/uploads.ts'
import { addLabels, LABELS_HEADER } from './labels.ts'
import { beginRawCall, checkEndpoint, RawCall } from './raw/call.ts'
import type { CallServices } from './services.ts'
import { describeFailure, logFailure } from './telemetry/log.ts'

/** One call through the gateway: who makes it, what it holds, and where its receipts go. */
export class OpenCall implements CallOwner {
  readonly relayed: RelayedCall
  caller: Identity | undefined
  /** When its provisional receipt was last looked at. Undefined until it has one. */
  provisionalAt: number | undefined
  readonly #services: CallServices
  readonly #endpoint: CallEndpoint
  readonly #at: number
  readonly #onEnd: () => void
  #upload: Upload | undefined
  #reservation: Reservation | undefined
  #metered: MeteredCall | undefined
  #sent: Sent | undefined
  #firstTokenMs = 0
  #traceParent: Record<string, string | undefined> | undefined
  #refusal: Refusal | undefined
  #overheadMs = 0
  /** Set where the receipt waits in the spool or in memory. It resolves once the database has it. */
  #delivered: Promise<void> | undefined

  constructor(services: CallServices, endpoint: CallEndpoint, downstream: Downstream, onEnd: () => void) {
    const { clock } = services.node
    this.#services = services
    this.#endpoint = endpoint
    this.#at = clock.now()
    this.#onEnd = onEnd
    this.relayed = new RelayedCall(isRawEndpoint(endpoint) ? 'chat' : endpoint, downstream, this, clock)
  }

  /** Takes the call as far as an engine. It never rejects: a failure is a reply in the endpoint's shape. */
  async run(client: Client): Promise<void> {
    const { auth, ledger, node, leases, history, meter, engines, uploads, media } = this.#services
    const [endpoint, at, { signal }] = [this.#endpoint, this.#at, this.relayed]
    let expanded: Expanded | undefined
    try {
      const caller = await auth.caller(client)
      const { tenant } = caller
      this.caller = caller
      if (this.#services.tracing) {
        this.#traceParent = { traceparent: client.header('traceparent'), tracestate: client.header('tracestate') }
      }
      signal.throwIfAborted()
      if (!ledger.healthy) throw notWritable()
      if (caller.limits || caller.tenantLimits || caller.prepaid) {
        this.#reservation = new Reservation(leases, caller, at, signal)
        await this.#reservation.enter(() => meter.hasFreeModel(caller.customer))
      }
      this.#upload = new Upload(uploads, tenant, signal)
      // The other endpoints read their bytes again later.
      this.#upload.pooled = endpoint === 'chat' || endpoint === 'messages'
      const bytes = await client.body(this.#upload)
      await nextTurn(node.clock)
      const received = performance.now()
      const begin = (body: Buffer): Promise<MeteredCall> =>
        uploads.inTurn(tenant, body, () => {
          signal.throwIfAborted()
          if (isRawEndpoint(endpoint)) return beginRawCall(meter, endpoint, body, caller, at)
          return meter.begin({ endpoint, body, tenant, at })
        })
      let call = await begin(bytes)
      checkModel(caller, call.context.conversation.model)
      if (endpoint === 'responses') expanded = await history.expand(tenant, bytes, call.context.conversation)
      if (expanded?.body) {
        this.#upload.grow(expanded.body.length)
        call = await begin(expanded.body)
      }
      this.#metered = call
      if (caller.customer) call.context.customer = caller.customer
      addLabels(call.context, client.header(LABELS_HEADER))
      media.check(call.context.conversation)
      const engine = engines.upstreamOf(call.context.model)
      checkEndpoint(call.context.model, endpoint, engine.options.cacheSalt)
      const worst = new WorstCase(call, engine)
      if (this.#reservation) await this.#reservation.reserve(worst)
      if (this.#reservation?.budgeted) call.cap = this.#reservation
      signal.throwIfAborted()

      const chunks = worst.chunks()
      const onResponse = this.#remembering(expanded?.remember)
      const raw = call instanceof RawCall ? call : undefined
      const options = { weight: caller.weight, ...raw?.sendOptions(engine.fallbacks.length > 0) }
      this.relayed.admit(call, { previousResponseId: expanded?.previousId, onResponse }, raw?.codecFor)
      this.relayed.forward(() => this.#watch(engine.send(call, chunks, this.relayed, options)))
      this.#overheadMs = performance.now() - received
    } catch (error) {
      if (error instanceof Refusal) this.#refusal = error
      this.relayed.fail(expanded ? asSent(error, expanded) : error)
    } finally {
      this.#upload?.recycle()
    }
  }

  addHeaders(headers: Record<string, string>): void {
    const call = this.#metered
    if (this.#refusal) Object.assign(headers, this.#refusal.headers)
    else if (call) {
      // OpenAI's clients read the first, and Anthropic's the second.
      headers['x-request-id'] = headers['request-id'] = call.id
      const now = this.#services.node.clock.now()
      if (this.#reservation) addRateHeaders(headers, this.#reservation.leases, this.#endpoint === 'messages', now)
    }
  }

  saveProvisional(receipt: Receipt): Promise<void> {
    const { node } = this.#services
    this.provisionalAt ??= node.clock.now()
    return node.saveProvisional(this.#identity(), this.#timed(receipt))
  }

  async store(receipt: Receipt, served: boolean): Promise<void> {
    const { ledger, node, log } = this.#services
    const keyId = this.caller?.keyId ?? null
    const started = performance.now()
    const placement = await ledger.store(this.#timed(receipt), keyId, served)
    this.#overheadMs += performance.now() - started
    if (placement !== 'database' && this.#reservation?.budgeted) this.#delivered = node.queue.caughtUp()
    // Should this process die now, the log is the only record of what was served.
    if (placement === 'memory') log.error({ receipt, keyId }, 'receipt not stored')
  }

  stored(receipt: Receipt): Promise<void> | undefined {
    const { onReceipt, log } = this.#services
    const hear = async (): Promise<void> => void (await onReceipt?.(receipt))
    return (
      onReceipt && hear().catch((error) => log.error({ id: receipt.id, ...describeFailure(error) }, 'onReceipt failed'))
    )
  }

  ended({ receipt, error, left }: RelayOutcome, phase: Phase, unpaid: boolean): void {
    const { metrics, node, log } = this.#services
    const { caller } = this
    const [call, sent, endpoint] = [this.#metered, this.#sent, this.#endpoint]
    const model = call?.context.model.configuredAs ?? ''
    const status = left ? CLIENT_LEFT : (error?.status ?? 200)
    sent?.release(receipt)
    this.#upload?.release()
    this.#reservation?.end(receipt, phase === 'sent' || phase === 'streaming', this.#delivered)
    if (!receipt && (unpaid || this.provisionalAt !== undefined)) {
      node.withdraw(this.#identity(), unpaid ? call?.context.model.cacheName : undefined)
    }
    metrics.ended(model, endpoint, status)
    if (receipt) metrics.billed(model, receipt, this.#overheadMs)
    const streams = call?.context.conversation.body.value.stream === true
    if (receipt) metrics.waited(receipt, streams)
    if (this.#traceParent && caller) {
      const { conversation, model: served } = call?.context ?? {}
      const request = conversation && { model: conversation.model, streams, engine: served?.engine.kind }
      const [parent, startedAt, id, { tenant }] = [this.#traceParent, this.#at, call?.id, caller]
      this.#services.tracing?.record({ parent, startedAt, endpoint, id, tenant, request, sent, receipt, error, left })
    }
    this.#onEnd()

    const fields = {
      id: call?.id,
      endpoint,
      tenant: caller?.tenant,
      keyId: caller?.keyId,
      model: call && model,
      url: sent?.url,
      engineStatus: sent?.reply.statusCode,
      status,
      ms: node.clock.now() - this.#at,
      tokens: receipt?.tokens,
    }
    const uncut = this.#reservation?.uncut
    if (uncut) log.warn({ ...fields, tokens: uncut.tokens, charged: receipt?.tokens }, 'bill cut to the budget')
    if (error) logFailure(log, fields, error)
    else log.debug(fields, 'call ended')
  }

  #timed(receipt: Receipt): Receipt {
    if (!this.#sent) return receipt
    receipt.replica = this.#sent.replica
    receipt.queueMs = Math.round(this.#sent.queueMs)
    receipt.firstTokenMs = Math.max(receipt.queueMs, this.#firstTokenMs)
    return receipt
  }

  #identity(): CallIdentity {
    const { tenant, keyId = null } = this.caller as Identity
    return { id: (this.#metered as MeteredCall).id, time: this.#at, tenant, keyId }
  }

  /** Once an engine has answered, the request is never sent again, so its bytes are let go. */
  async #watch(sending: Promise<Sent>): Promise<Sent['reply']> {
    const sent = await sending
    await nextTurn(this.#services.node.clock)
    if (this.relayed.phase === 'settled') sent.release()
    this.#sent = sent
    this.#firstTokenMs = this.#services.node.clock.now() - this.#at
    this.#metered?.releaseRequest()
    this.#upload?.release()
    if (sent.reason) this.#services.metrics.routed(sent.replica, sent.reason)
    return sent.reply
  }

  /** A call whose response cannot be stored has still been served. A later request for its history is refused. */
  #remembering(remember: Expanded['remember']): Expanded['remember'] {
    const forgotten = (error: unknown): void =>
      this.#services.log.warn({ id: this.#metered?.id, ...describeFailure(error) }, 'response not stored')
    return remember && ((response) => remember(response).catch(forgotten))
  }
}

export function shuttingDown(): CachemeterError {
  return new CachemeterError('unavailable', 'the gateway is shutting down')
}
