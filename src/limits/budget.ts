import { CachemeterError } from '../errors.ts'
import type { Limits } from '../ledger/types.ts'
import { type Claim, type Grant, moneyOf, moneyUnits } from './claims.ts'
import { Lease, type Subject } from './lease.ts'

/** How long a call waits for other calls to give back what they reserved and did not use. */
const WAIT_MS = 5000

/** The dollars of one period. A call holds some of the period that its receipt is dated in, however late it runs. */
export class Budget extends Lease {
  readonly from: number
  readonly to: number
  /** What the receipts left, as of the ledger's last answer. */
  unspent = 0n
  /** A call is refused for want of money on an answer of the ledger that is no older. */
  readonly freshMs: number = 1000

  constructor(subject: Subject, from: number, to: number, name = `${from} ${to}`) {
    super(`budget ${name}`, subject)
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

  /** Why a call is refused. `needed` says what it would take. */
  describeShortfall(needed: string): string {
    const renewal = this.to === Infinity ? '' : `. It starts again at ${new Date(this.to).toISOString()}`
    return `the budget of ${this.owner} cannot pay for this call: ${this.left} is left of $${moneyOf(this.limit)}${needed}${renewal}`
  }

  protected get left(): string {
    return `$${moneyOf(this.unspent > 0n ? this.unspent : 0n)}`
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

/** A tenant's credits and refunds, less its receipts. The ledger knows its limit, so a top-up needs no notice. */
export class PrepaidBalance extends Budget {
  override readonly freshMs: number = 100

  constructor(subject: Subject) {
    super(subject, 0, Infinity, 'prepaid')
  }

  override describe(): string {
    return 'calls in progress have reserved the rest of the prepaid balance'
  }

  override describeShortfall(needed: string): string {
    return `the prepaid balance cannot pay for this call: ${this.left} is left${needed}. Add credit to go on`
  }

  protected override terms(): Claim['terms'] {
    return { ...this.subject, from: this.from, to: this.to, prepaid: true }
  }
}
