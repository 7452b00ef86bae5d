import type { Generated } from 'kysely'
import type { MissReason } from '../billing/miss-reasons.ts'
import type { Amount } from '../billing/money.ts'
import type { Columns } from './database.ts'

/** The tables as the newest migration leaves them. */
export interface Tables {
  cachemeter_ledger: LedgerRow
  cachemeter_keys: KeyRow
  cachemeter_receipts: ReceiptRow & { seq: Generated<number> }
  cachemeter_totals: TotalsRow
}

/** There is exactly one. */
export interface LedgerRow {
  version: number
  id: string
  secret: string
  /** Counts the changes to keys, so that a node can ask for those it has not seen. */
  key_revision: number
  /** Receipts up to this `seq` are in `cachemeter_totals`. */
  totalled_seq: number
}

export interface KeyRow {
  id: string
  hash: string
  tenant: string
  name: string | null
  admin: number
  hint: string
  created: number
  revoked: number | null
  revision: number
}

export const DIMENSIONS = ['tenant', 'key_id', 'model', 'miss_reason'] as const
export const COUNTS = [
  'input',
  'cache_read',
  'cache_write',
  'output',
  'reasoning',
  'billed',
  'unconfirmed_tokens',
] as const
export const AMOUNTS = ['cost', 'without_cache', 'unconfirmed_discount'] as const

export interface Dimensions {
  tenant: string
  /** Empty for a call without a key. */
  key_id: string
  model: string
  miss_reason: MissReason
}
type Counts = Record<(typeof COUNTS)[number], number>
type AmountName = (typeof AMOUNTS)[number]

export type ReceiptRow = { id: string; time: number; details: string } & Dimensions &
  Counts &
  Record<AmountName, Amount | null>

export type Sums = { calls: number; priced_calls: number } & Counts & Record<AmountName, Amount>

/** The sums of the receipts from `time` to `time + span`. */
export type TotalsRow = { span: number; time: number } & Dimensions & Sums

function typed(names: readonly string[], type: Columns[string]): Columns {
  return Object.fromEntries(names.map((name) => [name, type]))
}

const SUMMED: Columns = { ...typed(COUNTS, 'integer'), ...typed(AMOUNTS, 'amount') }

export const RECEIPT_COLUMNS: Columns = {
  id: 'text',
  time: 'integer',
  ...typed(DIMENSIONS, 'text'),
  ...SUMMED,
  details: 'text',
}
export const TOTALS_KEY: Columns = { span: 'integer', time: 'integer', ...typed(DIMENSIONS, 'text') }
export const TOTALS_COLUMNS: Columns = { ...TOTALS_KEY, calls: 'integer', priced_calls: 'integer', ...SUMMED }
