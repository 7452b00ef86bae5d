import { type Commit, KEY_BYTES, type Scope } from '../store.ts'
import { GRACE_MS } from './entries.ts'
import type { Link } from './link.ts'
import { entryNames } from './names.ts'

interface Addition {
  readonly scope: Scope
  /** As text, which takes less memory than a buffer for a key or two. */
  readonly keys: string
  readonly expires: number
}

interface Holding {
  entries: number
  /** Oldest first. */
  readonly additions: Addition[]
}

/** Redis is asked how full it is after this many new entries. */
const CHECK_EVERY = 1000
/** Room is made from this share of `maxmemory` on, before Redis evicts whatever it likes. */
const FULL_SHARE = 0.75
const BYTES_PER_ENTRY = 150
/** A tenant with fewer entries than this is left to Redis's own policy. */
const LARGE_HOLDING = 2000
/** What this process remembers: an addition weighs as much as `ADDITION_WEIGHT` keys. */
const MAX_REMEMBERED = 1_000_000
const ADDITION_WEIGHT = 10

const entriesOf = ({ keys }: Addition): number => keys.length / KEY_BYTES

/** What each tenant has added to Redis through this node, so that a full Redis loses the largest holder's entries. */
export class Holdings {
  readonly #link: Link
  readonly #byTenant = new Map<string, Holding>()
  #remembered = 0
  #unchecked = 0

  constructor(link: Link) {
    this.#link = link
  }

  /** Notes a commit whose first `known` keys were there. Now and then it gives the names to remove. */
  add({ scope, keys, ttlSeconds, at }: Commit, known: number): Promise<string[]> | undefined {
    const start = known * KEY_BYTES
    if (start >= keys.length) return undefined
    const added = Buffer.from(keys.buffer, keys.byteOffset, keys.length).toString('latin1', start)
    const addition = { scope, keys: added, expires: at + (ttlSeconds[0] ?? 0) * 1000 + GRACE_MS }
    const holding = this.#byTenant.get(scope.tenant) ?? { entries: 0, additions: [] }
    this.#byTenant.set(scope.tenant, holding)
    holding.additions.push(addition)
    this.#count(holding, addition, 1)
    this.#unchecked += entriesOf(addition)
    return this.#unchecked < CHECK_EVERY ? undefined : this.#makeRoom(at, entriesOf(addition))
  }

  async #makeRoom(now: number, coming: number): Promise<string[]> {
    this.#unchecked = 0
    for (const [tenant, holding] of this.#byTenant) {
      while ((holding.additions[0]?.expires ?? Infinity) < now) this.#takeOldest(holding)
      if (holding.entries === 0) this.#byTenant.delete(tenant)
    }
    while (this.#remembered > MAX_REMEMBERED) this.#takeOldest(this.#largest() as Holding)
    const largest = this.#largest()
    if (!largest || largest.entries <= LARGE_HOLDING) return []

    const excess = coming - (await this.#link.run(0, () => this.#freeBytes())) / BYTES_PER_ENTRY
    const names: string[] = []
    while (names.length < excess && largest.entries > LARGE_HOLDING) {
      const { scope, keys } = this.#takeOldest(largest)
      for (const name of entryNames(scope, Buffer.from(keys, 'latin1'))) names.push(name)
    }
    return names
  }

  /** Entries spread evenly over shards, so the fullest stands for all. */
  async #freeBytes(): Promise<number> {
    // A hosted Redis may refuse INFO, which is no outage.
    const shards = await Promise.all(this.#link.primaries().map((node) => node.info('memory').catch(() => '')))
    const free = shards.map((info) => {
      const [used, most] = [/^used_memory:(\d+)/m, /^maxmemory:(\d+)/m].map((field) => Number(field.exec(info)?.[1]))
      return most ? most * FULL_SHARE - (used ?? 0) : Infinity
    })
    return Math.min(...free) * shards.length
  }

  #largest(): Holding | undefined {
    let largest: Holding | undefined
    for (const holding of this.#byTenant.values()) if (holding.entries > (largest?.entries ?? 0)) largest = holding
    return largest
  }

  #takeOldest(holding: Holding): Addition {
    const oldest = holding.additions.shift() as Addition
    this.#count(holding, oldest, -1)
    return oldest
  }

  #count(holding: Holding, addition: Addition, change: 1 | -1): void {
    holding.entries += change * entriesOf(addition)
    this.#remembered += change * (entriesOf(addition) + ADDITION_WEIGHT)
  }
}
