import { type Amount, addAmounts } from '../billing/money.ts'
import type { Tariff } from '../billing/tariff.ts'
import type { TokenCounts } from '../prompt/counts.ts'
import type { Outcome } from './report/report.ts'

/** Null is no price, which adds nothing. */
export function addCosts(a: Amount | null, b: Amount | null | undefined): Amount | null {
  return a === null || b == null ? (a ?? b ?? null) : addAmounts(a, b)
}

export function cachedShare({ input, cacheRead }: { input: number; cacheRead: number }): number {
  return input === 0 ? 0 : cacheRead / input
}

/** Counts, summed by tariff and priced once at the end. Prices are linear, so that is exact. */
export class CostTally {
  readonly #sums = new Map<Tariff, TokenCounts>()

  /** A `sign` of -1 takes back counts that were added before. */
  add(tariff: Tariff, counts: Omit<TokenCounts, 'reasoning'>, sign = 1): void {
    let sum = this.#sums.get(tariff)
    if (!sum) {
      sum = { input: 0, cacheRead: 0, cacheWrite: 0, cacheWriteByTtl: {}, output: 0, reasoning: 0 }
      this.#sums.set(tariff, sum)
    }
    sum.input += sign * counts.input
    sum.output += sign * counts.output
    sum.cacheRead += sign * counts.cacheRead
    if (counts.cacheWrite === 0) return
    sum.cacheWrite += sign * counts.cacheWrite
    for (const ttl in counts.cacheWriteByTtl) {
      sum.cacheWriteByTtl[ttl] = (sum.cacheWriteByTtl[ttl] ?? 0) + sign * (counts.cacheWriteByTtl[ttl] as number)
    }
  }

  absorb(other: CostTally): this {
    for (const [tariff, counts] of other.#sums) this.add(tariff, counts)
    return this
  }

  outcome(): Outcome {
    const outcome: Outcome = { input: 0, cacheRead: 0, cacheWrite: 0, billed: 0, cost: null }
    for (const [tariff, counts] of this.#sums) {
      outcome.input += counts.input
      outcome.cacheRead += counts.cacheRead
      outcome.cacheWrite += counts.cacheWrite
      outcome.billed += tariff.billedTokens(counts)
      outcome.cost = addCosts(outcome.cost, tariff.cost(counts)?.total)
    }
    return outcome
  }

  costWithoutCache(): Amount | null {
    return [...this.#sums].reduce<Amount | null>(
      (sum, [by, counts]) => addCosts(sum, by.cost(counts)?.withoutCache),
      null,
    )
  }
}

interface Keyed<Key, Value> {
  get(key: Key): Value | undefined
  set(key: Key, value: Value): unknown
}

/** The value under a key, made if there is none. */
export function entryOf<Key, Value>(map: Keyed<Key, Value>, key: Key, make: () => NoInfer<Value>): Value {
  const found = map.get(key)
  if (found !== undefined) return found
  const made = make()
  map.set(key, made)
  return made
}
