import type { Generated } from 'kysely'
import type { MissReason } from '../../billing/miss-reasons.ts'
import type { Amount } from '../../billing/money.ts'
import type { CallStatus } from '../../billing/receipt.ts'
import type { Cursor } from '../accounts/events.ts'
import { MISS_COLUMNS, type MissColumns } from '../receipts/misses.ts'
import type { AccountEntry, AuditEntry, EventType } from '../types.ts'
import type { Columns } from './database.ts'

/** The tables as the newest migration leaves them. */
export interface Tables {
  cachemeter_ledger: LedgerRow
  cachemeter_keys: KeyRow
  cachemeter_receipts: ReceiptRow & { seq: Generated<number> }
  cachemeter_totals: TotalsRow
  cachemeter_tenants: TenantRow
  cachemeter_audit: AuditRow
  cachemeter_entries: EntryRow
  /** Entries, alerts, and the receipts that were removed, with the `seq` that they had. */
  cachemeter_events: {
    seq: Generated<number>
    id: string
    type: EventType
    tenant: string
    time: number
    data: string
    receipt_seq: number | null
  }
  /** Each webhook's cursor, the node that sends it, and when that last looked. */
  cachemeter_webhooks: Cursor & { id: string; node: string; served_at: number }
  /** The ids of erased tenants' keys, by which their late receipts are known. */
  cachemeter_erased_keys: { id: string }
  cachemeter_nodes: NodeRow
  cachemeter_open_calls: ProvisionalRow
  /** How much of a budget, or of a limit on concurrency, each node may use without asking. A dead node's `expires`. */
  cachemeter_leases: { quota: string; node: string; amount: string; expires: number | null }
  /** What was left of a rate at `time`. */
  cachemeter_buckets: { quota: string; level: string; time: number }
}

/** The receipt that an open stream gets if its node dies. */
export interface ProvisionalRow {
  id: string
  node: string
  tenant: string
  key_id: string
  time: number
  /** About when it was written, in epoch milliseconds. Of one call's rows, the highest stands. */
  version: number
  /** Encoded. Empty once the call has been withdrawn: it gets no receipt. */
  receipt: string
  /** Set where an engine worked on a withdrawn call. */
  unpaid_model: string | null
}

/** A running gateway, which raises `beat` to show that it lives. */
export interface NodeRow {
  id: string
  machine: string
  pid: number
  beat: number
  /** The path of its spool. */
  spool: string | null
}

export interface TenantRow {
  /** `name` as receipts hold it. */
  tenant: string
  name: string
  limits: string | null
  expires: number | null
  /** `TenantTerms` as JSON. */
  terms: string | null
  /** When its first credit took effect. */
  prepaid_from: number | null
  /** The revision at which it was last erased, and the time. */
  erased: number | null
  erased_at: number | null
  revision: number
}

/** `tenant` is `name` as receipts hold it. */
export type EntryRow = AccountEntry & { name: string; revision: number }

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
  owner: number
  hint: string
  created: number
  revoked: number | null
  limits: string | null
  expires: number | null
  revision: number
}

const FIRST_DIMENSIONS = ['tenant', 'key_id', 'model', 'miss_reason'] as const
const LATER_DIMENSIONS = ['status', 'origin', 'rates', 'labels', 'prepaid'] as const
export const DIMENSIONS = [...FIRST_DIMENSIONS, ...LATER_DIMENSIONS] as const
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
  /** Empty for a receipt from before schema 4, as `origin` is. */
  status: CallStatus | ''
  /** The id of the ledger that first stored the receipt. */
  origin: string
  /** See dimensions.ts. */
  rates: string
  labels: string
  /** `yes` where it counts against a prepaid balance. */
  prepaid: 'yes' | ''
}
type CountColumns = Record<(typeof COUNTS)[number], number>
type AmountName = (typeof AMOUNTS)[number]

export type ReceiptRow = { id: string; time: number; details: string } & Dimensions &
  CountColumns &
  Record<AmountName, Amount | null> &
  Partial<MissColumns>

export type Sums = { calls: number; priced_calls: number } & CountColumns & Record<AmountName, Amount>

/**
 * The sums of the receipts from `time` to `time + span`. Labels can have as many values as there are calls, so calls with
 * any are summed together under `ANY_LABELS`, and once more by their labels in rows whose `span` is negated.
 */
export type TotalsRow = { span: number; time: number } & Dimensions & Sums

export const ANY_LABELS = '*'

function typed(names: readonly string[], type: Columns[string]): Columns {
  return Object.fromEntries(names.map((name) => [name, type]))
}

const SUMMED: Columns = { ...typed(COUNTS, 'integer'), ...typed(AMOUNTS, 'amount') }

export const RECEIPT_COLUMNS: Columns = {
  id: 'text',
  time: 'integer',
  ...typed(FIRST_DIMENSIONS, 'text'),
  ...SUMMED,
  details: 'text',
  // Add to the end only: a row in an older spool ends sooner.
  ...MISS_COLUMNS,
  ...typed(LATER_DIMENSIONS, 'text'),
}
export const TOTALS_KEY: Columns = { span: 'integer', time: 'integer', ...typed(DIMENSIONS, 'text') }
export const TOTALS_COLUMNS: Columns = { ...TOTALS_KEY, calls: 'integer', priced_calls: 'integer', ...SUMMED }
