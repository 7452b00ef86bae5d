import { batched, type Clock, Repeater, within } from '../../clock.ts'
import { CachemeterError } from '../../errors.ts'
import type { Db } from '../database/database.ts'
import type { ApiKey, Tenant } from '../types.ts'
import { hashOf, keyOf, SECRET_PREFIX } from './keys.ts'
import { tenantOf } from './tenant-rows.ts'

const POLL_MS = 1000
const ANSWER_WITHIN_MS = 3000
/** Longer than this without a poll, the process has been asleep, and a key is checked before it is trusted. */
export const ASLEEP_MS: number = 3 * POLL_MS

/** Every live key and every tenant's limits, in memory. One small query a second says whether there are changes. */
export class KeyCache {
  onErased: ((tenant: string) => void) | undefined
  readonly #clock: Clock
  readonly #db: Db
  readonly #graceMs: number
  readonly #byHash = new Map<string, Readonly<ApiKey>>()
  readonly #tenants = new Map<string, Readonly<Tenant> & { erased: number | null }>()
  #revision = 0
  #confirmedAt = -Infinity
  #reachable = true
  #poller: Repeater | undefined
  readonly #sharedRead = batched(() =>
    this.#read().catch((error) => {
      this.#reachable = false
      // The database may come back from a backup or a replica, with revisions that start lower.
      this.#revision = 0
      throw error
    }),
  )

  constructor(db: Db, clock: Clock, graceSeconds: number) {
    this.#clock = clock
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
      await within(this.#clock, ANSWER_WITHIN_MS, this.refresh())
      return this.#byHash.get(hash)
    } catch (cause) {
      this.#reachable = false
      const remembered = this.#trusted(hash)
      if (remembered) return remembered
      throw new CachemeterError('unavailable', 'the key cannot be checked at the moment', { cause })
    }
  }

  tenant(name: string): Readonly<Tenant> | undefined {
    return this.#tenants.get(name)
  }

  /** Reads the changes made before this call. Callers share one query, so a flood of wrong keys is one query at a time. */
  refresh(): Promise<void> {
    this.#poller ??= new Repeater(this.#clock, () => this.#poll(), POLL_MS)
    return this.#sharedRead()
  }

  /** For a key revoked through this very ledger, which stops at once. */
  async forget(id: string): Promise<void> {
    if (this.#poller) await this.refresh().catch(() => {})
    for (const [hash, key] of this.#byHash) if (key.id === id) this.#byHash.delete(hash)
  }

  async close(): Promise<void> {
    await this.#poller?.stop()
  }

  /** Notices a silent database before any call has to wait for it. */
  async #poll(): Promise<void> {
    await within(this.#clock, POLL_MS, this.refresh()).catch(() => {
      this.#reachable = false
    })
  }

  #trusted(hash: string): ApiKey | undefined {
    const age = this.#clock.now() - this.#confirmedAt
    return age <= (this.#reachable ? ASLEEP_MS : this.#graceMs) ? this.#byHash.get(hash) : undefined
  }

  async #read(): Promise<void> {
    const latest = await this.#db.selectFrom('cachemeter_ledger').select('key_revision').executeTakeFirstOrThrow()
    if (latest.key_revision < this.#revision) this.#revision = 0
    if (latest.key_revision !== this.#revision) await this.#readChanges()
    this.#revision = latest.key_revision
    this.#confirmedAt = this.#clock.now()
    this.#reachable = true
  }

  async #readChanges(): Promise<void> {
    const since = this.#revision
    const keysSince = (revision: number) =>
      this.#db.selectFrom('cachemeter_keys').selectAll().where('revision', '>', revision).execute()
    // Keys first, so that none is known without the limits that its tenant had when it was made.
    let keys = await keysSince(since)
    const tenants = await this.#db.selectFrom('cachemeter_tenants').selectAll().where('revision', '>', since).execute()
    const erased = tenants
      .filter((row) => this.#confirmedAt > 0 && row.erased !== (this.#tenants.get(row.name)?.erased ?? null))
      .map(({ name }) => name)
    // A deleted key has no row to say so.
    if (erased.length > 0) keys = await keysSince(0)

    if (since === 0 || erased.length > 0) this.#byHash.clear()
    for (const row of keys) {
      if (row.revoked === null) this.#byHash.set(row.hash, Object.freeze(keyOf(row)))
      else this.#byHash.delete(row.hash)
    }
    if (since === 0) this.#tenants.clear()
    for (const row of tenants) this.#tenants.set(row.name, { ...tenantOf(row), erased: row.erased })
    for (const name of erased) this.onErased?.(name)
  }
}
