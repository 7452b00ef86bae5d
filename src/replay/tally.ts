import { type Amount, AmountSum, addAmounts } from '../billing/money.ts'
import type { Receipt } from '../billing/receipt.ts'
import type { Cost, Tariff } from '../billing/tariff.ts'
import type { TokenCounts } from '../prompt/counts.ts'
import { extend } from '../prompt/extend.ts'
import type { Outcome, Totals } from './report/report.ts'

/** Null is no price, which adds nothing. */
export function addCosts(a: Amount | null, b: Amount | null | undefined): Amount | null {
  return a === null || b == null ? (a ?? b ?? null) : addAmounts(a, b)
}

/** Adds up receipts. */
export class ReceiptSum {
  readonly #counts = { requests: 0, input: 0, cacheRead: 0, cacheWrite: 0, output: 0 }
  readonly #predicted = { cacheRead: 0, cacheWrite: 0 }
  #costs: { readonly total: AmountSum; readonly withoutCache: AmountSum } | undefined

  add({ tokens, predicted, cost }: Pick<Receipt, 'predicted'> & Summed, requests = 1): void {
    const counts = this.#counts
    counts.requests += requests
    counts.input += tokens.input
    counts.cacheRead += tokens.cacheRead
    counts.cacheWrite += tokens.cacheWrite
    counts.output += tokens.output
    this.#predicted.cacheRead += predicted.cacheRead
    this.#predicted.cacheWrite += predicted.cacheWrite
    if (!cost) return
    this.#costs ??= { total: new AmountSum(), withoutCache: new AmountSum() }
    this.#costs.total.add(cost.total)
    this.#costs.withoutCache.add(cost.withoutCache)
  }

  static of(all: readonly Totals[]): Totals {
    const sum = new ReceiptSum()
    for (const totals of all) {
      const { cost: total, costWithoutCache: withoutCache, predicted, requests } = totals
      sum.add({ tokens: totals, predicted, cost: total && withoutCache ? { total, withoutCache } : null }, requests)
    }
    return sum.totals
  }

  get totals(): Totals {
    const [cost = null, costWithoutCache = null] = [this.#costs?.total.total, this.#costs?.withoutCache.total]
    return extend(this.#counts, { cost, costWithoutCache, predicted: this.#predicted })
  }
}

interface Summed {
  readonly tokens: Pick<TokenCounts, 'input' | 'cacheRead' | 'cacheWrite' | 'output'>
  readonly cost: Pick<Cost, 'total' | 'withoutCache'> | null
}

export function cachedShare({ input, cacheRead }: { input: number; cacheRead: number }): number {
  return input === 0 ? 0 : cacheRead / input
}

/** Counts, summed by tariff and priced once at the end. Prices are linear, so that is exact. */
export class Tally {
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

  absorb(other: Tally): this {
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
