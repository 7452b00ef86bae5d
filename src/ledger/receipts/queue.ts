import { type Clock, Repeater, sleep, within } from '../../clock.ts'
import { CachemeterError } from '../../errors.ts'
import { type Database, reasonOf } from '../database/database.ts'
import type { ProvisionalRow } from '../database/tables.ts'
import type { LedgerLog } from '../types.ts'
import type { Spool } from './spool.ts'
import { probeWriting, type ReceiptBatch, WriteInDoubt, writeBatch } from './write.ts'

/** Where a receipt is once its write is over. From the spool and from memory it goes on to the database by itself. */
export type ReceiptLocation = 'database' | 'spool' | 'memory'

/** The entries of one commit. */
class CommitGroup {
  readonly receipts: string[] = []
  /** The receipts of calls that have been served already, which no failure may drop. */
  readonly owed: string[] = []
  readonly provisional = new Map<string, ProvisionalRow>()
  settle: (outcome: Promise<ReceiptLocation>) => void = () => {}
  readonly written = new Promise<ReceiptLocation>((resolve) => {
    this.settle = resolve
  })

  get size(): number {
    return this.receipts.length + this.provisional.size
  }
}

const LARGEST_GROUP = 1000
/**
 * A commit costs as much CPU as twenty receipts. Waiting for many more than that would put all of a busy gateway's calls into
 * one group, and leave the event loop idle while that is written.
 */
const WORTH_A_COMMIT = 32
const MAX_GATHERING_MS = 10
const STALLED_MS = 3000
/** A write that takes PostgreSQL longer goes to the spool. */
const SLOW_MS = 1000
const RETRY_MS = 500

/** Takes final and provisional receipts to the database in groups. The spool is its overflow. */
export class ReceiptQueue {
  /** Why the database is being passed over for the spool, or null. */
  outage: string | null = null
  readonly spool: Spool | undefined
  readonly #database: Database
  readonly #clock: Clock
  readonly #log: LedgerLog | undefined
  readonly #waiting: CommitGroup[] = []
  readonly #retrier: Repeater
  readonly #awaitingBacklog: (() => void)[] = []
  /** What no disk has taken, and is tried again. */
  #retained = new CommitGroup()
  #flushing: Promise<void> | undefined
  #filled: (() => void) | undefined
  #writingSince: number | undefined
  #busy = false
  #failure: string | null = null

  constructor(database: Database, spool: Spool | undefined, clock: Clock, log: LedgerLog | undefined) {
    this.#database = database
    this.spool = spool
    this.#clock = clock
    this.#log = log
    this.#retrier = new Repeater(clock, () => this.#retry(), RETRY_MS)
    if (spool) this.#retrier.runNow()
  }

  /** Why receipts cannot be stored, or null. */
  get problem(): string | null {
    const stalled = this.#writingSince !== undefined && this.#clock.monotonic() - this.#writingSince > STALLED_MS
    return this.#failure ?? (stalled ? 'a write is taking too long' : null)
  }

  /** Whether anything waits in the spool or in memory. */
  get hasBacklog(): boolean {
    return this.#failure !== null || this.#retained.size > 0 || this.spool?.isEmpty === false
  }

  /** It rejects only where the receipt is not `owed`, and is certain never to be stored. */
  add(row: string, owed: boolean): Promise<ReceiptLocation> {
    const group = this.#openGroup()
    group.receipts.push(row)
    if (!owed) return group.written
    group.owed.push(row)
    return group.written.catch(() => 'memory')
  }

  /** Resolves once the row is on disk. A withdrawal that fails is tried again. */
  async addProvisional(row: ProvisionalRow): Promise<void> {
    const group = this.#openGroup()
    group.provisional.set(row.id, row)
    if ((await group.written) === 'memory') throw notWritable()
  }

