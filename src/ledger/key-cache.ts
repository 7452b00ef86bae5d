import { CachemeterError } from '../errors.ts'
import type { Db } from './database.ts'
import { within } from './deadline.ts'
import { hashOf, keyOf, SECRET_PREFIX } from './keys.ts'
import { Repeater } from './repeat.ts'
import type { ApiKey } from './types.ts'

const POLL_MS = 1000
const ANSWER_WITHIN_MS = 3000
/** Longer than this without a poll, the process has been asleep, and a key is checked before it is trusted. */
const ASLEEP_MS = 3 * POLL_MS

/** Every live key, in memory. One small query a second brings the changes. */
export class KeyCache {
  readonly #db: Db
  readonly #graceMs: number
  readonly #byHash = new Map<string, Readonly<ApiKey>>()
  #revision = 0
  #confirmedAt = -Infinity
  #reachable = true
  #poller: Repeater | undefined
  #reading: Promise<unknown> = Promise.resolve()
  #next: Promise<void> | undefined

  constructor(db: Db, graceSeconds: number) {
    this.#db = db
    this.#graceMs = Math.max(graceSeconds * 1000, ASLEEP_MS)
  }

  async find(secret: string): Promise<ApiKey | undefined> {
    if (!secret.startsWith(SECRET_PREFIX)) return undefined
    const hash = hashOf(secret)
    const known = this.#trusted(hash)
    if (known) return known
    try {
      // The key may have been made a moment ago, elsewhere.
      await within(ANSWER_WITHIN_MS, this.refresh())
      return this.#byHash.get(hash)
    } catch (cause) {
      this.#reachable = false
      const remembered = this.#trusted(hash)
      if (remembered) return remembered
      throw new CachemeterError('unavailable', 'the key cannot be checked at the moment', { cause })
    }
  }

  /** Reads the changes made before this call. Callers share one query, so a flood of wrong keys is one query at a time. */
  refresh(): Promise<void> {
    this.#poller ??= new Repeater(() => this.#poll(), POLL_MS)
    this.#next ??= this.#reading.then(() => {
      this.#next = undefined
      const reading = this.#read()
      this.#reading = reading.catch(() => {
        this.#reachable = false
        // The database may come back from a backup or a replica, with revisions that start lower.
        this.#revision = 0
      })
      return reading
    })
    return this.#next
  }

  /** For a key revoked through this very ledger, which stops at once. */
  async forget(id: string): Promise<void> {
    await this.#reading
    for (const [hash, key] of this.#byHash) if (key.id === id) this.#byHash.delete(hash)
  }

  async close(): Promise<void> {
    await this.#poller?.stop()
  }

  /** Notices a silent database before any call has to wait for it. */
  async #poll(): Promise<void> {
    await within(POLL_MS, this.refresh()).catch(() => {
      this.#reachable = false
    })
  }

  #trusted(hash: string): ApiKey | undefined {
    const age = Date.now() - this.#confirmedAt
    return age <= (this.#reachable ? ASLEEP_MS : this.#graceMs) ? this.#byHash.get(hash) : undefined
  }

  async #read(): Promise<void> {
    const rows = await this.#db
      .selectFrom('cachemeter_keys')
      .selectAll()
      .where('revision', '>', this.#revision)
      .execute()
    if (this.#revision === 0) this.#byHash.clear()
    for (const row of rows) {
      if (row.revoked === null) this.#byHash.set(row.hash, Object.freeze(keyOf(row)))
      else this.#byHash.delete(row.hash)
      this.#revision = Math.max(this.#revision, row.revision)
    }
    this.#confirmedAt = Date.now()
    this.#reachable = true
  }
}
