import type { Limits } from '../ledger/types.ts'
import { type Claim, lesser, MINUTE_MS } from './claims.ts'
import { Lease, type Subject } from './lease.ts'

const MINUTE = Number(MINUTE_MS)
/** For this long after the ledger's answer, a call over the rate is refused without asking again. */
const ANSWER_FRESH_MS = 1000

/** A token bucket that holds one minute's worth of requests or tokens, and refills evenly. */
export class Bucket extends Lease {
  readonly unit: 'requests' | 'tokens'

  constructor(unit: Bucket['unit'], subject: Subject) {
    super(unit, subject)
    this.unit = unit
  }

  /** What is left to all nodes, as far as this one knows. Every reply's headers show it, so it uses plain numbers. */
  left(now: number): number {
    const limit = Number(this.limit)
    const refill = Math.floor((Math.max(0, now - this.answeredAt) * limit) / MINUTE)
    return Math.min(limit, Number(this.available) + Math.min(limit, Number(this.free) + refill))
  }

  msUntil(amount: bigint, now: number): number {
    return Math.max(0, Math.ceil(((Number(amount) - this.left(now)) * MINUTE) / Number(this.limit)))
  }

  override isExhausted(amount: bigint, now: number): boolean {
    return amount > this.limit || (now - this.answeredAt < ANSWER_FRESH_MS && this.left(now) < amount)
  }

  /** A debt is reported at once, and so is a refund that a lone node's own next calls would pass the rate with. */
  override hasSurplus(): boolean {
    return this.available < 0n || super.hasSurplus(2)
  }

  patienceMs(): number {
    return 0
  }

  grantAlone(nodes: number, now: number): void {
    const share = (BigInt(this.left(now)) - this.available) / BigInt(nodes)
    if (share <= 0n) return
    this.available = lesser(this.limit, this.available + share)
    this.free = 0n
    this.answeredAt = now
  }

  describe(): string {
    return `${this.owner} is limited to ${this.limit} ${this.unit} a minute`
  }

  protected limitIn(limits: Limits): bigint {
    return BigInt(limits[`${this.unit}PerMinute`] ?? 0)
  }

  protected terms(): Claim['terms'] {
    return 'rate'
  }

  protected override unanswered({ returned }: Claim): void {
    this.available += returned
    this.free -= returned
  }
}
