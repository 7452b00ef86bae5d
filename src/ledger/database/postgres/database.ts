import { type RawBuilder, sql } from 'kysely'
import type Pg from 'pg'
import type { Columns, Database, Db } from '../database.ts'
import { connect } from './pool.ts'

const TYPES = { text: 'text', integer: 'bigint', amount: 'numeric' } as const
/** Advisory locks: "cmtr" in ASCII, and a number. */
const SCHEMA_LOCK = sql.raw('1668117618, 1')
const INSERT_LOCK = sql.raw('1668117618, 2')
const LEASE_LOCK = sql.raw('1668117618, 3')
const QUERY_MS = 10_000
const REPORT_MS = 60_000
const MIGRATION_MS = 86_400_000

export class PostgresDatabase implements Database {
  readonly kind = 'postgres'
  readonly location: string
  readonly db: Db
  readonly reports: Db
  readonly migrations: Db
  /** It is tested before the first row takes its `seq`. */
  readonly beforeInsert = sql`(select pg_advisory_xact_lock_shared(${INSERT_LOCK})::text) is not null`

  constructor(pg: typeof Pg, url: string, location: string) {
    this.location = location
    this.db = connect(pg, url, 4, QUERY_MS)
    this.reports = connect(pg, url, 4, REPORT_MS)
    this.migrations = connect(pg, url, 1, MIGRATION_MS)
  }

  rowsFrom(json: string, columns: Columns): RawBuilder<unknown> {
    const values = Object.entries(columns).map(([name, type], at) =>
      sql.raw(`(value ->> ${at})::${TYPES[type]} as "${name}"`),
    )
    return sql`select ${sql.join(values)} from jsonb_array_elements(${json}::jsonb)`
  }

  amounts(column: string): RawBuilder<string | null> {
    return sql`sum(${sql.ref(column)})`
  }

  /**
   * Nodes commit out of order, so a lower `seq` may still be on its way. Each insert shares a lock, and once that lock
   * has been ours alone, none is. Inserts queue behind it, so the wait is short and the lock goes with its statement.
   */
  async settledSeq(): Promise<number> {
    const last = this.db.selectFrom('cachemeter_receipts').select(({ fn }) => fn.max('seq').as('seq'))
    const { seq } = await last.executeTakeFirstOrThrow()
    await sql`do $$ begin set local lock_timeout = 250; perform pg_advisory_xact_lock(${INSERT_LOCK}); end $$`.execute(
      this.db,
    )
    return seq ?? 0
  }

  checkPresent(): void {}

  async hasTable(db: Db, name: string): Promise<boolean> {
    const found = sql`select 1 from pg_tables where tablename = ${name} and schemaname = any (current_schemas(false))`
    return (await found.execute(db)).rows.length > 0
  }

  async lockSchema(transaction: Db): Promise<void> {
    await sql`select pg_advisory_xact_lock(${SCHEMA_LOCK})`.execute(transaction)
  }

  async lockLeases(transaction: Db): Promise<void> {
    await sql`select pg_advisory_xact_lock(${LEASE_LOCK})`.execute(transaction)
  }

  async close(): Promise<void> {
    await Promise.all([this.db.destroy(), this.reports.destroy(), this.migrations.destroy()])
  }
}
