import type { Receipt } from '../billing/receipt.ts'
import { sleep } from '../clock.ts'
import type { Limits } from '../ledger/types.ts'
import type { BudgetCap, Rebill } from '../meter/call.ts'
import type { AbortFlag } from '../upstream/abort-flag.ts'
import { Bucket } from './bucket.ts'
import { Budget } from './budget.ts'
import { lesser, moneyUnits } from './claims.ts'
import type { Hold, Lease } from './lease.ts'
import type { Leases } from './leases.ts'
import { outOfCredit, overLimit } from './refusals.ts'
import type { WorstCase } from './worst-case.ts'

/** A caller, with the limits of its key and of its tenant. Both apply. */
export interface LimitedCaller {
  readonly tenant: string
  readonly keyId?: string | undefined
  readonly limits?: Limits | null | undefined
  readonly tenantLimits: Limits | null
  /** Set for a tenant with credit. It is another object after each change to the account. */
  readonly prepaid?: { readonly prepaidSince: number | null } | undefined
}

type Need = readonly [lease: Lease, amount: bigint]

const POLL_MS = 20
/** One slow write counts as an outage until the next probe, which is soon. */
const OUTAGE_WAIT_MS = 2000

const costOf = ({ cost }: Receipt): bigint => moneyUnits(cost?.total ?? '0')
const countsTokens = (lease: Lease): boolean => lease instanceof Bucket && lease.unit === 'tokens'

/** What one call holds of its limits, from its first byte to its receipt. */
export class Reservation implements BudgetCap {
  readonly leases: readonly Lease[]
  /** Set where a receipt was cut to fit a budget: the receipt as it would have been. */
  uncut: Receipt | undefined
  readonly #all: Leases
  readonly #budgets: readonly Budget[]
  readonly #signal: AbortFlag
  readonly #holds: Hold[] = []
  #expectedInput = 0
  #refused = false

  constructor(all: Leases, caller: LimitedCaller, at: number, signal: AbortFlag) {
    const { tenant, keyId, limits, tenantLimits, prepaid } = caller
    const leases = tenantLimits ? all.of({ tenant }, tenantLimits, at) : []
    if (limits) leases.push(...all.of({ tenant, keyId }, limits, at))
    if (prepaid && at >= (prepaid.prepaidSince as number)) leases.push(all.prepaid(tenant, prepaid))
    for (const lease of leases) lease.users++
    this.leases = leases
    this.#all = all
    this.#budgets = leases.filter((lease) => lease instanceof Budget)
    this.#signal = signal
  }

  get budgeted(): boolean {
    return this.#budgets.length > 0
  }

