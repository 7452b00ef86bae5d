import { LRUCache } from 'lru-cache'
import type { CachedFrom } from '../billing/counts.ts'
import type { Rates } from '../billing/rates.ts'
import { DEFAULT_MEDIA_TOKENS } from '../cache/fields.ts'
import type { PlannedModel } from '../cache/planner.ts'
import { type Policy, policySignature } from '../cache/policy.ts'
import { CachemeterError } from '../errors.ts'
import { formatPath, invalid } from '../json/path.ts'
import type { EngineRules } from '../prompt/engine-rules.ts'
import { type LoadedTokenizer, loadTokenizer, readTemplate } from '../tokenizer/index.ts'
import { forcesByName, type ServingEngine, UNKNOWN_ENGINE } from '../upstream/profile.ts'
import { assumedPlaces, estimatedCost, type TagCost, type TagPlaces } from '../upstream/request/tenant-tag.ts'
import { ModelTemplate } from '../upstream/template/model-template.ts'
import { findTagPlaces, measureTag } from '../upstream/template/tag-probe.ts'
import { ANY_MODEL, findModelKey, isPattern } from './model-patterns.ts'
import type { ModelOptions, ModelSettings, ModelTerms } from './options.ts'
import { checkSettings, termsSchema } from './schema.ts'
import { type CustomerPrices, priceListOf, tariffAt, tariffOf } from './tariffs.ts'
import { resolveTerms, type Terms } from './terms.ts'

export { ANY_MODEL }

const MAX_NAME = 512
/** Callers choose the names that a pattern matches, so only so many stay resolved. */
const MAX_MATCHED_NAMES = 256

/** A model, ready to meter with. */
export interface Model extends PlannedModel, Terms, EngineRules, Pick<ModelOptions, 'endpoints' | 'openRouter'> {
  readonly name: string
  /** Its key in `models`: its name, or a pattern. */
  readonly configuredAs: string
  /** The name under which its prefixes are kept. Names for one model of one engine share it. */
  readonly cacheName: string
  /** Set where it has no price of its own, and costs what the model behind it does. */
  readonly pricedAs?: string | undefined
  readonly engine: ServingEngine
  readonly tokenizer: LoadedTokenizer
  readonly template: ModelTemplate | undefined
  readonly tagPlaces: TagPlaces
  readonly tagCost: TagCost
  readonly capacityTokens: number | undefined
}

export interface ModelInfo {
  /** Its name, or a pattern such as `'*'`. */
  id: string
  policy: Policy
  rates: Rates | null
  cachedFrom: CachedFrom
  /** False for the embedded o200k vocabulary. */
  ownTokenizer: boolean
  hasTemplate: boolean
}

/** By the JSON of their source. */
type Tokenizers = Map<string, Promise<LoadedTokenizer>>

/** One set of model settings, loaded. It never changes: `configure` makes another. */
export class Models {
  readonly #named = new Map<string, Model>()
  readonly #matched = new LRUCache<string, Model>({ max: MAX_MATCHED_NAMES })
  readonly #tokenizers: Tokenizers = new Map()
  /** Each pattern's own terms. */
  #patterns = new Map<string, ModelTerms>()
  #termsFor: ModelSettings['termsFor']
  #priced: { model: Model; price: ModelTerms['price'] }[] = []

