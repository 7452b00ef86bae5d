import { type RawBuilder, sql } from 'kysely'
import { subtractAmounts } from '../../billing/money.ts'
import { CachemeterError } from '../../errors.ts'
import { sumAmounts } from '../database/amounts.ts'
import type { Database, Db } from '../database/database.ts'
import { AMOUNTS, COUNTS, DIMENSIONS, type Sums } from '../database/tables.ts'
import { mapInTurns } from '../turns.ts'
import type { Group, Grouping, Totals, UsageFilter } from '../types.ts'
import { matching, periodOf } from './list.ts'

/** The periods that have stored totals, longest first, in milliseconds. */
export const SPANS = { day: 86_400_000, hour: 3_600_000, minute: 60_000 } as const
const MAX_GROUPS = 50_000
const COLUMN_OF = {
  tenant: 'tenant',
  model: 'model',
  keyId: 'key_id',
  missReason: 'miss_reason',
  status: 'status',
} as const

/** A stretch of time, and the span of the stored totals that cover it: 0 where only receipts do. */
type Piece = [span: number, from: number, to: number]

const SHARED = sql.join(['time', ...DIMENSIONS, ...COUNTS, ...AMOUNTS].map((name) => sql.ref(name)))
/** Receipts, in the shape of totals of one call each. */
export const RECEIPTS_AS_TOTALS = sql`select ${SHARED}, 1 as calls, case when cost is null then 0 else 1 end as priced_calls from cachemeter_receipts`

/** The aggregates that `finishSums` turns into `Sums`. */
export function sumsIn(database: Database): RawBuilder<unknown> {
  const counts = ['calls', 'priced_calls', ...COUNTS].map((name) => sql`sum(${sql.ref(name)}) as ${sql.ref(name)}`)
  return sql.join([...counts, ...AMOUNTS.map((name) => sql`${database.amounts(name)} as ${sql.ref(name)}`)])
}

export function finishSums<Row extends Sums>(row: Row): Row {
  // PostgreSQL sums integers as decimals, which arrive as text.
  for (const name of ['calls', 'priced_calls', ...COUNTS] as const) row[name] = Number(row[name])
  for (const name of AMOUNTS) row[name] = sumAmounts(row[name])
  return row
}

export function startOf(span: number): RawBuilder<number> {
  return sql`time - time % ${sql.lit(span)}`
}

/** Covers a stretch with the longest whole periods that fit, and its ends with shorter ones. */
function cover(from: number, to: number, [span, ...shorter]: readonly number[]): Piece[] {
  if (from >= to) return []
  if (span === undefined) return [[0, from, to]]
  const first = from + ((span - (from % span)) % span)
  const last = to === Number.MAX_SAFE_INTEGER ? to : to - (to % span)
  if (first >= last) return cover(from, to, shorter)
  return [...cover(from, first, shorter), [span, first, last], ...cover(last, to, shorter)]
}

/**
 * Sums stored totals, the receipts at the period's ragged ends, and those not yet totalled.
 * It is one statement, so it sees each receipt once whatever is being written or totalled meanwhile.
 */
export async function totalsBy<G extends Grouping>(
  database: Database,
  groupings: readonly G[],
  filter: UsageFilter,
  { db = database.reports, among = sql`true` }: { db?: Db; among?: RawBuilder<unknown> } = {},
): Promise<Group<G>[]> {
  const [from, to] = periodOf(filter)
  const longest = Math.min(...groupings.map((name) => (isPeriod(name) ? SPANS[name] : Infinity)))
  const spans = Object.values(SPANS).filter((span) => span <= longest)
  const totalled = sql`(select totalled_seq from cachemeter_ledger)`
  const wanted = sql`${matching(filter)} and ${among}`

  const sources = cover(from, to, spans).map(([span, start, end]) => {
    const within = sql`time >= ${start} and time < ${end} and ${wanted}`
    return span === 0
      ? sql`${RECEIPTS_AS_TOTALS} where ${within} and seq + 0 <= ${totalled}`
      : sql`select ${SHARED}, calls, priced_calls from cachemeter_totals where span = ${span} and ${within}`
  })
  // The `limit` keeps the planner from reaching these few receipts through an index of all of them.
  const latest = sql`${RECEIPTS_AS_TOTALS} where seq > ${totalled} and seq <= (select max(seq) from cachemeter_receipts) limit ${sql.lit(Number.MAX_SAFE_INTEGER)}`
  sources.push(sql`select * from (${latest}) as latest where time >= ${from} and time < ${to} and ${wanted}`)

  const selected = groupings.map((name) => sql`${groupedBy(name)} as ${sql.ref(name)}`)
  const grouped = groupings.length > 0 ? sql`group by ${sql.join(groupings.map(groupedBy))}` : sql``
  const { rows } = await sql<Sums & Record<G, unknown>>`
    select ${sql.join([...selected, sumsIn(database)])}
    from (${sql.join(sources, sql` union all `)}) as sources ${grouped} limit ${MAX_GROUPS + 1}`.execute(db)
  if (rows.length > MAX_GROUPS) {
    throw new CachemeterError(
      'limit_exceeded',
      `there are more than ${MAX_GROUPS} groups: narrow the filter, or group by less`,
    )
  }

  const groups = await mapInTurns(rows, (row) => {
    const values = Object.fromEntries(groupings.map((name) => [name, row[name] === '' ? null : row[name]]))
    return Object.assign(values, totalsOf(finishSums(row))) as Group<G>
  })
  // Sorted here, since the two databases order text differently.
  return groups.sort((a, b) => {
    for (const name of groupings) if (a[name] !== b[name]) return (a[name] ?? '') < (b[name] ?? '') ? -1 : 1
    return 0
  })
}

export function isPeriod(grouping: Grouping): grouping is keyof typeof SPANS {
  return Object.hasOwn(SPANS, grouping)
}

function groupedBy(grouping: Grouping): RawBuilder<unknown> {
  return isPeriod(grouping) ? startOf(SPANS[grouping]) : sql.ref(COLUMN_OF[grouping])
}

function totalsOf(sums: Sums): Totals {
  const { input, cache_read: cacheRead, cache_write: cacheWrite, output, reasoning, billed } = sums
  return {
    calls: sums.calls,
    unpricedCalls: sums.calls - sums.priced_calls,
    tokens: { input, cacheRead, cacheWrite, output, reasoning, billed },
    cost: { total: sums.cost, withoutCache: sums.without_cache, saved: subtractAmounts(sums.without_cache, sums.cost) },
    unconfirmed: { tokens: sums.unconfirmed_tokens, discount: sums.unconfirmed_discount },
  }
}

/** The totals of several groups together. */
export function combineTotals(groups: readonly Totals[]): Totals {
  const count = (of: (group: Totals) => number): number => groups.reduce((sum, group) => sum + of(group), 0)
  const amount = (of: (group: Totals) => string): string => sumAmounts(groups.map(of).join())
  return totalsOf({
    calls: count((group) => group.calls),
    priced_calls: count((group) => group.calls - group.unpricedCalls),
    input: count((group) => group.tokens.input),
    cache_read: count((group) => group.tokens.cacheRead),
    cache_write: count((group) => group.tokens.cacheWrite),
    output: count((group) => group.tokens.output),
    reasoning: count((group) => group.tokens.reasoning),
    billed: count((group) => group.tokens.billed),
    unconfirmed_tokens: count((group) => group.unconfirmed.tokens),
    cost: amount((group) => group.cost.total),
    without_cache: amount((group) => group.cost.withoutCache),
    unconfirmed_discount: amount((group) => group.unconfirmed.discount),
  })
}
