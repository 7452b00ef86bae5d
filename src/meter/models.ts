import { LRUCache } from 'lru-cache'
import type { CachedFrom } from '../billing/counts.ts'
import type { Rates } from '../billing/rates.ts'
import type { MediaTokens } from '../cache/fields.ts'
import type { PlannedModel } from '../cache/planner.ts'
import { type Policy, policySignature } from '../cache/policy.ts'
import { CachemeterError } from '../errors.ts'
import type { LaterSystem } from '../prompt/messages.ts'
import { formatPath, invalid } from '../prompt/path.ts'
import { type LoadedTokenizer, loadTokenizer } from '../tokenizer/index.ts'
import type { ModelOptions, ModelSettings, ModelTerms } from './options.ts'
import { checkSettings, termsSchema } from './schema.ts'
import { findLaterSystem, loadTemplates, type Templates } from './templates.ts'
import { resolveTerms, type Terms } from './terms.ts'

export const ANY_MODEL = '*'
const MAX_NAME = 512
/** Callers choose the names that `'*'` matches, so only so many stay resolved. */
const MAX_MATCHED_NAMES = 256
const DEFAULT_MEDIA_TOKENS: MediaTokens = { image: 1024, audio: 512, file: 2048 }

/** A model, ready to meter with. */
export interface Model extends PlannedModel, Terms {
  readonly name: string
  /** Its key in `models`: its name, or `'*'`. */
  readonly configuredAs: string
  readonly tokenizer: LoadedTokenizer
  readonly templates: Templates | undefined
  readonly laterSystem: LaterSystem
  readonly capacityTokens: number | undefined
}

export interface ModelInfo {
  /** Its name, or `'*'`. */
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
  #anyTerms: ModelTerms = {}
  #termsFor: ModelSettings['termsFor']

  /** Tokenizers that `earlier` holds are not loaded again. */
  static async load({ models = { [ANY_MODEL]: {} }, termsFor }: ModelSettings, earlier?: Models): Promise<Models> {
    const loaded = new Models()
    const settings = structuredClone(models)
    const known: Tokenizers = earlier ? earlier.#tokenizers : new Map()
    loaded.#termsFor = termsFor
    loaded.#anyTerms = settings[ANY_MODEL] ?? {}
    const all = await Promise.all(Object.entries(settings).map(([name, model]) => loaded.#load(name, model, known)))
    for (const model of all) loaded.#named.set(model.name, model)
    return loaded
  }

  async #load(name: string, options: ModelOptions, earlier: Tokenizers): Promise<Model> {
    const terms = resolveTerms(name, options, {}, ['models', name])
    const key = JSON.stringify(options.tokenizer ?? null)
    const known = this.#tokenizers.get(key) ?? earlier.get(key)
    const loading = known ?? loadTokenizer(options.tokenizer)
    this.#tokenizers.set(key, loading)
    const tokenizer = await loading.catch(blame(name, 'tokenizer'))
    const templates = await loadTemplates(options.chatTemplate, tokenizer).catch(blame(name, 'chatTemplate'))
    const { image, audio, file } = DEFAULT_MEDIA_TOKENS
    const weights = options.mediaTokens
    return {
      ...terms,
      name,
      configuredAs: name,
      keySpace: keySpaceOf(name, terms),
      tokenizer,
      templates,
      laterSystem: options.laterSystem ?? findLaterSystem(templates, tokenizer),
      capacityTokens: options.capacityTokens,
      mediaTokens: { image: weights?.image ?? image, audio: weights?.audio ?? audio, file: weights?.file ?? file },
    }
  }

  get(name: string): Model {
    return this.#named.get(name) ?? this.#matched.get(name) ?? this.#match(name)
  }

  #match(name: string): Model {
    if (name === '' || name.length > MAX_NAME || !name.isWellFormed()) {
      throw invalid(['model'], `must be a name of 1 to ${MAX_NAME} characters`)
    }
    const any = this.#named.get(ANY_MODEL)
    if (!any) {
      throw new CachemeterError('model_not_found', `model ${JSON.stringify(name)} is not configured`, {
        param: 'model',
      })
    }
    const offered = this.#termsFor?.(name) ?? {}
    const path = ['models', name]
    checkSettings(termsSchema, offered, path)
    const terms = resolveTerms(name, this.#anyTerms, offered, path)
    const model = { ...any, ...terms, name, keySpace: keySpaceOf(name, terms) }
    this.#matched.set(name, model)
    return model
  }

  list(): ModelInfo[] {
    return [...this.#named.values()].map(describeModel)
  }
}

export function describeModel(model: Model): ModelInfo {
  return {
    id: model.name,
    policy: structuredClone(model.policy),
    rates: model.tariff.rates,
    cachedFrom: model.cachedFrom,
    ownTokenizer: !model.tokenizer.embedded,
    hasTemplate: model.templates !== undefined,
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
