import { availableParallelism } from 'node:os'
import type { Receipt } from '../billing/receipt.ts'
import { ConversationCache } from '../cache/conversations/conversation-cache.ts'
import { Planner } from '../cache/planner.ts'
import { openStore } from '../cache/stores/open-store.ts'
import { CachemeterError } from '../errors.ts'
import { bodyTooLarge, MAX_BODY_BYTES, WIDEST_UNIT } from '../json/limits.ts'
import { invalid } from '../json/path.ts'
import { BoundedMap } from '../misses/bounded-map.ts'
import { type HistoryOptions, RecentRequests } from '../misses/search/recent-requests.ts'
import { onThreadPool } from '../native/thread-pool.ts'
import type { Endpoint } from '../prompt/conversation.ts'
import type { ServingEngine } from '../upstream/profile.ts'
import { tenantSecrets } from '../upstream/request/tenant-secrets.ts'
import { type Call, MeteredCall } from './call.ts'
import type { Services } from './context.ts'
import { readGivenUsage } from './given-usage.ts'
import { lookUp } from './look-up.ts'
import { measure } from './measure.ts'
import { countOf, type Measured, type TokenCount } from './measured.ts'
import { ANY_MODEL, type Model, type ModelInfo, Models } from './models.ts'
import type { MeterOptions, ModelSettings } from './options.ts'
import {
  type CallRequest,
  type CountRequest,
  checkArguments,
  checkCallRequest,
  checkTenant,
  type RecordRequest,
} from './request.ts'
import { ReuseCredit } from './reuse-credit.ts'
import { checkSettings, optionsSchema, settingsSchema } from './schema.ts'
import type { CustomerPrices } from './tariffs.ts'
import type { Turn } from './turn.ts'

export interface Meter {
  /** Looks the request's prefix up. It stores nothing until the call commits. */
  begin<E extends Endpoint>(request: CallRequest<E>): Promise<Call<E>>
  /** `begin`, `commit` and `settle` in one, for a call that is over. */
  record<E extends Endpoint>(request: RecordRequest<E>): Promise<Receipt<E>>
  /** Counts a request as the engine would. It warms no cache. */
  countTokens(request: CountRequest): Promise<TokenCount>
  /** The ids of a text. No special token is added, and the spelling of one is plain text. */
  tokenize(request: { model?: string | undefined; text: string }): Promise<Uint32Array>
  /** Takes now the few megabytes that each tokenizing thread needs, and would otherwise take at its first text. */
  warmUp(): Promise<void>
  /** Each configured model with its policy and rates. */
  models(): ModelInfo[]
  /** Replaces the models. New prices keep the cache, and open calls keep their rates. */
  configure(settings: ModelSettings): Promise<void>
  /** Forgets prefixes, as after an engine's restart. Leave either out to mean all. */
  clear(scope?: { model?: string | undefined; tenant?: string | undefined }): Promise<void>
  /** Frees the meter's memory and connections. Calls that are open can still be settled. */
  close(): Promise<void>
}

const DEFAULT_MEMORY_BYTES = 256 * 1024 * 1024
// What these leave is for the allocator's slack and the buffers that are reused.
const INDEX_SHARE = 10 / 32
const TEXT_SHARE = 5 / 32
const CONVERSATION_SHARE = 11 / 32
const FINGERPRINT_SHARE = 3 / 64
const MEDIA_SHARE = 1 / 64
const MAX_DEFAULT_THREADS = 4
/** A text this long takes its turn with other tenants' prompts. */
const QUEUED_LENGTH = 1 << 18
/** No tenant can have this name. */
const NO_TENANT = ''

/**
 * Makes a meter.
 *
 * @example
 * ```ts
 * const meter = await createMeter({ models: { '*': { price: { input: 3.83, output: 19.12 } } } })
 * const receipt = await meter.record({ endpoint: 'chat', body, tenant: 'acme', usage })
 * console.log(receipt.tokens.cacheRead, receipt.cost?.total)
 * ```
 */
export function createMeter(options: MeterOptions = {}): Promise<Meter> {
  return CacheMeter.open(options)
}

export function defaultThreads(sparedCores: number): number {
  return Math.max(1, Math.min(availableParallelism() - sparedCores, MAX_DEFAULT_THREADS))
}

/** The meter, with what the gateway and the analysis need beyond the public interface. */
export class CacheMeter implements Meter {
  readonly services: Services
  readonly #secretLasts: boolean
  #models: Models
  #configuring: Promise<unknown> = Promise.resolve()

  private constructor(services: Services, models: Models, secretLasts: boolean) {
    this.#secretLasts = secretLasts
    this.services = services
    this.#models = models
  }

  static async open(options: MeterOptions, history?: HistoryOptions): Promise<CacheMeter> {
    checkSettings(optionsSchema, options)
    const { maxMemoryBytes = DEFAULT_MEMORY_BYTES, onReceipt } = options
    const models = await Models.load(options)
    const { store, secret, secretLasts } = await openStore(options.store, maxMemoryBytes * INDEX_SHARE)
    const threads = options.maxThreads ?? defaultThreads(0)
    const planner = new Planner(secret, maxMemoryBytes * TEXT_SHARE, threads)
    const recent = new RecentRequests(maxMemoryBytes * FINGERPRINT_SHARE, history)
    const mediaCounts = new BoundedMap<string, number>(maxMemoryBytes * MEDIA_SHARE)
    const secretsOf = tenantSecrets(secret)
    // Where whole requests are kept, both hold the same bodies.
    const conversations = new ConversationCache<Turn>(
      Math.min(maxMemoryBytes * CONVERSATION_SHARE, (history?.keptBytes ?? Infinity) / 2),
      history !== undefined,
    )
    const services = {
      planner,
      store,
      conversations,
      recent,
      mediaCounts,
      reuseCredit: new ReuseCredit(store, secret),
      counting: new WeakMap(),
      secret,
      secretsOf,
      onReceipt,
      closed: false,
    }
    return new CacheMeter(services, models, secretLasts)
  }

