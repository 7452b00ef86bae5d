import type { MissReason } from '../billing/miss-reasons.ts'
import type { Amount } from '../billing/money.ts'
import type { DatedPrice, Price } from '../billing/rates.ts'
import type { CallEndpoint, CallStatus, Receipt } from '../billing/receipt.ts'
import type { BrowseQuery, MissTotal } from './reports/browse.ts'

/** A receipt from before `cachedFrom` or `status` was kept lacks it. */
export type StoredReceipt = Omit<Receipt, 'cachedFrom' | 'status' | 'endpoint'> &
  Partial<Pick<Receipt, 'cachedFrom'>> & { status?: CallStatus | null; endpoint: CallEndpoint }

/** A receipt, with the id of the key that made the call. */
export type LedgerEntry = StoredReceipt & { keyId: string | null; status: CallStatus | null }

export const PERIODS = ['day', 'month', 'total'] as const
export type Period = (typeof PERIODS)[number]

/** What a tenant or a key may use. Where both have limits, both apply. */
export interface Limits {
  /** US dollars in each `period`, such as `'25.00'`. */
  spend?: string | undefined
  /** A day or a month in UTC. If omitted, `total`. */
  period?: Period | undefined
  /** Calls in progress at once. */
  concurrency?: number | undefined
  requestsPerMinute?: number | undefined
  /** Billed tokens, so cached ones count at their discount. */
  tokensPerMinute?: number | undefined
  /** The models that may be called. A `*` stands for any text. */
  models?: string[] | undefined
}

/** Null is the default. */
export interface TenantTerms {
  /** The share taken off list prices, such as `'0.15'`. */
  discount: string | null
  /** Its own prices, by a model's name or a pattern. No discount is taken off these. */
  prices: Record<string, Price | DatedPrice[]> | null
  /** Where its months begin, such as `Europe/Berlin`. By default UTC. */
  timeZone: string | null
  /** Its share of engines that are full, against other tenants'. By default 1. */
  weight: number | null
}

export interface Tenant extends TenantTerms {
  name: string
  limits: Limits | null
  /** From this time on, none of its keys works. */
  expiresAt: number | null
  /** When its first credit took effect. Null for a tenant that is not prepaid. */
  prepaidSince: number | null
}

/** What is left out stays as it is, and null removes it. `limits` are replaced whole. */
export interface LimitChanges {
  limits?: Limits | null | undefined
  /** Epoch milliseconds, an ISO 8601 time, or a span from now such as `30d`. */
  expiresAt?: number | string | null | undefined
}

export interface TenantChanges extends LimitChanges {
  discount?: string | number | null | undefined
  /** Only the models that it names change. */
  prices?: Record<string, Price | DatedPrice[] | null> | null | undefined
  timeZone?: string | null | undefined
  weight?: number | null | undefined
}

export interface TenantChangeOptions extends ChangeOptions {
  /** Changes only the limits that are named. Null then lifts one. */
  mergeLimits?: boolean | undefined
}

/** Money that is not a call. */
export interface AccountEntry {
  id: string
  time: number
  tenant: string
  kind: 'credit' | 'refund'
  /** In the tenant's favour. It is negative only where a refunded receipt was later replaced by a cheaper one. */
  amount: Amount
  /** For a credit, the caller's own, such as a payment's id. For a refund, the receipt's id. */
  reference: string | null
  note: string | null
}

/** `repeated` says that the entry was there already, and nothing was added. */
export type AddedEntry = AccountEntry & { repeated: boolean }

export interface CreditRequest {
  /** US dollars. */
  amount: string | number
  reference?: string | null | undefined
  note?: string | null | undefined
}

export interface EntryQuery {
  reference?: string | undefined
  /** If omitted, 100. */
  limit?: number | undefined
  /** The id of the last entry of the page before. */
  after?: string | undefined
}

export const EVENT_TYPES = ['receipt', 'entry', 'budget.threshold', 'balance.low'] as const
/** What a webhook can be sent. */
export type EventType = (typeof EVENT_TYPES)[number]

export interface StatementLine {
  /** Null for refunds. */
  model: string | null
  kind: 'input' | 'cached_input' | 'cache_write' | 'output' | 'other' | 'refund'
  tokens: number | null
  /** US dollars per million tokens. */
  rate: Amount | null
  /** Whole cents, such as `'12.30'`. */
  amount: string
}

export interface Statement {
  tenant: string
  /** Such as `2027-01`, in `timeZone`, which is from `from` up to `to`. */
  month: string
  timeZone: string
  from: number
  to: number
  lines: StatementLine[]
  /** The sum of the lines: the month's calls less its refunds. */
  total: string
  /** What the same calls would have cost more without the cache, in whole cents. */
  saved: string
  calls: number
  unpricedCalls: number
  /** The month's credits and refunds, oldest first. */
  entries: AccountEntry[]
  /** Exact. Null for a tenant that was not prepaid. */
  balance: { opening: Amount; closing: Amount } | null
}

