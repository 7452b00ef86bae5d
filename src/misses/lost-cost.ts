import { type Amount, decimalsOf, formatUnits, toUnits } from '../billing/money.ts'
import type { Receipt } from '../billing/receipt.ts'

const MILLION_DECIMALS = 6

/**
 * What a call's lost tokens cost beyond the cached rate. They come right after those that were read, so they are the
 * first of any that were written. Null for a model without a price.
 */
export function lostCostOf({ tokens, rates }: Pick<Receipt, 'tokens' | 'rates'>, lostTokens: number): Amount | null {
  if (!rates) return null
  const cached = rates.cachedInput ?? rates.input
  const scale = Math.max(...[rates.input, cached, ...Object.values(rates.cacheWrite)].map(decimalsOf))
  const paid: [count: number, rate: Amount][] = Object.entries(tokens.cacheWriteByTtl)
    .reverse()
    .map(([ttl, count]) => [count, rates.cacheWrite[ttl] ?? rates.input])
  let [left, units] = [lostTokens, 0n]
  for (const [count, rate] of [...paid, [lostTokens, rates.input] as const]) {
    const taken = Math.min(left, count)
    units += BigInt(taken) * (toUnits(rate, scale) - toUnits(cached, scale))
    left -= taken
  }
  return formatUnits(units < 0n ? 0n : units, scale + MILLION_DECIMALS)
}