  /** Checks all that needs no tokens, before the body is read. `canBeFree` says whether some model costs nothing. */
  async enter(canBeFree: () => boolean): Promise<void> {
    const counted = this.leases.filter((lease) => !(lease instanceof Budget) && !countsTokens(lease))
    await this.#acquire(async () => {
      const now = this.#all.clock.now()
      const indebted = this.leases.find((lease) => countsTokens(lease) && lease.isExhausted(1n, now))
      if (indebted) throw overLimit([indebted, 1n], this.leases, now)
      if (this.#budgets.some((budget) => budget.answeredAt < 0 || budget.unspent <= 0n)) {
        await this.#readBudgets()
        const tightest = this.#tightest()
        if (tightest.unspent <= 0n && !canBeFree()) throw outOfCredit(tightest)
      }
      return counted.map((lease) => [lease, 1n])
    })
  }

  /** Reserves the most that the call can use. */
  async reserve(worst: WorstCase): Promise<void> {
    const buckets = this.leases.filter(countsTokens)
    if (buckets.length > 0) this.#expectedInput = worst.expectedInput
    await this.#acquire(async () => {
      const cost = this.budgeted ? await this.#affordableCost(worst) : 0n
      const needs = buckets.map((bucket): Need => [bucket, BigInt(worst.tokens(Number(bucket.limit)))])
      return [...needs, ...this.#budgets.map((budget): Need => [budget, cost])]
    })
  }

  provisional(receipt: Receipt, rebill: Rebill): Receipt {
    return clamped(receipt, rebill, this.#covered())
  }

  /** An engine may overrun its maximum. What no budget can cover then is not charged. */
  final(receipt: Receipt, rebill: Rebill): Receipt | Promise<Receipt> {
    const cost = costOf(receipt)
    if (cost <= this.#covered()) return receipt
    return this.#extend(cost).then(() => {
      const charged = clamped(receipt, rebill, this.#covered())
      if (charged !== receipt) this.uncut = receipt
      return charged
    })
  }

  /**
   * Settles to what was used. A call that was `sent` counts against a rate even without a receipt. A receipt's cost stays
   * reserved until `stored`, if the database does not have it yet.
   */
  end(receipt: Receipt | undefined, sent: boolean, stored: Promise<unknown> | undefined): void {
    const cost = receipt && this.budgeted ? costOf(receipt) : 0n
    const tokens = receipt?.tokens.billed ?? (sent ? this.#expectedInput : 0)
    for (const hold of this.#holds.splice(0)) {
      const { lease, amount } = hold
      if (lease instanceof Bucket) {
        lease.release(hold, amount, lease.unit === 'tokens' ? BigInt(tokens) : this.#refused ? 0n : amount)
      } else if (!(lease instanceof Budget)) lease.release(hold, amount, 0n)
      else if (!stored) lease.release(hold, amount, cost)
      else {
        lease.release(hold, amount - cost, 0n)
        stored.then(() => lease.release(hold, cost, cost))
      }
      if (lease.hasSurplus(this.#all.node.living)) this.#all.giveBack(lease)
    }
    for (const lease of this.leases) lease.users--
  }

  /** Takes all that `needsNow` names or none of it. A call that a limit turns away counts against no other. */
  async #acquire(needsNow: () => Promise<Need[]>): Promise<void> {
    const { node, clock } = this.#all
    const started = clock.now()
    const isShort = ([lease, amount]: Need): boolean =>
      lease.available < amount || (lease instanceof Budget && !node.inTouch)
    try {
      for (;;) {
        const needs = await needsNow()
        this.#signal.throwIfAborted()
        const now = clock.now()
        const short = needs.filter(isShort)
        if (short.length === 0) return void this.#holds.push(...needs.map(([lease, amount]) => lease.take(amount, now)))

        const exhausted = short.filter(([lease, amount]) => lease.isExhausted(amount, now))
        const hopeless = exhausted.find(([lease]) => now - started >= lease.patienceMs(node.living))
        if (hopeless) throw overLimit(hopeless, this.leases, now)
        if (exhausted.length > 0) await sleep(clock, POLL_MS)
        else await this.#ask(short)
      }
    } catch (error) {
      this.#refused = true
      throw error
    }
  }

  async #ask(needs: readonly Need[]): Promise<void> {
    const { node, clock } = this.#all
    const leases = needs.map(([lease]) => lease)
    const patience = clock.now() + (leases.some((lease) => lease instanceof Budget) ? OUTAGE_WAIT_MS : 0)
    while (node.queue.outage !== null && clock.now() < patience) await sleep(clock, POLL_MS)
    if (node.queue.outage === null)
      for (const [lease, amount] of needs) if (amount > 0n) lease.want(amount, clock.now())
    if (await this.#all.refill(leases)) return
    for (const lease of leases) lease.grantAlone(node.living, clock.now())
    const lacking = needs.find(([lease, amount]) => lease.available < amount)
    if (lacking) throw overLimit(lacking, this.leases, clock.now())
  }

  async #readBudgets(): Promise<void> {
    const now = this.#all.clock.now()
    const stale = this.#budgets.filter(({ answeredAt, freshMs }) => now - answeredAt > freshMs)
    if (stale.length > 0) await this.#ask(stale.map((budget) => [budget, 0n]))
  }

  #tightest(): Budget {
    return this.#budgets.reduce((tightest, budget) => (budget.unspent < tightest.unspent ? budget : tightest))
  }

  async #affordableCost(worst: WorstCase): Promise<bigint> {
    let cost = worst.cost(this.#tightest().unspent)
    if (cost !== undefined) return cost
    await this.#readBudgets()
    await worst.tighten(this.#tightest().unspent)
    const budget = this.#tightest()
    cost = worst.cost(budget.unspent)
    if (cost === undefined) throw outOfCredit(budget, worst.least())
    return cost
  }

  #budgetHolds(): Hold[] {
    return this.#holds.filter(({ lease }) => lease instanceof Budget)
  }

  #covered(): bigint {
    return this.#budgetHolds()
      .map(({ amount }) => amount)
      .reduce(lesser)
  }

  /** Reserves as much of `cost` as each budget has. */
  async #extend(cost: bigint): Promise<void> {
    const { clock } = this.#all
    const holds = this.#budgetHolds().filter(({ amount }) => amount < cost)
    // The 1 says that any part of what is lacking is of use.
    for (const { lease, amount } of holds) for (const part of [1n, cost - amount]) lease.want(part, clock.now())
    await this.#all.refill(holds.map(({ lease }) => lease))
    for (const hold of holds) {
      hold.amount += hold.lease.take(lesser(cost - hold.amount, hold.lease.available), clock.now()).amount
    }
  }
}

/** The receipt with as many of its tokens as `most` pays for, the input first. */
function clamped(receipt: Receipt, rebill: Rebill, most: bigint): Receipt {
  if (costOf(receipt) <= most) return receipt
  const { input, output } = receipt.tokens
  const billFor = (tokens: number): Receipt => rebill(Math.min(tokens, input), Math.max(0, tokens - input))
  let [paid, unpaid] = [0, input + output]
  while (unpaid - paid > 1) {
    const middle = Math.floor((paid + unpaid) / 2)
    if (costOf(billFor(middle)) <= most) paid = middle
    else unpaid = middle
  }
  return billFor(paid)
}
