import { randomBytes } from 'node:crypto'
import { readFileSync, readlinkSync } from 'node:fs'
import { hostname, networkInterfaces } from 'node:os'
import { type Kysely, sql } from 'kysely'
import type { Columns, Database } from './database.ts'
import { indexed } from './rows.ts'
import type { JournalTables, NodeRow } from './tables.ts'

export type JournalDb = Kysely<JournalTables>

/** A node whose process cannot be looked for is dead after this long without a beat. */
export const DEAD_AFTER_MS = 12_000
const NOTE_COLUMNS: Columns = { id: 'text', node: 'text', tenant: 'text', receipt: 'text' }

/** Equal only where process ids mean the same. Containers share a kernel, and may share a host name. */
function machineName(): string {
  try {
    return `${hostname()} ${readFileSync('/proc/sys/kernel/random/boot_id', 'utf8').trim()} ${readlinkSync('/proc/self/ns/pid')}`
  } catch {
    return `${hostname()} ${Object.values(networkInterfaces())
      .flatMap((addresses) => addresses?.[0]?.mac ?? [])
      .sort()}`
  }
}

export function newNode(): NodeRow {
  return { id: randomBytes(8).toString('hex'), machine: machineName(), pid: process.pid, beat: 0 }
}

function hasExited(pid: number): boolean {
  try {
    process.kill(pid, 0)
    return false
  } catch (error) {
    return (error as NodeJS.ErrnoException).code === 'ESRCH'
  }
}

/** The running nodes and the notes of their open calls, in the ledger or in a spool. */
export class Journal {
  readonly #db: JournalDb
  readonly #rowsFrom: Database['rowsFrom']
  readonly #self: NodeRow
  /** Each other node's beat, and since when it has stood still by this node's clock. */
  #seen = new Map<string, { beat: number; since: number }>()
  #lookedAt = 0

  constructor(db: JournalDb, rowsFrom: Database['rowsFrom'], self: NodeRow) {
    this.#db = db
    this.#rowsFrom = rowsFrom
    this.#self = self
  }

  /** Says whether this node was listed. If not, another has taken it for dead. */
  async beat(db: JournalDb = this.#db): Promise<boolean> {
    const { beat } = await db
      .insertInto('cachemeter_nodes')
      .values(this.#self)
      .onConflict((conflict) =>
        conflict.column('id').doUpdateSet((row) => ({ beat: row('cachemeter_nodes.beat', '+', 1) })),
      )
      .returning('beat')
      .executeTakeFirstOrThrow()
    return beat > 0
  }

  /** `json` is an array of what `encodeNote` gives, with no call twice. */
  async write(json: string): Promise<void> {
    await sql`
      insert into cachemeter_open_calls (id, node, tenant, receipt) ${this.#rowsFrom(json, NOTE_COLUMNS)}
      on conflict (id) do update set receipt = excluded.receipt`.execute(this.#db)
  }

  /** Drops the notes of these calls. */
  async drop(ids: readonly string[]): Promise<void> {
    const listed = this.#rowsFrom(JSON.stringify(ids.map((id) => [id])), { id: 'text' })
    await sql`delete from cachemeter_open_calls where id in (${listed})`.execute(this.#db)
  }

  /** The nodes that have died, and how many live. No clock but this node's own is trusted. */
  async survey(): Promise<{ dead: NodeRow[]; living: number }> {
    const { rows } = await sql<NodeRow>`
      select id, machine, pid, beat from cachemeter_nodes union
      select node, '', 0, -1 from cachemeter_open_calls where node not in (select id from cachemeter_nodes)`.execute(
      this.#db,
    )
    const now = performance.now()
    // While this node could not look, the others may not have been able to write.
    const earlier = now - this.#lookedAt < DEAD_AFTER_MS / 2 ? this.#seen : undefined
    this.#lookedAt = now
    this.#seen = new Map()
    const dead = rows.filter(({ id, machine, pid, beat }) => {
      if (id === this.#self.id) return false
      const since = earlier?.get(id)?.beat === beat ? (earlier.get(id)?.since as number) : now
      this.#seen.set(id, { beat, since })
      return now - since > DEAD_AFTER_MS || (machine === this.#self.machine && hasExited(pid))
    })
    return { dead, living: Math.max(1, rows.length - dead.length) }
  }

  /**
   * Stores a dead node's notes as receipts, strikes it off, and counts them. A receipt's id is stored once, so nodes may
   * race, or die halfway. `alongWith` runs in the transaction that strikes it off.
   */
  async recover(
    { id, beat }: NodeRow,
    store: (json: string, count: number) => Promise<void>,
    alongWith?: (transaction: JournalDb) => Promise<unknown>,
  ): Promise<number> {
    const notes = await this.#db
      .selectFrom('cachemeter_open_calls')
      .select(['id', 'receipt'])
      .where('node', '=', id)
      .execute()
    if (notes.length > 0) {
      await store(`[${notes.map(({ receipt }) => receipt)}]`, notes.length)
      await this.drop(notes.map((note) => note.id))
    }
    await this.#db.transaction().execute(async (transaction) => {
      const struck = transaction.deleteFrom('cachemeter_nodes').where('id', '=', id).where('beat', '=', beat)
      if ((await struck.executeTakeFirst()).numDeletedRows > 0n) await alongWith?.(transaction)
    })
    return notes.length
  }

  async leave(): Promise<void> {
    await this.#db.deleteFrom('cachemeter_nodes').where('id', '=', this.#self.id).execute()
  }
}

export function encodeNote(node: NodeRow, id: string, tenant: string, receipt: string): string {
  return JSON.stringify([id, node.id, indexed(tenant), receipt])
}
