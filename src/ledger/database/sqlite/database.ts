import { existsSync, statSync } from 'node:fs'
import { type RawBuilder, sql } from 'kysely'
import { type Columns, type Database, type Db, IN_MEMORY } from '../database.ts'
import { noLedger } from '../migrations.ts'
import { connect, createPrivately } from './connect.ts'

export class SqliteDatabase implements Database {
  readonly kind = 'sqlite'
  readonly location: string
  readonly db: Db
  readonly reports: Db
  readonly migrations: Db
  readonly beforeInsert = sql`true`
  readonly #inode: number | undefined

  constructor(path: string, create: boolean, open: (path: string) => Db = connect) {
    this.#inode = path === IN_MEMORY ? undefined : prepareFile(path, create)
    this.location = path
    this.db = this.migrations = open(path)
    this.reports = path === IN_MEMORY ? this.db : open(path)
  }

  rowsFrom(json: string, columns: Columns): RawBuilder<unknown> {
    const values = Object.keys(columns).map((name, position) => sql.raw(`value ->> ${position} as "${name}"`))
    // Each row is parsed once: the `offset` keeps SQLite from moving `jsonb` into every column, which doubles the cost.
    const rows = sql`select jsonb(value) as value from json_each(${json}) limit -1 offset 0`
    // Without a `where`, SQLite would read a following `on conflict` as a join.
    return sql`select ${sql.join(values)} from (${rows}) where true`
  }

  amounts(column: string): RawBuilder<string | null> {
    return sql`group_concat(${sql.ref(column)})`
  }

  /** SQLite would go on writing to a file that has been deleted, and all of that would be lost. */
  checkPresent(): void {
    if (this.#inode !== undefined && statSync(this.location, { throwIfNoEntry: false })?.ino !== this.#inode) {
      throw new Error(`${this.location} has been deleted or replaced`)
    }
  }

  /** There is one writer at a time, so receipts appear in order. */
  async settledSeq(): Promise<number> {
    const last = this.db.selectFrom('cachemeter_receipts').select(({ fn }) => fn.max('seq').as('seq'))
    return (await last.executeTakeFirstOrThrow()).seq ?? 0
  }

  async hasTable(db: Db, name: string): Promise<boolean> {
    return (await sql`select 1 from sqlite_schema where name = ${name}`.execute(db)).rows.length > 0
  }

  /** Every transaction holds the write lock from its start. */
  async lockSchema(): Promise<void> {}

  async lockLeases(): Promise<void> {}

  async close(): Promise<void> {
    if (this.reports !== this.db) await this.reports.destroy()
    await this.db.destroy()
  }
}

/** Gives the file's inode. */
function prepareFile(path: string, create: boolean): number {
  if (create) createPrivately(path)
  else if (!existsSync(path)) throw noLedger(path)
  const file = statSync(path)
  if (!file.isFile()) throw new Error('it is not a file')
  return file.ino
}
