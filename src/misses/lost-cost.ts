import { type Amount, decimalsOf, formatUnits, toUnits } from '../billing/money.ts'
import type { Rates } from '../billing/rates.ts'
import type { TokenCounts } from '../prompt/counts.ts'

const MILLION_DECIMALS = 6

/** What a token costs beyond the cached rate, as input and for each lifetime, in integers of one scale. */
interface Premiums {
  readonly rates: Rates
  readonly scale: number
  readonly input: bigint
  readonly write: Readonly<Record<string, bigint>>
}

/** Most calls have the rates of the call before. */
let latest: Premiums | undefined

function premiumsOf(rates: Rates): Premiums {
  const cached = rates.cachedInput ?? rates.input
  const scale = Math.max(...[rates.input, cached, ...Object.values(rates.cacheWrite)].map(decimalsOf))
  const beyond = (rate: Amount): bigint => toUnits(rate, scale) - toUnits(cached, scale)
  const write = Object.fromEntries(Object.entries(rates.cacheWrite).map(([ttl, rate]) => [ttl, beyond(rate)]))
  return { rates, scale: scale + MILLION_DECIMALS, input: beyond(rates.input), write }
}

/**
 * What a call's lost tokens cost beyond the cached rate. They come right after those that were read, so they are the
 * first of any that were written. Null for a model without a price.
 */
export function lostCostOf(
  { tokens, rates }: { tokens: Pick<TokenCounts, 'cacheWriteByTtl'>; rates: Rates | null },
  lostTokens: number,
): Amount | null {
  if (!rates) return null
  if (latest?.rates !== rates) latest = premiumsOf(rates)
  const { scale, input, write } = latest
  let [left, units] = [lostTokens, 0n]
  for (const ttl of Object.keys(tokens.cacheWriteByTtl).reverse()) {
    const taken = Math.min(left, tokens.cacheWriteByTtl[ttl] as number)
    if (taken > 0) units += BigInt(taken) * (write[ttl] ?? input)
    left -= taken
  }
  units += BigInt(left) * input
  return formatUnits(units < 0n ? 0n : units, scale)
}
