import type { RequestListener } from 'node:http'
import type { Ledger } from '../ledger/index.ts'
import { openSqlLedger, type SqlLedger } from '../ledger/ledger.ts'
import type { LedgerNode } from '../ledger/receipts/node.ts'
import { Leases } from '../limits/leases.ts'
import { CacheMeter, defaultThreads, type Meter } from '../meter/meter.ts'
import { checkSettings } from '../meter/schema.ts'
import { neverThrowing } from '../upstream/log.ts'
import { createApp, type Health } from './app.ts'
import { Auth } from './auth.ts'
import { Calls } from './calls.ts'
import { Engines } from './engines.ts'
import { History } from './history/history.ts'
import { MemoryHistory } from './history/memory-store.ts'
import { sharedHistory } from './history/redis-store.ts'
import { Cors } from './http/cors.ts'
import { createListener } from './http/listener.ts'
import { StalledReaders } from './http/stalled-readers.ts'
import { Uploads } from './http/uploads.ts'
import { MediaGuard } from './media-urls.ts'
import { shuttingDown } from './open-call.ts'
import { type GatewayLog, type GatewayOptions, optionsSchema } from './options.ts'
import { adminRoutes } from './routes/admin.ts'
import { limitsRoute } from './routes/limits.ts'
import type { CallServices } from './services.ts'
import { DEFAULT_DRAIN_SECONDS, type ServedModels } from './settings.ts'
import { createLog, describeFailure } from './telemetry/log.ts'
import { Metrics, type Readings } from './telemetry/metrics.ts'
import { openTracing } from './tracing/index.ts'
import { WebhookSender, withSigners } from './webhooks.ts'

export interface Gateway {
  /** Answers a `Request`. It also takes a URL and options, so that it can be an SDK's `fetch`. */
  readonly fetch: (input: Request | URL | string, init?: RequestInit | object) => Promise<Response>
  /** The same routes for `node:http`'s `createServer`, which is the faster way in. */
  readonly listener: RequestListener
  /** The admin key that this start made, if the ledger had never held a key. It cannot be had again. */
  readonly firstKey: string | undefined
  /** Change the models through the gateway's own `configure`, which also knows their engines. */
  readonly meter: Pick<Meter, 'models' | 'clear' | 'countTokens' | 'tokenize'>
  readonly ledger: Ledger
  /** Replaces the models and their engines, all or nothing. Open calls keep their rates and their engine. */
  configure(settings: ServedModels): Promise<void>
  /** Refuses new calls and waits for the open ones. After `drainSeconds` (30) it cuts them and bills what was served. */
  close(options?: { drainSeconds?: number | undefined }): Promise<void>
}

const STANDARD_ERROR = 2
const DEFAULT_HISTORY_SECONDS = 3600
const DEFAULT_HISTORY_BYTES = 128 * 1024 * 1024
/** More than any provider takes in one request. Each costs the event loop some time, however small it is. */
const MAX_MEDIA = 4096
const REQUEST_FIELDS = ['method', 'headers', 'body', 'signal']

/**
 * Makes a gateway: the three endpoints over engines that speak Chat Completions, with keys and a usage log.
 *
 * @example
 * ```ts
 * const gateway = await createGateway({ upstream: { urls: ['http://127.0.0.1:8000/v1'] } })
 * if (gateway.firstKey) console.log(`Your key: ${gateway.firstKey}`)
 * createServer(gateway.listener).listen(8787, '127.0.0.1')
 * ```
 */
export function createGateway(options: GatewayOptions): Promise<Gateway> {
  return openGateway(options)
}

export async function openGateway(options: GatewayOptions): Promise<OpenGateway> {
  checkSettings(optionsSchema, options)
  const { models, upstream, store, maxMemoryBytes, spool, keyGraceSeconds, retentionDays } = options
  // One core is left to the event loop.
  const maxThreads = options.maxThreads ?? defaultThreads(1)
  const log = neverThrowing(options.log ?? createLog('warn', STANDARD_ERROR), ['debug', 'info', 'warn', 'error'])
  const webhooks = withSigners(options.webhooks)
  const meter = await CacheMeter.open({ models: {}, store, maxMemoryBytes, maxThreads })
  meter.services.maxMedia = MAX_MEDIA
  const engines = new Engines(meter, log)
  let ledger: SqlLedger | undefined
  const senders: WebhookSender[] = []
  try {
    await engines.configure({ models, upstream })
    // Last, so that a start that fails leaves no ledger behind, and no key that nobody has seen.
    const ledgerLog = { info: (text: string) => log.info({}, text), warn: (text: string) => log.warn({}, text) }
    ledger = await openSqlLedger(options.ledger, { spool, keyGraceSeconds, retentionDays, log: ledgerLog })
    meter.keepTenantSecrets(ledger.secret)
    const node = await ledger.join((tenant, model, at) => meter.services.reuseCredit.withhold({ tenant, model }, at))
    for (const webhook of webhooks) senders.push(new WebhookSender(webhook, ledger, node, log))
    await Promise.all(senders.map((sender) => sender.start()))
    const tracing = await openTracing(log)
    const key = options.authenticate ? undefined : await ledger.createFirstKey({ tenant: 'default', admin: true })
    return new OpenGateway(options, { meter, engines, ledger, log, tracing }, node, senders, key?.secret)
  } catch (error) {
    await Promise.allSettled(senders.map((sender) => sender.close()))
    await Promise.allSettled([engines.close(shuttingDown()), ledger?.close(), meter.close()])
    throw error
  }
}

