import { type CacheCounts, providerCounts } from '../billing/counts.ts'
import { addCost, statedCostOf, withMedia, withSearches } from '../billing/extras.ts'
import type { Receipt } from '../billing/receipt.ts'
import type { Tariff } from '../billing/tariff.ts'
import type { JsonObject } from '../json/values.ts'
import type { ReportedCounts, Served } from '../prompt/counts.ts'
import { type CustomerPrices, tariffOf } from './tariffs.ts'
import type { Terms } from './terms.ts'

export type Priced = Pick<Receipt, 'tokens' | 'rates' | 'cost' | 'servedModel' | 'notes'>

export interface CountedCall {
  readonly at: number
  readonly customer?: CustomerPrices | undefined
  /** Called only by a price that depends on the request. */
  readonly request: () => JsonObject
  readonly input: number
  readonly counts: CacheCounts
  readonly reported: Readonly<ReportedCounts>
}

type NamedTerms = Terms & { readonly name: string }
type Note = (sentence: string) => void
type Part = Pick<Receipt, 'tokens' | 'cost'> & { tariff: Tariff }

const NOTHING_SERVED: Served = {}

/** The price of what was served. An operator's own counts and price are never moved by what an engine adds to its usage. */
export function priceCall(model: NamedTerms, call: CountedCall): Priced {
  const served = (model.cachedFrom === 'upstream' && call.reported.served) || NOTHING_SERVED
  const notes: string[] = []
  const note: Note = (sentence) => void (notes.includes(sentence) || notes.push(sentence))
  const { tariff, tokens, cost } = served.iterations
    ? priceIterations(model, call, served, note)
    : pricePart(model, call, served, note)

  const priced: Priced = { tokens, rates: tariff.rates, cost: cost && withSearches(cost, served, tariff.price, note) }
  // A price of the user's own wins over a router's, as it does over the list's.
  if (served.statedCost !== undefined && (model.tariffFor || !cost)) {
    priced.cost = statedCostOf(served.statedCost, priced.cost)
    notes.splice(0, notes.length, 'The cost is the one that the provider stated in its usage.')
  }
  if (served.unknownCount) note(`The usage has a count that is not known, ${served.unknownCount}, which is left out.`)
  if (served.model !== undefined && served.model !== model.name) priced.servedModel = served.model
  if (notes.length > 0) priced.notes = notes
  return priced
}

function pricePart(model: NamedTerms, call: CountedCall, served: Served, note: Note): Part {
  const { at, input, counts, reported } = call
  const output = reported.output ?? reported.reasoning ?? 0
  const { cacheRead, cacheWrite, cacheWriteByTtl } = counts
  const reasoning = Math.min(reported.reasoning ?? 0, output)
  const tokens = { input, cacheRead, cacheWrite, cacheWriteByTtl, output, reasoning, billed: 0 }
  const tariff =
    model.tariffFor?.({
      at,
      input,
      served,
      note,
      get request() {
        return call.request()
      },
    }) ?? tariffOf(model, at, call.customer)
  tokens.billed = tariff.billedTokens(tokens)
  const cost = tariff.cost(tokens)
  const { price, rates } = tariff
  if (served === NOTHING_SERVED || !cost || !price || !rates) return { tariff, tokens, cost }

  if (!model.tariffFor) noteUnpriced(model.name, served, note)
  for (const [ttl, written] of Object.entries(cacheWriteByTtl)) {
    if (written > 0 && !(ttl in rates.cacheWrite))
      note(`The price has no rate for ${ttl} cache writes, so they are priced as input.`)
  }
  return { tariff, tokens, cost: withMedia(cost, tokens, served, price, rates, note) }
}

/** A price from the settings is one price, whatever served the call. */
function noteUnpriced(asked: string, { model, tier }: Served, note: Note): void {
  if (model !== undefined && !model.includes(asked) && !asked.includes(model)) {
    note(`${model} served this call, but it is billed at the configured price of ${asked}.`)
  }
  if (tier === 'batch' || tier === 'flex' || tier === 'priority') {
    note(`The ${tier} tier served this call, but it is billed at the configured price.`)
  }
}

/** Each inner request has its own model and its own length. The rates that the receipt shows are those of the last. */
function priceIterations(model: NamedTerms, call: CountedCall, served: Served, note: Note): Part {
  const parts = (served.iterations ?? []).map((reported) => {
    const cacheWriteByTtl = reported.cacheWriteByTtl ?? call.counts.cacheWriteByTtl
    const counts = providerCounts(model.policy, { ...reported, cacheWriteByTtl })
    const inner = { ...served, model: reported.served?.model ?? served.model, media: reported.served?.media }
    return pricePart(model, { ...call, input: reported.input ?? 0, counts, reported }, inner, note)
  })
  if (parts.length > 1)
    note(`The counts and the cost add up the provider's inner iterations, each at its own model's rates.`)
  const sum = parts.reduce(addParts)
  sum.tokens.reasoning = Math.min(Math.max(sum.tokens.reasoning, call.reported.reasoning ?? 0), sum.tokens.output)
  return sum
}

/** Where one part has no price, the whole has none. */
function addParts({ tokens, cost }: Part, next: Part): Part {
  for (const key of ['input', 'cacheRead', 'cacheWrite', 'output', 'reasoning', 'billed'] as const)
    tokens[key] += next.tokens[key]
  for (const [ttl, written] of Object.entries(next.tokens.cacheWriteByTtl)) {
    tokens.cacheWriteByTtl[ttl] = (tokens.cacheWriteByTtl[ttl] ?? 0) + written
  }
  return { tariff: next.tariff, tokens, cost: cost && next.cost && addCost(cost, next.cost) }
}
