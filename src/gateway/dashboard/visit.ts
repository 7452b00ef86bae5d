import type { KeyHolder } from '../../ledger/keys/owners.ts'
import { SPANS } from '../../ledger/reports/periods.ts'
import { parseFilter } from '../../ledger/reports/query.ts'
import type { Ledger, UsageFilter } from '../../ledger/types.ts'
import { findModelKey } from '../../meter/model-patterns.ts'
import type { ModelInfo } from '../../meter/models.ts'

/** `chats` says whether a chat request to it would be taken. */
export type OfferedModel = ModelInfo & { readonly chats: boolean }

export type Query = Readonly<Record<string, string | undefined>>

/** All that a page is made from. */
export interface Visit {
  readonly ledger: Ledger
  /** Those that the viewer may call, at its own prices. */
  readonly models: readonly OfferedModel[]
  readonly viewer: KeyHolder
  /** Before this time, retention has left only totals. */
  readonly prunedBefore: number
  readonly query: Query
  readonly now: number
  /** Where the gateway is reached, as far as this request shows. */
  readonly baseUrl: string
}

/** Each ends now, as with `usage --from 7d`. */
export const RANGES = {
  '1h': { label: 'Last hour', span: SPANS.minute, count: 60 },
  '24h': { label: 'Last 24 hours', span: SPANS.hour, count: 24 },
  '7d': { label: 'Last 7 days', span: SPANS.day, count: 7 },
  '30d': { label: 'Last 30 days', span: SPANS.day, count: 30 },
  '90d': { label: 'Last 90 days', span: SPANS.day, count: 90 },
  all: { label: 'All time', span: SPANS.day, count: Infinity },
} as const
type RangeName = keyof typeof RANGES

const FILTER_NAMES = ['range', 'first', 'last', 'tenant', 'model', 'key', 'reason', 'status']
/** Where a list of calls stands. A call's own page keeps them, for the way back. */
const LIST_NAMES = ['sort', 'page']

/** Undefined where dates are given instead. */
export function rangeOf({ range = '', first, last }: Query): RangeName | undefined {
  if (first || last) return undefined
  return Object.hasOwn(RANGES, range) ? (range as RangeName) : '30d'
}

/** The first and the last day. Reversed ones are put in order. */
export function daysOf({ first, last }: Query): [first: string | undefined, last: string | undefined] {
  return first && last && Date.parse(first) > Date.parse(last) ? [last, first] : [first, last]
}

/** The tenant whose data a visit may see, or undefined for all. Every query goes through this. */
export function tenantOf({ viewer, query }: Visit): string | undefined {
  return viewer.admin === true ? query.tenant || undefined : viewer.tenant
}

export function filterOf(visit: Visit): UsageFilter {
  const { query, now } = visit
  const [from, to] = daysOf(query)
  const { missReason: cause, ...typed } = parseFilter({ ...query, from, to, tz: undefined }, now)
  const filter = { ...typed, cause, tenant: tenantOf(visit) }
  const range = rangeOf(query)
  // People who pick a last day mean the whole of it.
  if (range === undefined) return { ...filter, to: filter.to === undefined ? undefined : filter.to + SPANS.day }
  const { span, count } = RANGES[range]
  return range === 'all' ? filter : { ...filter, from: now - count * span }
}

/** The filter, for the calls that still have their receipts. */
export function keptCalls(visit: Visit): UsageFilter {
  const filter = filterOf(visit)
  return { ...filter, from: Math.max(filter.from ?? 0, visit.prunedBefore) }
}

/** The visit, with only the models that serve these names, so that advice follows their rules. */
export function withModels(visit: Visit, names: readonly string[]): Visit {
  const ids = visit.models.map(({ id }) => id)
  const used = new Set(names.map((name) => findModelKey(ids, name)))
  return { ...visit, models: visit.models.filter(({ id }) => used.has(id)) }
}

/** A link that keeps the filters. Every page has one path, so links work wherever the gateway is mounted. */
export function link(query: Query, changes: Query = {}): string {
  const kept = Object.fromEntries(['view', ...FILTER_NAMES].map((name) => [name, query[name]]))
  const pairs = Object.entries({ ...kept, ...changes }).filter((pair): pair is [string, string] => Boolean(pair[1]))
  return pairs.length > 0 ? `?${new URLSearchParams(pairs)}` : '?view=overview'
}

/** A link that also keeps the order and the page of the list of calls. */
export function listLink(query: Query, changes: Query = {}): string {
  return link(query, { ...Object.fromEntries(LIST_NAMES.map((name) => [name, query[name]])), ...changes })
}
