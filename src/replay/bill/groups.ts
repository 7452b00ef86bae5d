import { weekOf } from '../../billing/calendar.ts'
import { type Amount, decimalsOf, formatUnits, toUnits } from '../../billing/money.ts'
import type { Totals } from '../report/report.ts'
import { entryOf } from '../tally.ts'
import type { Group, GroupKey, GroupName } from './group.ts'

/** One call, or several that belong to the same rows. */
export interface Charge {
  /** Null where the log gives no time. */
  readonly day: string | null
  readonly model: string
  readonly tenant: string
  readonly project: string | undefined
  readonly session: string | undefined
  readonly requests: number
  readonly first: number
  readonly last: number
  readonly tokens: Pick<Group, 'input' | 'cacheRead' | 'cacheWrite' | 'output'>
  /** The index's own counts, for calls with a prompt. */
  readonly predicted?: Totals['predicted']
  readonly cost: { readonly total: Amount; readonly withoutCache: Amount } | null
  readonly missCost: Amount | null
}

const VALUES: Record<GroupName, (charge: Charge) => string | null> = {
  day: ({ day }) => day,
  week: ({ day }) => day && weekOf(day),
  month: ({ day }) => day?.slice(0, 7) ?? null,
  project: ({ project }) => project ?? null,
  session: ({ session }) => session ?? null,
  model: ({ model }) => model,
  tenant: ({ tenant }) => tenant,
}
/** Enough for nearly every amount, so that sums seldom have to change theirs. */
const USUAL_SCALE = 12
const PERIODS: readonly GroupName[] = ['day', 'week', 'month']

/** Adds up charges. A log may have one of these for each of a million sessions, so it holds no other object. */
export class ChargeSum {
  #requests = 0
  #unpriced = 0
  #input = 0
  #cacheRead = 0
  #cacheWrite = 0
  #output = 0
  #predictedRead = 0
  #predictedWrite = 0
  #first = Number.POSITIVE_INFINITY
  #last = Number.NEGATIVE_INFINITY
  /** The amounts are in units of 10^-scale dollars. */
  #scale = 0
  #cost = 0n
  #withoutCache = 0n
  #missCost = 0n

  static of({ day, requests, first, last, tokens, predicted, cost, missCost }: Charge): ChargeSum {
    const sum = new ChargeSum()
    sum.#requests = requests
    sum.#input = tokens.input
    sum.#cacheRead = tokens.cacheRead
    sum.#cacheWrite = tokens.cacheWrite
    sum.#output = tokens.output
    sum.#predictedRead = predicted?.cacheRead ?? 0
    sum.#predictedWrite = predicted?.cacheWrite ?? 0
    if (day !== null) [sum.#first, sum.#last] = [first, last]
    if (!cost) sum.#unpriced = requests
    else {
      sum.#scale = Math.max(
        USUAL_SCALE,
        decimalsOf(cost.total),
        decimalsOf(cost.withoutCache),
        decimalsOf(missCost ?? '0'),
      )
      sum.#cost = toUnits(cost.total, sum.#scale)
      sum.#withoutCache = toUnits(cost.withoutCache, sum.#scale)
      sum.#missCost = missCost === null ? 0n : toUnits(missCost, sum.#scale)
    }
    return sum
  }

  add(other: ChargeSum): this {
    this.#requests += other.#requests
    this.#unpriced += other.#unpriced
    this.#input += other.#input
    this.#cacheRead += other.#cacheRead
    this.#cacheWrite += other.#cacheWrite
    this.#output += other.#output
    this.#predictedRead += other.#predictedRead
    this.#predictedWrite += other.#predictedWrite
    this.#first = Math.min(this.#first, other.#first)
    this.#last = Math.max(this.#last, other.#last)
    const scale = Math.max(this.#scale, other.#scale)
    const plus = (own: bigint, theirs: bigint): bigint =>
      shifted(own, scale - this.#scale) + shifted(theirs, scale - other.#scale)
    this.#cost = plus(this.#cost, other.#cost)
    this.#withoutCache = plus(this.#withoutCache, other.#withoutCache)
    if (this.#missCost > 0n || other.#missCost > 0n) this.#missCost = plus(this.#missCost, other.#missCost)
    this.#scale = scale
    return this
  }

  get cost(): Amount | null {
    return this.#amount(this.#cost)
  }

  totals(): Totals {
    return Object.assign(this.#counts(), {
      predicted: { cacheRead: this.#predictedRead, cacheWrite: this.#predictedWrite },
    })
  }

  /** `explained` says whether misses were looked for. */
  row(explained: boolean): Group {
    const [first, last] = this.#first <= this.#last ? [this.#first, this.#last] : [null, null]
    const missCost = explained ? this.#amount(this.#missCost) : null
    return Object.assign(this.#counts(), { missCost, unpriced: this.#unpriced, first, last })
  }

  #counts(): Omit<Totals, 'predicted'> {
    return {
      requests: this.#requests,
      input: this.#input,
      cacheRead: this.#cacheRead,
      cacheWrite: this.#cacheWrite,
      output: this.#output,
      cost: this.cost,
      costWithoutCache: this.#amount(this.#withoutCache),
    }
  }

  #amount(units: bigint): Amount | null {
    return this.#unpriced < this.#requests ? formatUnits(units, this.#scale) : null
  }
}

function shifted(units: bigint, digits: number): bigint {
  return digits === 0 || units === 0n ? units : units * 10n ** BigInt(digits)
}

/** Totals for each combination of some names' values, such as for each day and model. */
export class Groups {
  readonly #by: readonly GroupName[]
  /** By the one value, or by the JSON of several. */
  readonly #sums = new Map<string | null, ChargeSum>()

  constructor(by: readonly GroupName[]) {
    this.#by = by
  }

  get size(): number {
    return this.#sums.size
  }

  add(charge: Charge, sum: ChargeSum): void {
    const values = this.#by.map((name) => VALUES[name](charge))
    const key = values.length === 1 ? (values[0] as string | null) : JSON.stringify(values)
    entryOf(this.#sums, key, () => new ChargeSum()).add(sum)
  }

  /** In order of time, and within a period the costliest first. */
  rows(explained: boolean, limit = Number.POSITIVE_INFINITY): Group[] {
    const period = PERIODS.find((name) => this.#by.includes(name))
    const ranked = Array.from(this.#sums, ([key, sum]) => ({ key, sum, cost: Number(sum.cost) }))
    ranked.sort((a, b) => b.cost - a.cost || compareText(a.key, b.key))
    const rows = ranked.slice(0, limit).map(({ key, sum }) => Object.assign(this.#keyOf(key), sum.row(explained)))
    return period ? rows.sort((a, b) => compareText(a[period], b[period])) : rows
  }

  #keyOf(key: string | null): GroupKey {
    const values = this.#by.length === 1 ? [key] : JSON.parse(key as string)
    return Object.fromEntries(this.#by.map((name, index) => [name, values[index]]))
  }
}

/** Null comes last. */
function compareText(a: string | null | undefined, b: string | null | undefined): number {
  return a === b ? 0 : a == null ? 1 : b == null || a < b ? -1 : 1
}
