import type { PrefixIndex } from '#binding'
import { callNative, native } from '../native/index.ts'
import type { Commit, Lookup, Match, Scope, Store } from './store.ts'

const ANSWER = new Float64Array(3)

/** The prefix index in this process's memory. When it is full, the least recently used goes, a tail before its head. */
export class MemoryStore implements Store {
  readonly #index: PrefixIndex

  constructor(maxBytes: number) {
    this.#index = new native.PrefixIndex(maxBytes)
  }

  lookup({ keys, rule, at }: Lookup): Match {
    callNative(() => this.#index.lookup(keys, rule === 'run', at, ANSWER))
    return { depth: ANSWER[0] as number, ttlSeconds: ANSWER[1] as number, storedDepth: ANSWER[2] as number }
  }

  commit({ scope, keys, ttlSeconds, tokens, at, capacityTokens }: Commit): true {
    const { model, tenant } = scope
    callNative(() => this.#index.commit(model, tenant, keys, ttlSeconds, tokens, at, capacityTokens))
    return true
  }

  clear({ model, tenant }: Partial<Scope>): void {
    callNative(() => this.#index.clear(model, tenant))
  }

  close(): void {
    this.clear({})
  }

  /** How many entries it holds, and the bytes that they take. */
  stats(): { entries: number; bytes: number } {
    return this.#index.stats()
  }
}
