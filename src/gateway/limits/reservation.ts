import type { Receipt } from '../../billing/receipt.ts'
import { lesser, moneyUnits } from '../../ledger/leases.ts'
import type { Ceiling, Rebill } from '../../meter/call.ts'
import type { GatewayLog } from '../options.ts'
import type { Hold, Pool } from './pool.ts'
import type { Pools } from './pools.ts'

const costOf = ({ cost }: Receipt): bigint => moneyUnits(cost?.total ?? '0')

/** What one call holds of its limits, from its admission to its receipt. */
export class Reservation implements Ceiling {
  readonly pools: readonly Pool[]
  readonly #pools: Pools
  readonly #holds: readonly Hold[]
  readonly #budgets: readonly Hold[]
  readonly #epoch: number
  readonly #log: GatewayLog

  constructor(pools: Pools, holds: readonly Hold[], log: GatewayLog) {
    this.pools = holds.map(({ pool }) => pool)
    this.#pools = pools
    this.#holds = holds
    this.#budgets = holds.filter(({ pool }) => pool.kind === 'spend')
    this.#epoch = pools.node.epoch
    this.#log = log
  }

  get budgeted(): boolean {
    return this.#budgets.length > 0
  }

  draft(receipt: Receipt, rebill: Rebill): Receipt {
    return fitted(receipt, rebill, this.#covered())
  }

  /** An engine may overrun its maximum, or this node may have lost its leases. What no budget can cover is not charged. */
  final(receipt: Receipt, rebill: Rebill): Receipt | Promise<Receipt> {
    const { node } = this.#pools
    const cost = costOf(receipt)
    if (cost <= this.#covered() && node.inTouch && node.epoch === this.#epoch) return receipt
    return this.#extend(cost).then((most) => {
      const charged = fitted(receipt, rebill, most)
      const { id, tenant, tokens } = receipt
      if (charged !== receipt) this.#log.warn({ id, tenant, tokens, charged: charged.tokens }, 'bill cut to the budget')
      return charged
    })
  }

  /** Settles to the real cost. That stays reserved until `stored`, if the ledger does not have the receipt yet. */
  end(receipt: Receipt | undefined, stored: Promise<unknown> | undefined): void {
    const cost = receipt && this.budgeted ? costOf(receipt) : 0n
    for (const hold of this.#holds) {
      const { pool, amount } = hold
      if (pool.kind === 'spend' && stored) {
        pool.release(hold, amount - cost, 0n)
        stored.then(() => pool.release(hold, cost, cost))
      } else if (pool.kind === 'tokens') pool.release(hold, amount, BigInt(receipt?.tokens.billed ?? 0))
      else pool.release(hold, amount, pool.kind === 'spend' ? cost : pool.kind === 'requests' ? amount : 0n)
    }
    this.#pools.giveBack(this.pools.filter((pool) => pool.isHoarding(this.#pools.node.living)))
  }

  #covered(): bigint {
    return this.#budgets.map(({ amount }) => amount).reduce(lesser)
  }

  /** Reserves up to `cost` of each budget, and gives the most that all of them cover. */
  async #extend(cost: bigint): Promise<bigint> {
    const pools = this.#budgets.map(({ pool }) => pool)
    const lacking = ({ amount }: Hold): bigint => (cost > amount ? cost - amount : 0n)
    const epoch = this.#pools.node.epoch
    try {
      // An answer that finds the leases ended is dropped, so it takes a second.
      for (let round = 0; round < (epoch === this.#pools.node.epoch ? 1 : 2); round++) {
        // Any part of what is lacking is of use.
        for (const hold of this.#budgets) for (const part of [1n, lacking(hold) + 1n]) hold.pool.want(part, Date.now())
        await this.#pools.refill(pools)
      }
    } catch {
      return this.#covered()
    }
    const lost = this.#pools.node.epoch !== this.#epoch
    const covered = this.#budgets.map((hold) => {
      const { pool } = hold
      hold.amount += pool.take(lesser(lacking(hold), pool.spare), Date.now()).amount
      return lost && pool.free < 0n ? hold.amount + pool.free : hold.amount
    })
    return covered.reduce(lesser)
  }
}

/** The receipt with as many of its tokens as `most` pays for, the input first. */
function fitted(receipt: Receipt, rebill: Rebill, most: bigint): Receipt {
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
