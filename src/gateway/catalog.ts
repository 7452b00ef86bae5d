import * as v from 'valibot'
import type { Path } from '../json/path.ts'
import { findModelKey, isPattern } from '../meter/model-patterns.ts'
import { ANY_MODEL, type Model } from '../meter/models.ts'
import type { ModelOptions } from '../meter/options.ts'
import { checkSettings, invalidConfig } from '../meter/schema.ts'
import { Engine, type EngineServices } from '../scheduler/engine.ts'
import { type LoadedTokenizer, loadTokenizer, type TokenizerSource } from '../tokenizer/index.ts'
import { EngineDown } from '../upstream/discovery/describe.ts'
import { agreed, learnEngine } from '../upstream/discovery/learn.ts'
import type { ServingEngine } from '../upstream/profile.ts'
import { cacheNames, onlyModel } from './cache-names.ts'
import { type ServedModels, servedModelsEntries, type UpstreamOptions, withoutUpstreams } from './settings.ts'

export type Upstream = Engine

const schema = v.strictObject(servedModelsEntries)
const LIST_FRESH_MS = 30_000

/** Which engine serves each model. It never changes: a reload makes another, which takes over the unchanged engines. */
export class Catalog {
  readonly #services: EngineServices
  /** By their settings, so that models on one upstream share its health and its load. */
  readonly #upstreams = new Map<string, Upstream>()
  readonly #byModel = new Map<string, Upstream>()
  /** By the JSON of their source. */
  readonly #tokenizers = new Map<string, Promise<LoadedTokenizer>>()
  readonly #listed = new Map<Upstream, { at: number; ids: Promise<string[]> }>()
  /** The models as the meter takes them, and what is known of each one's engine. */
  models: Record<string, ModelOptions> = {}
  readonly serving: Map<string, ServingEngine> = new Map()

  constructor(services: EngineServices) {
    this.#services = services
  }

