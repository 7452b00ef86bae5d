import { CachemeterError } from '../errors.ts'
import type { Limits } from '../ledger/types.ts'
import { type Claim, type Grant, moneyUnits } from './claims.ts'
import { Lease, type Subject } from './lease.ts'

/** How long a call waits for other calls to give back what they reserved and did not use. */
const WAIT_MS = 5000

/** The dollars of one period. A call holds some of the period that its receipt is dated in, however late it runs. */
export class Budget extends Lease {
  readonly from: number
  readonly to: number
  /** What the receipts left, as of the ledger's last answer. */
  unspent = 0n

  constructor(subject: Subject, from: number, to: number) {
    super(`budget ${from} ${to}`, subject)
    this.from = from
    this.to = to
  }

  override reset(): void {
    super.reset()
    this.unspent = this.limit
  }

  patienceMs(): number {
    return WAIT_MS
  }

  grantAlone(): never {
    throw new CachemeterError('unavailable', 'the budget cannot be checked at the moment')
  }

  describe(): string {
    return `calls in progress have reserved the rest of the budget of ${this.owner}`
  }

  protected limitIn({ spend = '0' }: Limits): bigint {
    return moneyUnits(spend)
  }

  protected terms(): Claim['terms'] {
    return { ...this.subject, from: this.from, to: this.to }
  }

  protected override accept(grant: Grant, claim: Claim, now: number): void {
    super.accept(grant, claim, now)
    this.unspent = grant.unspent
  }
}
