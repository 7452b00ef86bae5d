import { type RawBuilder, type SqlBool, sql } from 'kysely'
import type { MissReason } from '../billing/miss-reasons.ts'
import type { Amount } from '../billing/money.ts'
import { sumAmounts } from './amounts.ts'
import type { Database } from './database.ts'
import { matching, periodOf } from './receipts.ts'
import { decodeReceipt } from './rows.ts'
import type { ReceiptRow } from './tables.ts'
import type { LedgerEntry, UsageFilter } from './types.ts'

export const CALL_ORDERS = ['newest', 'oldest', 'cost', 'input', 'lost'] as const
export type CallOrder = (typeof CALL_ORDERS)[number]

export interface BrowseQuery extends UsageFilter {
  /** Only the calls whose `miss` has this cause. */
  cause?: MissReason | undefined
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

/** The queries of someone who looks through calls. */
export class CallBrowser {
  readonly #database: Database

  constructor(database: Database) {
    this.#database = database
  }

  async page(query: BrowseQuery): Promise<LedgerEntry[]> {
    const { rows } = await sql<ReceiptRow>`
      select * from cachemeter_receipts where ${conditionsOf(query)}
      order by ${sql.raw(ORDERS[query.order])} limit ${query.limit} offset ${query.offset}`.execute(
      this.#database.reports,
    )
    return rows.map(decodeReceipt)
  }

  async countMisses(filter: UsageFilter, cause: MissReason): Promise<number> {
    const { rows } = await sql<{ calls: number }>`
      select count(*) as calls from cachemeter_receipts where ${conditionsOf({ ...filter, cause })}`.execute(
      this.#database.reports,
    )
    return Number(rows[0]?.calls)
  }

  /** The newest `MAX_MISSES_SUMMED` misses by cause, the costliest first. */
  async missTotals(filter: UsageFilter): Promise<MissTotal[]> {
    const database = this.#database
    const { rows } = await sql<Omit<MissTotal, 'places'>>`
      select miss_cause as cause, miss_path as path, min(miss_offset) as "offset", count(*) as calls,
        sum(lost_tokens) as "lostTokens", ${database.amounts('lost_cost')} as "lostCost"
      from (
        select miss_cause, miss_path, miss_offset, lost_tokens, lost_cost from cachemeter_receipts
        where ${conditionsOf(filter)} and miss_cause is not null order by time desc limit ${MAX_MISSES_SUMMED}
      ) as misses group by miss_cause, miss_path order by sum(lost_tokens) desc, miss_path`.execute(database.reports)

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

const ORDERS: Record<CallOrder, string> = {
  newest: 'time desc, seq desc',
  oldest: 'time, seq',
  cost: 'coalesce(cast(cost as double precision), -1) desc, seq desc',
  input: 'input desc, seq desc',
  lost: 'coalesce(lost_tokens, 0) desc, seq desc',
}

function conditionsOf(filter: UsageFilter & Pick<BrowseQuery, 'cause'>): RawBuilder<SqlBool> {
  const [from, to] = periodOf(filter)
  const cause = filter.cause ? sql`and miss_cause = ${filter.cause}` : sql``
  return sql`${matching(filter)} and time >= ${from} and time < ${to} ${cause}`
}
