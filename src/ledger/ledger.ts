import { join, resolve } from 'node:path'
import { CachemeterError, messageOf } from '../errors.ts'
import type { Database } from './database.ts'
import { directSink } from './direct-sink.ts'
import { GroupWriter } from './group-writer.ts'
import { KeyCache } from './key-cache.ts'
import { createFirstKey, createKey, listKeys, revokeKey } from './keys.ts'
import { DEFAULT_LEDGER, openDatabase } from './location.ts'
import { SpoolingSink } from './postgres/spool.ts'
import { findReceipt, listReceipts, scanReceipts } from './receipts.ts'
import { Repeater } from './repeat.ts'
import { rollUp, STEP } from './roll-up.ts'
import { encodeReceipt } from './rows.ts'
import { combineTotals, totalsBy } from './totals.ts'
import type {
  ApiKey,
  Group,
  Grouping,
  KeyRequest,
  Ledger,
  LedgerEntry,
  LedgerOptions,
  LedgerStatus,
  NewKey,
  StoredReceipt,
  Totals,
  UsageFilter,
  UsagePage,
  UsageQuery,
} from './types.ts'

const DEFAULT_SPOOL = 'cachemeter-spool'
const KEY_GRACE_SECONDS = 3600
/** Reports read receipts one by one until they are rolled up, which is after this long or a step's worth. */
const ROLL_UP_MS = 30_000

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
export async function openLedger(location = DEFAULT_LEDGER, options: LedgerOptions = {}): Promise<Ledger> {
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

class SqlLedger implements Ledger {
  readonly #database: Database
  readonly #secret: string
  readonly #spool: SpoolingSink | undefined
  readonly #writer: GroupWriter
  readonly #keys: KeyCache
  readonly #roller = new Repeater(() => this.#rollUp(), ROLL_UP_MS)
  #appended = 0
  #closing: Promise<void> | undefined

  constructor(database: Database, secret: string, spool: SpoolingSink | undefined, options: LedgerOptions) {
    this.#database = database
    this.#secret = secret
    this.#spool = spool
    this.#writer = new GroupWriter(spool ?? directSink(database), options.log)
    this.#keys = new KeyCache(database.db, options.keyGraceSeconds ?? KEY_GRACE_SECONDS)
  }

  get location(): string {
    return this.#database.location
  }

  get secret(): string {
    return this.#secret
  }

  get healthy(): boolean {
    return !this.#closing && this.#writer.problem === null
  }

  status(): LedgerStatus {
    const problem = this.#closing ? 'the ledger is closed' : (this.#writer.problem ?? this.#spool?.outage ?? null)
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
    return this.#ask((database) => totalsBy(database, groupings, filter))
  }

  authenticate(secret: string): Promise<ApiKey | undefined> {
    return this.#closing ? Promise.reject(closed()) : this.#keys.find(secret)
  }

  createKey(request: KeyRequest): Promise<NewKey> {
    return this.#ask(({ db }) => createKey(db, request))
  }

  createFirstKey(request: KeyRequest): Promise<NewKey | undefined> {
    return this.#ask(async ({ db }) => {
      const key = await createFirstKey(db, request)
      // A gateway calls this as it starts. It then knows every key, should the database fail before the first call.
      await this.#keys.refresh().catch(() => {})
      return key
    })
  }

  listKeys({ tenant }: { tenant?: string | undefined } = {}): Promise<ApiKey[]> {
    return this.#ask(({ db }) => listKeys(db, tenant))
  }

  async revokeKey(id: string): Promise<ApiKey> {
    const key = await this.#ask(({ db }) => revokeKey(db, id))
    await this.#keys.forget(key.id)
    return key
  }

  close(): Promise<void> {
    this.#closing ??= this.#close()
    return this.#closing
  }

  async #close(): Promise<void> {
    await Promise.all([this.#writer.close().then(() => this.#spool?.close()), this.#roller.stop(), this.#keys.close()])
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
