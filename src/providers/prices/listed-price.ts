import Big from 'big.js'
import { DEFAULT_LIFETIME } from '../../billing/counts.ts'
import type { Price } from '../../billing/rates.ts'
import type { Policy } from '../../cache/policy.ts'
import { MODALITIES } from '../../prompt/counts.ts'
import type { Listing } from './entries.ts'

/** A listing's price for a prompt of `tokens`. */
export function listedPrice({ rates, factor }: Listing, tokens: number, policy: Policy): Price {
  const rate = (key: string): number | undefined => {
    const listed = rates[`${key}_mtok`]
    // A tier's rate applies to the whole call once its prompt is over the tier's start.
    const base =
      typeof listed === 'object' ? (listed.tiers.findLast(({ start }) => tokens > start)?.price ?? listed.base) : listed
    return base === undefined ? undefined : new Big(base).times(factor).toNumber()
  }
  const input = rate('input') ?? 0
  const price: Price = { input, output: rate('output') ?? 0, cachedInput: rate('cache_read') ?? input }
  const lifetimes = policy.stores === 'markers' ? policy.lifetimes : undefined
  for (const [index, ttl] of (lifetimes ? Object.keys(lifetimes) : [DEFAULT_LIFETIME, '1h']).entries()) {
    const written = rate(index === 0 ? 'cache_write' : `cache_write_${ttl}`)
    const multiple = lifetimes?.[ttl]?.writeMultiple
    if (written === undefined || (multiple !== undefined && new Big(input).times(multiple).eq(written))) continue
    price.cacheWrite = { ...price.cacheWrite, [ttl]: written }
  }
  for (const kind of MODALITIES) {
    const own = {
      input: rate(`input_${kind}`),
      cachedInput: rate(`cache_${kind}_read`),
      output: rate(`output_${kind}`),
    }
    if ((own.input ?? own.output) !== undefined) price.media = { ...price.media, [kind]: own }
  }
  if (typeof rates.web_searches_kcount === 'number') price.webSearches = rates.web_searches_kcount
  return price
}
