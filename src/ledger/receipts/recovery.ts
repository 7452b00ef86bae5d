import { sql } from 'kysely'
import type { Database, Db } from '../database/database.ts'
import type { NodeRow } from '../database/tables.ts'
import type { LedgerLog } from '../types.ts'
import type { LedgerHost } from './host.ts'
import { asRecovered } from './rows.ts'
import { writeBatch, writeReceipts } from './write.ts'

/** A node whose process cannot be looked for is dead after this long without a heartbeat. */
export const DEAD_AFTER_MS = 12_000
/** A silent node may only be paused, or have receipts in its spool. Its part of each budget is kept for them this long. */
export const BUDGET_GRACE_MS: number = 15 * 60_000
const RECOVERED_AT_ONCE = 1000

/** Finds the nodes that have died, bills their open streams and ends their leases. Nodes may race at it, or die halfway. */
export class Recovery {
  readonly #database: Database
  readonly #host: LedgerHost
  readonly #self: NodeRow
  readonly #log: LedgerLog | undefined
  /** Each other node's heartbeat, and since when it has stood still by this node's clock. */
  #seen = new Map<string, { beat: number; since: number }>()
  #lookedAt = -Infinity

  constructor(database: Database, host: LedgerHost, self: NodeRow, log: LedgerLog | undefined) {
    this.#database = database
    this.#host = host
    this.#self = self
    this.#log = log
  }

  /** Gives the number of nodes that live. */
  async run(): Promise<number> {
    const { rows } = await sql<NodeRow>`
      select id, machine, pid, beat, spool from cachemeter_nodes union
      select node, '', 0, -1, null from cachemeter_open_calls
      where receipt <> '' and node not in (select id from cachemeter_nodes)`.execute(this.#database.db)
    const now = this.#host.clock.monotonic()
    // While this node could not look, the others may not have been able to write.
    const earlier = now - this.#lookedAt < DEAD_AFTER_MS / 2 ? this.#seen : undefined
    this.#lookedAt = now
    this.#seen = new Map()
    let living = 1
    for (const node of rows.filter(({ id }) => id !== this.#self.id)) {
      const { id, beat, machine, pid } = node
      const since = earlier?.get(id)?.beat === beat ? (earlier.get(id)?.since as number) : now
      this.#seen.set(id, { beat, since })
      const exited = machine === this.#self.machine && this.#host.hasExited(pid)
      if (exited || now - since > DEAD_AFTER_MS) await this.#recover(node, exited && (await this.#deliverSpool(node)))
      else living++
    }
    return living
  }

  /** Says whether all that the node had spooled is now in the database. */
  async #deliverSpool({ spool: path }: NodeRow): Promise<boolean> {
    if (path === null) return true
    const spool = await this.#host.openSpool(path, false).catch(() => undefined)
    try {
      await spool?.deliver((batch) => writeBatch(this.#database, batch).then(() => true))
    } finally {
      await spool?.close()
    }
    return spool !== undefined
  }

  /** `complete` says that no receipt of this node can arrive any more. */
  async #recover(node: NodeRow, complete: boolean): Promise<void> {
    const { db } = this.#database
    let streams = 0
    for (let last = RECOVERED_AT_ONCE; last === RECOVERED_AT_ONCE; streams += last) {
      last = await db.transaction().execute((transaction) => this.#billStreams(transaction, node.id))
    }
    const budgetsEnd = complete ? undefined : this.#host.clock.now() + BUDGET_GRACE_MS
    await db.transaction().execute((transaction) => retire(transaction, node, budgetsEnd))
    if (streams > 0) this.#log?.warn(`a gateway has died: its ${streams} open streams now have receipts`)
  }

  async #billStreams(transaction: Db, node: string): Promise<number> {
    const { rows } = await sql<{ receipt: string }>`
      delete from cachemeter_open_calls where receipt <> '' and id in (
        select id from cachemeter_open_calls where node = ${node} and receipt <> '' limit ${RECOVERED_AT_ONCE}
      ) returning receipt`.execute(transaction)
    const json = JSON.stringify(rows.map(({ receipt }) => asRecovered(JSON.parse(receipt))))
    if (rows.length > 0) await writeReceipts(this.#database, transaction, json, rows.length)
    return rows.length
  }
}

/** Removes a node, unless its heartbeat has moved on from `beat`. Its leases end now, or those of budgets at `budgetsEnd`. */
export async function retire(
  transaction: Db,
  { id, beat }: { id: string; beat?: number },
  budgetsEnd: number | undefined,
): Promise<void> {
  const node = transaction.deleteFrom('cachemeter_nodes').where('id', '=', id)
  const { numDeletedRows } = await (beat === undefined ? node : node.where('beat', '=', beat)).executeTakeFirst()
  if (numDeletedRows === 0n) return
  const leases = transaction.deleteFrom('cachemeter_leases').where('node', '=', id)
  await (budgetsEnd === undefined ? leases : leases.where('quota', 'not like', 'budget %')).execute()
  if (budgetsEnd === undefined) return
  await transaction.updateTable('cachemeter_leases').set({ expires: budgetsEnd }).where('node', '=', id).execute()
}
