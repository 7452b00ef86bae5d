import { type RawBuilder, sql } from 'kysely'
import { subtractAmounts } from '../../billing/money.ts'
import { CachemeterError } from '../../errors.ts'
import { sumAmounts } from '../database/amounts.ts'
import type { Database, Db } from '../database/database.ts'
import { AMOUNTS, COUNTS, DIMENSIONS, type Sums } from '../database/tables.ts'
import { indexed } from '../receipts/rows.ts'
import { mapInTurns } from '../turns.ts'
import type { Group, Grouping, Totals, UsageFilter } from '../types.ts'
import { matching, needsReceipts, periodOf } from './list.ts'
import { calendarOf, type Interval, intervalAround, isPeriod, SPANS, type TimeUnit } from './periods.ts'

const MAX_GROUPS = 50_000
/** A grouping by a label is this, and the label's name. */
export const LABEL = 'label:'
const COLUMN_OF = {
  tenant: 'tenant',
  model: 'model',
  keyId: 'key_id',
  missReason: 'miss_reason',
  status: 'status',
  rates: 'rates',
} as const

/** A stretch of time, and the span of the stored totals that cover it: 0 where only receipts do. */
type Piece = [span: number, from: number, to: number]

const SHARED = sql.join(['time', ...DIMENSIONS, ...COUNTS, ...AMOUNTS].map((name) => sql.ref(name)))
const AS_TOTALS = sql`${SHARED}, 1 as calls, case when cost is null then 0 else 1 end as priced_calls`
/** Receipts, in the shape of totals of one call each. */
export const RECEIPTS_AS_TOTALS = sql`select ${AS_TOTALS} from cachemeter_receipts`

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

interface TotalsScope {
  readonly db?: Db
  /** A further condition, which fits receipts and totals alike. */
  readonly among?: RawBuilder<unknown>
}

/** Totals are stored by periods of UTC, so a month, or a period of another zone, is summed as a stretch of time. */
export async function totalsBy<G extends Grouping>(
  database: Database,
  groupings: readonly G[],
  filter: UsageFilter,
  scope: TotalsScope = {},
): Promise<Group<G>[]> {
  const units = (['minute', 'hour', 'day', 'month'] as const).filter((unit) => groupings.includes(unit as G))
  const [finest] = units
  if (!finest || (!units.includes('month') && (filter.timeZone ?? 'UTC') === 'UTC')) {
    return sumTotals<G>(database, groupings, filter, scope) as Promise<Group<G>[]>
  }
  const calendar = calendarOf(filter.timeZone)
  const [from, to] = periodOf(filter)
  // Every zone has the minutes of UTC.
  const [unit, probe] =
    finest === 'minute' ? (['hour', 'hour'] as const) : ([finest, finest === 'month' ? 'day' : finest] as const)
  const intervals = new Map<number, number>()
  for (const group of await sumTotals(database, [probe], filter, scope)) {
    const start = group[probe] as number
    for (const time of [start, start + SPANS[probe] - 1]) intervals.set(...intervalAround(calendar, unit, time))
  }
  const others = groupings.filter((name) => !isPeriod(name) || name === 'minute')
  const groups: Group<G>[] = []
  for (const [start, end] of intervals as Iterable<Interval>) {
    const within = { ...filter, from: Math.max(from, start), to: Math.min(to, end) }
    const starts = Object.fromEntries(units.map((each) => [each, intervalAround(calendar, each, start)[0]]))
    for (const group of await sumTotals<G>(database, others, within, scope)) {
      if (group.calls > 0) groups.push({ ...starts, ...group } as Group<G>)
    }
    checkGroupCount(groups.length)
  }
  return sorted(groups, groupings)
}

type Summed<G extends string> = Record<G, G extends TimeUnit ? number : string> & Totals

/**
 * Sums stored totals, the receipts at the period's ragged ends, and those not yet totalled.
 * It is one statement, so it sees each receipt once whatever is being written or totalled meanwhile.
 */