  /** The catalog for other settings. Once it is in force, `release` this one. */
  async next(settings: ServedModels): Promise<Catalog> {
    checkSettings(schema, settings)
    const next = new Catalog(this.#services)
    try {
      await next.#load(structuredClone(settings), this)
      await next.#learn(this)
      return next
    } catch (error) {
      next.release(this)
      throw error
    }
  }

  /** Stops the health checks of the engines that `kept` does not use. */
  release(kept?: Catalog): void {
    const used = kept ? kept.#upstreams : new Map()
    for (const [key, engine] of this.#upstreams) if (!used.has(key)) engine.close()
  }

  upstreamOf(model: Pick<Model, 'configuredAs'>): Upstream | undefined {
    return this.#byModel.get(model.configuredAs)
  }

  engines(): Upstream[] {
    return [...this.#upstreams.values()]
  }

  /** The configured names, and for each pattern those that its engine lists and that it serves. */
  async names(): Promise<string[]> {
    const keys = [...this.#byModel.keys()]
    const matched = keys.filter(isPattern).map(async (pattern) => {
      const ids = await this.#listedBy(this.#byModel.get(pattern) as Upstream)
      return ids.filter((id) => findModelKey(keys, id) === pattern)
    })
    return [...new Set([...keys, ...(await Promise.all(matched)).flat()])].filter((name) => !isPattern(name))
  }

  #listedBy(engine: Upstream): Promise<string[]> {
    const earlier = this.#listed.get(engine)
    if (earlier && Date.now() - earlier.at < LIST_FRESH_MS) return earlier.ids
    const ids = engine.listModels().catch(() => earlier?.ids ?? [])
    this.#listed.set(engine, { at: Date.now(), ids })
    return ids
  }

  async #load({ models, upstream: shared }: ServedModels, earlier: Catalog): Promise<void> {
    const openShared = (path: Path): Upstream => {
      if (!shared)
        throw invalidConfig(path, 'is required: name an engine, such as { "urls": ["http://127.0.0.1:8000/v1"] }')
      return this.#open(shared, ['upstream'], earlier)
    }
    const listed = (engine: Upstream): Promise<string[]> =>
      engine.listModels().catch((error) => {
        if (!(error instanceof EngineDown)) throw error
        // Until the engine is up and says otherwise, it is taken to serve what it did, or else any name.
        const before = [...earlier.#byModel].filter(([, upstream]) => upstream === engine).map(([name]) => name)
        return before.length > 0 ? before : [ANY_MODEL]
      })
    const served = models ?? Object.fromEntries((await listed(openShared(['upstream']))).map((id) => [id, {}]))
    if (Object.keys(served).length === 0) {
      throw models ? invalidConfig(['models'], 'must hold a model') : invalidConfig(['upstream'], 'lists no model')
    }
    this.models = withoutUpstreams(served)
    for (const name of Object.keys(served)) {
      const own = models?.[name]?.upstream
      const path = ['models', name, 'upstream']
      this.#byModel.set(name, own ? this.#open(own, path, earlier) : openShared(path))
    }
  }

  async #learn(earlier: Catalog): Promise<void> {
    const answered = new Map(this.engines().map((engine) => [engine, engine.discover()]))
    const failures = new Map(this.engines().map((engine) => [engine, engine.counter.failures]))
    const names = cacheNames(new Map([...this.#byModel].map(([name, { options }]) => [name, options])))
    const learning = [...this.#byModel].map(async ([name, engine]) => {
      const { tokenizer, chatTemplate } = this.models[name] as ModelOptions
      const before = earlier.models[name]
      const unchanged =
        earlier.#byModel.get(name) === engine &&
        JSON.stringify([before?.tokenizer, before?.chatTemplate]) === JSON.stringify([tokenizer, chatTemplate])
      const model = engine.options.model ?? (isPattern(name) ? undefined : name)
      // Nothing can be checked against an engine that is down, or that would load the model for it.
      const canCheck = (await answered.get(engine)) && !agreed(engine.descriptions, model)[1].unloaded
      const kept = canCheck || !unchanged ? undefined : earlier.serving.get(name)
      const learned =
        kept ??
        (await learnEngine({
          descriptions: engine.descriptions,
          counter: engine.counter,
          model,
          settings: { tokenizer, chatTemplate },
          loadTokenizer: (source) => this.#tokenizer(source, earlier),
          log: this.#services.log,
        }))
      const coldSince = (asked: string): number => engine.coldSince(engine.options.model ?? asked)
      // vLLM does not say what a model reads, until it refuses an image.
      const modalities = learned.modalities ?? (engine.isTextOnly(engine.options.model ?? name) ? ['audio'] : undefined)
      this.serving.set(name, {
        ...learned,
        modalities,
        cacheName: names.get(name),
        onlyModel: onlyModel(engine.options, engine.descriptions),
        coldSince,
      })
    })
    await Promise.all([...learning, ...answered.values()])
    for (const [engine, before] of failures) {
      if (engine.counter.failures === before) continue
      this.#services.log.warn(
        { url: engine.options.urls[0] },
        "the engine's counting route failed, and will be asked again",
      )
      for (const host of engine.hosts) host.askAgainLater()
    }
  }

  /** Tells each engine's scheduler its replicas and their caches. Call it as the catalog comes into force. */
  arrange(): void {
    for (const engine of this.engines()) {
      const names = [...this.#byModel.keys()].filter((name) => this.#byModel.get(name) === engine)
      const stated = names.map((name) => this.models[name]?.capacityTokens ?? Infinity)
      const capacityTokens = Math.max(...stated)
      engine.arrange(Number.isFinite(capacityTokens) ? capacityTokens : undefined)
    }
  }

  #tokenizer(source: TokenizerSource | undefined, earlier: Catalog): Promise<LoadedTokenizer> {
    const key = JSON.stringify(source ?? null)
    const load = (): Promise<LoadedTokenizer> => loadTokenizer(source)
    const loading = this.#tokenizers.get(key) ?? earlier.#tokenizers.get(key)?.catch(load) ?? load()
    this.#tokenizers.set(key, loading)
    return loading
  }

  #open(options: UpstreamOptions, path: Path, earlier: Catalog, isFallback = false): Upstream {
    const fallbackPath = (index: number): Path => [...path, 'fallback', index]
    const apiKey = apiKeyOf(options, path)
    const fallbackKeys = options.fallback?.map((one, index) => apiKeyOf(one, fallbackPath(index)))
    const fallbacks = (options.fallback ?? []).map((one, index) => this.#open(one, fallbackPath(index), earlier, true))
    const key = JSON.stringify([options, apiKey, fallbackKeys, isFallback])
    const engine =
      this.#upstreams.get(key) ??
      earlier.#upstreams.get(key) ??
      new Engine(this.#services, options, apiKey, isFallback ? undefined : fallbacks)
    this.#upstreams.set(key, engine)
    return engine
  }
}

/** The message leaves the name out, since people paste the key itself in its place. */
function apiKeyOf({ apiKeyEnv }: UpstreamOptions, path: Path): string | undefined {
  if (apiKeyEnv === undefined) return undefined
  const apiKey = process.env[apiKeyEnv]?.trim()
  if (!apiKey) throw invalidConfig([...path, 'apiKeyEnv'], 'names an environment variable that is not set')
  if (/[^ -~]/.test(apiKey)) throw invalidConfig([...path, 'apiKeyEnv'], 'names a key that a header cannot hold')
  return apiKey
}
