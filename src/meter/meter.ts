import { availableParallelism } from 'node:os'
import type { Receipt } from '../billing/receipt.ts'
import { cacheKeysFor } from '../cache/cache-keys.ts'
import { type Breakpoint, findBreakpoints } from '../cache/markers.ts'
import { openStore } from '../cache/open-store.ts'
import { Plan } from '../cache/plan.ts'
import { Planner } from '../cache/planner.ts'
import { KEY_BYTES, NO_MATCH } from '../cache/store.ts'
import { CachemeterError } from '../errors.ts'
import { BoundedMap } from '../misses/bounded-map.ts'
import { Fingerprint } from '../misses/fingerprint.ts'
import { RecentRequests } from '../misses/recent-requests.ts'
import type { Endpoint } from '../prompt/conversation.ts'
import { bodyTooLarge, MAX_BODY_BYTES, WIDEST_UNIT } from '../prompt/limits.ts'
import { invalid } from '../prompt/path.ts'
import { toPrompt } from '../prompt/prompt.ts'
import { type KnownLists, Recollection } from '../prompt/recollection.ts'
import { readRequest } from '../protocols/read.ts'
import { readUsage } from '../protocols/usage.ts'
import { cacheSalts } from './cache-salts.ts'
import { type Call, MeteredCall, type Services } from './call.ts'
import { countRequest, type TokenCount } from './count.ts'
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
import { checkSettings, optionsSchema, settingsSchema } from './schema.ts'

export interface Meter {
  /** Looks the request's prefix up. It stores nothing until the call commits. */
  begin<E extends Endpoint>(request: CallRequest<E>): Promise<Call<E>>
  /** `begin`, `commit` and `settle` in one, for a call that is over. */
  record<E extends Endpoint>(request: RecordRequest<E>): Promise<Receipt<E>>
  /** Counts a request as the engine would. It warms no cache. */
  countTokens(request: CountRequest): Promise<TokenCount>
  /** The ids of a text. No special token is added, and the spelling of one is plain text. */
  tokenize(request: { model?: string | undefined; text: string }): Promise<Uint32Array>
  /** Brings the tokenizers to full speed now, in about half a second. Without it the embedded one starts slower. */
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
const TEXT_SHARE = 13 / 32
const TRAIL_SHARE = 2 / 32
const LIST_SHARE = 5 / 32
const MAX_DEFAULT_THREADS = 4
const NO_BREAKPOINTS: readonly Breakpoint[] = []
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

/** The meter, with what the gateway and the analysis need beyond the public interface. */
export class CacheMeter implements Meter {
  readonly services: Services
  #models: Models
  #configuring: Promise<unknown> = Promise.resolve()

  private constructor(services: Services, models: Models) {
    this.services = services
    this.#models = models
  }

  static async open(options: MeterOptions): Promise<CacheMeter> {
    checkSettings(optionsSchema, options)
    const { maxMemoryBytes = DEFAULT_MEMORY_BYTES, onReceipt } = options
    const models = await Models.load(options)
    const { store, secret } = await openStore(options.store, maxMemoryBytes * INDEX_SHARE)
    const threads = options.maxThreads ?? Math.min(availableParallelism(), MAX_DEFAULT_THREADS)
    const planner = new Planner(secret, maxMemoryBytes * TEXT_SHARE, threads)
    const trails = new RecentRequests(maxMemoryBytes * TRAIL_SHARE)
    const lists: KnownLists = new BoundedMap(maxMemoryBytes * LIST_SHARE)
    return new CacheMeter(
      { lists, planner, store, trails, secret, cacheSalt: cacheSalts(secret), onReceipt, closed: false },
      models,
    )
  }

  model(name: string): Model {
    return this.#models.get(name)
  }