export async function sumTotals<G extends Grouping | 'rates'>(
  database: Database,
  groupings: readonly G[],
  filter: UsageFilter,
  { db = database.reports, among = sql`true` }: TotalsScope = {},
): Promise<Summed<G>[]> {
  const [from, to] = periodOf(filter)
  const longest = Math.min(...groupings.map((name) => SPANS[name as keyof typeof SPANS] ?? Infinity))
  const spans = Object.values(SPANS).filter((span) => span <= longest && !needsReceipts(filter))
  const totalled = sql`(select totalled_seq from cachemeter_ledger)`
  const wanted = sql`${matching(filter)} and ${among}`

  const byLabel = groupings.some((name) => name.startsWith(LABEL))
  const stored = sql`select ${SHARED}, calls, priced_calls from cachemeter_totals`

  const sources = cover(from, to, spans).flatMap(([span, start, end]) => {
    const within = sql`time >= ${start} and time < ${end} and ${wanted}`
    if (span === 0) return sql`${RECEIPTS_AS_TOTALS} where ${within} and seq + 0 <= ${totalled}`
    if (!byLabel) return sql`${stored} where span = ${span} and ${within}`
    return [
      sql`${stored} where span = ${span} and labels = '' and ${within}`,
      sql`${stored} where span = ${-span} and ${within}`,
    ]
  })
  // The `limit` keeps the planner from reaching these few receipts through an index of all of them.
  const latest = sql`select ${SHARED}, miss_cause from cachemeter_receipts where seq > ${totalled} and seq <= (select max(seq) from cachemeter_receipts) limit ${sql.lit(Number.MAX_SAFE_INTEGER)}`
  sources.push(sql`select ${AS_TOTALS} from (${latest}) as latest where time >= ${from} and time < ${to} and ${wanted}`)

  // A label's name is the caller's text, so columns go by their number.
  const selected = groupings.map((name, at) => sql`${groupedBy(database, name)} as ${sql.ref(`group_${at}`)}`)
  const grouped = sql.raw(groupings.length > 0 ? `group by ${groupings.map((_, at) => at + 1)}` : '')
  const { rows } = await sql<Sums & Record<`group_${number}`, unknown>>`
    select ${sql.join([...selected, sumsIn(database)])}
    from (${sql.join(sources, sql` union all `)}) as sources ${grouped} limit ${MAX_GROUPS + 1}`.execute(db)
  checkGroupCount(rows.length)

  const groups = await mapInTurns(rows, (row) => {
    const values = groupings.map((name, at) => [name, row[`group_${at}`] === '' ? null : row[`group_${at}`]])
    return Object.assign(Object.fromEntries(values), totalsOf(finishSums(row))) as Summed<G>
  })
  return sorted(groups, groupings)
}

function checkGroupCount(count: number): void {
  if (count <= MAX_GROUPS) return
  const problem = `there are more than ${MAX_GROUPS} groups: narrow the filter, or group by fewer fields`
  throw new CachemeterError('limit_exceeded', problem)
}

/** Sorted here, since the two databases order text differently. */
function sorted<Row extends object>(groups: Row[], groupings: readonly string[]): Row[] {
  return groups.sort((a, b) => {
    for (const name of groupings as (keyof Row)[]) {
      if (a[name] !== b[name]) return (a[name] ?? '') < (b[name] ?? '') ? -1 : 1
    }
    return 0
  })
}

function groupedBy({ kind }: Database, grouping: string): RawBuilder<unknown> {
  if (grouping in SPANS) return startOf(SPANS[grouping as keyof typeof SPANS])
  if (!grouping.startsWith(LABEL)) return sql.ref(COLUMN_OF[grouping as keyof typeof COLUMN_OF])
  const name = indexed(grouping.slice(LABEL.length))
  const value =
    kind === 'sqlite'
      ? sql`(select value from json_each(nullif(labels, '')) where key = ${name})`
      : sql`nullif(labels, '')::jsonb ->> ${name}::text`
  return sql`coalesce(${value}, '')`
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