/** The gateway, with what `serve` needs beyond the public interface. */
export class OpenGateway implements Gateway {
  readonly fetch: Gateway['fetch']
  readonly listener: RequestListener
  readonly firstKey: string | undefined
  readonly meter: CacheMeter
  readonly ledger: SqlLedger
  readonly calls: Calls
  readonly metrics: Metrics = new Metrics(() => this.#read())
  readonly #engines: Engines
  readonly #history: History
  readonly #leases: Leases
  readonly #uploads: Uploads
  readonly #tracing: CallServices['tracing']
  readonly #webhooks: readonly WebhookSender[]
  #forgetting: Promise<void> = Promise.resolve()
  #storeUp = true
  #closing: Promise<void> | undefined

  constructor(
    options: GatewayOptions,
    opened: Pick<CallServices, 'meter' | 'engines' | 'ledger' | 'log' | 'tracing'>,
    node: LedgerNode,
    webhooks: readonly WebhookSender[],
    firstKey?: string,
  ) {
    const { meter, engines, ledger, log } = opened
    const { ttlSeconds = DEFAULT_HISTORY_SECONDS, maxBytes = DEFAULT_HISTORY_BYTES } = options.history ?? {}
    const limits = { ttlSeconds, maxBytes }
    const history = new History(sharedHistory(meter, limits) ?? new MemoryHistory(limits))
    const auth = new Auth(ledger, options.authenticate)
    this.#leases = new Leases(node)
    this.#uploads = new Uploads(options.maxInflightBytes, options.uploadTimeoutSeconds)
    const services = {
      ...opened,
      node,
      leases: this.#leases,
      uploads: this.#uploads,
      media: new MediaGuard(options.mediaHosts),
      history,
      auth,
      metrics: this.metrics,
      onReceipt: options.onReceipt,
    }
    this.firstKey = firstKey
    this.#webhooks = webhooks
    this.meter = meter
    this.ledger = ledger
    this.#engines = engines
    this.#tracing = opened.tracing
    this.#history = history
    this.calls = new Calls(services)
    const routes = createApp(services, this.calls, () => this.#health())
      .route('/', adminRoutes({ ...services, forgotten: () => this.#forgetting }))
      .route('/', limitsRoute(services))
    const cors = options.corsOrigins?.length ? new Cors(options.corsOrigins) : undefined
    const app = cors?.around(routes) ?? routes
    const readers = new StalledReaders(options.readTimeoutSeconds)
    this.listener = createListener(this.calls, app.fetch, { readers, cors })
    this.fetch = async (input, init) => {
      // A server passes its own bindings as the second argument.
      if (input instanceof Request && !REQUEST_FIELDS.some((field) => field in Object(init))) return app.fetch(input)
      const request = new Request(input, init)
      const response = await app.fetch(request)
      request.signal.throwIfAborted()
      return response
    }
    this.#watchStore(log)
    ledger.onErased((tenant) => {
      this.#forgetting = this.#forget(tenant)
      this.#forgetting.catch((error) => log.error({ tenant, ...describeFailure(error) }, 'tenant not wholly erased'))
    })
  }

  /** Whichever process erased a tenant, each gateway drops what it holds of it. */
  async #forget(tenant: string): Promise<void> {
    this.#leases.forget(tenant)
    await this.calls.erase(tenant)
    await Promise.all([this.#history.forget(tenant), this.meter.clear({ tenant })])
  }

  async configure(settings: ServedModels): Promise<void> {
    if (this.#closing) throw shuttingDown()
    await this.#engines.configure(settings)
  }

  close({ drainSeconds = DEFAULT_DRAIN_SECONDS }: { drainSeconds?: number | undefined } = {}): Promise<void> {
    this.calls.drain(drainSeconds * 1000)
    this.#closing ??= this.#close()
    return this.#closing
  }

  async #close(): Promise<void> {
    await this.calls.close()
    await this.#engines.close(shuttingDown())
    await Promise.all([this.#leases.close(), ...this.#webhooks.map((sender) => sender.close())])
    await Promise.all([this.#history.close(), this.ledger.close(), this.#tracing?.close()])
    await this.meter.close()
  }

  #watchStore(log: GatewayLog): void {
    this.meter.services.store.watch?.((up, why) => {
      this.#storeUp = up
      if (up) log.info({ why }, 'store is back')
      else log.warn({ why }, 'store is down')
    })
  }

  #health(): Health {
    if (this.calls.draining) return 'draining'
    const { healthy, problem } = this.ledger.status()
    if (!healthy) return 'unavailable'
    return this.#storeUp && problem === null ? 'ok' : 'degraded'
  }

  #read(): Readings {
    const { healthy, spooled } = this.ledger.status()
    return {
      openCalls: this.calls.count,
      inflightBytes: this.#uploads.bytes,
      ledgerUp: healthy,
      spooled,
      storeUp: this.#storeUp,
      engines: this.#engines.catalog.engines(),
    }
  }
}
