import { type Amount, AmountSum } from '../../billing/money.ts'
import { entryOf } from '../tally.ts'
import { weekOf } from './calendar.ts'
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
const PERIODS: readonly GroupName[] = ['day', 'week', 'month']

/** Adds up charges. */
export class ChargeSum {
  #requests = 0
  #unpriced = 0
  #input = 0
  #cacheRead = 0
  #cacheWrite = 0
  #output = 0
  #first: number | null = null
  #last: number | null = null
  readonly #cost = new AmountSum()
  readonly #withoutCache = new AmountSum()
  #missCost: AmountSum | undefined

  add({ day, requests, first, last, tokens, cost, missCost }: Charge): void {
    this.#requests += requests
    this.#input += tokens.input
    this.#cacheRead += tokens.cacheRead
    this.#cacheWrite += tokens.cacheWrite
    this.#output += tokens.output
    if (day !== null) {
      this.#first = Math.min(this.#first ?? first, first)
      this.#last = Math.max(this.#last ?? last, last)
    }
    if (missCost !== null) {
      this.#missCost ??= new AmountSum()
      this.#missCost.add(missCost)
    }
    if (!cost) this.#unpriced += requests
    else {
      this.#cost.add(cost.total)
      this.#withoutCache.add(cost.withoutCache)
    }
  }

  get cost(): Amount | null {
    return this.#unpriced < this.#requests ? this.#cost.total : null
  }

  /** `explained` says whether misses were looked for. */
  totals(explained: boolean): Group {
    const { cost } = this
    return {
      requests: this.#requests,
      input: this.#input,
      cacheRead: this.#cacheRead,
      cacheWrite: this.#cacheWrite,
      output: this.#output,
      cost,
      costWithoutCache: cost && this.#withoutCache.total,
      missCost: explained && cost !== null ? (this.#missCost?.total ?? '0') : null,
      unpriced: this.#unpriced,
      first: this.#first,
      last: this.#last,
    }
  }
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

  add(charge: Charge): void {
    if (this.#by.length === 0) return
    const values = this.#by.map((name) => VALUES[name](charge))
    const key = values.length === 1 ? (values[0] as string | null) : JSON.stringify(values)
    entryOf(this.#sums, key, () => new ChargeSum()).add(charge)
  }

  /** In order of time, and within a period the costliest first. */
  rows(explained: boolean, limit = Number.POSITIVE_INFINITY): Group[] {
    const period = PERIODS.find((name) => this.#by.includes(name))
    const ranked = Array.from(this.#sums, ([key, sum]) => ({ key, sum, cost: Number(sum.cost) }))
    ranked.sort((a, b) => b.cost - a.cost || compareText(a.key, b.key))
    const rows = ranked.slice(0, limit).map(({ key, sum }) => Object.assign(this.#keyOf(key), sum.totals(explained)))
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
