import { type RawBuilder, type SqlBool, sql } from 'kysely'
import type { MissReason } from '../../billing/miss-reasons.ts'
import type { Amount } from '../../billing/money.ts'
import { sumAmounts } from '../database/amounts.ts'
import type { Database } from '../database/database.ts'
import type { ReceiptRow } from '../database/tables.ts'
import { decodeReceipt } from '../receipts/rows.ts'
import type { LedgerEntry, UsageFilter } from '../types.ts'
import { matching, periodOf } from './list.ts'

export const CALL_ORDERS = ['newest', 'oldest', 'cost', 'input', 'lost'] as const
export type CallOrder = (typeof CALL_ORDERS)[number]

export interface BrowseQuery extends UsageFilter {
  order: CallOrder
  offset: number
  limit: number
}

/** The misses of one cause. Its place is the one that lost the most tokens. */
export interface MissTotal {
  cause: Exclude<MissReason, 'none'>
  path: string | null
  offset: number | null
  /** How many different paths it has. */
  places: number
  calls: number
  lostTokens: number
  /** Null where none of the calls had a price. */
  lostCost: Amount | null
}

/** Misses have no stored totals, so a sum reads each one. This bounds its work. */
export const MAX_MISSES_SUMMED = 100_000

/** Up to this many calls are sorted. More are read in order from an index, where one in so many is bound to match. */
const MAX_SORTED = 20_000

/** Runs a query when it is the turn of the tenant that it is about. */
export type ReportRunner = <T>(filter: UsageFilter, query: (database: Database) => Promise<T>) => Promise<T>

/** The queries of someone who looks through calls. */
export class CallBrowser {
  readonly #report: ReportRunner

  constructor(report: ReportRunner) {
    this.#report = report
  }

  page(query: BrowseQuery): Promise<LedgerEntry[]> {
    const { order, limit, offset } = query
    return this.#report(query, async ({ reports }) => {
      const wanted = conditionsOf(query)
      const select = async (where: RawBuilder<unknown>, by: string, skip = offset): Promise<LedgerEntry[]> => {
        const page = sql`select seq from cachemeter_receipts where ${where} order by ${sql.raw(by)} limit ${limit} offset ${skip}`
        const { rows } = await sql<ReceiptRow>`
          select * from cachemeter_receipts where seq in (${page}) order by ${sql.raw(by)}`.execute(reports)
        return rows.map(decodeReceipt)
      }
      if (order === 'newest' || order === 'oldest') return select(wanted, order === 'newest' ? NEWEST : 'time, seq')

      const { key } = SORT_KEYS[order]
      const indexed = sql.raw(SORT_KEYS[order].indexed)
      const { rows } = await sql<{ count: number }>`
        select count(*) as count from (
          select 1 from cachemeter_receipts where ${wanted} and ${indexed} limit ${MAX_SORTED + offset + limit}
        ) as matching`.execute(reports)
      const count = Number(rows[0]?.count)
      // The `case` and the `coalesce` each keep the planner from the index that would be the slower.
      const sorted = await (count >= MAX_SORTED
        ? select(sql`${indexed} and case when ${wanted} then true end`, `${key} desc, seq desc`)
        : select(sql`${indexed} and ${wanted}`, `coalesce(${key}, 0) desc, seq desc`))
      if (order !== 'lost' || sorted.length === limit) return sorted
      const rest = await select(sql`${wanted} and coalesce(lost_tokens, 0) = 0`, NEWEST, Math.max(0, offset - count))
      return [...sorted, ...rest].slice(0, limit)
    })
  }

  /** The newest `MAX_MISSES_SUMMED` misses by cause, the costliest first. */
  async missTotals(filter: UsageFilter): Promise<MissTotal[]> {
    const { rows } = await this.#report(filter, (database) =>
      sql<Omit<MissTotal, 'places'>>`
        select miss_cause as cause, miss_path as path, min(miss_offset) as "offset", count(*) as calls,
          sum(lost_tokens) as "lostTokens", ${database.amounts('lost_cost')} as "lostCost"
        from (
          select miss_cause, miss_path, miss_offset, lost_tokens, lost_cost from cachemeter_receipts
          where ${conditionsOf(filter)} and miss_cause is not null order by time desc limit ${MAX_MISSES_SUMMED}
        ) as misses group by miss_cause, miss_path order by sum(lost_tokens) desc, miss_path`.execute(database.reports),
    )

    const totals = [...new Set(rows.map(({ cause }) => cause))].map((cause): MissTotal => {
      const places = rows.filter((row) => row.cause === cause)
      const costs = places.flatMap(({ lostCost }) => lostCost ?? [])
      const sum = (key: 'calls' | 'lostTokens'): number => places.reduce((all, place) => all + Number(place[key]), 0)
      return {
        ...(places[0] as (typeof rows)[number]),
        places: places.length,
        calls: sum('calls'),
        lostTokens: sum('lostTokens'),
        lostCost: costs.length > 0 ? sumAmounts(costs.join()) : null,
      }
    })
    return totals.sort((a, b) => Number(b.lostCost) - Number(a.lostCost) || b.lostTokens - a.lostTokens)
  }
}

const NEWEST = 'time desc, seq desc'
/** As each order's index spells it, and the rows that the index has. */
const SORT_KEYS = {
  cost: { key: 'coalesce(cast(cost as double precision), -1)', indexed: 'true' },
  input: { key: 'input', indexed: 'true' },
  lost: { key: 'lost_tokens', indexed: 'lost_tokens > 0' },
}

function conditionsOf(filter: UsageFilter): RawBuilder<SqlBool> {
  const [from, to] = periodOf(filter)
  return sql`${matching(filter)} and time >= ${from} and time < ${to}`
}
