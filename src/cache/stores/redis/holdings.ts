import { FairLru, type Slot } from '../../fair-lru.ts'
import { type Commit, KEY_BYTES, type Scope } from '../store.ts'
import { GRACE_MS } from './entries.ts'
import type { Link } from './link.ts'
import { entryNames } from './names.ts'

interface Addition {
  readonly scope: Scope
  /** As text, which takes less memory than a buffer for a key or two. */
  readonly keys: string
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
  /** Each is weighed in entries, and timed by its expiry. */
  readonly #additions = new FairLru<Addition>()
  #count = 0
  #unchecked = 0

  constructor(link: Link) {
    this.#link = link
  }

  /** Notes a commit whose first `known` keys were there. Now and then it gives the names to remove. */
  add({ scope, keys, ttlSeconds, at }: Commit, known: number): Promise<string[]> | undefined {
    const start = known * KEY_BYTES
    if (start >= keys.length) return undefined
    const added = Buffer.from(keys.buffer, keys.byteOffset, keys.length).toString('latin1', start)
    const addition = { scope, keys: added }
    this.#additions.add(scope.tenant, addition, entriesOf(addition), at + (ttlSeconds[0] ?? 0) * 1000 + GRACE_MS)
    this.#count++
    this.#unchecked += entriesOf(addition)
    return this.#unchecked < CHECK_EVERY ? undefined : this.#makeRoom(at, entriesOf(addition))
  }

  async #makeRoom(now: number, coming: number): Promise<string[]> {
    this.#unchecked = 0
    const additions = this.#additions
    for (const expired of additions.before(now)) this.#take(expired)
    while (additions.next && additions.weight + ADDITION_WEIGHT * this.#count > MAX_REMEMBERED)
      this.#take(additions.next)
    const isLarge = (slot: Slot<Addition> | undefined): slot is Slot<Addition> =>
      (slot?.holder.weight ?? 0) > LARGE_HOLDING
    if (!isLarge(additions.next)) return []

    const excess = coming - (await this.#link.run(0, () => this.#freeBytes())) / BYTES_PER_ENTRY
    const names: string[] = []
    while (names.length < excess && isLarge(additions.next)) {
      const { scope, keys } = this.#take(additions.next)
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

  #take(slot: Slot<Addition>): Addition {
    this.#additions.remove(slot, entriesOf(slot.item))
    this.#count--
    return slot.item
  }
}
