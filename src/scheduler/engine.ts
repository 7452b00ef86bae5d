import type { Dispatcher } from 'undici'
import { systemClock } from '../clock.ts'
import { contextOverflow } from '../protocols/errors.ts'
import { EngineClient } from '../upstream/client.ts'
import { EngineCounter } from '../upstream/counter.ts'
import { listModels } from '../upstream/discovery/describe.ts'
import type { Description } from '../upstream/discovery/engines.ts'
import type { GatewayLog } from '../upstream/log.ts'
import type { Requester } from '../upstream/reply-handler.ts'
import { type Address, type CallUpstream, DROPPED, EngineCall, type SendOptions, type SentCall } from './engine-call.ts'
import { Failover, type Sent } from './failover.ts'
import { HangWatch, type Liveness } from './hangs.ts'
import { Health, type HealthState } from './health.ts'
import { Host } from './host.ts'
import { type PoolServices, ReplicaPool } from './pool.ts'
import type { Replica } from './replica.ts'

/** An engine that speaks Chat Completions. */
export interface FallbackOptions {
  /** The base URL of each replica, such as `http://127.0.0.1:8000/v1`. */
  urls: string[]
  /** The engine's name for the model. If omitted, the name that the caller asked for. */
  model?: string | undefined
  /** The environment variable that holds the engine's key. */
  apiKeyEnv?: string | undefined
  /**
   * True says that the engine honours `cache_salt`, so that tenants need no tag. False leaves the field out, for a host
   * that rejects it. If omitted, as the engine says of itself.
   */
  cacheSalt?: boolean | undefined
  /** The longest that the engine may stay silent, before its reply or within it. If omitted, 600. */
  timeoutSeconds?: number | undefined
}

/** An engine, and what becomes of the calls that it cannot take. */
export interface UpstreamOptions extends FallbackOptions {
  /** A call that would wait longer for a replica goes to a fallback, or gets a 429. If omitted, calls wait. */
  maxQueueSeconds?: number | undefined
  /** Other engines, in order, for calls that would wait too long or that no replica can serve. */
  fallback?: FallbackOptions[] | undefined
}

export interface EngineServices extends PoolServices {
  readonly dispatcher: Dispatcher
  readonly log: GatewayLog
  /** Called when a replica should be described again: it is back, its models have changed, or its answers were partial. */
  readonly onChange: () => void
}

const DEFAULT_TIMEOUT_SECONDS = 600
const MAX_TEXT_ONLY_MODELS = 256
/** A hosted API's list of models can be megabytes. */
const FALLBACK_CHECK_MS = 15_000
const LEAST_SILENCE_MS = 1000
/** Where a call has nowhere else to go, or its model may be loading, there is no hurry to find a hang. */
const PATIENT_SILENCE_MS = 30_000
const RANK_HEADER = 'x-data-parallel-rank'

/** One upstream over all its replicas: their health, what each says of itself, and the way to them. */
export class Engine implements CallUpstream {
  readonly options: UpstreamOptions
  readonly fallbacks: readonly Engine[]
  readonly hosts: readonly Host[]
  readonly pool: ReplicaPool
  readonly hangs: HangWatch
  readonly counter: EngineCounter
  readonly refusedExtras: Set<string> = new Set()
  readonly #services: EngineServices
  readonly #health: Health<Host>
  /** By the replica's name. One that is gone stays, for the calls that it still has. */
  readonly #addresses = new Map<string, Address>()
  /** For each adapter that only some replicas list, the others. */
  #lacking = new Map<string, string[]>()
  /** The models that have refused images, by the engine's names for them. */
  readonly #textOnly = new Set<string>()
  readonly #unloadedAt = new Map<string, number>()
  #stoppedAt = 0

