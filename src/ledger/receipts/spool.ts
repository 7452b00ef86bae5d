import { type Generated, type Kysely, sql } from 'kysely'
import type { ReceiptBatch } from './write.ts'

/** A table's name carries the version of the rows in it, so that a later release can tell them from its own. */
export interface SpoolTables {
  groups_v1: { seq: Generated<number>; count: number; json: string }
  provisional_v1: { seq: Generated<number>; id: string; json: string }
}

const GROUPS_AT_ONCE = 200
const ROWS_AT_ONCE = 2000

/**
 * A local SQLite file, where receipts wait while PostgreSQL is down or slow. A row leaves it only after PostgreSQL has
 * it, and a repeat changes nothing there: so a crash at any point loses none and doubles none, and processes may share it.
 */
export class Spool {
  readonly path: string
  /** The final receipts in the file, as last counted. */
  receipts = 0
  /** As far as this process knows. */
  isEmpty = false
  readonly #file: Kysely<SpoolTables>
  #writes = 0

  static async open(file: Kysely<SpoolTables>, path: string): Promise<Spool> {
    const spool = new Spool(file, path)
    try {
      await file.transaction().execute(createTables)
      await spool.#count()
      return spool
    } catch (error) {
      await file.destroy()
      throw error
    }
  }

  private constructor(file: Kysely<SpoolTables>, path: string) {
    this.#file = file
    this.path = path
  }

  async write({ receipts: json, count, provisional }: ReceiptBatch): Promise<void> {
    const rows = provisional.map((row) => ({ id: row.id, json: JSON.stringify(row) }))
    if (rows.length > 0) await this.#file.replaceInto('provisional_v1').values(rows).execute()
    if (count > 0) await this.#file.insertInto('groups_v1').values({ count, json }).execute()
    this.#writes++
    this.receipts += count
    this.isEmpty = false
  }

  /** Resolves if a write would succeed. */
  async probe(): Promise<void> {
    await this.#file.insertInto('groups_v1').values({ count: 0, json: '[]' }).execute()
  }

  /** Hands all that it holds to `send`, final receipts first, until that gives false. */
  async deliver(send: (batch: ReceiptBatch) => Promise<boolean>): Promise<void> {
    for (let next = await this.#next(); next && (await send(next.batch)); next = await this.#next()) {
      await this.#file.deleteFrom(next.table).where('seq', '<=', next.last).execute()
      this.receipts = Math.max(0, this.receipts - next.batch.count)
    }
  }

  close(): Promise<void> {
    return this.#file.destroy()
  }

  async #next(): Promise<{ batch: ReceiptBatch; table: keyof SpoolTables; last: number } | undefined> {
    if (!(await this.#count())) return undefined
    const oldest = this.#file.selectFrom('groups_v1').orderBy('seq')
    let [count, last] = [0, 0]
    for (const group of await oldest.select(['seq', 'count']).limit(GROUPS_AT_ONCE).execute()) {
      if (count >= ROWS_AT_ONCE) break
      count += group.count
      last = group.seq
    }
    if (last > 0) {
      const groups = await oldest.select('json').where('seq', '<=', last).where('count', '>', 0).execute()
      const receipts = `[${groups.map(({ json }) => json.slice(1, -1))}]`
      return { batch: { receipts, count, provisional: [] }, table: 'groups_v1', last }
    }
    const rows = await this.#file.selectFrom('provisional_v1').selectAll().orderBy('seq').limit(ROWS_AT_ONCE).execute()
    const batch = { receipts: '[]', count: 0, provisional: rows.map(({ json }) => JSON.parse(json)) }
    return { batch, table: 'provisional_v1', last: rows.at(-1)?.seq ?? 0 }
  }

  /** Says whether the file holds anything. */
  async #count(): Promise<boolean> {
    const writes = this.#writes
    const { rows } = await sql<{ receipts: number | null; provisional: number }>`
      select sum(count) as receipts, exists (select 1 from provisional_v1) as provisional from groups_v1`.execute(
      this.#file,
    )
    const { receipts = null, provisional = 0 } = rows[0] ?? {}
    this.receipts = receipts ?? 0
    this.isEmpty = receipts === null && provisional === 0 && writes === this.#writes
    return !this.isEmpty
  }
}

async function createTables(file: Kysely<SpoolTables>): Promise<void> {
  const seq = sql`seq integer primary key autoincrement`
  await sql`create table if not exists groups_v1 (${seq}, count integer not null, json text not null)`.execute(file)
  await sql`create table if not exists provisional_v1 (${seq}, id text not null unique, json text not null)`.execute(
    file,
  )
  // The spool of schema 3 kept provisional receipts in a copy of the ledger's table.
  if ((await sql`select 1 from sqlite_schema where name = 'cachemeter_open_calls'`.execute(file)).rows.length === 0)
    return
  await sql`
    replace into provisional_v1 (id, json)
    select id, json_object('id', id, 'node', node, 'tenant', tenant, 'key_id', receipt ->> 3, 'time', receipt ->> 1,
      'version', 1, 'receipt', receipt) from cachemeter_open_calls`.execute(file)
  await sql`delete from cachemeter_open_calls`.execute(file)
}
