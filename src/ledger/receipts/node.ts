import { randomBytes } from 'node:crypto'
import { type SqlBool, sql } from 'kysely'
import { type Clock, Repeater, within } from '../../clock.ts'
import { UNPAID_GUARD_MS } from '../../meter/reuse-credit.ts'
import type { Database, Db } from '../database/database.ts'
import type { NodeRow, ProvisionalRow } from '../database/tables.ts'
import type { LedgerLog, StoredReceipt } from '../types.ts'
import type { LedgerHost } from './host.ts'
import type { ReceiptQueue } from './queue.ts'
import { DEAD_AFTER_MS, Recovery, retire } from './recovery.ts'
import { encodeReceipt, indexed } from './rows.ts'

const HEARTBEAT_MS = 2000
const LEAVE_WITHIN_MS = 3000

/** Whose call a provisional receipt is for. */
export interface CallIdentity {
  readonly id: string
  readonly time: number
  readonly tenant: string
  readonly keyId: string | null
}

/** A gateway's place in the ledger: its heartbeat, and the provisional receipts of its open streams. */
export class LedgerNode {
  /** Rises when another node has taken this one for dead. */
  epoch = 0
  /** How many nodes there are, this one included. */
  living = 1
  /** Hears of the calls, on any node, whose clients left an engine's work unpaid. */
  onUnpaid: ((tenant: string, model: string, at: number) => void) | undefined
  readonly id: string = randomBytes(8).toString('hex')
  readonly database: Database
  readonly clock: Clock
  readonly queue: ReceiptQueue
  readonly #row: NodeRow
  readonly #recovery: Recovery
  readonly #heart: Repeater
  /** The latest unpaid call that has been passed on, by tenant and model. */
  #unpaid = new Map<string, number>()
  #confirmedAt = -Infinity
  #version = 0

  constructor(database: Database, queue: ReceiptQueue, host: LedgerHost, log: LedgerLog | undefined) {
    this.database = database
    this.clock = host.clock
    this.queue = queue
    this.#row = { id: this.id, machine: host.machine(), pid: host.pid, beat: 0, spool: queue.spool?.path ?? null }
    this.#recovery = new Recovery(database, host, this.#row, log)
    this.#heart = new Repeater(host.clock, () => this.tick(), HEARTBEAT_MS)
  }

  /** Whether it is certain that no other node has taken this one for dead, and the database takes receipts. */
  get inTouch(): boolean {
    return this.clock.now() - this.#confirmedAt < DEAD_AFTER_MS / 2 && this.queue.outage === null
  }

  /** Stores the receipt that an open call gets if this process dies. */
  saveProvisional(call: CallIdentity, receipt: StoredReceipt): Promise<void> {
    return this.#put(call, encodeReceipt(receipt, call.keyId), null)
  }

  /** Says that a call gets no receipt, not even a recovered one. `unpaidModel` is set where an engine worked on it. */
  withdraw(call: CallIdentity, unpaidModel: string | undefined): void {
    this.#put(call, '', unpaidModel === undefined ? null : indexed(unpaidModel)).catch(() => {})
  }

  /** Runs `work` in a transaction that no other node's leases can change during, and that shows this node to be alive. */
  withLeases<T>(work: (transaction: Db) => Promise<T>): Promise<T> {
    return this.database.db.transaction().execute(async (transaction) => {
      await this.database.lockLeases(transaction)
      await this.#sendHeartbeat(transaction)
      const nodes = await sql<{ count: number }>`select count(*) as count from cachemeter_nodes`.execute(transaction)
      this.living = Number(nodes.rows[0]?.count)
      return work(transaction)
    })
  }

  async tick(): Promise<void> {
    if (this.queue.outage !== null) return
    await this.#sendHeartbeat(this.database.db)
    await this.#tidy()
    await this.#readUnpaid()
    this.living = await this.#recovery.run()
  }

  /** What cannot be tidied now is left as a dead node's is. */
  async leave(): Promise<void> {
    const leaving = async (): Promise<void> => {
      await this.#heart.stop()
      if (this.queue.hasBacklog) return
      await this.#tidy()
      await this.database.db.transaction().execute((transaction) => retire(transaction, { id: this.id }, undefined))
    }
    await within(this.clock, LEAVE_WITHIN_MS, leaving()).catch(() => {})
  }

  #put({ id, time, tenant, keyId }: CallIdentity, receipt: string, model: string | null): Promise<void> {
    this.#version = Math.max(this.#version + 1, this.clock.now())
    const names = { tenant: indexed(tenant), key_id: indexed(keyId ?? ''), unpaid_model: model }
    const row: ProvisionalRow = { id, node: this.id, time, version: this.#version, receipt, ...names }
    return this.queue.addProvisional(row)
  }

  async #sendHeartbeat(db: Db): Promise<void> {
    const started = this.clock.now()
    const { beat } = await db
      .insertInto('cachemeter_nodes')
      .values(this.#row)
      .onConflict((known) => known.column('id').doUpdateSet((row) => ({ beat: row('cachemeter_nodes.beat', '+', 1) })))
      .returning('beat')
      .executeTakeFirstOrThrow()
    // Only a new row starts at 0.
    if (beat === 0) {
      this.epoch++
      await db.updateTable('cachemeter_leases').set({ expires: null }).where('node', '=', this.id).execute()
    }
    this.#confirmedAt = Math.max(this.#confirmedAt, started)
  }

  /** Drops the provisional receipts of calls that have their final one, and withdrawals that have served their time. */
  async #tidy(): Promise<void> {
    const isFinal = sql<SqlBool>`exists (
      select 1 from cachemeter_receipts where id = cachemeter_open_calls.id and status <> 'recovered')`
    await sql`
      delete from cachemeter_open_calls
      where (node = ${this.id} and ${isFinal}) or (receipt = '' and version < ${this.clock.now() - UNPAID_GUARD_MS})`.execute(
      this.database.db,
    )
  }

  async #readUnpaid(): Promise<void> {
    const { rows } = await sql<{ tenant: string; model: string; at: number }>`
      select tenant, unpaid_model as model, max(version) as at from cachemeter_open_calls
      where unpaid_model is not null group by tenant, unpaid_model`.execute(this.database.db)
    const known = this.#unpaid
    this.#unpaid = new Map()
    for (const { tenant, model, at } of rows) {
      const name = JSON.stringify([tenant, model])
      if (known.get(name) !== at) this.onUnpaid?.(tenant, model, at)
      this.#unpaid.set(name, at)
    }
  }
}