  /** `fallbacks` is undefined for an engine that is one itself. */
  constructor(services: EngineServices, options: UpstreamOptions, apiKey: string | undefined, fallbacks?: Engine[]) {
    const { dispatcher, log } = services
    const timeoutMs = (options.timeoutSeconds ?? DEFAULT_TIMEOUT_SECONDS) * 1000
    const urls = [...new Set(options.urls)]
    const onUnload = (model: string): void => void this.#unloadedAt.set(model, Date.now())
    this.options = options
    this.fallbacks = fallbacks ?? []
    this.#services = services
    this.hosts = urls.map((url) => new Host(new EngineClient(url, { dispatcher, apiKey, timeoutMs }), log, onUnload))
    this.pool = new ReplicaPool(services, JSON.stringify([urls.toSorted(), options.model]), [], options.maxQueueSeconds)
    this.hangs = new HangWatch({
      clock: systemClock,
      replicas: () => this.replicas,
      leastSilenceMs: (replica) => this.#leastSilenceMs(replica),
      onChange: (replica, liveness) => this.#onLiveness(replica, liveness),
    })
    this.#health = new Health(this.hosts, {
      probe: (host, signal) => this.#probe(host, signal),
      onChange: (host, state) => this.#onHealth(host, state),
      intervalMs: fallbacks ? undefined : FALLBACK_CHECK_MS,
    })
    this.counter = new EngineCounter(() => this.#anyClient())
    this.arrange(undefined)
    dispatcher.on('disconnect', this.#onDisconnect)
  }

  get replicas(): readonly Replica[] {
    return this.pool.scheduler.replicas
  }

  get honoursCacheSalt(): boolean {
    return this.hosts.every(({ description }) => description?.engine.honoursCacheSalt)
  }

  /** For each URL. Undefined for one that has never answered. */
  get descriptions(): (Description | undefined)[] {
    return this.hosts.map(({ description }) => description)
  }

  send(call: SentCall, chunks: readonly Buffer[], requester: Requester, options: SendOptions = {}): Promise<Sent> {
    const { ownCount, model } = call.context
    const { kind, trainedTokens = Infinity, contextTokens = trainedTokens } = model.engine
    // The other engines refuse such a prompt themselves, by their own count. Ollama would drop its oldest messages.
    if ((kind === 'ollama' || kind === undefined) && ownCount.count > contextTokens && !options.path) {
      return Promise.reject(contextOverflow(ownCount.count, contextTokens))
    }
    const own = new EngineCall(this, call, options, chunks)
    const destinations = [own]
    if (!options.path || options.write) {
      for (const fallback of this.fallbacks) destinations.push(new EngineCall(fallback, call, options, own))
    }
    return new Promise((resolve, reject) => new Failover(destinations, requester, resolve, reject))
  }

  /** Whether a replica answers both its health checks and its calls. */
  isUp(replica: Replica): boolean {
    return this.#health.stateOf(this.addressOf(replica).host) === 'up' && this.hangs.livenessOf(replica) !== 'hung'
  }

  addressOf({ name }: Replica): Address {
    return this.#addresses.get(name) as Address
  }

  lacking(model: string): readonly string[] | undefined {
    return this.#lacking.get(model)
  }

  suspect(host: Host): void {
    this.#health.suspect(host)
  }

  /** Whether this model has refused images since a replica last stopped. */
  isTextOnly(model: string): boolean {
    return this.#textOnly.has(model)
  }

  noteTextOnly(model: string): void {
    if (this.#textOnly.has(model) || this.#textOnly.size >= MAX_TEXT_ONLY_MODELS) return
    this.#textOnly.add(model)
    this.#services.onChange()
  }

  /** The ids that the first replica that answers lists, and the adapters of the others. */
  async listModels(): Promise<string[]> {
    const answers = await Promise.allSettled(this.#usable().map(({ client }) => listModels(client)))
    const [first, ...others] = answers.flatMap((answer) => (answer.status === 'fulfilled' ? [answer.value] : []))
    if (!first) throw (answers[0] as PromiseRejectedResult).reason
    return [...new Set([...first, ...others.flat().filter(({ parent }) => parent)].map(({ id }) => id))]
  }

  /** Asks each URL about itself, and says whether any answered. */
  async discover(): Promise<boolean> {
    return (await Promise.all(this.hosts.map((host) => host.describe()))).includes(true)
  }

  /** Gives the scheduler a replica for each rank of each URL. `capacityTokens` is the setting, for all of them together. */
  arrange(capacityTokens: number | undefined): void {
    const names = this.hosts.flatMap((host) => {
      const ranks = host.description?.ranks ?? 1
      return Array.from({ length: ranks }, (_, rank) => {
        const name = ranks > 1 ? `${host.client.url}#${rank}` : host.client.url
        this.#addresses.set(name, { host, headers: ranks > 1 ? [RANK_HEADER, String(rank)] : undefined })
        return name
      })
    })
    this.pool.scheduler.setReplicas(names)
    for (const replica of this.replicas) {
      const { engine, cacheTokens, slots } = this.addressOf(replica).host.description ?? {}
      const share = capacityTokens === undefined ? cacheTokens : capacityTokens / names.length
      replica.describe({
        capacityTokens: engine?.caches === false ? undefined : share,
        blockTokens: engine?.blockTokens,
        slots,
      })
      this.#updateState(replica)
    }
    const adapters = this.descriptions.flatMap((one) => [...(one?.models ?? [])].filter(([, model]) => model.adapterOf))
    const without = (id: string): string[] =>
      names.filter((name) => !this.#addresses.get(name)?.host.description?.models.has(id))
    this.#lacking = new Map(
      adapters.map(([id]) => [id, without(id)] as const).filter(([, others]) => others.length > 0),
    )
  }

  /** When a replica was last seen to stop, or to unload this model. */
  coldSince(model: string): number {
    const unloadedAt =
      this.#unloadedAt.size > 0 && (this.#unloadedAt.get(model) ?? this.#unloadedAt.get(`${model}:latest`))
    return Math.max(this.#stoppedAt, unloadedAt || 0)
  }

  /** Stops the health checks. Calls in progress go on. */
  close(): void {
    this.#health.close()
    this.hangs.close()
    this.pool.close()
    this.#services.dispatcher.off('disconnect', this.#onDisconnect)
  }

  /** The healthy URLs, or all when none is, since a health check can be wrong. */
  #usable(): readonly Host[] {
    const up = this.replicas.filter(({ state }) => state === 'up').map((replica) => this.addressOf(replica).host)
    return up.length > 0 ? [...new Set(up)] : this.hosts
  }

  #anyClient(): EngineClient {
    const hosts = this.#usable()
    return (hosts[Math.floor(Math.random() * hosts.length)] as Host).client
  }

  #leastSilenceMs(replica: Replica): number {
    const isAlone = this.replicas.length === 1 && this.fallbacks.length === 0
    return isAlone || this.addressOf(replica).host.loaded ? PATIENT_SILENCE_MS : LEAST_SILENCE_MS
  }

  async #probe(host: Host, signal: AbortSignal): Promise<number> {
    const { status, changed } = await host.check(signal)
    if (changed) this.#services.onChange()
    return status
  }

  #onHealth(host: Host, state: HealthState): void {
    const { log } = this.#services
    const { url } = host.client
    if (state === 'up') log.info({ url }, 'replica is back')
    else log.warn({ url }, 'replica is down')
    if (state === 'down') {
      this.#stoppedAt = Date.now()
      this.#textOnly.clear()
      host.stopped()
    }
    for (const replica of this.replicas.filter((one) => this.addressOf(one).host === host)) {
      if (state === 'down') replica.cache.clear()
      this.#updateState(replica)
    }
  }

  #onLiveness(replica: Replica, liveness: Liveness): void {
    const { log } = this.#services
    if (liveness === 'hung') log.warn({ url: replica.name }, 'replica takes calls and answers none')
    else if (liveness === 'live') log.info({ url: replica.name }, 'replica answers again')
    this.#updateState(replica)
  }

  #updateState(replica: Replica): void {
    const { scheduler } = this.pool
    const health = this.#health.stateOf(this.addressOf(replica).host)
    const isLive = health === 'up' && this.hangs.livenessOf(replica) === 'live'
    scheduler.setState(replica, isLive ? 'up' : health === 'down' ? 'down' : 'stalled')
    if (this.fallbacks.length > 0 && !this.replicas.some((one) => this.isUp(one))) scheduler.evacuate()
  }

  /** An engine can be back within a second, so the next regular probe might never see it gone. */
  readonly #onDisconnect = (origin: URL, _: unknown, error: { code?: string }): void => {
    if (!DROPPED.has(error.code)) return
    for (const host of this.hosts) if (host.client.origin === new URL(origin).origin) this.#health.suspect(host)
  }
}
