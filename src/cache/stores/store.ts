/** Keys are this long, and lie end to end in a `Uint8Array`, the prompt's head first. */
export const KEY_BYTES = 16

/** Whose entries these are. Keys already differ between scopes; a store needs the scope to clear and to bound them. */
export interface Scope {
  readonly model: string
  readonly tenant: string
}

export interface Lookup {
  readonly scope: Scope
  readonly keys: Uint8Array
  /**
   * `run`: the longest unbroken run of live keys from the first. Such keys form a chain, which is always committed from
   * its first key and with one lifetime. `deepest`: the last live key, wherever it stands.
   */
  readonly rule: 'run' | 'deepest'
  /** Epoch milliseconds. An entry is live before its expiry, not at it. */
  readonly at: number
}

export interface Match {
  /** The matched key's number, counted from 1; 0 on a miss. */
  readonly depth: number
  /** The matched entry's lifetime; 0 on a miss. */
  readonly ttlSeconds: number
  /** The depth if nothing had expired, as far as the store remembers. */
  readonly storedDepth: number
  /** Set when a shared store did not answer and this node's own index did. */
  readonly degraded?: boolean
}

/** A live entry keeps the longer of its old and new lifetimes, and its expiry never moves back. */
export interface Commit {
  readonly scope: Scope
  readonly keys: Uint8Array
  /** One for each key, or one for all. */
  readonly ttlSeconds: readonly number[]
  /** What each entry adds toward `capacityTokens`: one for each key, or one for all. */
  readonly tokens: readonly number[]
  readonly at: number
  /** The most that the scope's model may hold, over all tenants. */
  readonly capacityTokens: number | undefined
}

/** An index of prefixes. It knows no policy, and a lookup changes nothing. */
export interface Store {
  lookup(lookup: Lookup): Match | Promise<Match>
  /** False when a shared store did not take the entries, so that no write may be charged for them. */
  commit(commit: Commit): boolean | Promise<boolean>
  /** Takes back entries that a commit added. */
  remove(scope: Scope, keys: Uint8Array): void | Promise<void>
  clear(scope: Partial<Scope>): void | Promise<void>
  /** A shared store tells when it stops answering and when it is back. */
  watch?(listener: (up: boolean, why: string) => void): void
  close(): void | Promise<void>
}

export const NO_MATCH: Match = { depth: 0, ttlSeconds: 0, storedDepth: 0 }

/** The keys that are in none of the other lists. */
export function keysWithout(keys: Uint8Array, ...others: (Uint8Array | undefined)[]): Uint8Array {
  const split = (list: Uint8Array = new Uint8Array()): string[] =>
    Buffer.from(list)
      .toString('hex')
      .match(new RegExp(`.{${2 * KEY_BYTES}}`, 'g')) ?? []
  const known = new Set(others.flatMap((list) => split(list)))
  return Buffer.from(
    split(keys)
      .filter((key) => !known.has(key))
      .join(''),
    'hex',
  )
}
