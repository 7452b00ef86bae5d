import { LRUCache } from 'lru-cache'
import type { Policy } from '../cache/policy.ts'
import { ANY_MODEL, findModelKey, isPattern } from '../meter/model-patterns.ts'
import type { MeterOptions, ModelOptions } from '../meter/options.ts'
import { checkSettings, optionsSchema } from '../meter/schema.ts'
import { resolveTerms, type Terms } from '../meter/terms.ts'
import { formatSeconds } from '../misses/advice.ts'
import { type ListPrices, loadListPrices } from './list-prices.ts'
import { presetOf } from './prices/entries.ts'

/** All that billing a call from its usage needs of a model. */
export type BillableModel = Terms & { readonly name: string }

const MAX_MODELS = 256

/**
 * Settings for looking at traffic after the fact. A model gets its provider's preset and list price wherever they are
 * silent, and the provider's own usage is the bill. It loads no meter, which a log without prompts does not need.
 */
export class ListedModels {
  /** For a meter with the same terms. */
  readonly options: MeterOptions & { models: Record<string, ModelOptions> }
  readonly #given: Record<string, ModelOptions>
  /** Left out where the caller's own `termsFor` stands in for the list. */
  readonly #prices: ListPrices | undefined
  readonly #resolved = new LRUCache<string, BillableModel>({ max: MAX_MODELS })

  private constructor(options: MeterOptions, prices: ListPrices | undefined) {
    this.#given = { [ANY_MODEL]: {}, ...options.models }
    this.#prices = prices
    const models = Object.fromEntries(
      Object.entries(this.#given).map(([name, model]) => [name, completed(name, model)]),
    )
    this.options = { ...options, models, termsFor: options.termsFor ?? prices?.termsFor }
  }

  static async load(options: MeterOptions): Promise<ListedModels> {
    checkSettings(optionsSchema, options)
    return new ListedModels(options, options.termsFor ? undefined : await loadListPrices())
  }

  model(name: string): BillableModel {
    let model = this.#resolved.get(name)
    if (!model) {
      const offered = (this.#isNamed(name) ? undefined : this.options.termsFor?.(name)) ?? {}
      const own = this.options.models[this.#keyOf(name)] ?? {}
      model = { ...resolveTerms(name, own, offered, ['models', name]), name }
      this.#resolved.set(name, model)
    }
    return model
  }

  /** What was taken for granted about a model, in whole sentences. Empty where the settings said it all. */
  assumed(name: string): string {
    if (!this.#prices) return ''
    const { price, cache } = this.#given[this.#keyOf(name)] ?? {}
    const policy = cache ? '' : `The ${this.model(name).policy.preset} preset.`
    if (price || this.#isNamed(name)) return policy
    const { notes, pricedAs } = this.#prices.assumption(name)
    if (!cache) return notes.join(' ')
    return pricedAs ? `The list price of ${pricedAs}.` : 'No price, since the price list does not have this model.'
  }

  /** Whether a provider serves the model, so that its policy is not the user's to choose. */
  isHosted(name: string): boolean {
    const { preset } = this.model(name).policy
    if (preset === 'anthropic' || preset === 'openai') return true
    const { price, cache } = this.#given[this.#keyOf(name)] ?? {}
    return !price && !cache && !this.#isNamed(name) && this.#prices?.assumption(name).pricedAs != null
  }

  /** The names and patterns in the settings that none of these models goes by, if one of them has no settings. */
  unusedSettings(names: readonly string[]): string[] {
    const used = new Set(names.map((name) => this.#keyOf(name)))
    return used.has(ANY_MODEL) ? Object.keys(this.#given).filter((key) => !used.has(key)) : []
  }

  #isNamed(name: string): boolean {
    return Object.hasOwn(this.#given, name)
  }

  #keyOf(name: string): string {
    return findModelKey(Object.keys(this.#given), name) ?? ANY_MODEL
  }
}

/** `termsFor` is asked only about models that have no settings of their own. */
function completed(name: string, model: ModelOptions): ModelOptions {
  if (isPattern(name)) return model
  return { ...model, cache: model.cache ?? presetOf(name), cachedFrom: model.cachedFrom ?? 'upstream' }
}

/** Such as `automatic, blocks of 1568, 10m`. */
export function describePolicy(policy: Policy): string {
  if (policy.stores !== 'blocks') return policy.preset
  return `${policy.preset}, blocks of ${policy.blockTokens}, ${formatSeconds(policy.ttlSeconds)}`
}
