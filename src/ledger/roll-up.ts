import { sql } from 'kysely'
import { sumAmounts } from './amounts.ts'
import type { Columns, Database } from './database.ts'
import { AMOUNTS, COUNTS, DIMENSIONS, TOTALS_COLUMNS, TOTALS_KEY, type TotalsRow } from './tables.ts'
import { finishSums, RECEIPTS_AS_TOTALS, SPANS, startOf, sumsIn } from './totals.ts'

/** The most receipts in one step, which bounds how long a step keeps writers waiting. */
const STEP = 5000

const list = (names: readonly string[]) => sql.join(names.map((name) => sql.ref(name)))

/**
 * Adds the next receipts to the stored totals, and says whether more are waiting. Done apart from `append`, it costs a
 * row for each group rather than three for each receipt. Nodes may race: only the one that moves the mark writes.
 */
export async function rollUp(database: Database): Promise<boolean> {
  const { db, reports } = database
  const { totalled_seq: from } = await db
    .selectFrom('cachemeter_ledger')
    .select('totalled_seq')
    .executeTakeFirstOrThrow()
  const settled = await database.settledSeq()
  const to = Math.min(settled, from + STEP)
  if (to <= from) return false

  const minute = startOf(SPANS.minute)
  const added = await sql<TotalsRow>`
    select ${minute} as time, ${list(DIMENSIONS)}, ${sumsIn(database)}
    from (${RECEIPTS_AS_TOTALS} where seq > ${from} and seq <= ${to}) as receipts
    group by ${minute}, ${list(DIMENSIONS)}`.execute(reports)
  const cells = new Map<string, TotalsRow>()
  for (const row of added.rows.map(finishSums)) {
    for (const span of Object.values(SPANS)) addTo(cells, { ...row, span, time: row.time - (row.time % span) })
  }

  const keyNames = list(Object.keys(TOTALS_KEY))
  const stored = await sql<TotalsRow>`
    select * from cachemeter_totals
    where (${keyNames}) in (${database.rowsFrom(`[${[...cells.keys()]}]`, TOTALS_KEY)})`.execute(reports)
  for (const row of stored.rows) addTo(cells, row)

  const rows = [...cells.values()].map((row) => {
    for (const name of AMOUNTS) if (row[name].includes(',')) row[name] = sumAmounts(row[name])
    return encode(row, TOTALS_COLUMNS)
  })
  const replaced = ['calls', 'priced_calls', ...COUNTS, ...AMOUNTS].map((name) => sql.raw(`${name} = excluded.${name}`))
  await db.transaction().execute(async (transaction) => {
    const mark = transaction.updateTable('cachemeter_ledger').set({ totalled_seq: to }).where('totalled_seq', '=', from)
    if ((await mark.executeTakeFirst()).numUpdatedRows === 0n) return
    await sql`
      insert into cachemeter_totals (${list(Object.keys(TOTALS_COLUMNS))}) ${database.rowsFrom(`[${rows}]`, TOTALS_COLUMNS)}
      on conflict (${keyNames}) do update set ${sql.join(replaced)}`.execute(transaction)
  })
  return to < settled
}

function encode(row: TotalsRow, columns: Columns): string {
  return JSON.stringify(Object.keys(columns).map((name) => row[name as keyof TotalsRow]))
}

/** Amounts are only listed here, and summed once at the end. */
function addTo(cells: Map<string, TotalsRow>, row: TotalsRow): void {
  const key = encode(row, TOTALS_KEY)
  const cell = cells.get(key)
  if (!cell) return void cells.set(key, row)
  cell.calls += row.calls
  cell.priced_calls += row.priced_calls
  for (const name of COUNTS) cell[name] += row[name]
  for (const name of AMOUNTS) cell[name] += `,${row[name]}`
}
