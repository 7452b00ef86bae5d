import { sql } from 'kysely'
import type { MissReason } from '../../billing/miss-reasons.ts'
import type { Amount } from '../../billing/money.ts'
import { lostCostOf } from '../../misses/lost-cost.ts'
import type { Columns, Database, Db } from '../database/database.ts'
import type { StoredReceipt } from '../types.ts'

/** A receipt's `miss`. All are null without one. */
export interface MissColumns {
  miss_cause: Exclude<MissReason, 'none'> | null
  miss_path: string | null
  miss_offset: number | null
  lost_tokens: number | null
  lost_cost: Amount | null
}

export const MISS_COLUMNS: Columns = {
  miss_cause: 'text',
  miss_path: 'text',
  miss_offset: 'integer',
  lost_tokens: 'integer',
  lost_cost: 'amount',
}

export async function addMissColumns(db: Db, kind: Database['kind']): Promise<void> {
  const types = { text: 'text', integer: 'bigint', amount: kind === 'sqlite' ? 'text' : 'numeric' } as const
  for (const [name, type] of Object.entries(MISS_COLUMNS)) {
    await db.schema.alterTable('cachemeter_receipts').addColumn(name, types[type]).execute()
  }
  // Only misses are in it, so a call that hits pays nothing for it.
  await sql`create index cachemeter_misses on cachemeter_receipts (tenant, time) where miss_cause is not null`.execute(
    db,
  )
}

const NO_MISS = Object.keys(MISS_COLUMNS).map(() => null)

/** In the order of `MISS_COLUMNS`. */
export function encodeMiss(receipt: StoredReceipt): (string | number | null)[] {
  const { miss } = receipt
  return miss ? [miss.cause, miss.path, miss.offset, miss.lostTokens, lostCostOf(receipt, miss.lostTokens)] : NO_MISS
}

export function decodeMiss(row: Partial<MissColumns>): Pick<StoredReceipt, 'miss'> {
  const { miss_cause: cause, miss_path: path = null, miss_offset: offset = null, lost_tokens: lostTokens } = row
  return cause ? { miss: { cause, path, offset, lostTokens: lostTokens ?? 0 } } : {}
}
