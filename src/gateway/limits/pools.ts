import { setImmediate as nextTurn } from 'node:timers/promises'
import { CachemeterError } from '../../errors.ts'
import { within } from '../../ledger/deadline.ts'
import { type Grant, moneyUnits, type QuotaKind } from '../../ledger/leases.ts'
import { periodAround } from '../../ledger/limits.ts'
import type { LedgerNode } from '../../ledger/node.ts'
import { Repeater } from '../../ledger/repeat.ts'
import type { Limits } from '../../ledger/types.ts'
import { Pool, type Subject } from './pool.ts'

interface Account {
  readonly subject: Subject
  /** A pool outlasts its limit while calls hold some of it. */
  readonly pools: Map<QuotaKind, Pool>
  limits: Limits | undefined
  /** The period that its budget counts. */
  from: number
  to: number
  inForce: readonly Pool[]
}

const SWEEP_MS = 500
const ANSWER_WITHIN_MS = 10_000
const CLOSE_WITHIN_MS = 3000
/** After a failure, calls do not wait for the ledger again for this long. */
const RETRY_MS = 1000

/** Every limit that this node has calls under, kept in step with the ledger. */
export class Pools {
  readonly node: LedgerNode
  readonly #accounts = new Map<string, Account>()
  readonly #due = new Set<Pool>()
  readonly #sweeper = new Repeater(async () => this.#sweep(), SWEEP_MS)
  #asking: Promise<unknown> = Promise.resolve()
  #next: Promise<void> | undefined
  #failedAt = -Infinity
  #epoch: number
  #living: number

  constructor(node: LedgerNode) {
    this.node = node
    this.#epoch = node.epoch
    this.#living = node.living
  }

  of(tenant: string, keyId: string | undefined, limits: Limits, now: number): readonly Pool[] {
    this.#checkEpoch()
    const name = `${tenant.length} ${tenant}${keyId === undefined ? '' : ` ${keyId}`}`
    let account = this.#accounts.get(name)
    if (!account) {
      account = { subject: { tenant, keyId }, pools: new Map(), limits: undefined, from: 0, to: 0, inForce: [] }
      this.#accounts.set(name, account)
    }
    if (account.limits !== limits || now < account.from || now >= account.to) apply(account, limits, now)
    for (const pool of account.inForce) pool.usedAt = now
    return account.inForce
  }

  /** Asks the ledger for what these pools want. Calls that ask at about the same time share one transaction. */
  async refill(pools: readonly Pool[]): Promise<void> {
    try {
      if (Date.now() - this.#failedAt < RETRY_MS || this.node.outage) throw new Error('it failed a moment ago')
      await within(ANSWER_WITHIN_MS, this.#ask(pools)).catch((error) => {
        this.#failedAt = Date.now()
        throw error
      })
    } catch (cause) {
      for (const pool of pools) {
        if (pool.kind === 'spend') pool.claim()
        else pool.grantAlone(this.node.living, Date.now())
      }
      if (pools.some(({ kind }) => kind === 'spend')) throw budgetUnknown(cause)
    }
  }

  /** Gives the other nodes what these pools do not need. */
  giveBack(pools: readonly Pool[]): void {
    if (pools.length > 0 && !this.node.outage) this.#ask(pools).catch(() => {})
  }

  /** What an erased tenant had spent no longer counts. */
  forget(tenant: string): void {
    for (const pool of this.#all()) if (pool.subject.tenant === tenant) pool.reset()
  }

  async close(): Promise<void> {
    await this.#sweeper.stop()
    this.giveBack(this.#all().filter((pool) => pool.leased))
    await within(CLOSE_WITHIN_MS, this.#next ?? this.#asking).catch(() => {})
  }

  #all(): Pool[] {
    return [...this.#accounts.values()].flatMap(({ pools }) => [...pools.values()])
  }

  #ask(pools: readonly Pool[]): Promise<void> {
    for (const pool of pools) this.#due.add(pool)
    this.#next ??= this.#asking
      .then(() => nextTurn())
      .then(() => {
        this.#next = undefined
        const asking = this.#claim()
        this.#asking = asking.catch(() => {})
        return asking
      })
    return this.#next
  }

  async #claim(): Promise<void> {
    const claims = [...this.#due].map((pool) => pool.claim())
    this.#due.clear()
    const grants = await this.node.claim(claims.map(({ claim }) => claim)).catch((error) => {
      for (const { fail } of claims) fail()
      throw error
    })
    this.#checkEpoch()
    for (const [index, { accept }] of claims.entries()) accept(grants[index] as Grant)
  }

  #checkEpoch(): void {
    if (this.#epoch === this.node.epoch) return
    this.#epoch = this.node.epoch
    for (const pool of this.#all()) pool.reset()
  }

  #sweep(): void {
    const now = Date.now()
    // A node that was alone may hold half of a limit.
    const joined = this.node.living > this.#living
    this.#living = this.node.living
    this.giveBack(this.#all().filter((pool) => pool.isIdle(now) || (joined && pool.leased)))
    for (const [name, { pools }] of this.#accounts) {
      if ([...pools.values()].every((pool) => pool.isForgettable(now))) this.#accounts.delete(name)
    }
  }
}

function apply(account: Account, limits: Limits, now: number): void {
  const { spend, period, concurrency, requestsPerMinute: requests, tokensPerMinute: tokens } = limits
  const [from, to] = periodAround(period, now)
  const inForce: Pool[] = []
  for (const [kind, limit] of Object.entries({ spend, concurrency, requests, tokens }) as [QuotaKind, unknown][]) {
    if (limit === undefined) continue
    const pool = account.pools.get(kind) ?? new Pool(kind, account.subject)
    account.pools.set(kind, pool)
    // Calls may have passed while the limit was lifted.
    if (kind === 'spend') pool.reset()
    if (typeof limit === 'string') pool.setTerms(moneyUnits(limit), from, to)
    else pool.setTerms(BigInt(limit as number))
    inForce.push(pool)
  }
  Object.assign(account, { limits, from, to, inForce })
}

export function budgetUnknown(cause?: unknown): CachemeterError {
  return new CachemeterError('unavailable', 'the budget cannot be checked at the moment', { cause })
}
