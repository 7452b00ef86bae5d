import { setImmediate as nextTurn, setTimeout as sleep } from 'node:timers/promises'
import { CachemeterError, messageOf } from '../errors.ts'
import { Repeater } from './repeat.ts'
import type { LedgerLog } from './types.ts'

/** Where groups of encoded receipts go. */
export interface Sink {
  /** Resolves once the group is durable. `json` is an array of `count` rows. */
  write(json: string, count: number): Promise<void>
  /** Resolves if a write would succeed. */
  probe(): Promise<void>
}

interface Group {
  readonly rows: string[]
  readonly written: Promise<void>
  /** Resolves when it is worth a commit. */
  readonly filled: Promise<void>
  settle(outcome: Promise<void>): void
  fill(): void
}

const LARGEST_GROUP = 1000
/**
 * A commit costs as much CPU as twenty receipts. Waiting for many more than that would put all of a busy gateway's calls into
 * one group, and leave the event loop idle while that is written.
 */
const WORTH_A_COMMIT = 32
const MAX_GATHERING_MS = 10
const STALLED_MS = 3000
const PROBE_MS = 500

/** Gathers receipts while the last group is being written, and keeps track of whether writing works. */
export class GroupWriter {
  readonly #sink: Sink
  readonly #log: LedgerLog | undefined
  readonly #waiting: Group[] = []
  readonly #prober = new Repeater(() => this.#probe(), PROBE_MS)
  #flushing: Promise<void> | undefined
  #writingSince: number | undefined
  #busy = false
  #failure: string | null = null

  constructor(sink: Sink, log: LedgerLog | undefined) {
    this.#sink = sink
    this.#log = log
  }

  /** Why receipts cannot be stored, or null. */
  get problem(): string | null {
    const stalled = this.#writingSince !== undefined && performance.now() - this.#writingSince > STALLED_MS
    return this.#failure ?? (stalled ? 'a write is taking too long' : null)
  }

  add(row: string): Promise<void> {
    let group = this.#waiting.at(-1)
    if (!group || group.rows.length === LARGEST_GROUP) {
      group = newGroup()
      this.#waiting.push(group)
    }
    if (group.rows.push(row) === WORTH_A_COMMIT) group.fill()
    this.#flushing ??= this.#flush()
    return group.written
  }

  async close(): Promise<void> {
    await Promise.all([this.#flushing, this.#prober.stop()])
  }

  async #flush(): Promise<void> {
    do {
      await (this.#busy ? this.#gather() : nextTurn())
      const group = this.#waiting.shift() as Group
      const writing = this.#write(group.rows)
      group.settle(writing)
      await writing.catch(() => {})
    } while (this.#waiting.length > 0)
    this.#flushing = undefined
  }

  /** A group stays open while more keep coming, until it is worth a commit. A lone call never waits. */
  async #gather(): Promise<void> {
    const { rows, filled } = this.#waiting[0] as Group
    const end = performance.now() + MAX_GATHERING_MS
    for (let seen = 0; rows.length > seen && rows.length < WORTH_A_COMMIT && performance.now() < end; ) {
      seen = rows.length
      // Timers run before sockets are read.
      await Promise.race([filled, sleep(1).then(() => nextTurn())])
    }
  }

  async #write(rows: readonly string[]): Promise<void> {
    this.#writingSince = performance.now()
    try {
      await this.#sink.write(`[${rows.join(',')}]`, rows.length)
      this.#recovered()
    } catch (cause) {
      const isNew = this.#failure === null
      this.#failure = messageOf(cause)
      if (isNew) this.#log?.warn(`the ledger cannot be written: ${this.#failure}`)
      throw new CachemeterError('unavailable', 'the usage log cannot be written at the moment', { cause })
    } finally {
      this.#writingSince = undefined
      this.#busy = rows.length + this.#waiting.length > 1
    }
  }

  /** No call is let in during a failure, so no receipt would come to show that it is over. */
  async #probe(): Promise<void> {
    if (this.#failure === null) return
    await this.#sink.probe()
    this.#recovered()
  }

  #recovered(): void {
    if (this.#failure !== null) this.#log?.info('the ledger can be written again')
    this.#failure = null
  }
}

function newGroup(): Group {
  let settle: Group['settle'] = () => {}
  const written = new Promise<void>((resolve) => {
    settle = resolve
  })
  let fill: Group['fill'] = () => {}
  const filled = new Promise<void>((resolve) => {
    fill = resolve
  })
  return { rows: [], written, filled, settle, fill }
}
