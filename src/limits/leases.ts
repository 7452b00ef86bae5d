import { batched, type Clock, Repeater, sleep, within } from '../clock.ts'
import { periodAround } from '../ledger/keys/limits.ts'
import type { LedgerNode } from '../ledger/receipts/node.ts'
import type { Limits } from '../ledger/types.ts'
import { Bucket } from './bucket.ts'
import { Budget, PrepaidBalance } from './budget.ts'
import { settleClaims } from './claims.ts'
import type { Lease, Subject } from './lease.ts'
import { Semaphore } from './semaphore.ts'

interface Pending {
  readonly answered: Promise<boolean>
  resolve(answered: boolean): void
}

const SWEEP_MS = 500
const FORGET_AFTER_MS = 60_000
/** Bounds how long one transaction keeps receipts, and other tenants' claims, waiting. */
const CLAIMS_AT_ONCE = 200
const ANSWER_WITHIN_MS = 10_000
const CLOSE_WITHIN_MS = 3000
/** After a failure, calls do not wait for the ledger again for this long. */
const RETRY_MS = 1000

/** Every limit that this node has calls under, kept in step with the ledger. */
export class Leases {
  readonly node: LedgerNode
  readonly clock: Clock
  readonly #byName = new Map<string, Lease>()
  /** The leases for which the ledger may count something for this node. */
  readonly #claimed = new Set<Lease>()
  /** The claims to make, by tenant, in the order of the tenants' turns. */
  readonly #due = new Map<string, Map<Lease, Pending>>()
  readonly #claimDue = batched(() => this.#claimAll())
  readonly #sweeper: Repeater
  #failedAt = -Infinity
  #epoch: number
  #living: number

  constructor(node: LedgerNode) {
    this.node = node
    this.clock = node.clock
    this.#sweeper = new Repeater(node.clock, async () => this.#sweep(), SWEEP_MS)
    this.#epoch = node.epoch
    this.#living = node.living
  }

  /** The limits of a tenant or a key, for a call that is dated `at`. */
  of(subject: Subject, limits: Limits, at: number): Lease[] {
    this.#checkEpoch()
    const { tenant, keyId } = subject
    const owner = `${tenant.length} ${tenant}${keyId === undefined ? '' : ` ${keyId}`}`
    const leases: Lease[] = []
    const add = (kind: string, create: () => Lease): void => {
      const name = `${kind} ${owner}`
      const lease = this.#byName.get(name) ?? (this.#byName.set(name, create()).get(name) as Lease)
      lease.follow(limits)
      leases.push(lease)
    }
    if (limits.spend !== undefined) {
      const [from, to] = periodAround(limits.period, at)
      add(`${from} ${to}`, () => new Budget(subject, from, to))
    }
    if (limits.concurrency !== undefined) add('concurrency', () => new Semaphore(subject))
    if (limits.requestsPerMinute !== undefined) add('requests', () => new Bucket('requests', subject))
    if (limits.tokensPerMinute !== undefined) add('tokens', () => new Bucket('tokens', subject))
    return leases
  }

  /** A tenant's prepaid balance. It starts afresh with each new `version`, which is any object. */
  prepaid(tenant: string, version: object): Lease {
    this.#checkEpoch()
    const name = `prepaid ${tenant}`
    const lease = this.#byName.get(name) ?? (this.#byName.set(name, new PrepaidBalance({ tenant })).get(name) as Lease)
    lease.follow(version)
    return lease
  }

  /** Asks the ledger for what these leases want, and says whether it answered. */
  async refill(leases: readonly Lease[]): Promise<boolean> {
    if (this.node.queue.outage === null && this.clock.now() - this.#failedAt >= RETRY_MS) {
      const asking = Promise.all(leases.map((lease) => this.#ask(lease)))
      if ((await within(this.clock, ANSWER_WITHIN_MS, asking).catch(() => [false])).every(Boolean)) return true
      this.#failedAt = this.clock.now()
    }
    return false
  }

  /** Gives the other nodes what this lease does not need. */
  giveBack(lease: Lease): void {
    if (this.node.queue.outage === null) this.#ask(lease)
  }

  /** What an erased tenant had spent no longer counts. */
  forget(tenant: string): void {
    for (const lease of this.#byName.values()) if (lease.subject.tenant === tenant) lease.reset()
  }

  async close(): Promise<void> {
    await this.#sweeper.stop()
    for (const lease of this.#claimed) this.giveBack(lease)
    await within(this.clock, CLOSE_WITHIN_MS, this.#claimDue()).catch(() => {})
  }

  #ask(lease: Lease): Promise<boolean> {
    const { tenant } = lease.subject
    const due = this.#due.get(tenant) ?? new Map<Lease, Pending>()
    if (!due.has(lease)) {
      let resolve: Pending['resolve'] = () => {}
      const answered = new Promise<boolean>((given) => {
        resolve = given
      })
      this.#due.set(tenant, due.set(lease, { answered, resolve }))
      this.#claimed.add(lease)
      this.#claimDue()
    }
    return (due.get(lease) as Pending).answered
  }

  async #claimAll(): Promise<void> {
    while (this.#due.size > 0) {
      // Calls that came in together share a transaction.
      await sleep(this.clock, 0)
      const turn = this.#nextTurn()
      const asked = turn.map(([lease]) => lease.claim())
      const claims = asked.map(({ claim }) => claim)
      const grants = await this.node
        .withLeases((transaction) => settleClaims(this.node, transaction, claims))
        .catch(() => undefined)
      this.#checkEpoch()
      for (const [index, [lease, { resolve }]] of turn.entries()) {
        const grant = grants?.[index]
        asked[index]?.answer(grant, this.clock.now())
        if (grant?.granted === 0n && claims[index]?.held === 0n && lease.available === 0n) this.#claimed.delete(lease)
        else this.#claimed.add(lease)
        resolve(grant !== undefined)
      }
    }
  }

  /** One claim of each tenant in turn, so that a tenant with thousands of keys keeps no other waiting. */
  #nextTurn(): [Lease, Pending][] {
    const turn: [Lease, Pending][] = []
    for (const [tenant, due] of this.#due) {
      if (turn.length === CLAIMS_AT_ONCE) break
      const first = due.entries().next().value as [Lease, Pending]
      turn.push(first)
      due.delete(first[0])
      this.#due.delete(tenant)
      if (due.size > 0) this.#due.set(tenant, due)
    }
    return turn
  }

  #checkEpoch(): void {
    if (this.#epoch === this.node.epoch) return
    this.#epoch = this.node.epoch
    for (const lease of this.#byName.values()) lease.reset()
  }

  #sweep(): void {
    const now = this.clock.now()
    // A node that was alone may hold more than its share.
    const joined = this.node.living > this.#living
    this.#living = this.node.living
    for (const lease of this.#claimed) {
      if ((joined || lease.isIdle(now)) && (lease.available !== 0n || lease.held === 0n)) this.giveBack(lease)
    }
    for (const [name, lease] of this.#byName) {
      const unused = lease.users === 0 && lease.held === 0n && !this.#claimed.has(lease)
      if (unused && now - lease.answeredAt > FORGET_AFTER_MS) this.#byName.delete(name)
    }
  }
}
