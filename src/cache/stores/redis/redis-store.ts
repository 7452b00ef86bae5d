import { extend } from '../../../prompt/extend.ts'
import { MemoryStore } from '../memory-store.ts'
import type { Commit, Lookup, Match, Scope, Store } from '../store.ts'
import type { RedisAddress } from './address.ts'
import { Batch } from './batch.ts'
import { type Budget, refund, spend } from './budget.ts'
import { connect } from './client.ts'
import { GRACE_MS, matchEntries, writeEntry } from './entries.ts'
import { Holdings } from './holdings.ts'
import { Link, type Watcher } from './link.ts'
import { Membership } from './membership.ts'
import { Digests, entryNames, entryPattern, modelOf } from './names.ts'

const SCAN_PAGE = 2000

/** `capacityTokens` mirrors an engine's cache, which drops the least recently used, whoever's it is. */
const budgetOf = (model: string): Budget => ({ name: model, fair: false })

/**
 * The prefix index on Redis or Valkey, one key for each entry. Every commit also goes to an index in this process,
 * which answers while Redis does not.
 */
export class RedisStore implements Store {
  readonly link: Link
  readonly #batch: Batch
  readonly digests: Digests
  /** Its scopes are digests too, as are those in the clears that other nodes announce. */
  readonly #own: MemoryStore
  readonly #membership: Membership
  readonly #holdings: Holdings

  private constructor(link: Link, secret: string, maxBytes: number) {
    this.link = link
    this.#batch = new Batch(link)
    this.#holdings = new Holdings(link)
    this.digests = new Digests(secret)
    this.#own = new MemoryStore(maxBytes)
    this.#membership = new Membership(link, this.digests.fingerprint, (scope) => this.#own.clear(scope))
  }

  static async open(address: RedisAddress, secret: string, maxBytes: number): Promise<RedisStore> {
    const client = await connect(address)
    const store = new RedisStore(new Link(client, address), secret, maxBytes)
    try {
      await store.link.start()
      await store.#membership.join()
    } catch (error) {
      await store.close()
      throw error
    }
    return store
  }

  lookup(lookup: Lookup): Match | Promise<Match> {
    const fromOwnIndex = (): Match => ({ ...this.#own.lookup(lookup), degraded: true })
    if (!this.link.up) return fromOwnIndex()
    return this.#batch
      .read(entryNames(this.digests.ofScope(lookup.scope), lookup.keys))
      .then((entries) => matchEntries(entries, lookup.rule, lookup.at), fromOwnIndex)
  }

  commit(commit: Commit): boolean | Promise<boolean> {
    const scope = this.digests.ofScope(commit.scope)
    const digested = { ...commit, scope }
    const known = this.#own.lookup(extend(digested, { rule: 'run' })).depth
    this.#own.commit(digested)
    if (!this.link.up) return false
    const room = this.#holdings.add(digested, known)?.then((names) => this.#remove(names))
    // Room is made well before Redis is full, so the commit need not wait a round for it.
    const sharing = this.#share(scope, commit)
    return (room ? Promise.all([room, sharing]) : sharing).then(
      () => true,
      () => false,
    )
  }

  /** While Redis is down, its entries live until they expire. */
  async remove(scope: Scope, keys: Uint8Array): Promise<void> {
    this.#own.remove(scope, keys)
    if (this.link.up) await this.#remove(entryNames(this.digests.ofScope(scope), keys)).catch(() => {})
  }

  /** Takes time in proportion to all the keys in Redis. While Redis is down it clears this node alone, and throws. */
  async clear({ model, tenant }: Partial<Scope>): Promise<void> {
    const scope: { model?: string; tenant?: string } = {}
    if (model !== undefined) scope.model = this.digests.of(model)
    if (tenant !== undefined) scope.tenant = this.digests.of(tenant)
    this.#own.clear(scope)
    await this.#batch.settled()
    // A shard that the client has lost is missing from its primaries, and would be passed over in silence.
    await this.link.run(0, () => this.link.probe())
    await this.#membership.announceClear(scope)
    for (const node of this.link.primaries()) {
      let cursor = '0'
      do {
        const scan = (): Promise<[string, string[]]> =>
          node.scan(cursor, 'MATCH', entryPattern(scope), 'COUNT', SCAN_PAGE)
        const [next, names] = await this.link.run(SCAN_PAGE, scan)
        if (names.length > 0) await this.#remove(names)
        cursor = next
      } while (cursor !== '0')
    }
  }

  watch(watcher: Watcher): void {
    this.link.watch(watcher)
  }

  /** What Redis holds stays, for the other nodes. */
  async close(): Promise<void> {
    this.#membership.leave()
    await this.#batch.settled()
    this.link.close()
    this.#own.close()
  }

  async #share(scope: Scope, { keys, ttlSeconds, tokens, at, capacityTokens }: Commit): Promise<unknown> {
    const names = entryNames(scope, keys)
    const written = this.#batch.write(
      names,
      ttlSeconds.map((ttl) => writeEntry(at, ttl)),
    )
    if (capacityTokens === undefined) return written

    const keepMs = ttlSeconds.reduce((a, b) => Math.max(a, b)) * 1000 + GRACE_MS
    const spending = { names, weights: tokens, capacity: capacityTokens, keepMs }
    const spent = this.link.run(names.length, (client) => spend(client, budgetOf(scope.model), spending))
    const [evicted] = await Promise.all([spent, written])
    // The commit does not wait for a second round. Should it fail, those entries live until they expire.
    if (evicted.length > 0) this.#batch.remove(evicted).catch(() => {})
    return written
  }

  #remove(names: readonly string[]): Promise<unknown> {
    const refunds = [...new Set(names.map(modelOf))].map((model) => {
      const own = names.filter((name) => modelOf(name) === model)
      return this.link.run(own.length, (client) => refund(client, budgetOf(model), own))
    })
    return Promise.all([this.#batch.remove(names), ...refunds])
  }
}