  /** Resolves once the database has all that now waits in the spool or in memory. */
  caughtUp(): Promise<void> {
    return new Promise((resolve) => this.#awaitingBacklog.push(resolve))
  }

  /** Tries once more to deliver. What is left in the spool waits for the next start. */
  async flush(): Promise<void> {
    await this.#flushing
    const lastTry = this.#retrier.stop().then(() => this.#retry())
    await within(this.#clock, 2 * SLOW_MS, lastTry).catch(() => {})
    if (this.spool?.receipts)
      this.#log?.warn(`${this.spool.receipts} receipts wait in ${this.spool.path} for the next start`)
  }

  #openGroup(): CommitGroup {
    let group = this.#waiting.at(-1)
    if (!group || group.size >= LARGEST_GROUP) {
      group = new CommitGroup()
      this.#waiting.push(group)
    }
    if (group.size + 1 === WORTH_A_COMMIT) this.#filled?.()
    this.#flushing ??= this.#writeAll()
    return group
  }

  async #writeAll(): Promise<void> {
    do {
      await (this.#busy ? this.#gather() : sleep(this.#clock, 0))
      const group = this.#waiting.shift() as CommitGroup
      group.settle(this.#write(group))
      await group.written.catch(() => {})
      this.#busy = group.size + this.#waiting.length > 1
    } while (this.#waiting.length > 0)
    this.#flushing = undefined
  }

  /** A group stays open while more keep coming, until it is worth a commit. A lone call never waits. */
  async #gather(): Promise<void> {
    const clock = this.#clock
    const group = this.#waiting[0] as CommitGroup
    const end = clock.monotonic() + MAX_GATHERING_MS
    for (let seen = -1; group.size > seen && group.size < WORTH_A_COMMIT && clock.monotonic() < end; ) {
      seen = group.size
      await new Promise<void>((resolve) => {
        this.#filled = resolve
        // Timers run before sockets are read.
        clock.after(1, () => clock.after(0, resolve))
      })
    }
  }

  async #write(group: CommitGroup): Promise<ReceiptLocation> {
    const { receipts, provisional } = group
    const batch: ReceiptBatch = {
      receipts: `[${receipts}]`,
      count: receipts.length,
      provisional: [...provisional.values()],
    }
    // A statement that was sent to a server may commit after we have given up on it.
    const mayCommitLate = this.#database.kind === 'postgres' && this.outage === null
    this.#writingSince = this.#clock.monotonic()
    try {
      const placement = await this.#place(batch)
      this.#working()
      return placement
    } catch (cause) {
      if (this.#failure === null) this.#log?.warn(`the ledger cannot be written: ${reasonOf(cause)}`)
      this.#failure = reasonOf(cause)
      // A server that answers with an error has rolled back.
      const inDoubt = (mayCommitLate && Object(cause).severity !== 'ERROR') || cause instanceof WriteInDoubt
      this.#retained.receipts.push(...(inDoubt ? receipts : group.owed))
      for (const row of batch.provisional) if (row.receipt === '') this.#retained.provisional.set(row.id, row)
      if (inDoubt) return 'memory'
      throw notWritable(cause)
    } finally {
      this.#writingSince = undefined
    }
  }

  async #place(batch: ReceiptBatch): Promise<ReceiptLocation> {
    const { spool } = this
    if (!spool) await writeBatch(this.#database, batch)
    else if (this.outage !== null || !(await this.#inTime(writeBatch(this.#database, batch)))) {
      await spool.write(batch)
      return 'spool'
    }
    return 'database'
  }

  /** Says whether the database did this in time. If not, an outage has begun. */
  async #inTime(work: Promise<void>, ms = SLOW_MS): Promise<boolean> {
    try {
      await within(this.#clock, ms, work)
      return true
    } catch (error) {
      const reason = reasonOf(error)
      if (this.outage === null)
        this.#log?.warn(`PostgreSQL is not taking receipts (${reason}): they wait in ${this.spool?.path}`)
      this.outage = reason
      return false
    }
  }

  async #retry(): Promise<void> {
    const { spool } = this
    if (this.outage !== null && (await this.#inTime(probeWriting(this.#database)))) {
      this.outage = null
      this.#log?.info('PostgreSQL is taking receipts again')
    }
    const waiters = this.#awaitingBacklog.length
    const retained = this.#retained
    if (retained.size > 0) {
      this.#retained = new CommitGroup()
      const rows = [...retained.provisional.values()].map((row) => this.addProvisional(row))
      await Promise.allSettled([...rows, ...retained.receipts.map((row) => this.add(row, true))])
    } else if (this.#failure !== null) {
      // No call is let in during a failure, so no receipt would come to show that it is over.
      await (spool && this.outage !== null ? spool.probe() : probeWriting(this.#database))
      this.#working()
    }
    if (this.outage === null)
      await spool?.deliver((batch) => this.#inTime(writeBatch(this.#database, batch), 10 * SLOW_MS))
    if (!this.hasBacklog) for (const resolve of this.#awaitingBacklog.splice(0, waiters)) resolve()
  }

  #working(): void {
    if (this.#failure !== null) this.#log?.info('the ledger can be written again')
    this.#failure = null
  }
}

export function notWritable(cause?: unknown): CachemeterError {
  return new CachemeterError('unavailable', 'the usage log cannot be written at the moment', { cause })
}
