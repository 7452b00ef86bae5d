import Big from 'big.js'
import type { Amount } from '../../billing/money.ts'
import type { Rates } from '../../billing/rates.ts'
import { addCosts, entryOf } from '../tally.ts'

/** Tokens by their lifetime and the rates that they were billed at. Prices are linear, so they are priced once, at the end. */
export class WrittenTokens {
  readonly #byRates = new Map<Rates | null, Record<string, number>>()

  add(rates: Rates | null, byTtl: Readonly<Record<string, number>>): void {
    const sums = this.#byRates.get(rates) ?? entryOf(this.#byRates, rates, () => ({}))
    for (const ttl in byTtl) sums[ttl] = (sums[ttl] ?? 0) + (byTtl[ttl] as number)
  }

  get count(): number {
    return [...this.#byRates.values()].flatMap(Object.values).reduce((sum, tokens) => sum + tokens, 0)
  }

  /** What they cost as writes, or as input, beyond what they would at another rate. Null without a price. */
  beyond(other: (rates: Rates) => Amount | null | undefined): Amount | null {
    let total: Amount | null = null
    for (const [rates, sums] of this.#byRates) {
      if (!rates) continue
      for (const [ttl, tokens] of Object.entries(sums)) {
        const paid = rates.cacheWrite[ttl] ?? rates.input
        total = addCosts(
          total,
          new Big(paid)
            .minus(other(rates) ?? paid)
            .times(tokens)
            .times('1e-6')
            .toFixed(),
        )
      }
    }
    return total
  }
}
