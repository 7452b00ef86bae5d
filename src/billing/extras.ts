// What a provider charges apart from the rates of text.
import Big from 'big.js'
import { MODALITIES, type Served, type TokenCounts } from '../prompt/counts.ts'
import { type Amount, addAmounts, subtractAmounts } from './money.ts'
import type { Price, Rates } from './rates.ts'
import type { Cost } from './tariff.ts'

type Note = (sentence: string) => void

const NO_COST: Cost = { total: '0', withoutCache: '0', input: '0', cacheRead: '0', cacheWrite: '0', output: '0' }

export function addCost(a: Cost, b: Partial<Cost>): Cost {
  const sum = { ...a }
  for (const [part, amount] of Object.entries(b) as [keyof Cost, Amount][])
    sum[part] = addAmounts(a[part] ?? '0', amount)
  return sum
}

/** `cost` has every token at the rates of text, so media add the difference. */
export function withMedia(
  cost: Cost,
  tokens: TokenCounts,
  { media }: Served,
  price: Price,
  rates: Rates,
  note: Note,
): Cost {
  let total = cost
  for (const kind of MODALITIES) {
    const counts = media?.[kind]
    if (!counts) continue
    const own = price.media?.[kind]
    // Images and video in a prompt cost as much as text, unless a price says otherwise.
    const unlisted = (counts.output > 0 && own?.output === undefined) || (kind === 'audio' && own === undefined)
    if (unlisted) note(`The price has no ${kind} rate, so ${kind} tokens are priced as text.`)
    if (!own) continue
    const fresh = Math.max(
      0,
      Math.min(counts.input - counts.cacheRead, tokens.input - tokens.cacheRead - tokens.cacheWrite),
    )
    const read = Math.min(counts.input - fresh, tokens.cacheRead)
    const input = surcharge(fresh, own.input, rates.input)
    const cacheRead = surcharge(read, own.cachedInput, rates.cachedInput ?? rates.input)
    const output = surcharge(Math.min(counts.output, tokens.output), own.output, rates.output)
    const withoutCache = addAmounts(surcharge(fresh + read, own.input, rates.input), output)
    total = addCost(total, {
      input,
      cacheRead,
      output,
      withoutCache,
      total: [input, cacheRead, output].reduce(addAmounts),
    })
  }
  return total
}

function surcharge(tokens: number, rate: number | string | undefined, textRate: Amount): Amount {
  return new Big(rate ?? textRate).minus(textRate).times(tokens).times('1e-6').toFixed()
}

export function withSearches(cost: Cost, { webSearches }: Served, price: Price | undefined, note: Note): Cost {
  if (!webSearches) return cost
  if (price?.webSearches === undefined) {
    note('The price has no rate for web searches, so their fees are left out.')
    return cost
  }
  const other = new Big(price.webSearches).times(webSearches).times('1e-3').toFixed()
  return addCost(cost, { other, total: other, withoutCache: other })
}

/** A router does not split its cost. What the cache saved is known only from the list price, if there is one. */
export function statedCostOf(total: Amount, listed: Cost | null): Cost {
  const withoutCache = listed ? addAmounts(total, subtractAmounts(listed.withoutCache, listed.total)) : total
  return { ...NO_COST, total, withoutCache: withoutCache.startsWith('-') ? total : withoutCache, other: total }
}
