import { type RawBuilder, type SqlBool, sql } from 'kysely'
import { subtractAmounts } from '../../billing/money.ts'
import { sumAmounts } from '../database/amounts.ts'
import type { Database, Db } from '../database/database.ts'
import {
  AMOUNTS,
  ANY_LABELS,
  COUNTS,
  DIMENSIONS,
  type ReceiptRow,
  TOTALS_COLUMNS,
  TOTALS_KEY,
  type TotalsRow,
} from '../database/tables.ts'
import { nextRevision } from '../keys/audit.ts'
import { SPANS } from '../reports/periods.ts'
import { finishSums, RECEIPTS_AS_TOTALS, startOf, sumsIn } from '../reports/totals.ts'

/** The most receipts in one step, which bounds how long a step keeps writers waiting. */
export const STEP = 10_000
/** The most groups in one step, since the event loop works on each. */
const MAX_GROUPS = 500

const KEY_NAMES = Object.keys(TOTALS_KEY) as (keyof TotalsRow)[]
const NAMES = Object.keys(TOTALS_COLUMNS) as (keyof TotalsRow)[]

const list = (names: readonly string[]): RawBuilder<unknown> => sql.join(names.map((name) => sql.ref(name)))

/**
 * Adds the next receipts to the stored totals, and says whether `minimum` more are waiting. Done apart from `append`, it costs a
 * row for each group rather than three for each receipt. Nodes may race: only the one that moves the mark writes.
 */
export async function rollUp(database: Database, minimum = 1): Promise<boolean> {
  const { db, reports } = database
  const { totalled_seq: from, key_revision: revision } = await db
    .selectFrom('cachemeter_ledger')
    .select(['totalled_seq', 'key_revision'])
    .executeTakeFirstOrThrow()
  const settled = await database.settledSeq()
  const last = Math.min(settled, from + STEP)
  if (last <= from) return false

  const minute = startOf(SPANS.minute)
  const beyond = await sql<{ first: number }>`
    select min(seq) as first from cachemeter_receipts where seq > ${from} and seq <= ${last}
    group by ${minute}, ${list(DIMENSIONS)} order by 1 limit 1 offset ${MAX_GROUPS}`.execute(reports)
  const to = beyond.rows[0] ? beyond.rows[0].first - 1 : last
  const added = await sql<TotalsRow>`
    select 0 as span, ${minute} as time, ${list(DIMENSIONS)}, ${sumsIn(database)}
    from (${RECEIPTS_AS_TOTALS} where seq > ${from} and seq <= ${to}) as receipts
    group by ${minute}, ${list(DIMENSIONS)}`.execute(reports)
  const rows = await withStoredTotals(database, reports, added.rows.map(finishSums))
  await db.transaction().execute(async (transaction) => {
    // Receipts that were erased or replaced meanwhile must not come back as totals.
    const mark = transaction
      .updateTable('cachemeter_ledger')
      .set({ totalled_seq: to })
      .where('totalled_seq', '=', from)
      .where('key_revision', '=', revision)
    if ((await mark.executeTakeFirst()).numUpdatedRows === 0n) return
    await upsertTotals(database, transaction, rows)
  })
  return to < last || settled - to >= minimum
}

/** Deletes receipts, takes them out of the totals, and gives them. */
export async function removeReceipts(
  database: Database,
  transaction: Db,
  which: RawBuilder<SqlBool>,
): Promise<(ReceiptRow & { seq: number })[]> {
  await nextRevision(transaction)
  const mark = await transaction.selectFrom('cachemeter_ledger').select('totalled_seq').executeTakeFirstOrThrow()
  const removed = await transaction.deleteFrom('cachemeter_receipts').where(which).returningAll().execute()
  const negated = removed
    .filter(({ seq }) => seq <= mark.totalled_seq)
    .map((receipt) => {
      const row = { ...receipt, span: 0, calls: -1, priced_calls: receipt.cost === null ? 0 : -1 } as TotalsRow
      for (const name of COUNTS) row[name] = -receipt[name]
      for (const name of AMOUNTS) row[name] = subtractAmounts('0', receipt[name] ?? '0')
      return row
    })
  if (negated.length === 0) return removed
  const rows = await withStoredTotals(database, transaction, negated)
  await upsertTotals(database, transaction, rows)
  const emptied = rows.filter(({ calls }) => calls <= 0)
  await transaction.deleteFrom('cachemeter_totals').where(isAmong(database, emptied)).execute()
  return removed
}

/** A stored row is overwritten, if `condition` holds. */
export async function upsertTotals(
  database: Database,
  transaction: Db,
  rows: readonly TotalsRow[],
  condition: RawBuilder<SqlBool> = sql`true`,
): Promise<void> {
  const json = `[${rows.map((row) => encode(row, NAMES))}]`
  const replaced = ['calls', 'priced_calls', ...COUNTS, ...AMOUNTS].map((name) => sql.raw(`${name} = excluded.${name}`))
  await sql`
    insert into cachemeter_totals (${list(NAMES)}) ${database.rowsFrom(json, TOTALS_COLUMNS)}
    on conflict (${list(KEY_NAMES)}) do update set ${sql.join(replaced)} where ${condition}`.execute(transaction)
}

/** The totals of each minute, hour and day that these sums fall in, with the sums added. */
async function withStoredTotals(database: Database, db: Db, sums: readonly TotalsRow[]): Promise<TotalsRow[]> {
  const cells = new Map<string, TotalsRow>()
  for (const row of sums) {
    for (const span of Object.values(SPANS)) {
      const time = row.time - (row.time % span)
      addTo(cells, { ...row, span, time, labels: row.labels && ANY_LABELS })
      if (row.labels) addTo(cells, { ...row, span: -span, time })
    }
  }
  const rows = [...cells.values()]
  for (const row of await db.selectFrom('cachemeter_totals').selectAll().where(isAmong(database, rows)).execute()) {
    addTo(cells, row)
  }
  for (const row of rows) for (const name of AMOUNTS) row[name] = sumAmounts(row[name])
  return rows
}

function isAmong(database: Database, rows: readonly TotalsRow[]): RawBuilder<SqlBool> {
  const keys = `[${rows.map((row) => encode(row, KEY_NAMES))}]`
  return sql`(${list(KEY_NAMES)}) in (${database.rowsFrom(keys, TOTALS_KEY)})`
}

function encode(row: TotalsRow, names: readonly (keyof TotalsRow)[]): string {
  return JSON.stringify(names.map((name) => row[name]))
}

/** Amounts are only listed here, and summed once at the end. */
function addTo(cells: Map<string, TotalsRow>, row: TotalsRow): void {
  const key = encode(row, KEY_NAMES)
  const cell = cells.get(key)
  if (!cell) return void cells.set(key, row)
  cell.calls += row.calls
  cell.priced_calls += row.priced_calls
  for (const name of COUNTS) cell[name] += row[name]
  for (const name of AMOUNTS) cell[name] += `,${row[name]}`
}
