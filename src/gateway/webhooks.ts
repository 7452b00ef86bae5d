import { hash } from 'node:crypto'
import { Webhook } from 'standardwebhooks'
import { request } from 'undici'
import { Repeater } from '../clock.ts'
import { messageOf } from '../errors.ts'
import { claimCursor, eventsAfter, type LedgerEvent, saveCursor } from '../ledger/accounts/events.ts'
import type { SqlLedger } from '../ledger/ledger.ts'
import type { LedgerNode } from '../ledger/receipts/node.ts'
import type { LedgerEntry } from '../ledger/types.ts'
import { Alerts } from '../limits/alerts.ts'
import { invalidConfig } from '../meter/schema.ts'
import { createDispatcher } from './dispatcher.ts'
import type { GatewayLog } from './options.ts'
import type { WebhookOptions } from './settings.ts'

const POLL_MS = 1000
const TIMEOUT_MS = 15_000
const MAX_BACKOFF_MS = 30_000
const SENT_AT_ONCE = 16

export interface SignedWebhook extends WebhookOptions {
  readonly signer: Webhook
}

/** The messages leave the variable's name out, since people paste the secret itself in its place. */
export function withSigners(webhooks: readonly WebhookOptions[] = []): SignedWebhook[] {
  return webhooks.map((webhook, index) => {
    const path = ['webhooks', index, 'secretEnv']
    const secret = process.env[webhook.secretEnv]?.trim()
    if (!secret) throw invalidConfig(path, 'names an environment variable that is not set')
    if (/^(whsec_)?[A-Za-z\d+/]{16,}={0,2}$/.test(secret)) return { ...webhook, signer: new Webhook(secret) }
    throw invalidConfig(path, 'must name a secret in base64, such as the output of: openssl rand -base64 32')
  })
}

/** Sends the ledger's events to one URL, at least once. Of the gateways that have it in their settings, one sends. */
export class WebhookSender {
  readonly #webhook: SignedWebhook
  readonly #id: string
  readonly #node: LedgerNode
  readonly #log: GatewayLog
  readonly #alerts: Alerts | undefined
  readonly #dispatcher = createDispatcher()
  readonly #repeater: Repeater
  /** What the receiver has taken since the cursor last moved. */
  readonly #delivered = new Set<string>()
  #failures = 0
  #retryAt = 0

  constructor(webhook: SignedWebhook, ledger: SqlLedger, node: LedgerNode, log: GatewayLog) {
    const warns = webhook.events?.some((type) => type === 'budget.threshold' || type === 'balance.low') ?? true
    this.#webhook = webhook
    this.#id = hash('sha256', webhook.url)
    this.#node = node
    this.#log = log
    this.#alerts = warns ? new Alerts(node.database, (name) => ledger.knownTenant(name)) : undefined
    this.#repeater = new Repeater(node.clock, () => this.#catchUp(), POLL_MS)
  }

  /** A URL that is new to the ledger gets what happens from now on. */
  async start(): Promise<void> {
    await claimCursor(this.#node, this.#id)
  }

  /** What is cut short is sent again, by the next gateway. */
  async close(): Promise<void> {
    await Promise.all([this.#repeater.stop(), this.#dispatcher.destroy()])
  }

  async #catchUp(): Promise<void> {
    const node = this.#node
    if (node.clock.monotonic() < this.#retryAt || node.queue.outage !== null) return
    const { origin } = new URL(this.#webhook.url)
    try {
      while (!this.#repeater.stopped && (await this.#sendBatch())) {}
      if (this.#failures > 0) this.#log.info({ origin }, 'webhook is delivering again')
      this.#failures = 0
    } catch (error) {
      if (this.#repeater.stopped) return
      this.#retryAt = node.clock.monotonic() + Math.min(MAX_BACKOFF_MS, POLL_MS * (2 ** this.#failures++ - 1))
      this.#log.warn({ origin, problem: messageOf(error), failures: this.#failures }, 'webhook not delivered')
    }
  }

  /** Says whether more is waiting. */
  async #sendBatch(): Promise<boolean> {
    const node = this.#node
    const cursor = await claimCursor(node, this.#id)
    if (!cursor) return false
    const { receipts, others, next, more } = await eventsAfter(node.database, cursor)
    if (next.last_receipt === cursor.last_receipt && next.last_event === cursor.last_event) return false
    if (receipts.length > 0)
      await this.#alerts?.raise(
        receipts.map(({ data }) => data as LedgerEntry),
        node.clock.now(),
      )
    await this.#sendAll(receipts)
    // So that a correction follows its receipt.
    await this.#sendAll(others)
    await saveCursor(node, this.#id, next)
    this.#delivered.clear()
    return more
  }

  /** It stops at the first failure, once the requests that are under way have ended. */
  async #sendAll(events: readonly LedgerEvent[]): Promise<void> {
    const wanted = events.filter(
      ({ id, type }) => !this.#delivered.has(id) && this.#webhook.events?.includes(type) !== false,
    )
    const failures: unknown[] = []
    const work = async (): Promise<void> => {
      while (wanted.length > 0 && failures.length === 0) {
        await this.#send(wanted.shift() as LedgerEvent).catch((error) => failures.push(error))
      }
    }
    await Promise.all(Array.from({ length: SENT_AT_ONCE }, work))
    if (failures.length > 0) throw failures[0]
  }

  async #send({ id, type, tenant, time, data }: LedgerEvent): Promise<void> {
    const { url, signer } = this.#webhook
    const envelope = { specversion: '1.0', id, source: 'cachemeter', type, subject: tenant }
    const body = JSON.stringify({
      ...envelope,
      time: new Date(time).toJSON(),
      datacontenttype: 'application/json',
      data,
    })
    // A program can give a receipt any id, which a header may not be able to hold.
    const messageId = /^[\w-]{1,200}$/.test(id) ? id : hash('sha256', JSON.stringify(id))
    const now = new Date()
    const headers = {
      'content-type': 'application/cloudevents+json',
      'webhook-id': messageId,
      'webhook-timestamp': String(Math.floor(now.getTime() / 1000)),
      'webhook-signature': signer.sign(messageId, now, body),
    }
    const signal = AbortSignal.timeout(TIMEOUT_MS)
    const reply = await request(url, { method: 'POST', headers, body, dispatcher: this.#dispatcher, signal })
    await reply.body.dump()
    if (reply.statusCode > 299) throw new Error(`the receiver answered ${reply.statusCode} to the event ${messageId}`)
    this.#delivered.add(id)
  }
}
