import type { MissReason } from '../billing/miss-reasons.ts'
import type { Amount } from '../billing/money.ts'
import type { Receipt } from '../billing/receipt.ts'

/** A receipt from before `cachedFrom` was kept lacks it. */
export type StoredReceipt = Omit<Receipt, 'cachedFrom'> & Partial<Pick<Receipt, 'cachedFrom'>>

/** A receipt, with the id of the key that made the call. */
export type LedgerEntry = StoredReceipt & { keyId: string | null }

/** All that is kept of a key, apart from its hash. Times are epoch milliseconds. */
export interface ApiKey {
  id: string
  tenant: string
  /** A note on what the key is for. */
  name: string | null
  /** Whether the dashboard shows it every tenant, and lets it create and revoke keys. */
  admin: boolean
  /** The key's last four characters. */
  hint: string
  created: number
  revoked: number | null
}

export interface KeyRequest {
  tenant: string
  name?: string | undefined
  admin?: boolean | undefined
}

/** The only time that the secret can be seen. */
export type NewKey = ApiKey & { secret: string }

export interface UsageFilter {
  tenant?: string | undefined
  model?: string | undefined
  keyId?: string | undefined
  missReason?: MissReason | undefined
  /** Epoch milliseconds: `from` is included and `to` is not. */
  from?: number | undefined
  to?: number | undefined
}

export interface UsageQuery extends UsageFilter {
  /** Left out: 100. */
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

export const GROUPINGS = ['tenant', 'model', 'keyId', 'missReason', 'minute', 'hour', 'day'] as const
export type Grouping = (typeof GROUPINGS)[number]

/** What a group's receipts share. Periods are UTC, and are given by their start in epoch milliseconds. */
export interface GroupValues {
  tenant: string
  model: string
  keyId: string | null
  missReason: MissReason
  minute: number
  hour: number
  day: number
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

  /** Resolves once the receipt is on disk. A second receipt with the same id is ignored. */
  append(receipt: StoredReceipt, keyId?: string | null): Promise<void>
  /** The receipt with this id, if there is one and it is this tenant's. */
  find(id: string, filter?: { tenant?: string | undefined }): Promise<LedgerEntry | undefined>
  list(query?: UsageQuery): Promise<UsagePage>
  /** Every matching receipt, newest first, a page at a time. */
  scan(filter?: UsageFilter): AsyncIterable<LedgerEntry[]>
  totals(filter?: UsageFilter): Promise<Totals>
  totalsBy<G extends Grouping>(groupings: readonly G[], filter?: UsageFilter): Promise<Group<G>[]>

  /** The key with this secret, unless it is unknown or revoked. Known keys are checked in memory. */
  authenticate(secret: string): Promise<ApiKey | undefined>
  createKey(request: KeyRequest): Promise<NewKey>
  /** Creates a key only if there has never been one. Of nodes that start at once, one gets it. */
  createFirstKey(request: KeyRequest): Promise<NewKey | undefined>
  /** Oldest first, revoked keys included. */
  listKeys(filter?: { tenant?: string | undefined }): Promise<ApiKey[]>
  revokeKey(id: string): Promise<ApiKey>

  /** Waits for the receipts that are being written. */
  close(): Promise<void>
}

/** A pino logger fits. */
export interface LedgerLog {
  info(message: string): void
  warn(message: string): void
}

export interface LedgerOptions {
  /** Whether to create a ledger that does not exist yet. Left out: true. */
  create?: boolean | undefined
  /** The folder where receipts wait for PostgreSQL, or false for none. Left out: `CACHEMETER_SPOOL`, or `cachemeter-spool`. */
  spool?: string | false | undefined
  /** How long known keys keep working while the database cannot be asked about them. Left out: an hour. */
  keyGraceSeconds?: number | undefined
  /** Hears of each outage and recovery. */
  log?: LedgerLog | undefined
}
