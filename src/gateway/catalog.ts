import * as v from 'valibot'
import { ANY_MODEL, type Model } from '../meter/models.ts'
import type { ModelOptions } from '../meter/options.ts'
import { checkSettings, invalidConfig } from '../meter/schema.ts'
import type { Path } from '../prompt/path.ts'
import { EngineCounter } from '../upstream/counter.ts'
import { Engine, type EngineServices } from '../upstream/engine.ts'
import { type ServedModels, servedModelsEntries, type UpstreamOptions, withoutUpstreams } from './settings.ts'

export interface Upstream {
  readonly engine: Engine
  readonly counter: EngineCounter
}

const schema = v.strictObject(servedModelsEntries)
const LIST_FRESH_MS = 30_000

/** Which engine serves each model. It never changes: a reload makes another, which takes over the unchanged engines. */
export class Catalog {
  readonly #services: EngineServices
  /** By their settings, so that models on one upstream share its health and its load. */
  readonly #upstreams = new Map<string, Upstream>()
  readonly #byModel = new Map<string, Upstream>()
  #listed: { at: number; ids: Promise<string[]> } | undefined
  /** The models as the meter takes them. */
  models: Record<string, ModelOptions> = {}

  constructor(services: EngineServices) {
    this.#services = services
  }

  /** The catalog for other settings. Once it is in force, `release` this one. */
  async next(settings: ServedModels): Promise<Catalog> {
    checkSettings(schema, settings)
    const next = new Catalog(this.#services)
    try {
      await next.#load(structuredClone(settings), this)
      return next
    } catch (error) {
      next.release(this)
      throw error
    }
  }

  /** Stops the health checks of the engines that `kept` does not use. */
  release(kept?: Catalog): void {
    const used = kept ? kept.#upstreams : new Map()
    for (const [key, { engine }] of this.#upstreams) if (!used.has(key)) engine.replicas.close()
  }

  upstreamOf(model: Model): Upstream | undefined {
    return this.#byModel.get(model.configuredAs)
  }

  engines(): Engine[] {
    return [...this.#upstreams.values()].map(({ engine }) => engine)
  }

  /** The configured names, and under `'*'` those that its engine lists. */
  async names(): Promise<string[]> {
    const engine = this.#byModel.get(ANY_MODEL)?.engine
    if (engine && !(this.#listed && Date.now() - this.#listed.at < LIST_FRESH_MS)) {
      const earlier = this.#listed?.ids
      this.#listed = { at: Date.now(), ids: engine.listModels().catch(() => earlier ?? []) }
    }
    const names = new Set([...this.#byModel.keys(), ...((await this.#listed?.ids) ?? [])])
    return [...names].filter((name) => name !== ANY_MODEL)
  }

  async #load({ models, upstream: shared }: ServedModels, earlier: Catalog): Promise<void> {
    const openShared = (path: Path): Upstream => {
      if (!shared)
        throw invalidConfig(path, 'is required: name an engine, such as { "urls": ["http://127.0.0.1:8000/v1"] }')
      return this.#open(shared, ['upstream'], earlier)
    }
    const served =
      models ?? Object.fromEntries((await openShared(['upstream']).engine.listModels()).map((id) => [id, {}]))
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

  #open(options: UpstreamOptions, path: Path, earlier: Catalog): Upstream {
    const apiKey = apiKeyOf(options, path)
    const key = JSON.stringify([options, apiKey])
    let upstream = this.#upstreams.get(key) ?? earlier.#upstreams.get(key)
    if (!upstream) {
      const engine = new Engine(this.#services, options, apiKey)
      upstream = { engine, counter: new EngineCounter(engine) }
    }
    this.#upstreams.set(key, upstream)
    return upstream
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
