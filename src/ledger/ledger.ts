import { createHmac } from 'node:crypto'
import { join, resolve } from 'node:path'
import { subtractAmounts } from '../billing/money.ts'
import { CachemeterError, messageOf } from '../errors.ts'
import { FairQueue } from '../native/fair-queue.ts'
import { neverThrowing } from '../upstream/log.ts'
import { listAudit } from './audit.ts'
import { CallBrowser } from './browse.ts'
import type { Database } from './database.ts'
import { directSink } from './direct-sink.ts'
import { GroupWriter } from './group-writer.ts'
import { type ErasureListener, KeyCache } from './key-cache.ts'
import { createKey, findKey, keyOf, listKeys, revokeKey, SECRET_BYTES, SECRET_PREFIX, updateKey } from './keys.ts'
import { periodAround } from './limits.ts'
import { DEFAULT_LEDGER, openDatabase } from './location.ts'
import { LedgerNode } from './node.ts'
import { SpoolingSink } from './postgres/spool.ts'
import { findReceipt, listReceipts, scanReceipts } from './receipts.ts'
import { Repeater } from './repeat.ts'
import { prune } from './retention.ts'
import { rollUp, STEP } from './roll-up.ts'
import { encodeReceipt } from './rows.ts'
import { eraseTenant, eraseUsage, findTenant, listTenants, updateTenant } from './tenants.ts'
import { combineTotals, SPANS, totalsBy } from './totals.ts'
import { inTurns } from './turns.ts'
import type {
  ApiKey,
  AuditEntry,
  AuditQuery,
  Balance,
  ChangeOptions,
  CreateKeyOptions,
  Erasure,
  Group,
  Grouping,
  KeyChanges,
  KeyRequest,
  Ledger,
  LedgerEntry,
  LedgerOptions,
  LedgerStatus,
  Limits,
  NewKey,
  StoredReceipt,
  Tenant,
  TenantChanges,
  Totals,
  UsageFilter,
  UsagePage,
  UsageQuery,
} from './types.ts'

const DEFAULT_SPOOL = 'cachemeter-spool'
const KEY_GRACE_SECONDS = 3600
/** Reports read receipts one by one until they are rolled up, which is after this long or a step's worth. */
const ROLL_UP_MS = 30_000
const PRUNE_MS = 3_600_000
const LIBRARY = 'library'

/**
 * Opens the keys and the usage log in an SQLite file or a PostgreSQL database.
 *
 * ```ts
 * const ledger = await openLedger('usage.db')
 * await ledger.append(await meter.record({ endpoint: 'chat', body, tenant: 'acme' }))
 * console.log((await ledger.totals({ tenant: 'acme' })).cost.total)
 * await ledger.close()
 * ```
 */
export function openLedger(location: string = DEFAULT_LEDGER, options: LedgerOptions = {}): Promise<Ledger> {
  return openSqlLedger(location, options)
}

export async function openSqlLedger(location: string = DEFAULT_LEDGER, given: LedgerOptions = {}): Promise<SqlLedger> {
  const options = { ...given, log: given.log && neverThrowing(given.log, ['info', 'warn']) }
  const { database, row } = await openDatabase(location, options.create ?? true)
  const folder = options.spool ?? (process.env.CACHEMETER_SPOOL || DEFAULT_SPOOL)
  if (database.kind === 'sqlite' || folder === false) return new SqlLedger(database, row.secret, undefined, options)
  // Named for the ledger, so that receipts are never delivered to another.
  const path = join(resolve(folder), `${row.id}.db`)
  try {
    return new SqlLedger(database, row.secret, await SpoolingSink.open(database, path, options.log), options)
  } catch (cause) {
    await database.close()
    const problem = `cannot open the spool ${path}: ${messageOf(cause)}. Set CACHEMETER_SPOOL to a folder that can be written`
    throw new CachemeterError('invalid_config', problem, { cause })
  }
}

/** The ledger, with what the gateway needs beyond the public interface. */
export class SqlLedger implements Ledger {
  readonly browser: CallBrowser
  readonly #database: Database
  readonly #secret: string
  readonly #spool: SpoolingSink | undefined
  readonly #writer: GroupWriter
  readonly #keys: KeyCache
  readonly #roller = new Repeater(() => this.#rollUp(), ROLL_UP_MS)
  readonly #pruner: Repeater | undefined
  /** One report of groups at a time, which bounds their memory. Tenants take turns. */
  readonly #reports = new FairQueue(1)
  readonly #log: LedgerOptions['log']
  #node: LedgerNode | undefined
  #appended = 0
  #closing: Promise<void> | undefined

