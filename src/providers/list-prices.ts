import type { ModelPrice, PriceCalculation, PriceOptions, TieredPrices } from '@pydantic/genai-prices'
import Big from 'big.js'
import { LRUCache } from 'lru-cache'
import type { Price } from '../billing/rates.ts'
import type { PricedCall } from '../billing/tariff.ts'
import type { Policy, PresetName } from '../cache/policy.ts'
import { knowsClaudeModel, presetFor } from '../cache/presets.ts'
import type { OfferedTerms } from '../meter/options.ts'
import type { JsonObject } from '../prompt/json.ts'

/** What was taken for granted about one model, for want of settings. */
export interface Assumption {
  model: string
  preset: PresetName
  /** The entry of the price list that served, such as `anthropic/claude-sonnet-4-5`. Null where none did. */
  pricedAs: string | null
  /** Today's standard price for a short prompt. */
  price: Price | null
  /** Whole sentences, the first of which names the preset and the price. */
  notes: string[]
}

export interface ListPrices {
  /** For the meter's option of that name. `url` is where the request goes, which tells a reseller from the maker. */
  termsFor(model: string, url?: string): OfferedTerms
  /** What was assumed of one model. Its notes grow as calls meet further cases. */
  assumption(model: string, url?: string): Assumption
  /** One for each model asked about so far, up to the newest 256. */
  assumptions(): Assumption[]
}

type PriceList = typeof import('@pydantic/genai-prices')

const MAX_MODELS = 256
const MINUTE = 60_000
const BEDROCK_ID = /(?:^|[./])(?:anthropic\.claude|amazon\.nova|meta\.llama|openai\.gpt)/
const OPENAI_NAME = /(?:^|[/:.])(?:gpt-(?!oss)|chatgpt-|codex-|o[134](?:-|$))/
const SERVICE_TIERS = ['flex', 'priority', 'fast']

/**
 * Chooses a preset and a list price by model name. The prices come with `@pydantic/genai-prices`; nothing is fetched.
 *
 * @example
 * ```ts
 * const prices = await loadListPrices()
 * const meter = await createMeter({ termsFor: prices.termsFor })
 * await meter.record({ endpoint: 'messages', body, tenant: 'acme', usage })
 * console.log(prices.assumptions())
 * ```
 */
export async function loadListPrices(): Promise<ListPrices> {
  const list = await import('@pydantic/genai-prices')
  const models = new LRUCache<string, ListedModel>({ max: MAX_MODELS })
  const listed = (model: string, url?: string): ListedModel => {
    const known = models.get(model) ?? new ListedModel(list, model, url)
    models.set(model, known)
    return known
  }
  return {
    termsFor: (model, url) => listed(model, url).terms,
    assumption: (model, url) => listed(model, url).assumption(),
    assumptions: () => [...models.values()].map((known) => known.assumption()).sort(byModel),
  }
}

const byModel = (a: Assumption, b: Assumption): number => (a.model < b.model ? -1 : 1)

/** The preset that a model's name suggests. */
export function presetOf(model: string): PresetName {
  const name = model.toLowerCase()
  if (name.includes('claude')) return 'anthropic'
  return OPENAI_NAME.test(name) ? 'openai' : 'automatic'
}

/** Each way to read a name, the most particular first: by its host, by each prefix, and bare. */
function* readings(model: string, url: string | undefined): Generator<[name: string, options: PriceOptions]> {
  if (url) yield [model, { providerApiUrl: url }]
  const steps = model.split('/')
  for (let step = 1; step < steps.length; step++) {
    yield [steps.slice(step).join('/'), { providerId: steps[step - 1] || 'none' }]
  }
  const bare = steps.at(-1) as string
  if (BEDROCK_ID.test(bare)) yield [bare, { providerId: 'aws' }]
  if (presetOf(bare) === 'openai') yield [bare, { providerId: 'openai' }]
  yield [bare, {}]
}

class ListedModel {
  readonly terms: OfferedTerms
  readonly #list: PriceList
  readonly #model: string
  readonly #policy: Policy
  readonly #entry: { name: string; found: PriceCalculation } | undefined
  readonly #notes = new Set<string>()
  /** By minute and service tier: a look-up in the list takes longer than metering a call. */
  readonly #listings = new LRUCache<string, ModelPrice>({ max: 16 })
  /** By their JSON, so that equal prices are one object. */
  readonly #prices = new Map<string, Price>()

