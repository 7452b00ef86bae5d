import { createHmac } from 'node:crypto'
import { type Budget, refund, spend } from '../../cache/stores/redis/budget.ts'
import type { Client } from '../../cache/stores/redis/client.ts'
import type { Link } from '../../cache/stores/redis/link.ts'
import { type Digests, laneFor } from '../../cache/stores/redis/names.ts'
import { RedisStore } from '../../cache/stores/redis/redis-store.ts'
import type { CacheMeter } from '../../meter/meter.ts'
import type { HistoryEntry, HistoryLimits, HistoryStore } from './store.ts'

/** `maxBytes` holds over the whole fleet, so that history cannot crowd the index out of Redis. */
const BUDGET: Budget = { name: 'history', fair: true }
/** What Redis spends on an entry beside its text, with its place in the budget. */
const ENTRY_OVERHEAD_BYTES = 480
/** History can be megabytes, and no other copy can answer in its place. */
const EXTRA_MS = 1000
const SCAN_PAGE = 1000

/** Responses history that every gateway can read, if the meter's store is Redis. */
export function sharedHistory(
  { services: { store, secret } }: CacheMeter,
  limits: HistoryLimits,
): HistoryStore | undefined {
  return store instanceof RedisStore ? new RedisHistory(store, secret, limits) : undefined
}

class RedisHistory implements HistoryStore {
  /** Its own, so that no lookup misses its deadline behind megabytes of history. */
  readonly #link: Link
  readonly #connected: Promise<unknown>
  readonly #digests: Digests
  readonly #secret: string
  readonly #limits: HistoryLimits

  constructor({ link, digests }: RedisStore, secret: string, limits: HistoryLimits) {
    const own = link.duplicate()
    this.#link = own.link
    this.#connected = own.connected
    this.#digests = digests
    this.#secret = secret
    this.#limits = limits
  }

  get(tenant: string, ids: readonly string[]): Promise<(string | undefined)[]> {
    return this.#run(ids.length, async (client) => {
      const names = ids.map((id) => this.#name(tenant, id))
      const found = new Map<string, string>()
      await this.#link.inGroups(names, async (group) => {
        for (const [index, text] of (await client.mget(group)).entries()) {
          if (text !== null) found.set(group[index] as string, text)
        }
      })
      const renewals = [...found.keys()].map((name) => client.expire(name, this.#limits.ttlSeconds))
      await Promise.all([...renewals, this.#count(client, [...found])])
      return names.map((name) => found.get(name))
    })
  }

  put(tenant: string, entries: readonly HistoryEntry[]): Promise<void> {
    return this.#run(entries.length, async (client) => {
      // One that is larger than the whole budget would push every other out, and then itself.
      const named = entries
        .filter(([, text]) => weigh(text) <= this.#limits.maxBytes)
        .map(([id, text]) => [this.#name(tenant, id), text] as const)
      await Promise.all(named.map(([name, text]) => client.set(name, text, 'EX', this.#limits.ttlSeconds)))
      await this.#count(client, named)
    })
  }

  delete(tenant: string, ids: readonly string[]): Promise<void> {
    return this.#discard(ids.map((id) => this.#name(tenant, id)))
  }

  async forget(tenant: string): Promise<void> {
    // A shard that the client has lost is missing from its primaries, and would be passed over in silence.
    await this.#run(0, () => this.#link.probe())
    const pattern = `cm:{??}h${this.#digests.of(tenant)}*`
    for (const node of this.#link.primaries()) {
      let cursor = '0'
      do {
        const [next, names] = await this.#run(SCAN_PAGE, () => node.scan(cursor, 'MATCH', pattern, 'COUNT', SCAN_PAGE))
        if (names.length > 0) await this.#discard(names)
        cursor = next
      } while (cursor !== '0')
    }
  }

  async close(): Promise<void> {
    this.#link.close()
  }

  #discard(names: string[]): Promise<void> {
    return this.#run(names.length, async (client) => {
      await Promise.all([this.#remove(client, names), refund(client, BUDGET, names)])
    })
  }

  #run<T>(keys: number, work: (client: Client) => Promise<T>): Promise<T> {
    return this.#link.run(keys, (client) => this.#connected.then(() => work(client)), EXTRA_MS)
  }

  #name(tenant: string, id: string): string {
    const digest = createHmac('sha256', this.#secret)
      .update(JSON.stringify(['history', tenant, id]))
      .digest()
    return `cm:{${laneFor(digest[0] as number)}}h${this.#digests.of(tenant)}${digest.toString('base64url', 1, 19)}`
  }

  async #count(client: Client, used: readonly (readonly [name: string, text: string])[]): Promise<void> {
    if (used.length === 0) return
    const evicted = await spend(client, BUDGET, {
      names: used.map(([name]) => name),
      weights: used.map(([, text]) => weigh(text)),
      capacity: this.#limits.maxBytes,
      keepMs: this.#limits.ttlSeconds * 1000,
    })
    await this.#remove(client, evicted)
  }

  #remove(client: Client, names: readonly string[]): Promise<unknown> {
    return this.#link.inGroups(names, (group) => client.unlink(group))
  }
}

const weigh = (text: string): number => Buffer.byteLength(text) + ENTRY_OVERHEAD_BYTES
