import type { Generated, Kysely } from 'kysely'
import { type Database, reasonOf } from '../database.ts'
import { within } from '../deadline.ts'
import { directSink } from '../direct-sink.ts'
import type { Sink } from '../group-writer.ts'
import type { JournalDb } from '../journal.ts'
import { createJournal } from '../migrations.ts'
import { Repeater } from '../repeat.ts'
import { connect, createPrivately } from '../sqlite/connect.ts'
import type { LedgerLog } from '../types.ts'

/** The table's name carries the version of the rows in it, so that a later release can tell them from its own. */
interface SpoolTables {
  groups_v1: { seq: Generated<number>; count: number; json: string }
}

const SLOW_MS = 1000
const DELIVER_MS = 500
const GROUPS_AT_ONCE = 200
const RECEIPTS_AT_ONCE = 2000

/**
 * Writes to PostgreSQL, or to a local SQLite file while PostgreSQL is down or slow. A group leaves the file only after
 * PostgreSQL has it, and PostgreSQL ignores an id that it knows: so a crash at any point loses none and doubles none.
 * For the same reason, processes may share a file.
 */
export class SpoolingSink implements Sink {
  /** Receipts in the file, as last counted. */
  spooled = 0
  /** Why PostgreSQL is being passed over, or null. */
  outage: string | null = null
  readonly #direct: Sink
  readonly #file: Kysely<SpoolTables>
  readonly #log: LedgerLog | undefined
  readonly #path: string
  readonly #courier: Repeater

  static async open(database: Database, path: string, log: LedgerLog | undefined): Promise<SpoolingSink> {
    createPrivately(path)
    const file = connect<SpoolTables>(path)
    try {
      await file.schema
        .createTable('groups_v1')
        .ifNotExists()
        .addColumn('seq', 'integer', (column) => column.primaryKey().autoIncrement())
        .addColumn('count', 'integer', (column) => column.notNull())
        .addColumn('json', 'text', (column) => column.notNull())
        .execute()
      await createJournal(file)
      const sink = new SpoolingSink(directSink(database), file, path, log)
      await sink.#count()
      sink.#courier.runNow()
      return sink
    } catch (error) {
      await file.destroy()
      throw error
    }
  }

  private constructor(direct: Sink, file: Kysely<SpoolTables>, path: string, log: LedgerLog | undefined) {
    this.#direct = direct
    this.#file = file
    this.#path = path
    this.#log = log
    this.#courier = new Repeater(() => this.#deliver(), DELIVER_MS)
  }

  /** The file, for the notes of calls that are open during an outage. */
  get file(): JournalDb {
    return this.#file as unknown as JournalDb
  }

  /** Says whether PostgreSQL took a write in time. If not, it may have arrived all the same. */
  async attempt(write: () => Promise<void>): Promise<boolean> {
    if (this.outage !== null) return false
    return this.#watched(within(SLOW_MS, write())).then(
      () => true,
      () => false,
    )
  }

  async write(json: string, count: number): Promise<void> {
    if (await this.attempt(() => this.#direct.write(json, count))) return
    await this.#file.insertInto('groups_v1').values({ count, json }).execute()
    this.spooled += count
  }

  async probe(): Promise<void> {
    if (this.outage !== null) await this.#file.insertInto('groups_v1').values({ count: 0, json: '[]' }).execute()
  }

  /** Tries once more to deliver. What is left waits for the next start. */
  async close(): Promise<void> {
    await within(
      2 * SLOW_MS,
      this.#courier.stop().then(() => this.#deliver()),
    ).catch(() => {})
    if (this.spooled > 0) this.#log?.warn(`${this.spooled} receipts wait in ${this.#path} for the next start`)
    await this.#file.destroy()
  }

  /** Waits for PostgreSQL, and notes an outage if it fails. A fault of the file itself is no outage. */
  async #watched(work: Promise<void>): Promise<void> {
    try {
      await work
    } catch (error) {
      const reason = reasonOf(error)
      if (this.outage === null)
        this.#log?.warn(`PostgreSQL is not taking receipts (${reason}): they wait in ${this.#path}`)
      this.outage = reason
      throw error
    }
  }

  async #deliver(): Promise<void> {
    if (this.outage !== null) {
      await this.#watched(within(SLOW_MS, this.#direct.probe()))
      this.outage = null
      this.#log?.info('PostgreSQL is taking receipts again')
    }
    while (await this.#deliverSome()) {}
    await this.#count()
  }

  async #deliverSome(): Promise<boolean> {
    const oldest = this.#file.selectFrom('groups_v1').orderBy('seq')
    let count = 0
    let last: number | undefined
    for (const group of await oldest.select(['seq', 'count']).limit(GROUPS_AT_ONCE).execute()) {
      if (count >= RECEIPTS_AT_ONCE) break
      count += group.count
      last = group.seq
    }
    if (last === undefined) return false
    const groups = await oldest.select('json').where('seq', '<=', last).where('count', '>', 0).execute()
    await this.#watched(this.#direct.write(`[${groups.map(({ json }) => json.slice(1, -1))}]`, count))
    await this.#file.deleteFrom('groups_v1').where('seq', '<=', last).execute()
    this.spooled = Math.max(0, this.spooled - count)
    return true
  }

  async #count(): Promise<void> {
    const sum = this.#file.selectFrom('groups_v1').select(({ fn }) => fn.sum('count').as('count'))
    this.spooled = Number((await sum.executeTakeFirstOrThrow()).count)
  }
}