  constructor(database: Database, secret: string, spool: SpoolingSink | undefined, options: LedgerOptions) {
    this.browser = new CallBrowser(database)
    this.#database = database
    this.#secret = secret
    this.#spool = spool
    this.#writer = new GroupWriter(spool ?? directSink(database), options.log)
    this.#keys = new KeyCache(database.db, options.keyGraceSeconds ?? KEY_GRACE_SECONDS)
    this.#log = options.log
    const { retentionDays } = options
    if (retentionDays === undefined) return
    this.#pruner = new Repeater(() => this.prune(Date.now() - retentionDays * SPANS.day), PRUNE_MS)
    this.#pruner.runNow()
  }

  /** Enters a gateway among the ledger's nodes. From then on it knows every key, should the database fail. */
  async join(): Promise<LedgerNode> {
    await this.#ask(() => this.#keys.refresh())
    this.#node = await LedgerNode.join(this.#database, this.#spool, this.#log)
    return this.#node
  }

  onErased(listener: ErasureListener): void {
    this.#keys.onErased = listener
  }

  /** From memory, and at most a second or so old. */
  knownTenant(name: string): Readonly<Tenant> | undefined {
    return this.#keys.tenant(name)
  }

  get location(): string {
    return this.#database.location
  }

  get secret(): string {
    return this.#secret
  }

  get healthy(): boolean {
    return !this.#closing && this.#problem === null
  }

