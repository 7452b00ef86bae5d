import type { ModelInfo, ModelPrice, PriceCalculation, PriceOptions } from '@pydantic/genai-prices'
import Big from 'big.js'
import { LRUCache } from 'lru-cache'
import type { PresetName } from '../../cache/policy.ts'
import { isOwnEntry } from './names.ts'

export type PricesPackage = typeof import('@pydantic/genai-prices')

/** The rates in force for a call. `factor` scales those that are by the token. */
export interface Listing {
  readonly rates: ModelPrice
  readonly factor: string
  /** False where the list lacks the tier, so that these are the standard rates. */
  readonly hasTier: boolean
}

const MINUTE = 60_000
const DAY = 86_400_000
const BEDROCK_ID = /^(?:us|eu|apac|global)\.|(?:^|[./])(?:anthropic\.claude|amazon\.nova|meta\.llama|openai\.gpt)/
const OPENAI_NAME = /(?:^|[/:.])(?:gpt-(?!oss)|chatgpt-|codex-|o[134](?:-|$))/
/** As LiteLLM and others name engines on the user's own machines. */
const SELF_HOSTED = /^(?:ollama|ollama_chat|hosted_vllm|vllm|lm_?studio|llamafile|local)(?:\/|$)/i
/** They take half off every model's batches, where the list has only some. */
const HALF_PRICE_BATCHES = ['anthropic', 'openai']

/** The preset that a model's name suggests. */
export function presetOf(model: string): PresetName {
  const name = model.toLowerCase()
  if (name.includes('claude')) return 'anthropic'
  return OPENAI_NAME.test(name) ? 'openai' : 'automatic'
}

/** Each way to read a name, the most particular first: by its host, by each prefix, and bare. */
function* readings(model: string, host: string | undefined): Generator<[name: string, options: PriceOptions]> {
  if (host) yield [model, host.includes('://') ? { providerApiUrl: host } : { providerId: host }]
  const steps = model.split('/')
  for (let step = 1; step < steps.length; step++) {
    yield [steps.slice(step).join('/'), { providerId: steps[step - 1] || 'none' }]
  }
  const bare = steps.at(-1) as string
  if (BEDROCK_ID.test(bare)) yield [bare, { providerId: 'aws' }]
  if (presetOf(bare) === 'openai') yield [bare, { providerId: 'openai' }]
  yield [bare, {}]
}

/** One model of one provider in the price list. */
export class PriceEntry {
  readonly providerId: string
  readonly model: ModelInfo
  readonly today: ModelPrice
  readonly #list: PricesPackage
  readonly #name: string
  readonly #period: number
  /** By time and tier: a look-up in the list takes longer than metering a call. */
  readonly #listings = new LRUCache<string, Listing>({ max: 16 })
  #last: { period: number; tier: string | undefined; listing: Listing } | undefined

  private constructor(list: PricesPackage, name: string, { provider, model, model_price }: PriceCalculation) {
    this.#list = list
    this.#name = name
    this.providerId = provider.id
    this.model = model
    this.today = model_price
    const hourly = Array.isArray(model.prices) && model.prices.some((one) => one.constraint?.type === 'time_of_date')
    this.#period = hourly ? MINUTE : DAY
  }

  /** `host` is a URL or a provider's name. */
  static find(list: PricesPackage, model: string, host: string | undefined): PriceEntry | undefined {
    if (SELF_HOSTED.test(model) || SELF_HOSTED.test(host ?? '')) return undefined
    for (const [name, options] of readings(model, host)) {
      const found = list.calcPrice({}, name, options)
      if (found?.model_price.input_mtok !== undefined && isOwnEntry(name, found.model))
        return new PriceEntry(list, name, found)
    }
    return undefined
  }

  get id(): string {
    return `${this.providerId}/${this.model.id}`
  }

  listing(at: number, tier: string | undefined): Listing {
    const period = Array.isArray(this.model.prices) || tier ? Math.floor(at / this.#period) : 0
    if (this.#last?.period === period && this.#last.tier === tier) return this.#last.listing
    const key = `${period} ${tier}`
    const listing = this.#listings.get(key) ?? this.#lookUp(at, tier)
    this.#listings.set(key, listing)
    this.#last = { period, tier, listing }
    return listing
  }

  #lookUp(at: number, tier: string | undefined): Listing {
    const standard = this.#ratesAt(at)
    if (!tier) return { rates: standard, factor: '1', hasTier: true }
    const context: Record<string, string> = tier === 'batch' ? { processing: tier } : { service_tier: tier }
    const rates = this.#ratesAt(at, context)
    const hasTier = JSON.stringify(rates) !== JSON.stringify(standard)
    if (hasTier || tier !== 'batch') return { rates, factor: '1', hasTier }
    // The list dates a batch rate from the day when it was added, though the discount is older.
    const [whole, part] = [baseOf(this.#ratesAt(Date.now())), baseOf(this.#ratesAt(Date.now(), context))]
    if (part < whole) return { rates, factor: new Big(part).div(whole).round(4).toFixed(), hasTier: true }
    const halved = HALF_PRICE_BATCHES.includes(this.providerId)
    return { rates, factor: halved ? '0.5' : '1', hasTier: halved }
  }

  #ratesAt(at: number, priceContext: Record<string, string> = {}): ModelPrice {
    const options = { providerId: this.providerId, timestamp: new Date(at), priceContext }
    return this.#list.calcPrice({}, this.#name, options)?.model_price ?? this.today
  }
}

function baseOf({ input_mtok: rate }: ModelPrice): number {
  return typeof rate === 'object' ? rate.base : (rate ?? 0)
}
