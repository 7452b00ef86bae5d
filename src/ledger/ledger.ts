import { createHmac } from 'node:crypto'
import { join, resolve } from 'node:path'
import { type Amount, subtractAmounts } from '../billing/money.ts'
import { Repeater, sleep } from '../clock.ts'
import { CachemeterError, messageOf } from '../errors.ts'
import { FairQueue } from '../native/fair-queue.ts'
import { neverThrowing } from '../upstream/log.ts'
import { addCredit, addRefund, listEntries, prepaidBalance } from './accounts/entries.ts'
import type { Database } from './database/database.ts'
import { DEFAULT_LEDGER, openDatabase } from './database/location.ts'
import { listAudit } from './keys/audit.ts'
import { ASLEEP_MS, KeyCache } from './keys/key-cache.ts'
import { createKey, findKey, keyOf, listKeys, revokeKey, SECRET_BYTES, SECRET_PREFIX, updateKey } from './keys/keys.ts'
import { periodAround } from './keys/limits.ts'
import { eraseTenant, findTenant, hasTenant, listTenants, updateTenant } from './keys/tenants.ts'
import { type LedgerHost, thisHost } from './receipts/host.ts'
import { LedgerNode } from './receipts/node.ts'
import { notWritable, type ReceiptLocation, ReceiptQueue } from './receipts/queue.ts'
import { prune } from './receipts/retention.ts'
import { rollUp, STEP } from './receipts/roll-up.ts'
import { encodeReceipt } from './receipts/rows.ts'
import type { Spool } from './receipts/spool.ts'
import { CallBrowser, type ReportRunner } from './reports/browse.ts'
import { costsOf, findReceipt, listReceipts, scanReceipts } from './reports/list.ts'
import { SPANS } from './reports/periods.ts'
import { statementOf } from './reports/statement.ts'
import { combineTotals, totalsBy } from './reports/totals.ts'
import type {
  AccountEntry,
  AddedEntry,
  ApiKey,
  AuditEntry,
  AuditQuery,
  Balance,
  ChangeOptions,
  CreateKeyOptions,
  CreditRequest,
  EntryQuery,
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
  Statement,
  StoredReceipt,
  Tenant,
  TenantChangeOptions,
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
const REPORTS_AT_ONCE = 3
/** Ample for a gateway to write a first credit and to read it back. */
const OWN_NOTICE_MS = 200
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
    return new SqlLedger(database, row.secret, await thisHost.openSpool(path, true), options)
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
  readonly #host: LedgerHost
  readonly #queue: ReceiptQueue
  readonly #keys: KeyCache
  readonly #roller: Repeater
  readonly #pruner: Repeater | undefined
  /** Tenants take turns, each with one report at a time. SQLite has one connection for them. */
  readonly #reports: FairQueue
  readonly #log: LedgerOptions['log']
  #node: LedgerNode | undefined
  #appended = 0
  #closing: Promise<void> | undefined

  constructor(database: Database, secret: string, spool: Spool | undefined, options: LedgerOptions, host = thisHost) {
    const { clock } = host
    const { retentionDays, log } = options
    this.browser = new CallBrowser(this.#report)
    this.#database = database
    this.#secret = secret
    this.#host = host
    this.#queue = new ReceiptQueue(database, spool, clock, log)
    this.#keys = new KeyCache(database.db, clock, options.keyGraceSeconds ?? KEY_GRACE_SECONDS)
    this.#roller = new Repeater(clock, () => this.#rollUp(), ROLL_UP_MS)
    this.#reports = new FairQueue(database.kind === 'sqlite' ? 1 : REPORTS_AT_ONCE, 1)
    this.#log = log
    if (retentionDays === undefined) return
    this.#pruner = new Repeater(clock, () => this.prune(clock.now() - retentionDays * SPANS.day), PRUNE_MS)
    this.#pruner.runNow()
  }

  /** Enters a gateway among the ledger's nodes. From then on it knows every key, should the database fail. */
  async join(onUnpaid: LedgerNode['onUnpaid']): Promise<LedgerNode> {
    await this.#ask(() => this.#keys.refresh())
    this.#node = new LedgerNode(this.#database, this.#queue, this.#host, this.#log)
    this.#node.onUnpaid = onUnpaid
    await this.#node.tick().catch(() => {})
    return this.#node
  }

  onErased(listener: (tenant: string) => void): void {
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
    return !this.#closing && this.#queue.problem === null
  }

  status(): LedgerStatus {
    const { problem, outage, spool } = this.#queue
    return {
      healthy: this.healthy,
      spooled: spool?.receipts ?? 0,
      problem: this.#closing ? 'the ledger is closed' : (problem ?? outage),
    }
  }

  async append(receipt: StoredReceipt, keyId: string | null = null): Promise<void> {
    if ((await this.store(receipt, keyId, false)) === 'memory') throw notWritable()
  }

  /** `append` for a gateway. A receipt that is `owed`, or may be stored after all, is kept and tried again. */
  store(receipt: StoredReceipt, keyId: string | null, owed: boolean): Promise<ReceiptLocation> {
    this.#refuseIfClosed()
    const written = this.#queue.add(encodeReceipt(receipt, keyId), owed)
    if (++this.#appended % STEP === 0) this.#rollUpAfter(written)
    return written
  }

  find(id: string, { tenant }: { tenant?: string | undefined } = {}): Promise<LedgerEntry | undefined> {
    return this.#report({ tenant }, ({ reports }) => findReceipt(reports, id, tenant))
  }

  costsOf(tenant: string, ids: readonly string[], settledBefore: number): ReturnType<typeof costsOf> {
    return this.#report({ tenant }, (database) => costsOf(database, tenant, ids, settledBefore))
  }

  list(query: UsageQuery = {}): Promise<UsagePage> {
    return this.#report(query, ({ reports }) => listReceipts(reports, query))
  }

  async *scan(filter: UsageFilter = {}): AsyncGenerator<LedgerEntry[]> {
    const pages = scanReceipts(this.#database.reports, filter)
    for (;;) {
      const page = await this.#report(filter, () => pages.next())
      if (page.done) return
      yield page.value
    }
  }

  async totals(filter: UsageFilter = {}): Promise<Totals> {
    return combineTotals(await this.totalsBy([], filter))
  }

  totalsBy<G extends Grouping>(groupings: readonly G[], filter: UsageFilter = {}): Promise<Group<G>[]> {
    return this.#report(filter, (database) => totalsBy(database, groupings, filter))
  }

  async authenticate(secret: string): Promise<ApiKey | undefined> {
    this.#refuseIfClosed()
    const key = await this.#keys.find(secret)
    return key?.expiresAt != null && key.expiresAt <= this.#host.clock.now() ? undefined : key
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

  hasTenant(name: string): Promise<boolean> {
    return this.#ask(({ db }) => hasTenant(db, name))
  }

  updateTenant(name: string, changes: TenantChanges, options: TenantChangeOptions = {}): Promise<Tenant> {
    const { actor = LIBRARY, mergeLimits: merge = false } = options
    return this.#change(({ db }) => updateTenant(db, name, changes, { actor, merge }))
  }

  eraseTenant(name: string, { actor = LIBRARY }: ChangeOptions = {}): Promise<Erasure> {
    return this.#change((database) => eraseTenant(database, name, actor, this.#host.clock.now()))
  }

  async balance(
    { tenant, keyId }: { tenant: string; keyId?: string | undefined },
    limits: Limits | null,
  ): Promise<Balance> {
    const [from, to] = periodAround(limits?.period, this.#host.clock.now())
    const spent = (await this.totals({ tenant, keyId, from })).cost.total
    const left = limits?.spend === undefined ? null : subtractAmounts(limits.spend, spent)
    return { spent, remaining: left?.startsWith('-') ? '0' : left, resetsAt: to === Infinity ? null : to }
  }

  /** A call that no reservation covers must not count against the balance, so it starts once every gateway knows of it. */
  async addCredit(tenant: string, credit: CreditRequest, { actor = LIBRARY }: ChangeOptions = {}): Promise<AddedEntry> {
    const { clock } = this.#host
    const entry = await this.#change(async ({ db }) => {
      const nodes = await db.selectFrom('cachemeter_nodes').select('id').execute()
      const notice = Math.max(0, ...nodes.map(({ id }) => (id === this.#node?.id ? OWN_NOTICE_MS : ASLEEP_MS)))
      return addCredit(db, tenant, credit, { actor, now: clock.now(), startsAt: clock.now() + notice })
    })
    if (entry.time > clock.now()) await sleep(clock, Math.min(entry.time - clock.now(), ASLEEP_MS) + 1)
    return entry
  }

  refund(id: string, { actor = LIBRARY, note }: Parameters<Ledger['refund']>[1] = {}): Promise<AddedEntry> {
    return this.#change(({ db }) => addRefund(db, id, note, actor, this.#host.clock.now()))
  }

  prepaidBalance(tenant: string): Promise<Amount | null> {
    return this.#report({ tenant }, (database) => prepaidBalance(database, tenant))
  }

  listEntries(tenant: string, query: EntryQuery = {}): Promise<AccountEntry[]> {
    return this.#report({ tenant }, ({ reports }) => listEntries(reports, tenant, query))
  }

  async statement(tenant: string, month?: string): Promise<Statement> {
    const terms = await this.getTenant(tenant)
    return this.#report({ tenant }, (database) => statementOf(database, terms, month, this.#host.clock.now()))
  }

  audit(query: AuditQuery = {}): Promise<AuditEntry[]> {
    return this.#ask(({ reports }) => listAudit(reports, query))
  }

  prune(before: number): Promise<number> {
    const now = this.#host.clock.now()
    return this.#ask((database) =>
      prune(database, Math.min(Math.floor(before), now), now, () => this.#closing !== undefined),
    )
  }

  async prunedBefore(): Promise<number> {
    const row = await this.#ask(({ db }) =>
      db.selectFrom('cachemeter_ledger').select('pruned_before').executeTakeFirst(),
    )
    return row?.pruned_before ?? 0
  }

  close(): Promise<void> {
    this.#closing ??= this.#close()
    return this.#closing
  }

  async #close(): Promise<void> {
    const writing = this.#queue
      .flush()
      .then(() => this.#node?.leave())
      .then(() => this.#queue.spool?.close())
    await Promise.all([writing, this.#roller.stop(), this.#pruner?.stop(), this.#keys.close()])
    await this.#database.close()
  }

  #rollUpAfter(written: Promise<unknown>): void {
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

  readonly #report: ReportRunner = ({ tenant = '' }, query) => this.#reports.run(tenant, () => this.#ask(query))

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
