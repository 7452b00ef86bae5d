import type { Period, Totals } from '../report/report.ts'
import { entryOf } from '../tally.ts'

const MAX_PERIODS = 60
/** In seconds. Each is a multiple of the one before, so periods merge without being split. */
const WIDTHS = [1, 5, 15, 60, 300, 900, 1800, 3600, 10_800, 21_600, 86_400, 604_800]

type Tokens = Pick<Totals, 'input' | 'cacheRead' | 'cacheWrite'>
type PeriodCounts = Omit<Period, 'start' | 'seconds' | 'assumed'>

/** Counts over time, in periods that widen as the log goes on. */
export class CostTimeline {
  #periods = new Map<number, PeriodCounts>()
  #seconds = 1
  #earliest = Number.POSITIVE_INFINITY
  #latest = 0
  /** The period that was last added to, which most calls are in too. */
  #current = { number: Number.NaN, counts: noCounts() }

  add(at: number, counts: Tokens): void {
    this.#earliest = Math.min(this.#earliest, at)
    this.#latest = Math.max(this.#latest, at)
    while (this.#numberOf(this.#latest) - this.#numberOf(this.#earliest) >= MAX_PERIODS) this.#widen()
    this.#count(at, counts, 1)
  }

  /** Whether a call at this time is in the same period as the last. */
  isCurrent(at: number): boolean {
    return this.#numberOf(at) === this.#current.number
  }

  /** For calls that have been added, in the period of `at`. */
  addCost(at: number, cost: number, missCost: number): void {
    const sum = entryOf(this.#periods, this.#numberOf(at), noCounts)
    sum.cost += cost
    sum.missCost += missCost
  }

  /** From the first request to the last, idle periods included. */
  periods(assumed: boolean): Period[] {
    const periods: Period[] = []
    for (let number = this.#numberOf(this.#earliest); number <= this.#numberOf(this.#latest); number++) {
      const start = number * this.#seconds * 1000
      periods.push({ start, seconds: this.#seconds, assumed, ...(this.#periods.get(number) ?? noCounts()) })
    }
    return periods
  }

  #numberOf(at: number): number {
    return Math.floor(at / 1000 / this.#seconds)
  }

  #widen(): void {
    const [narrow, seconds] = [this.#periods, this.#seconds]
    this.#seconds = WIDTHS.find((width) => width > seconds) ?? seconds * 2
    this.#periods = new Map()
    this.#current.number = Number.NaN
    for (const [number, counts] of narrow) {
      this.#count(number * seconds * 1000, counts, counts.requests)
      this.addCost(number * seconds * 1000, counts.cost, counts.missCost)
    }
  }

  #count(at: number, counts: Tokens, requests: number): void {
    const number = this.#numberOf(at)
    if (number !== this.#current.number) this.#current = { number, counts: entryOf(this.#periods, number, noCounts) }
    const sum = this.#current.counts
    sum.requests += requests
    sum.input += counts.input
    sum.cacheRead += counts.cacheRead
    sum.cacheWrite += counts.cacheWrite
  }
}

function noCounts(): PeriodCounts {
  return { requests: 0, input: 0, cacheRead: 0, cacheWrite: 0, cost: 0, missCost: 0 }
}