  /** Tokenizers that `earlier` holds are not loaded again. */
  static async load(
    { models = { [ANY_MODEL]: {} }, termsFor }: ModelSettings,
    earlier?: Models,
    engines?: ReadonlyMap<string, ServingEngine>,
  ): Promise<Models> {
    const loaded = new Models()
    const settings = structuredClone(models)
    const known: Tokenizers = earlier ? earlier.#tokenizers : new Map()
    loaded.#termsFor = termsFor
    loaded.#patterns = new Map(Object.entries(settings).filter(([name]) => isPattern(name)))
    const all = await Promise.all(
      Object.entries(settings).map(([name, model]) => loaded.#load(name, model, known, engines?.get(name))),
    )
    loaded.#priced = all.flatMap((model) => {
      const { price } = settings[model.name] as ModelOptions
      return price ? { model, price } : []
    })
    for (const model of all) loaded.#named.set(model.name, loaded.#withPriceBehind(model))
    return loaded
  }

  async #load(name: string, options: ModelOptions, earlier: Tokenizers, learned = UNKNOWN_ENGINE): Promise<Model> {
    const { contextTokens = learned.contextTokens, modalities = learned.modalities } = options
    const engine = { ...learned, contextTokens, modalities }
    const terms = resolveTerms(name, options, {}, ['models', name])
    const tokenizer = engine.tokenizer ?? (await this.#tokenizer(options, earlier).catch(blame(name, 'tokenizer')))
    const { image, audio, file } = DEFAULT_MEDIA_TOKENS
    const weights = options.mediaTokens
    const mediaTokens = { image: weights?.image ?? image, audio: weights?.audio ?? audio, file: weights?.file ?? file }
    const loadTemplate = async (own: string | undefined): Promise<ModelTemplate | undefined> => {
      const sources =
        own === undefined ? (engine.templates ?? tokenizer.templates) : { default: await readTemplate(own) }
      return ModelTemplate.load(sources, { tokenizer, kind: engine.kind, mediaTokens })
    }
    const template = await loadTemplate(options.chatTemplate).catch(blame(name, 'chatTemplate'))
    const cacheName = engine.cacheName ?? name
    return {
      ...terms,
      ...(await probeTag(template, tokenizer, engine)),
      name,
      configuredAs: name,
      cacheName,
      keySpace: keySpaceOf(cacheName, terms),
      engine,
      tokenizer,
      template,
      laterSystem: options.laterSystem ?? (await template?.findLaterSystem()) ?? 'user',
      modalities,
      loadedTools: options.loadedTools ?? (engine.callsUnlistedTools ? 'history' : 'tools'),
      forcesByName: forcesByName(engine),
      capacityTokens: options.capacityTokens,
      endpoints: options.endpoints,
      openRouter: options.openRouter,
      mediaTokens,
    }
  }

  #tokenizer({ tokenizer: source }: ModelOptions, earlier: Tokenizers): Promise<LoadedTokenizer> {
    const key = JSON.stringify(source ?? null)
    const loading = this.#tokenizers.get(key) ?? earlier.get(key) ?? loadTokenizer(source)
    this.#tokenizers.set(key, loading)
    return loading
  }

  get(name: string): Model {
    return this.#named.get(name) ?? this.#matched.get(name) ?? this.#match(name)
  }

  /** For a name that may no longer be configured. */
  cacheNameOf(name: string): string {
    return this.#named.get(name)?.cacheName ?? this.#patternFor(name)?.engine.cacheName ?? name
  }

  #patternFor(name: string): Model | undefined {
    const key = findModelKey(this.#patterns.keys(), name)
    return key === undefined ? undefined : this.#named.get(key)
  }

  #match(name: string): Model {
    if (name === '' || name.length > MAX_NAME || !name.isWellFormed()) {
      throw invalid(['model'], `must be a name of 1 to ${MAX_NAME} characters`)
    }
    const any = this.#patternFor(name)
    if (!any) {
      throw new CachemeterError('model_not_found', `model ${JSON.stringify(name)} is not configured`, {
        param: 'model',
      })
    }
    const offered = this.#termsFor?.(name) ?? {}
    const path = ['models', name]
    checkSettings(termsSchema, offered, path)
    const terms = resolveTerms(name, this.#patterns.get(any.name) ?? {}, offered, path)
    const cacheName = any.engine.cacheName ?? name
    const model = this.#withPriceBehind({ ...any, ...terms, name, cacheName, keySpace: keySpaceOf(cacheName, terms) })
    this.#matched.set(name, model)
    return model
  }

  /** Another name for a priced model must not be a way to call it for nothing. */
  #withPriceBehind(model: Model): Model {
    if (model.tariff.rates || model.tariffFor) return model
    const { onlyModel } = model.engine
    const aliases = this.#priced.filter((other) => other.model.cacheName === model.cacheName)
    const onEngine = onlyModel ? this.#priced.filter((other) => other.model.engine.onlyModel === onlyModel) : []
    const behind =
      aliases.find((other) => other.model.name === model.cacheName) ??
      aliases[0] ??
      // SGLang serves `anything:NAME` with the adapter of that name.
      onEngine.find(({ model: { engine } }) => engine.adapter && model.cacheName.endsWith(`:${engine.adapter}`)) ??
      onEngine.find((other) => !other.model.engine.adapter)
    if (!behind) return model
    const priceList = priceListOf(behind.price, model.policy)
    return { ...model, pricedAs: behind.model.name, priceList, tariff: tariffAt(priceList, Date.now()) }
  }

  list(customer?: CustomerPrices): ModelInfo[] {
    return [...this.#named.values()].map((model) => describeModel(model, customer))
  }
}

/** Where the tag goes and what it adds. The engine's own count of it serves where ours would be an estimate. */
async function probeTag(
  template: ModelTemplate | undefined,
  tokenizer: LoadedTokenizer,
  engine: ServingEngine,
): Promise<Pick<Model, 'tagPlaces' | 'tagCost'>> {
  const assumed = assumedPlaces(engine.kind)
  if (!template) return { tagPlaces: assumed, tagCost: engine.tagCost ?? estimatedCost(assumed) }
  const tagPlaces = await findTagPlaces(template.render.bind(template)).catch(() => assumed)
  const encode = async (messages: readonly Buffer[], tools: readonly Buffer[]): Promise<Uint32Array> =>
    tokenizer.native.encode(await template.render(messages, tools), true)
  return { tagPlaces, tagCost: engine.tagCost ?? (await measureTag(tagPlaces, encode, !tokenizer.embedded)) }
}

export function describeModel(model: Model, customer?: CustomerPrices): ModelInfo {
  return {
    id: model.name,
    policy: structuredClone(model.policy),
    rates: tariffOf(model, Date.now(), customer).rates,
    cachedFrom: model.cachedFrom,
    ownTokenizer: !model.tokenizer.embedded,
    hasTemplate: model.template !== undefined,
  }
}

function keySpaceOf(name: string, { policy }: Terms): string {
  return `${policySignature(policy)}\n${name}`
}

/** Adds to a loading error the setting that led to it. */
function blame(model: string, setting: string): (error: unknown) => never {
  return (cause) => {
    if (!(cause instanceof CachemeterError)) throw cause
    const param = formatPath(['models', model, setting])
    throw new CachemeterError(cause.code, `${param}: ${cause.message}`, { param, cause })
  }
}
