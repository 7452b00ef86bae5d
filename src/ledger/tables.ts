import type { Generated } from 'kysely'
import type { MissReason } from '../billing/miss-reasons.ts'
import type { Amount } from '../billing/money.ts'
import type { Columns } from './database.ts'
import { MISS_COLUMNS, type MissColumns } from './misses.ts'
import type { AuditEntry } from './types.ts'

/** The tables as the newest migration leaves them. */
export interface Tables extends JournalTables {
  cachemeter_ledger: LedgerRow
  cachemeter_keys: KeyRow
  cachemeter_receipts: ReceiptRow & { seq: Generated<number> }
  cachemeter_totals: TotalsRow
  cachemeter_tenants: TenantRow
  cachemeter_audit: AuditRow
  /** How much of a budget, or of a limit on concurrency, each node may use without asking. */
  cachemeter_leases: { quota: string; node: string; amount: string }
  /** What was left of a rate at `time`. */
  cachemeter_buckets: { quota: string; level: string; time: number }
}

export interface JournalTables {
  cachemeter_nodes: NodeRow
  /** `receipt` is the encoded receipt that a call gets if its node dies. */
  cachemeter_open_calls: { id: string; node: string; tenant: string; receipt: string }
}

/** A running gateway, which raises `beat` to show that it lives. */
export interface NodeRow {
  id: string
  machine: string
  pid: number
  beat: number
}

export interface TenantRow {
  /** `name` as receipts hold it. */
  tenant: string
  name: string
  limits: string | null
  expires: number | null
  /** The revision at which it was last erased. */
  erased: number | null
  revision: number
}

export interface AuditRow {
  id: string
  time: number
  revision: number
  actor: string
  action: AuditEntry['action']
  tenant: string
  key_id: string | null
  details: string
}

/** There is exactly one. */
export interface LedgerRow {
  version: number
  id: string
  secret: string
  /** Counts the changes to keys and tenants, so that a node can ask for those it has not seen. */
  key_revision: number
  /** Receipts up to this `seq` are in `cachemeter_totals`. */
  totalled_seq: number
  /** Only totals are left of the receipts before this time. */
  pruned_before: number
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
  limits: string | null
  expires: number | null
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
  Record<AmountName, Amount | null> &
  Partial<MissColumns>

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
  // Last, since a row without a miss, or from an older spool, ends before them.
  ...MISS_COLUMNS,
}
export const TOTALS_KEY: Columns = { span: 'integer', time: 'integer', ...typed(DIMENSIONS, 'text') }
export const TOTALS_COLUMNS: Columns = { ...TOTALS_KEY, calls: 'integer', priced_calls: 'integer', ...SUMMED }
