import type { Policy } from '../cache/policy.ts'
import { CacheMeter } from '../meter/meter.ts'
import { findModelKey, isPattern } from '../meter/model-patterns.ts'
import { ANY_MODEL } from '../meter/models.ts'
import type { MeterOptions, ModelOptions } from '../meter/options.ts'
import { checkSettings, optionsSchema } from '../meter/schema.ts'
import { formatSeconds } from '../misses/advice.ts'
import type { HistoryOptions } from '../misses/search/recent-requests.ts'
import { type ListPrices, loadListPrices, presetOf } from './list-prices.ts'

/**
 * A meter for looking at traffic after the fact. A model gets its provider's preset and list price wherever the
 * settings are silent, and the provider's own usage is the bill.
 */
export class ListedMeter {
  readonly meter: CacheMeter
  readonly #models: Record<string, ModelOptions>
  /** Left out where the caller's own `termsFor` stands in for the list. */
  readonly #prices: ListPrices | undefined

  private constructor(meter: CacheMeter, models: Record<string, ModelOptions>, prices: ListPrices | undefined) {
    this.meter = meter
    this.#models = models
    this.#prices = prices
  }

  static async open(options: MeterOptions, history?: HistoryOptions): Promise<ListedMeter> {
    checkSettings(optionsSchema, options)
    const prices = options.termsFor ? undefined : await loadListPrices()
    const given: Record<string, ModelOptions> = { [ANY_MODEL]: {}, ...options.models }
    const models = Object.fromEntries(Object.entries(given).map(([name, model]) => [name, completed(name, model)]))
    const meter = await CacheMeter.open({ ...options, models, termsFor: options.termsFor ?? prices?.termsFor }, history)
    return new ListedMeter(meter, given, prices)
  }

  /** What was taken for granted about a model, in whole sentences. Empty where the settings said it all. */
  assumed(name: string): string {
    if (!this.#prices) return ''
    const { price, cache } = this.#settingsOf(name)
    const policy = cache ? '' : `The ${this.meter.model(name).policy.preset} preset.`
    if (price || this.#isNamed(name)) return policy
    const { notes, pricedAs } = this.#prices.assumption(name)
    if (!cache) return notes.join(' ')
    return pricedAs ? `The list price of ${pricedAs}.` : 'No price, since the price list does not have this model.'
  }

  /** Whether a provider serves the model, so that its policy is not the user's to choose. */
  isHosted(name: string): boolean {
    const { preset } = this.meter.model(name).policy
    if (preset === 'anthropic' || preset === 'openai') return true
    const { price, cache } = this.#settingsOf(name)
    return !price && !cache && !this.#isNamed(name) && this.#prices?.assumption(name).pricedAs != null
  }

  #isNamed(name: string): boolean {
    return Object.hasOwn(this.#models, name)
  }

  #settingsOf(name: string): ModelOptions {
    return this.#models[findModelKey(Object.keys(this.#models), name) ?? ANY_MODEL] ?? {}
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