  get #problem(): string | null {
    return this.#writer.problem ?? this.#node?.problem ?? null
  }

  status(): LedgerStatus {
    const problem = this.#closing ? 'the ledger is closed' : (this.#problem ?? this.#spool?.outage ?? null)
    return { healthy: this.healthy, spooled: this.#spool?.spooled ?? 0, problem }
  }

  append(receipt: StoredReceipt, keyId: string | null = null): Promise<void> {
    try {
      this.#refuseIfClosed()
      const written = this.#writer.add(encodeReceipt(receipt, keyId))
      if (++this.#appended % STEP === 0) this.#rollUpAfter(written)
      return written
    } catch (error) {
      return Promise.reject(error)
    }
  }

  find(id: string, { tenant }: { tenant?: string | undefined } = {}): Promise<LedgerEntry | undefined> {
    return this.#ask(({ reports }) => findReceipt(reports, id, tenant))
  }

  list(query: UsageQuery = {}): Promise<UsagePage> {
    return this.#ask(({ reports }) => listReceipts(reports, query))
  }

  async *scan(filter: UsageFilter = {}): AsyncGenerator<LedgerEntry[]> {
    const pages = scanReceipts(this.#database.reports, filter)
    for (;;) {
      const page = await this.#ask(() => pages.next())
      if (page.done) return
      yield page.value
    }
  }

  async totals(filter: UsageFilter = {}): Promise<Totals> {
    return combineTotals(await this.totalsBy([], filter))
  }

  totalsBy<G extends Grouping>(groupings: readonly G[], filter: UsageFilter = {}): Promise<Group<G>[]> {
    const report = (): Promise<Group<G>[]> => this.#ask((database) => totalsBy(database, groupings, filter))
    return groupings.length > 0 ? this.#reports.run(filter.tenant ?? '', report) : report()
  }

  async authenticate(secret: string): Promise<ApiKey | undefined> {
    this.#refuseIfClosed()
    const key = await this.#keys.find(secret)
    return key?.expiresAt != null && key.expiresAt <= Date.now() ? undefined : key
  }

  createKey(request: KeyRequest, { actor = LIBRARY, idempotencyKey }: CreateKeyOptions = {}): Promise<NewKey> {
    const derived = idempotencyKey && createHmac('sha256', this.#secret).update(`key ${idempotencyKey}`).digest()
    const secret = derived ? SECRET_PREFIX + derived.toString('hex', 0, SECRET_BYTES) : undefined
    return this.#ask(({ db }) => createKey(db, request, { actor, secret }) as Promise<NewKey>)
  }

  createFirstKey(request: KeyRequest): Promise<NewKey | undefined> {
    return this.#change(({ db }) => createKey(db, request, { actor: LIBRARY, first: true }))
  }

  listKeys({ tenant }: { tenant?: string | undefined } = {}): Promise<ApiKey[]> {
    return this.#ask(({ db }) => listKeys(db, tenant))
  }

  getKey(id: string): Promise<ApiKey> {
    return this.#ask(async ({ db }) => keyOf(await findKey(db, id)))
  }

  updateKey(id: string, changes: KeyChanges, { actor = LIBRARY }: ChangeOptions = {}): Promise<ApiKey> {
    return this.#change(({ db }) => updateKey(db, id, changes, actor))
  }

  async revokeKey(id: string, { actor = LIBRARY }: ChangeOptions = {}): Promise<ApiKey> {
    const key = await this.#ask(({ db }) => revokeKey(db, id, actor))
    await this.#keys.forget(key.id)
    return key
  }

  getTenant(name: string): Promise<Tenant> {
    return this.#ask(({ db }) => findTenant(db, name))
  }

  listTenants(): Promise<Tenant[]> {
    return this.#ask(({ db }) => listTenants(db))
  }

  updateTenant(name: string, changes: TenantChanges, { actor = LIBRARY }: ChangeOptions = {}): Promise<Tenant> {
    return this.#change(({ db }) => updateTenant(db, name, changes, actor))
  }

  eraseTenant(name: string, { actor = LIBRARY }: ChangeOptions = {}): Promise<Erasure> {
    return this.#change(({ db }) => eraseTenant(db, name, actor))
  }

  /** Removes the receipts that an erased tenant's keys got before this node heard of it. */
  async eraseLateUsage(name: string, keyIds: readonly string[]): Promise<void> {
    for await (const some of inTurns(keyIds)) await this.#ask(({ db }) => eraseUsage(db, name, some))
  }

  async balance(
    { tenant, keyId }: { tenant: string; keyId?: string | undefined },
    limits: Limits | null,
  ): Promise<Balance> {
    const [from, to] = periodAround(limits?.period, Date.now())
    const spent = (await this.totals({ tenant, keyId, from })).cost.total
    const left = limits?.spend === undefined ? null : subtractAmounts(limits.spend, spent)
    return { spent, remaining: left?.startsWith('-') ? '0' : left, resetsAt: to === Infinity ? null : to }
  }

  audit(query: AuditQuery = {}): Promise<AuditEntry[]> {
    return this.#ask(({ reports }) => listAudit(reports, query))
  }

  prune(before: number): Promise<number> {
    return this.#ask((database) =>
      prune(database, Math.min(Math.floor(before), Date.now()), () => this.#closing !== undefined),
    )
  }

  close(): Promise<void> {
    this.#closing ??= this.#close()
    return this.#closing
  }

  async #close(): Promise<void> {
    const writing = this.#writer
      .close()
      .then(() => this.#node?.leave())
      .then(() => this.#spool?.close())
    await Promise.all([writing, this.#roller.stop(), this.#pruner?.stop(), this.#keys.close()])
    await this.#database.close()
  }

  #rollUpAfter(written: Promise<void>): void {
    written.then(
      () => this.#roller.runNow(),
      () => {},
    )
  }

  async #rollUp(): Promise<void> {
    while (!this.#roller.stopped && (await rollUp(this.#database, STEP))) {}
  }

  #refuseIfClosed(): void {
    if (this.#closing) throw closed()
  }

  /** A change holds on this node at once. */
  async #change<T>(change: (database: Database) => Promise<T>): Promise<T> {
    const result = await this.#ask(change)
    await this.#keys.refresh().catch(() => {})
    return result
  }

  /** The database's own words may name hosts and paths, so they go in `cause`, which callers of the gateway never see. */
  async #ask<T>(query: (database: Database) => Promise<T>): Promise<T> {
    this.#refuseIfClosed()
    try {
      return await query(this.#database)
    } catch (cause) {
      if (cause instanceof CachemeterError) throw cause
      throw new CachemeterError('unavailable', 'the ledger cannot be reached at the moment', { cause })
    }
  }
}

function closed(): CachemeterError {
  return new CachemeterError('unavailable', 'the ledger is closed')
}