/** How many were removed. */
export interface Erasure {
  keys: number
  receipts: number
}

/** What the receipts of a budget's present period leave of it. */
export interface Balance {
  spent: Amount
  /** Null without a budget. */
  remaining: Amount | null
  /** When the next period begins. Null for a total. */
  resetsAt: number | null
}

/** One change to a key, a tenant or its account. */
export interface AuditEntry {
  id: string
  time: number
  /** The id of the admin key that made it, or `cli` or `library`. */
  actor: string
  action:
    | 'key.created'
    | 'key.updated'
    | 'key.revoked'
    | 'tenant.updated'
    | 'tenant.erased'
    | 'credit.added'
    | 'refund.added'
  tenant: string
  keyId: string | null
  /** The settings that it left in force. */
  details: object
}

export interface AuditQuery {
  tenant?: string | undefined
  /** If omitted, 100. */
  limit?: number | undefined
  /** The id of the last change of the page before. */
  after?: string | undefined
}

export interface ChangeOptions {
  /** Who the audit log names. If omitted, `library`. */
  actor?: string | undefined
}

export interface CreateKeyOptions extends ChangeOptions {
  /** Asking again with the same one gives the same key. Whoever knows it and the ledger's secret can derive the key. */
  idempotencyKey?: string | undefined
}

/** All that is kept of a key, apart from its hash. Times are epoch milliseconds. */
export interface ApiKey {
  id: string
  tenant: string
  /** A note on what the key is for. */
  name: string | null
  /** Whether it sees every tenant, and manages keys and limits. */
  admin: boolean
  /** Whether it makes, limits and revokes its own tenant's keys. */
  owner: boolean
  /** The key's last four characters. */
  hint: string
  created: number
  revoked: number | null
  limits: Limits | null
  expiresAt: number | null
}

export interface KeyChanges extends LimitChanges {
  name?: string | null | undefined
  admin?: boolean | undefined
  owner?: boolean | undefined
}

export interface KeyRequest extends KeyChanges {
  tenant: string
}

/** The only time that the secret can be seen. */
export type NewKey = ApiKey & { secret: string }

export interface UsageFilter {
  tenant?: string | undefined
  model?: string | undefined
  keyId?: string | undefined
  missReason?: MissReason | undefined
  /** The cause of a call's `miss`, or without one its `missReason`. Totals by it leave out what retention has deleted. */
  cause?: MissReason | undefined
  status?: CallStatus | undefined
  /** Epoch milliseconds: `from` is included and `to` is not. */
  from?: number | undefined
  to?: number | undefined
  /** Where the days and months of totals begin. If omitted, UTC. */
  timeZone?: string | undefined
}

export interface UsageQuery extends UsageFilter {
  /** If omitted, 100. */
  limit?: number | undefined
  /** The id of the last receipt of the page before. */
  after?: string | undefined
}

export interface UsagePage {
  /** Newest first. */
  entries: LedgerEntry[]
  hasMore: boolean
}

export interface Totals {
  calls: number
  /** Calls to models without a price, which add nothing to `cost`. */
  unpricedCalls: number
  tokens: { input: number; cacheRead: number; cacheWrite: number; output: number; reasoning: number; billed: number }
  /** `saved` is negative where writing the cache cost more than reading it saved. */
  cost: { total: Amount; withoutCache: Amount; saved: Amount }
  /** Cache reads billed beyond the engine's own count, where it gave one. For the operator alone. */
  unconfirmed: { tokens: number; discount: Amount }
}

export const GROUPINGS = ['tenant', 'model', 'keyId', 'missReason', 'status', 'minute', 'hour', 'day', 'month'] as const
export type Grouping = (typeof GROUPINGS)[number] | `label:${string}`

/** What a group's receipts share. Periods are given by their start in epoch milliseconds. */
export interface GroupValues {
  tenant: string
  model: string
  keyId: string | null
  missReason: MissReason
  status: CallStatus | null
  minute: number
  hour: number
  day: number
  month: number
  /** Null for the calls without that label. */
  [label: `label:${string}`]: string | null
}

export type Group<G extends Grouping = Grouping> = Pick<GroupValues, G> & Totals

export interface LedgerStatus {
  /** Whether receipts can be stored. */
  healthy: boolean
  /** Receipts that wait on local disk for PostgreSQL. */
  spooled: number
  /** What is wrong, if anything is. */
  problem: string | null
}

/** Keys and the usage log. */
export interface Ledger {
  /** Where it is, without any password. */
  readonly location: string
  /** A random value that all nodes on this ledger share. It seals dashboard sessions. */
  readonly secret: string
  /** False while receipts cannot be stored, when new calls should be refused. It recovers by itself. */
  readonly healthy: boolean
  status(): LedgerStatus

