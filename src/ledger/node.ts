import { sql } from 'kysely'
import { CachemeterError } from '../errors.ts'
import type { Database, Db } from './database.ts'
import { within } from './deadline.ts'
import { directSink } from './direct-sink.ts'
import { GroupWriter } from './group-writer.ts'
import { DEAD_AFTER_MS, encodeNote, Journal, type JournalDb, newNode } from './journal.ts'
import { type Claim, type Grant, settleClaims } from './leases.ts'
import type { SpoolingSink } from './postgres/spool.ts'
import { Repeater } from './repeat.ts'
import { encodeReceipt } from './rows.ts'
import { rowsFromJson } from './sqlite/database.ts'
import type { LedgerLog, StoredReceipt } from './types.ts'

const BEAT_MS = 2000
const ANSWER_WITHIN_MS = 5000
const LEAVE_WITHIN_MS = 3000

/** A gateway's place in the ledger: its heartbeat, its open calls and its leases. It also settles those of dead nodes. */
export class LedgerNode {
  /** Rises when another node has taken this one for dead, which ends its leases. */
  epoch = 0
  /** How many nodes there are, this one included. */
  living = 1
  readonly #self = newNode()
  readonly #database: Database
  readonly #spool: SpoolingSink | undefined
  readonly #log: LedgerLog | undefined
  readonly #journal: Journal
  readonly #spooledJournal: Journal | undefined
  /** Notes, and then the notes and receipts of calls under a budget, which other nodes must see and so skip the spool. */
  readonly #notes: GroupWriter
  readonly #directNotes: GroupWriter
  readonly #directReceipts: GroupWriter | undefined
  /** Receipts that the ledger has yet to take, each with whoever waits for that. */
  readonly #late = new Map<string, () => void>()
  readonly #beater = new Repeater(() => this.#tick(), BEAT_MS)
  /** The calls that have a note in the spool, and whether each has its receipt. */
  readonly #spooledNotes = new Map<string, boolean>()
  #confirmedAt = -Infinity

  static async join(
    database: Database,
    spool: SpoolingSink | undefined,
    log: LedgerLog | undefined,
  ): Promise<LedgerNode> {
    const node = new LedgerNode(database, spool, log)
    await node.#tick().catch(() => {})
    return node
  }

