import { LRUCache } from 'lru-cache'
import type { Price } from '../billing/rates.ts'
import type { PresetName } from '../cache/policy.ts'
import type { OfferedTerms } from '../meter/options.ts'
import type { ListPricedModel } from './prices/listed-model.ts'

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

const MAX_MODELS = 256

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
  const [list, listedModel] = await Promise.all([import('@pydantic/genai-prices'), import('./prices/listed-model.ts')])
  const models = new LRUCache<string, ListPricedModel>({ max: MAX_MODELS })
  const listed = (model: string, url?: string): ListPricedModel => {
    const known = models.get(model) ?? new listedModel.ListPricedModel(list, model, url)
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
