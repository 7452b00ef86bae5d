import { type CsvCell, csvHeader, csvLines, csvText as text } from '../../html/csv.ts'
import { inTurns } from '../turns.ts'
import type { Group, Grouping, LedgerEntry, Statement, StatementLine, Totals } from '../types.ts'
import { isPeriod, type TimeUnit, wallClock } from './periods.ts'
import { LABEL } from './totals.ts'
import type { Audience } from './views.ts'

type Layout<Row> = Record<string, (row: Row) => CsvCell>

const TOKENS: Layout<Pick<Totals, 'tokens'>> = {
  input_tokens: ({ tokens }) => tokens.input,
  cache_read_tokens: ({ tokens }) => tokens.cacheRead,
  cache_write_tokens: ({ tokens }) => tokens.cacheWrite,
  output_tokens: ({ tokens }) => tokens.output,
  reasoning_tokens: ({ tokens }) => tokens.reasoning,
  billed_tokens: ({ tokens }) => tokens.billed,
}

const ENTRY: Layout<LedgerEntry> = {
  id: ({ id }) => text(id),
  time: ({ time }) => new Date(time).toISOString(),
  tenant: ({ tenant }) => text(tenant),
  key_id: ({ keyId }) => text(keyId),
  model: ({ model }) => text(model),
  endpoint: ({ endpoint }) => endpoint,
  ...TOKENS,
  cost_usd: ({ cost }) => cost?.total,
  cost_without_cache_usd: ({ cost }) => cost?.withoutCache,
  miss_reason: ({ missReason }) => missReason,
  estimated: ({ estimated }) => String(estimated),
  degraded: ({ degraded }) => String(degraded),
  labels: ({ labels }) => (Object.keys(labels).length > 0 ? text(JSON.stringify(labels)) : null),
}

/** Columns that came after the first release, which stand last so that the others keep their places. */
const LATER: Layout<LedgerEntry> = {
  cached_from: ({ cachedFrom }) => cachedFrom,
  miss_cause: ({ miss }) => miss?.cause,
  miss_path: ({ miss }) => text(miss?.path ?? null),
  miss_offset: ({ miss }) => miss?.offset,
  lost_tokens: ({ miss }) => miss?.lostTokens,
  status: ({ status }) => status,
}

const TENANT_ENTRY: Layout<LedgerEntry> = { ...ENTRY, ...LATER }

const OPERATOR_ENTRY: Layout<LedgerEntry> = {
  ...ENTRY,
  reported_input_tokens: ({ reported }) => reported.input,
  reported_cache_read_tokens: ({ reported }) => reported.cacheRead,
  reported_cache_write_tokens: ({ reported }) => reported.cacheWrite,
  ...LATER,
  replica: ({ replica }) => text(replica ?? null),
  queue_ms: ({ queueMs }) => queueMs,
  first_token_ms: ({ firstTokenMs }) => firstTokenMs,
}

const TOTALS: Layout<Totals> = {
  calls: ({ calls }) => calls,
  unpriced_calls: ({ unpricedCalls }) => unpricedCalls,
  ...TOKENS,
  cost_usd: ({ cost }) => cost.total,
  cost_without_cache_usd: ({ cost }) => cost.withoutCache,
  saved_usd: ({ cost }) => cost.saved,
}

const OPERATOR_TOTALS: Layout<Totals> = {
  ...TOTALS,
  unconfirmed_tokens: ({ unconfirmed }) => unconfirmed.tokens,
  unconfirmed_discount_usd: ({ unconfirmed }) => unconfirmed.discount,
}

function header<Row>(layout: Layout<Row>): string {
  return csvHeader(Object.keys(layout))
}

function body<Row>(layout: Layout<Row>, rows: readonly Row[]): string {
  const cells = Object.values(layout)
  return csvLines(rows.map((row) => cells.map((cell) => cell(row))))
}

/** A piece of CSV for each page. The header waits for the first, so that a failure comes before any output. */
export async function* entriesCsv(
  pages: AsyncIterable<LedgerEntry[]> | Iterable<LedgerEntry[]>,
  audience: Audience,
): AsyncGenerator<string, void> {
  const layout = audience === 'operator' ? OPERATOR_ENTRY : TENANT_ENTRY
  let owed = header(layout)
  for await (const page of pages) {
    for await (const slice of inTurns(page)) {
      yield owed + body(layout, slice)
      owed = ''
    }
  }
  if (owed) yield owed
}

/** A period of another zone, and a month, go by their local names: a start in UTC would read as the day before. */
function totalsLayout(groupings: readonly Grouping[], audience: Audience, timeZone?: string): Layout<Group> {
  const local = wallClock(timeZone)
  const period = (start: number, unit: TimeUnit): string =>
    timeZone || unit === 'month' ? local(start, unit) : new Date(start).toISOString()
  const layout: Layout<Group> = {}
  for (const name of groupings) {
    const column = name.startsWith(LABEL)
      ? (text(name) as string)
      : name.replace(/[A-Z]/, (letter) => `_${letter.toLowerCase()}`)
    layout[column] = (group) => (isPeriod(name) ? period(group[name], name) : text(group[name]))
  }
  return Object.assign(layout, audience === 'operator' ? OPERATOR_TOTALS : TOTALS)
}

export async function* totalsCsvPieces(
  groups: readonly Group[],
  groupings: readonly Grouping[],
  audience: Audience,
  timeZone?: string,
): AsyncGenerator<string, void> {
  const layout = totalsLayout(groupings, audience, timeZone)
  yield header(layout)
  for await (const slice of inTurns(groups)) yield body(layout, slice)
}

/** The lines alone, so that their amounts can be summed. */
export function statementCsv({ tenant, month, lines }: Statement): string {
  const layout: Layout<StatementLine> = {
    tenant: () => text(tenant),
    month: () => month,
    model: ({ model }) => text(model),
    kind: ({ kind }) => kind,
    tokens: ({ tokens }) => tokens,
    rate_per_million_usd: ({ rate }) => rate,
    amount_usd: ({ amount }) => amount,
  }
  return header(layout) + body(layout, lines)
}