  private constructor(database: Database, spool: SpoolingSink | undefined, log: LedgerLog | undefined) {
    this.#database = database
    this.#spool = spool
    this.#log = log
    const journal = new Journal(database.db as unknown as JournalDb, database.rowsFrom, this.#self)
    const spooled = spool && new Journal(spool.file, rowsFromJson, this.#self)
    this.#journal = journal
    this.#spooledJournal = spooled
    const direct = directSink(database)
    const write = async (json: string): Promise<void> => {
      database.checkPresent()
      return journal.write(json)
    }
    this.#directNotes = new GroupWriter({ write, probe: direct.probe }, spool ? undefined : log)
    this.#directReceipts = spool && new GroupWriter(direct, undefined)
    const writeOrSpool = async (json: string): Promise<void> => {
      if (await spool?.attempt(() => write(json))) return
      for (const [id] of JSON.parse(json)) if (!this.#spooledNotes.has(id)) this.#spooledNotes.set(id, false)
      await spooled?.beat()
      await spooled?.write(json)
    }
    this.#notes = spool ? new GroupWriter({ write: writeOrSpool, probe: () => spool.probe() }, log) : this.#directNotes
  }

  /** Why notes cannot be stored, or null. */
  get problem(): string | null {
    return this.#notes.problem
  }

  get outage(): boolean {
    return Boolean(this.#spool?.outage)
  }

  /** Whether it is certain that no other node has ended its leases, and the database takes receipts. */
  get inTouch(): boolean {
    return Date.now() - this.#confirmedAt < DEAD_AFTER_MS / 2 && !this.outage
  }

  /** Keeps the receipt that an open call gets if this process dies. A call's next note must wait for this one. */
  async note(receipt: StoredReceipt, keyId: string | null, budgeted: boolean): Promise<void> {
    const note = encodeNote(this.#self, receipt.id, receipt.tenant, encodeReceipt(receipt, keyId))
    await (budgeted ? this.#directly(() => this.#directNotes.add(note)) : this.#notes.add(note))
  }

  /** Stores a receipt where every node sees it at once. Undefined where `append` does just that. */
  appendDirectly(receipt: StoredReceipt, keyId: string | null): Promise<void> | undefined {
    const writer = this.#directReceipts
    return writer && this.#directly(() => writer.add(encodeReceipt(receipt, keyId)))
  }

  /** Keeps trying to store a receipt, and resolves once the ledger has it. */
  appendLater(receipt: StoredReceipt, keyId: string | null): Promise<void> {
    return new Promise((stored) => this.#late.set(encodeReceipt(receipt, keyId), stored))
  }

  /** Says that a call which had a note now has its receipt. */
  noteEnded(id: string): void {
    if (this.#spooledNotes.has(id)) this.#spooledNotes.set(id, true)
  }

  /** For a call that is to get no receipt. */
  async dropNote(id: string): Promise<void> {
    this.noteEnded(id)
    await this.#journal.drop([id])
  }

  /** Replaces this node's leases for these limits. The next call must wait for this one. */
  claim(claims: readonly Claim[]): Promise<Grant[]> {
    const database = this.#database
    return database.db.transaction().execute(async (transaction) => {
      await database.lockLeases(transaction)
      await this.#beat(transaction as unknown as JournalDb)
      const nodes = await sql<{ count: number }>`select count(*) as count from cachemeter_nodes`.execute(transaction)
      this.living = Number(nodes.rows[0]?.count)
      return settleClaims(database, transaction, { id: this.#self.id, living: this.living }, claims)
    })
  }

  /** What cannot be tidied now is left as a dead node's is. */
  async leave(): Promise<void> {
    const writers = new Set([this.#notes, this.#directNotes, this.#directReceipts])
    const leaving = async (): Promise<void> => {
      await Promise.all([this.#beater.stop(), ...[...writers].map((writer) => writer?.close())])
      await this.#tidySpool()
      await this.#spooledJournal?.leave()
      if (this.#spool?.outage) return
      await this.#tidy()
      await this.#database.db.deleteFrom('cachemeter_leases').where('node', '=', this.#self.id).execute()
      await this.#journal.leave()
    }
    await within(LEAVE_WITHIN_MS, leaving()).catch(() => {})
  }

  async #directly(write: () => Promise<void>): Promise<void> {
    try {
      await (this.#spool ? within(ANSWER_WITHIN_MS, write()) : write())
    } catch (cause) {
      throw new CachemeterError('unavailable', 'the usage log cannot be written at the moment', { cause })
    }
  }

  async #beat(transaction?: JournalDb): Promise<void> {
    const started = Date.now()
    if (!(await this.#journal.beat(transaction))) this.epoch++
    this.#confirmedAt = Math.max(this.#confirmedAt, started)
  }

  async #tick(): Promise<void> {
    const spool = this.#spool
    if (spool && this.#spooledJournal) await this.#tickSpool(spool, this.#spooledJournal).catch(() => {})
    if (spool?.outage) return
    await this.#beat()
    await this.#tidy()
    // The spool may hold the receipts that a dead node's notes only estimate.
    if (spool && spool.spooled > 0) return
    const { dead, living } = await this.#journal.survey()
    this.living = living
    for (const node of dead) {
      const endLeases = (transaction: JournalDb) =>
        (transaction as unknown as Db).deleteFrom('cachemeter_leases').where('node', '=', node.id).execute()
      this.#report(await this.#journal.recover(node, (json) => this.#database.insertReceipts(json), endLeases))
    }
  }

  async #tickSpool(spool: SpoolingSink, journal: Journal): Promise<void> {
    if (this.#spooledNotes.size > 0) await journal.beat()
    await this.#tidySpool()
    for (const node of (await journal.survey()).dead) {
      this.#report(await journal.recover(node, (json, count) => spool.write(json, count)))
    }
  }

  async #tidySpool(): Promise<void> {
    const ended = [...this.#spooledNotes].flatMap(([id, hasReceipt]) => (hasReceipt ? id : []))
    if (ended.length > 0) await this.#spooledJournal?.drop(ended)
    for (const id of ended) this.#spooledNotes.delete(id)
  }

  /** Stores the late receipts, and drops the notes of calls that have theirs. */
  async #tidy(): Promise<void> {
    const late = [...this.#late]
    if (late.length > 0) await this.#database.insertReceipts(`[${late.map(([row]) => row)}]`)
    for (const [row, stored] of late) {
      this.#late.delete(row)
      stored()
    }
    await sql`
      delete from cachemeter_open_calls where node = ${this.#self.id}
      and exists (select 1 from cachemeter_receipts where id = cachemeter_open_calls.id)`.execute(this.#database.db)
  }

  #report(notes: number): void {
    if (notes > 0) this.#log?.warn(`a gateway has died: the ${notes} calls that it had noted now have receipts`)
  }
}
