import { type RawBuilder, type SqlBool, sql } from 'kysely'
import type { Amount } from '../../billing/money.ts'
import { CachemeterError } from '../../errors.ts'
import type { Database, Db } from '../database/database.ts'
import type { ReceiptRow } from '../database/tables.ts'
import { decodeReceipt, indexed } from '../receipts/rows.ts'
import { mapInTurns } from '../turns.ts'
import type { LedgerEntry, UsageFilter, UsagePage, UsageQuery } from '../types.ts'

export const DEFAULT_PAGE = 100
export const LARGEST_PAGE = 1000

interface Position {
  time: number
  seq: number
}

type NumberedRow = ReceiptRow & Position

/** A filter's conditions, apart from its times. They fit receipts and totals alike, unless it `needsReceipts`. */
export function matching(filter: UsageFilter): RawBuilder<SqlBool> {
  const { tenant, keyId, model, missReason, cause, status } = filter
  const wanted = Object.entries({ tenant, key_id: keyId, model, miss_reason: missReason, status })
  const tests = wanted.flatMap(([name, value]) =>
    value === undefined ? [] : sql`${sql.ref(name)} = ${indexed(value)}`,
  )
  // The first test needs only the index, and spares most rows the second.
  if (needsReceipts(filter)) tests.push(sql`miss_reason <> 'none' and coalesce(miss_cause, miss_reason) = ${cause}`)
  else if (cause) tests.push(sql`miss_reason = ${cause}`)
  // These are few, and have an index of their own.
  if (status !== undefined && status !== 'completed') tests.push(sql`status not in ('', 'completed')`)
  return sql`${sql.join([sql`true`, ...tests], sql` and `)}`
}

/** Totals keep a call's `missReason`, which can be wider than its cause. */
export function needsReceipts({ cause }: UsageFilter): boolean {
  return cause !== undefined && cause !== 'none' && cause !== 'first_seen'
}

/** The whole milliseconds that a filter covers, the end left out. */
export function periodOf({ from = 0, to = Number.MAX_SAFE_INTEGER }: UsageFilter): [from: number, to: number] {
  if (Number.isNaN(from + 0) || Number.isNaN(to + 0)) {
    throw new CachemeterError('invalid_request', 'from and to must be times in epoch milliseconds')
  }
  const bounded = (time: number): number => Math.min(Math.max(Math.ceil(time), 0), Number.MAX_SAFE_INTEGER)
  return [bounded(from), bounded(to)]
}

export function checkPageSize(limit: number): number {
  if (Number.isInteger(limit) && limit >= 1 && limit <= LARGEST_PAGE) return limit
  const problem = `limit must be a whole number from 1 to ${LARGEST_PAGE}`
  throw new CachemeterError('invalid_request', problem, { param: 'limit' })
}

export async function listReceipts(db: Db, query: UsageQuery): Promise<UsagePage> {
  const { limit = DEFAULT_PAGE, after, tenant } = query
  checkPageSize(limit)
  const rows = await rowsBefore(
    db,
    query,
    after === undefined ? undefined : await positionOf(db, after, tenant),
    limit + 1,
  )
  return { entries: await mapInTurns(rows.slice(0, limit), decodeReceipt), hasMore: rows.length > limit }
}

export async function* scanReceipts(
  db: Db,
  filter: UsageFilter,
  among?: RawBuilder<SqlBool>,
): AsyncGenerator<LedgerEntry[]> {
  let last: Position | undefined
  do {
    const rows = await rowsBefore(db, filter, last, LARGEST_PAGE, among)
    if (rows.length > 0) yield await mapInTurns(rows, decodeReceipt)
    last = rows[LARGEST_PAGE - 1]
  } while (last)
}

export async function findReceipt(db: Db, id: string, tenant: string | undefined): Promise<LedgerEntry | undefined> {
  const row = await rowWithId(db, id, tenant)
  return row && decodeReceipt(row)
}

/** What each of a tenant's calls cost. A recovered receipt is left out unless it is dated before `settledBefore`. */
export async function costsOf(
  database: Database,
  tenant: string,
  ids: readonly string[],
  settledBefore: number,
): Promise<{ id: string; cost: Amount | null }[]> {
  const listed = database.rowsFrom(JSON.stringify(ids.map((id) => [indexed(id)])), { id: 'text' })
  // The `case` keeps the planner from reading all of the tenant's receipts.
  const { rows } = await sql<{ id: string; cost: Amount | null }>`
    select id, cost from cachemeter_receipts where id in (${listed})
    and case when tenant = ${indexed(tenant)} then status <> 'recovered' or time < ${settledBefore} end`.execute(
    database.reports,
  )
  return rows
}

async function positionOf(db: Db, id: string, tenant: string | undefined): Promise<Position> {
  const row = await rowWithId(db, id, tenant)
  if (row) return row
  throw new CachemeterError('invalid_request', 'after must be the id of a receipt', { param: 'after' })
}

/** Another tenant's receipt is as unknown as one that does not exist. */
async function rowWithId(db: Db, id: string, tenant: string | undefined): Promise<NumberedRow | undefined> {
  const row = await db.selectFrom('cachemeter_receipts').selectAll().where('id', '=', indexed(id)).executeTakeFirst()
  return tenant === undefined || row?.tenant === indexed(tenant) ? row : undefined
}

function rowsBefore(
  db: Db,
  filter: UsageFilter,
  last: Position | undefined,
  limit: number,
  among: RawBuilder<SqlBool> = sql`true`,
): Promise<NumberedRow[]> {
  const [from, to] = periodOf(filter)
  // One upper bound, so that the index is entered at the right place however deep the page is.
  const end = last && last.time < to ? last : { time: to, seq: 0 }
  return db
    .selectFrom('cachemeter_receipts')
    .selectAll()
    .where(matching(filter))
    .where(among)
    .where('time', '>=', from)
    .where(sql<SqlBool>`(time, seq) < (${end.time}, ${end.seq})`)
    .orderBy('time', 'desc')
    .orderBy('seq', 'desc')
    .limit(limit)
    .execute()
}