  constructor(list: PriceList, model: string, url: string | undefined) {
    const preset = presetOf(model)
    this.#list = list
    this.#model = model
    this.#policy = presetFor(preset, model)
    for (const [name, options] of readings(model, url)) {
      const found = list.calcPrice({}, name, options)
      if (found?.model_price.input_mtok === undefined) continue
      this.#entry = { name, found }
      break
    }
    const price = this.#entry && this.#price(this.#entry.found.model_price, 0)
    const priceFor = price && ((call: PricedCall): Price => this.#priceFor(call))
    this.terms = { cache: preset, cachedFrom: 'upstream', price, priceFor }
    this.#describe(price)
  }

  assumption(): Assumption {
    const { preset } = this.#policy
    const price = structuredClone(this.terms.price) ?? null
    return { model: this.#model, preset, pricedAs: this.#pricedAs, price, notes: [...this.#notes] }
  }

  get #pricedAs(): string | null {
    const found = this.#entry?.found
    return found ? `${found.provider.id}/${found.model.id}` : null
  }

  #describe(price: Price | undefined): void {
    const { preset, minTokens } = this.#policy
    const note = (text: string): unknown => this.#notes.add(text)
    const priced = price
      ? `the list price of ${this.#pricedAs}: $${price.input} input, $${price.cachedInput} cached and $${price.output} output per million tokens`
      : 'no price, since the price list does not have this model'
    note(`The ${preset} preset, and ${priced}.`)
    if (preset === 'automatic')
      note(`No preset has this provider's caching rules, so predicted hits are a rough guide.`)
    if (preset === 'anthropic' && !knowsClaudeModel(this.#model)) {
      note(`This model's minimum is not known, and is taken to be ${minTokens} tokens.`)
    }
    if (!this.#entry) return

    const { model, model_price: listing } = this.#entry.found
    const { input_mtok: input, cache_read_mtok: read, cache_write_mtok: write } = listing
    if (read === undefined) note('The list has no cached rate, so a cached token costs as much as any other.')
    if (write !== undefined && this.#policy.stores !== 'markers')
      note('Its listed charge for cache writes is left out.')
    if (typeof input === 'object') {
      const starts = input.tiers.map(({ start }) => start.toLocaleString('en-US')).join(' and ')
      note(`A prompt of over ${starts} tokens is priced at the long-context rates.`)
    }
    if (Array.isArray(model.prices))
      note('Its price depends on the date or the hour, so each call is priced at its own time.')
  }

  #priceFor({ at, input, request }: PricedCall): Price {
    const { name, found } = this.#entry as { name: string; found: PriceCalculation }
    const tier = SERVICE_TIERS.find((known) => known === request.service_tier)
    const key = `${Array.isArray(found.model.prices) || tier ? Math.floor(at / MINUTE) : ''} ${tier}`
    let listing = this.#listings.get(key)
    if (!listing) {
      const priceContext: Record<string, string> = tier ? { service_tier: tier } : {}
      const options = { providerId: found.provider.id, timestamp: new Date(at), priceContext }
      listing = (this.#list.calcPrice({}, name, options) ?? found).model_price
      this.#listings.set(key, listing)
      if (tier) this.#notes.add(`A call that asks for the ${tier} tier is priced at its rates where they are listed.`)
    }
    this.#noteSurcharges(request)
    return this.#price(listing, input)
  }

  #noteSurcharges({ speed, inference_geo: region, tools }: JsonObject): void {
    if (speed === 'fast') this.#notes.add('Calls in fast mode are priced at the standard rates, which are lower.')
    if (region != null && region !== 'global') this.#notes.add('The surcharge for inference_geo is left out.')
    if (Array.isArray(tools) && tools.some((tool) => /^(?:web_search|file_search|code_|image_gen)/.test(tool?.type))) {
      this.#notes.add(`Fees for the provider's own tools, such as web search, are left out.`)
    }
  }

  #price(listing: ModelPrice, tokens: number): Price {
    const input = rateAt(listing.input_mtok, tokens) ?? 0
    const cachedInput = rateAt(listing.cache_read_mtok, tokens) ?? input
    const price: Price = { input, output: rateAt(listing.output_mtok, tokens) ?? 0, cachedInput }
    const lifetimes = this.#policy.stores === 'markers' ? Object.entries(this.#policy.lifetimes) : []
    for (const [index, [ttl, { writeMultiple }]] of lifetimes.entries()) {
      const rate = rateAt(listing[index === 0 ? 'cache_write_mtok' : `cache_write_${ttl}_mtok`], tokens)
      if (rate === undefined || new Big(input).times(writeMultiple).eq(rate)) continue
      price.cacheWrite = { ...price.cacheWrite, [ttl]: rate }
    }
    const key = JSON.stringify(price)
    if (!this.#prices.has(key)) this.#prices.set(key, price)
    return this.#prices.get(key) as Price
  }
}

/** A tier's rate applies to the whole call once its prompt is over the tier's start. */
function rateAt(rate: number | TieredPrices | undefined, tokens: number): number | undefined {
  return typeof rate === 'object' ? (rate.tiers.findLast(({ start }) => tokens > start)?.price ?? rate.base) : rate
}