  /** Makes tenants' salts and tags from a secret that outlasts the process, unless `CACHEMETER_SECRET` has given one. */
  keepTenantSecrets(secret: string): void {
    if (!this.#secretLasts) this.services.secretsOf = tenantSecrets(secret)
  }

  model(name: string): Model {
    return this.#models.get(name)
  }

  /** Whether a call can cost nothing, and so pass a budget that is spent. */
  hasFreeModel(customer?: CustomerPrices): boolean {
    return this.#models.list(customer).some(({ rates }) => rates?.input === '0' && rates.output === '0')
  }

  async begin<E extends Endpoint>(request: CallRequest<E>): Promise<MeteredCall<E>> {
    this.#refuseIfClosed()
    checkCallRequest(request)
    const { endpoint, tenant, at = Date.now(), id } = request
    const labels = { ...request.labels }
    // Most requests need no wait at all, and each `await` would cost them a turn of the microtask queue.
    const measuring = measure(this.services, this.#models, { endpoint, body: request.body, tenant, at, keeps: true })
    const measured = measuring instanceof Promise ? await measuring : measuring
    const context = lookUp(this.services, measured, { tenant, at, labels })
    return new MeteredCall(this.services, context instanceof Promise ? await context : context, id)
  }

  async record<E extends Endpoint>(request: RecordRequest<E>): Promise<Receipt<E>> {
    const reported = readGivenUsage(request?.usage)
    return await (await this.begin(request)).settleGiven(request.usage, reported, {})
  }

  async countTokens(request: CountRequest): Promise<TokenCount> {
    const measured = await this.measure(request)
    if (measured.rendering instanceof CachemeterError) throw measured.rendering
    return countOf(measured)
  }

  /** A replay names the time, and may try a model under another policy. */
  async measure(request: CountRequest, at = Date.now(), model?: Model): Promise<Measured> {
    this.#refuseIfClosed()
    checkArguments(request, '{ endpoint, body }')
    if (request.tenant !== undefined) checkTenant(request.tenant)
    const { endpoint, body, tenant = NO_TENANT } = request
    return measure(this.services, model ? { get: () => model } : this.#models, {
      endpoint,
      body,
      tenant,
      at,
      keeps: false,
    })
  }

  /** It is not `async`, which would cost a short text a tenth of its time. */
  tokenize(request: { model?: string | undefined; text: string }): Promise<Uint32Array> {
    try {
      return this.#tokenize(request)
    } catch (error) {
      return Promise.reject(error)
    }
  }

  #tokenize(request: { model?: string | undefined; text: string }): Promise<Uint32Array> {
    this.#refuseIfClosed()
    checkArguments(request, '{ model, text }')
    const { model = ANY_MODEL, text } = request
    if (typeof model !== 'string') throw invalid(['model'], 'must be a string')
    if (typeof text !== 'string') throw invalid(['text'], 'must be a string')
    if (text.length * WIDEST_UNIT > MAX_BODY_BYTES && Buffer.byteLength(text) > MAX_BODY_BYTES)
      throw bodyTooLarge('text')
    const { tokenizer } = this.model(model)
    return text.length < QUEUED_LENGTH ? tokenizer.encode(text) : onThreadPool(() => tokenizer.encode(text))
  }

  async warmUp(): Promise<void> {
    const threads = Math.min(this.services.planner.maxThreads, MAX_DEFAULT_THREADS)
    const tokenizers = new Set(this.models().map(({ id }) => this.model(id).tokenizer))
    await Promise.all([...tokenizers].map((tokenizer) => tokenizer.warmUp(threads)))
  }

  models(customer?: CustomerPrices): ModelInfo[] {
    return this.#models.list(customer)
  }

  /** `engines` says, by the name in `models`, what is known of the engine that serves each. */
  async configure(settings: ModelSettings, engines?: ReadonlyMap<string, ServingEngine>): Promise<void> {
    this.#refuseIfClosed()
    checkSettings(settingsSchema, settings)
    // One after another, so that the last to be called is the one in force.
    const configured = this.#configuring.then(async () => {
      this.#models = await Models.load(settings, this.#models, engines)
    })
    this.#configuring = configured.catch(() => {})
    await configured
  }

  async clear(scope: { model?: string | undefined; tenant?: string | undefined } = {}): Promise<void> {
    this.#refuseIfClosed()
    checkArguments(scope, '{ model, tenant }')
    // A mistyped key would otherwise clear everything.
    const { model, tenant, ...unknown } = scope
    for (const key in unknown) throw invalid([key], 'is not model or tenant')
    if (model !== undefined && typeof model !== 'string') throw invalid(['model'], 'must be a string')
    if (tenant !== undefined) checkTenant(tenant)
    const cleared = { model: model === undefined ? undefined : this.#models.cacheNameOf(model), tenant }
    await this.services.store.clear(cleared)
    this.services.recent.forget(cleared)
    if (model === undefined) this.#forgetText(tenant)
  }

  async close(): Promise<void> {
    if (this.services.closed) return
    this.services.closed = true
    this.#forgetText(undefined)
    this.services.recent.forget({})
    await this.services.store.close()
  }

  #forgetText(tenant: string | undefined): void {
    this.services.planner.forget(tenant)
    this.services.conversations.forget(tenant)
  }

  #refuseIfClosed(): void {
    if (this.services.closed) throw new CachemeterError('meter_closed', 'the meter is closed')
  }
}
