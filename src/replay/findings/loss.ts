import { type Amount, AmountSum } from '../../billing/money.ts'
import { NOWHERE } from '../../misses/classify/describe.ts'
import type { Miss } from '../../misses/miss.ts'
import type { LogPlace } from '../import/read.ts'
import type { Finding } from '../report/report.ts'

/** What one call lost, and where it and the call that it should have matched stand in the log. */
export interface CallLoss {
  readonly lostTokens: number
  readonly lostCost: Amount | null
  readonly model: string
  readonly request: LogPlace
  readonly earlier: LogPlace | null
}

const MAX_LINES = 5
const MAX_MODELS_NAMED = 100

/** Adds up the misses of one finding. */
export class Loss {
  readonly cause: Finding['cause']
  requests = 0
  lostTokens = 0
  /** The place, the excerpts and the advice of the costliest miss. */
  shown: Omit<Miss, 'cause' | 'lostTokens' | 'lostCost'> = { ...NOWHERE, fix: '' }
  #cost: AmountSum | undefined
  readonly #models = new Set<string>()
  /** The costliest first. */
  readonly #costliest: CallLoss[] = []

  constructor(cause: Finding['cause']) {
    this.cause = cause
  }

  get lostCost(): Amount | null {
    return this.#cost?.total ?? null
  }

  /** True if it is the costliest so far. */
  add(miss: CallLoss, requests = 1): boolean {
    this.#count(requests, miss.lostTokens, miss.lostCost)
    if (this.#models.size < MAX_MODELS_NAMED) this.#models.add(miss.model)
    return this.#rank(miss)
  }

  absorb(other: Loss): void {
    this.#count(other.requests, other.lostTokens, other.lostCost)
    for (const model of other.#models) if (this.#models.size < MAX_MODELS_NAMED) this.#models.add(model)
    for (const miss of other.#costliest) if (this.#rank(miss)) this.shown = other.shown
  }

  toFinding(actionable: boolean): Finding {
    const { cause, requests, lostTokens, lostCost } = this
    const { path, offset, before, after, changed, fix } = this.shown
    const { request, earlier } = this.#costliest[0] as CallLoss
    return {
      cause,
      path,
      offset,
      before,
      after,
      changed,
      lostTokens,
      lostCost,
      fix,
      requests,
      models: [...this.#models],
      example: { request, earlier },
      lines: this.#costliest.map((miss) => miss.request),
      saving: null,
      savedTokens: null,
      actionable,
    }
  }

  #count(requests: number, tokens: number, cost: Amount | null): void {
    this.requests += requests
    this.lostTokens += tokens
    if (cost === null) return
    this.#cost ??= new AmountSum()
    this.#cost.add(cost)
  }

  #rank(miss: CallLoss): boolean {
    return keepCostliest(this.#costliest, miss, MAX_LINES) === 0
  }
}

/** Puts a miss in its place in a list of at most `most`, and gives that place. Of two alike, the first stays ahead. */
export function keepCostliest<T extends { readonly lostTokens: number }>(list: T[], miss: T, most: number): number {
  let at = list.length
  while (at > 0 && (list[at - 1] as T).lostTokens < miss.lostTokens) at--
  if (at < most) list.splice(at, 0, miss)
  if (list.length > most) list.pop()
  return at
}

type Sized = Pick<Finding, 'lostCost' | 'lostTokens'>

/**
 * Orders findings by money. Tokens without a price count as the others do on average. Causes that stop the same
 * requests lose the same, and so stay in prompt order.
 */
export function byMoney(findings: readonly Sized[]): (a: Sized, b: Sized) => number {
  const priced = findings.filter(({ lostCost }) => lostCost !== null)
  const sum = (of: (finding: Sized) => number): number => priced.reduce((total, one) => total + of(one), 0)
  const perToken = sum(({ lostCost }) => Number(lostCost)) / sum(({ lostTokens }) => lostTokens) || 0
  const moneyOf = ({ lostCost, lostTokens }: Sized): number =>
    lostCost === null ? lostTokens * perToken : Number(lostCost)
  return (a, b) => moneyOf(b) - moneyOf(a) || b.lostTokens - a.lostTokens
}
