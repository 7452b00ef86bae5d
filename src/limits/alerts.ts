// Warnings before a cut-off. Each has an id of its own cause, so it is raised once however many nodes look.
import { hash } from 'node:crypto'
import { sql } from 'kysely'
import { LRUCache } from 'lru-cache'
import { creditedTo, PREPAID } from '../ledger/accounts/entries.ts'
import { type LedgerEvent, recordEvents } from '../ledger/accounts/events.ts'
import type { Database } from '../ledger/database/database.ts'
import { nextRevision } from '../ledger/keys/audit.ts'
import { decodeLimits, periodAround } from '../ledger/keys/limits.ts'
import { indexed } from '../ledger/receipts/rows.ts'
import { combineTotals, totalsBy } from '../ledger/reports/totals.ts'
import type { LedgerEntry, Limits, Tenant } from '../ledger/types.ts'
import { type BudgetScope, moneyOf, moneyUnits, spentOn } from './claims.ts'

/** A call is refused before it would pass a budget, so 100% is seldom reached. */
const THRESHOLDS = [50, 80, 95]
/** A balance is low at this share of what it was after the latest credit. */
const LOW_PERCENT = 20n

type Watched = { quota: string; terms: BudgetScope; limits: Limits }

const idOf = (kind: string, ...cause: unknown[]): string =>
  `${kind}_${hash('sha256', JSON.stringify(cause), 'hex').slice(0, 32)}`

export class Alerts {
  readonly #database: Database
  readonly #tenantOf: (name: string) => Tenant | undefined
  /** What a tenant had spent before a credit, by that credit's id. */
  readonly #spentBefore = new LRUCache<string, bigint>({ max: 10_000 })

  constructor(database: Database, tenantOf: (name: string) => Tenant | undefined) {
    this.#database = database
    this.#tenantOf = tenantOf
  }

  /** Records the alerts that are due for the tenants and keys of these receipts. */
  async raise(receipts: readonly LedgerEntry[], now: number): Promise<void> {
    const { db } = this.#database
    const due = [...(await this.#ofBudgets(receipts, now)), ...(await this.#ofBalances(receipts, now))]
    if (due.length === 0) return
    const events = db.selectFrom('cachemeter_events').select('id')
    const raised = new Set(
      (
        await events
          .where(
            'id',
            'in',
            due.map(({ id }) => id),
          )
          .execute()
      ).map(({ id }) => id),
    )
    if (due.every(({ id }) => raised.has(id))) return
    await db.transaction().execute(async (transaction) => {
      await nextRevision(transaction)
      await recordEvents(
        transaction,
        due.filter(({ id }) => !raised.has(id)),
      )
    })
  }

  async #ofBudgets(receipts: readonly LedgerEntry[], time: number): Promise<LedgerEvent[]> {
    const { reports } = this.#database
    const ids = [...new Set(receipts.map(({ keyId }) => indexed(keyId ?? '')))]
    const keys = await reports.selectFrom('cachemeter_keys').select(['id', 'limits']).where('id', 'in', ids).execute()
    const keyLimits = new Map(keys.map(({ id, limits }) => [id, decodeLimits(limits)]))
    const budgets = new Map<string, Watched>()
    const watch = (limits: Limits | null | undefined, at: number, tenant: string, keyId?: string): void => {
      if (limits?.spend === undefined) return
      const [from, to] = periodAround(limits.period, at)
      const quota = JSON.stringify([tenant, keyId, from, to])
      budgets.set(quota, { quota, terms: { tenant, keyId, from, to }, limits })
    }
    for (const { tenant, keyId, time: at } of receipts) {
      watch(this.#tenantOf(tenant)?.limits, at, tenant)
      if (keyId) watch(keyLimits.get(keyId), at, tenant, keyId)
    }
    const spentBy = await spentOn(this.#database, reports, [...budgets.values()])
    return [...budgets.values()].flatMap(({ quota, terms: { tenant, keyId = null, to }, limits }) => {
      const { spend: budget = '0', period = 'total' } = limits
      const [spent, limit] = [spentBy.get(quota) ?? 0n, moneyUnits(budget)]
      const resetsAt = to === Infinity ? null : to
      const passed = THRESHOLDS.filter((percent) => spent > 0n && 100n * spent >= BigInt(percent) * limit)
      return passed.map((percent) => {
        const data = { tenant, keyId, percent, budget, period, spent: moneyOf(spent), resetsAt }
        return { id: idOf('budget', quota, String(limit), percent), type: 'budget.threshold', tenant, time, data }
      })
    })
  }

  async #ofBalances(receipts: readonly LedgerEntry[], time: number): Promise<LedgerEvent[]> {
    const database = this.#database
    const { reports } = database
    const tenants = [...new Set(receipts.map(({ tenant }) => tenant))].filter(
      (name) => this.#tenantOf(name)?.prepaidSince,
    )
    if (tenants.length === 0) return []
    const quotas = tenants.map((tenant) => ({ quota: tenant, terms: { tenant, from: 0, to: Infinity, prepaid: true } }))
    const { rows: credits } = await sql<{ tenant: string; time: number }>`
      select name as tenant, max(time) as time from cachemeter_entries
      where kind = 'credit' and tenant in (${sql.join(tenants.map(indexed))}) group by name`.execute(reports)
    const spentBy = await spentOn(database, reports, quotas)
    const credited = await creditedTo(database, reports, tenants)
    const events: LedgerEvent[] = []
    for (const { tenant, time: to } of credits) {
      const id = idOf('balance', tenant, to)
      if (!this.#spentBefore.has(id)) {
        const { cost } = combineTotals(await totalsBy(database, [], { tenant, to }, { among: PREPAID }))
        this.#spentBefore.set(id, moneyUnits(cost.total))
      }
      const given = moneyUnits(credited.get(indexed(tenant)) ?? '0')
      const left = given - (spentBy.get(tenant) ?? 0n)
      if (100n * left > LOW_PERCENT * (given - (this.#spentBefore.get(id) as bigint))) continue
      events.push({ id, type: 'balance.low', tenant, time, data: { tenant, balance: moneyOf(left > 0n ? left : 0n) } })
    }
    return events
  }
}
