import type { Limits } from '../ledger/types.ts'
import type { Claim } from './claims.ts'
import { Lease, type Subject } from './lease.ts'

/** A call that has just ended on another node may not have given its place back yet. */
const HANDOVER_MS = 200

/** The calls that may be in progress at once. */
export class Semaphore extends Lease {
  constructor(subject: Subject) {
    super('concurrency', subject)
  }

  override isExhausted(amount: bigint, now: number): boolean {
    return this.held >= this.limit || super.isExhausted(amount, now)
  }

  patienceMs(nodes: number): number {
    return nodes > 1 && this.held < this.limit ? HANDOVER_MS : 0
  }

  grantAlone(nodes: number): void {
    const share = BigInt(Math.ceil(Number(this.limit) / nodes))
    this.available = share - this.held
  }

  describe(): string {
    return `${this.owner} is limited to ${this.limit} calls at once`
  }

  protected limitIn({ concurrency = 0 }: Limits): bigint {
    return BigInt(concurrency)
  }

  protected terms(): Claim['terms'] {
    return 'slots'
  }
}
