import { type RawBuilder, sql } from 'kysely'
import { sumAmounts } from './amounts.ts'
import type { Database } from './database.ts'
import { AMOUNTS, COUNTS, DIMENSIONS, TOTALS_COLUMNS, TOTALS_KEY, type TotalsRow } from './tables.ts'
import { finishSums, RECEIPTS_AS_TOTALS, SPANS, startOf, sumsIn } from './totals.ts'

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
  const cells = new Map<string, TotalsRow>()
  for (const row of added.rows.map(finishSums)) {
    for (const span of Object.values(SPANS)) addTo(cells, { ...row, span, time: row.time - (row.time % span) })
  }

  const keyNames = list(KEY_NAMES)
  const stored = await sql<TotalsRow>`
    select * from cachemeter_totals
    where (${keyNames}) in (${database.rowsFrom(`[${[...cells.keys()]}]`, TOTALS_KEY)})`.execute(reports)
  for (const row of stored.rows) addTo(cells, row)

  const rows = [...cells.values()].map((row) => {
    for (const name of AMOUNTS) row[name] = sumAmounts(row[name])
    return encode(row, NAMES)
  })
  const replaced = ['calls', 'priced_calls', ...COUNTS, ...AMOUNTS].map((name) => sql.raw(`${name} = excluded.${name}`))
  await db.transaction().execute(async (transaction) => {
    // A tenant that was erased meanwhile must not get its totals back.
    const mark = transaction
      .updateTable('cachemeter_ledger')
      .set({ totalled_seq: to })
      .where('totalled_seq', '=', from)
      .where('key_revision', '=', revision)
    if ((await mark.executeTakeFirst()).numUpdatedRows === 0n) return
    await sql`
      insert into cachemeter_totals (${list(NAMES)}) ${database.rowsFrom(`[${rows}]`, TOTALS_COLUMNS)}
      on conflict (${keyNames}) do update set ${sql.join(replaced)}`.execute(transaction)
  })
  return to < last || settled - to >= minimum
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