  /** Resolves once the receipt is on disk. A second receipt with the same id is ignored, unless the first is `recovered`. */
  append(receipt: StoredReceipt, keyId?: string | null): Promise<void>
  /** The receipt with this id, if there is one and it is this tenant's. */
  find(id: string, filter?: { tenant?: string | undefined }): Promise<LedgerEntry | undefined>
  list(query?: UsageQuery): Promise<UsagePage>
  /** Every matching receipt, newest first, a page at a time. */
  scan(filter?: UsageFilter): AsyncIterable<LedgerEntry[]>
  /** Pages of calls in any order, and misses by cause. */
  readonly browser: {
    page(query: BrowseQuery): Promise<LedgerEntry[]>
    missTotals(filter: UsageFilter): Promise<MissTotal[]>
  }
  totals(filter?: UsageFilter): Promise<Totals>
  totalsBy<G extends Grouping>(groupings: readonly G[], filter?: UsageFilter): Promise<Group<G>[]>

  /** The key with this secret, unless it is unknown, revoked or expired. Known keys are checked in memory. */
  authenticate(secret: string): Promise<ApiKey | undefined>
  createKey(request: KeyRequest, options?: CreateKeyOptions): Promise<NewKey>
  /** Creates a key only if there has never been one. Of nodes that start at once, one gets it. */
  createFirstKey(request: KeyRequest): Promise<NewKey | undefined>
  /** Oldest first, revoked keys included. */
  listKeys(filter?: { tenant?: string | undefined }): Promise<ApiKey[]>
  /** This and the next two take an id or the key itself, and throw `not_found`. */
  getKey(id: string): Promise<ApiKey>
  updateKey(id: string, changes: KeyChanges, options?: ChangeOptions): Promise<ApiKey>
  revokeKey(id: string, options?: ChangeOptions): Promise<ApiKey>

  /** Any name is a tenant, with no limits until it is given some. */
  getTenant(name: string): Promise<Tenant>
  /** Whether it has a key, a setting, a credit or a receipt. */
  hasTenant(name: string): Promise<boolean>
  /** Those with a key, a setting or a credit. */
  listTenants(): Promise<Tenant[]>
  updateTenant(name: string, changes: TenantChanges, options?: TenantChangeOptions): Promise<Tenant>
  /** Removes its keys, settings, entries, receipts and totals. Each running gateway then drops its stored responses and cached text. */
  eraseTenant(name: string, options?: ChangeOptions): Promise<Erasure>
  /** What a tenant, or one of its keys, has spent in the present period of `limits`. */
  balance(of: { tenant: string; keyId?: string | undefined }, limits: Limits | null): Promise<Balance>
  /** Makes a tenant prepaid. While other gateways run, its first credit takes three seconds to hold on all of them. */
  addCredit(tenant: string, credit: CreditRequest, options?: ChangeOptions): Promise<AddedEntry>
  /** Gives back the cost of the call with this id, once. */
  refund(id: string, options?: ChangeOptions & { note?: string | null | undefined }): Promise<AddedEntry>
  /** Its credits and refunds, less its receipts since the first credit. Null for a tenant that is not prepaid. */
  prepaidBalance(tenant: string): Promise<Amount | null>
  /** Newest first. */
  listEntries(tenant: string, query?: EntryQuery): Promise<AccountEntry[]>
  /** `month` is such as `2027-01`. If omitted, the present one. */
  statement(tenant: string, month?: string): Promise<Statement>
  /** Newest first. */
  audit(query?: AuditQuery): Promise<AuditEntry[]>
  /** Deletes the receipts of the whole days before a time, keeps their totals, and says how many there were. */
  prune(before: number): Promise<number>
  /** The time before which only totals are left. 0 if nothing was ever pruned. */
  prunedBefore(): Promise<number>

  /** Waits for the receipts that are being written. */
  close(): Promise<void>
}

/** A pino logger fits. */
export interface LedgerLog {
  info(message: string): void
  warn(message: string): void
}

export interface LedgerOptions {
  /** Whether to create a ledger that does not exist yet. If omitted, true. */
  create?: boolean | undefined
  /** The folder where receipts wait for PostgreSQL, or false for none. If omitted, `CACHEMETER_SPOOL`, or `cachemeter-spool`. */
  spool?: string | false | undefined
  /** How long known keys keep working while the database cannot be asked about them. If omitted, an hour. */
  keyGraceSeconds?: number | undefined
  /** Receipts are pruned once they are this many days old. If omitted, never. */
  retentionDays?: number | undefined
  /** Hears of each outage and recovery. */
  log?: LedgerLog | undefined
}