  async begin<E extends Endpoint>(request: CallRequest<E>): Promise<MeteredCall<E>> {
    this.#refuseIfClosed()
    checkCallRequest(request)
    const { endpoint, tenant, at = Date.now(), id } = request
    const labels = { ...request.labels }
    const conversation = readRequest(endpoint, request.body, new Recollection(this.services.lists, tenant, endpoint))
    const model = this.model(conversation.model)
    const { policy } = model
    const prompt = toPrompt(conversation, policy)
    const breakpoints =
      policy.stores === 'markers' ? findBreakpoints(conversation, prompt.parts, policy) : NO_BREAKPOINTS

    // Most requests need no wait at all, and each `await` would cost them a turn of the microtask queue.
    const planning = this.services.planner.plan(prompt, model, tenant)
    const plan = planning instanceof Plan ? planning : await planning
    const cacheKeys = cacheKeysFor(policy, plan, prompt.parts, breakpoints)
    const { keys, rule } = cacheKeys
    const scope = { model: model.name, tenant }
    const matching = keys.length === 0 ? NO_MATCH : this.services.store.lookup({ scope, keys, rule, at })
    const match = 'depth' in matching ? matching : await matching
    const trail = new Fingerprint(prompt, plan, { tenant, model: model.name, at })
    trail.hadMarkers = breakpoints.length > 0
    // Only a miss needs explaining.
    const missed = match.depth === 0 || match.depth * KEY_BYTES < keys.length
    const kin = missed ? this.services.trails.findPrevious(trail, prompt, plan) : undefined
    const begun = { at, tenant, labels, conversation, model, policy, prompt, plan, cacheKeys, match, trail, kin }
    return new MeteredCall(this.services, begun, id)
  }

  async record<E extends Endpoint>(request: RecordRequest<E>): Promise<Receipt<E>> {
    const reported = readUsage(request?.usage)
    return await (await this.begin(request)).settleWith(reported, false)
  }

  async countTokens(request: CountRequest): Promise<TokenCount> {
    this.#refuseIfClosed()
    checkArguments(request, '{ endpoint, body }')
    if (request.tenant !== undefined) checkTenant(request.tenant)
    const { tenant = NO_TENANT, forwarded = false } = request
    const conversation = readRequest(request.endpoint, request.body)
    return countRequest(this.services.planner, {
      conversation,
      model: this.model(conversation.model),
      tenant,
      forwarded,
    })
  }

  async tokenize(request: { model?: string | undefined; text: string }): Promise<Uint32Array> {
    this.#refuseIfClosed()
    checkArguments(request, '{ model, text }')
    const { model = ANY_MODEL, text } = request
    if (typeof model !== 'string') throw invalid(['model'], 'must be a string')
    if (typeof text !== 'string') throw invalid(['text'], 'must be a string')
    if (text.length * WIDEST_UNIT > MAX_BODY_BYTES && Buffer.byteLength(text) > MAX_BODY_BYTES)
      throw bodyTooLarge('text')
    return this.model(model).tokenizer.encode(text)
  }

  async warmUp(): Promise<void> {
    const threads = Math.min(this.services.planner.maxThreads, MAX_DEFAULT_THREADS)
    const tokenizers = new Set(this.models().map(({ id }) => this.model(id).tokenizer))
    await Promise.all([...tokenizers].map((tokenizer) => tokenizer.warmUp(threads)))
  }

  models(): ModelInfo[] {
    return this.#models.list()
  }

  async configure(settings: ModelSettings): Promise<void> {
    this.#refuseIfClosed()
    checkSettings(settingsSchema, settings)
    // One after another, so that the last to be called is the one in force.
    const configured = this.#configuring.then(async () => {
      this.#models = await Models.load(settings, this.#models)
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
    await this.services.store.clear({ model, tenant })
    this.services.trails.forget({ model, tenant })
    if (model === undefined) this.#forgetText(tenant)
  }

  async close(): Promise<void> {
    if (this.services.closed) return
    this.services.closed = true
    this.#forgetText(undefined)
    this.services.trails.forget({})
    await this.services.store.close()
  }

  #forgetText(tenant: string | undefined): void {
    this.services.planner.forget(tenant)
    this.services.lists.deleteWhere((list) => (tenant ?? list.tenant) === list.tenant)
  }

  #refuseIfClosed(): void {
    if (this.services.closed) throw new CachemeterError('meter_closed', 'the meter is closed')
  }
}
