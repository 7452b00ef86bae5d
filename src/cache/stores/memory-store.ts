import type { PrefixIndex } from '#binding'
import { callNative, native } from '../../native/index.ts'
import type { Commit, Lookup, Match, Scope, Store } from './store.ts'

const ANSWER = new Float64Array(3)

/** The prefix index in this process's memory. When it is full, the largest holder loses its least recently used. */
export class MemoryStore implements Store {
  readonly #index: PrefixIndex
  readonly #lookup: ReturnType<PrefixIndex['bindLookup']>
  readonly #commit: ReturnType<PrefixIndex['bindCommit']>

  constructor(maxBytes: number) {
    this.#index = new native.PrefixIndex(maxBytes)
    this.#lookup = this.#index.bindLookup()
    this.#commit = this.#index.bindCommit()
  }

  lookup({ keys, rule, at }: Lookup): Match {
    callNative(() => this.#lookup(keys, rule === 'run', at, ANSWER))
    return { depth: ANSWER[0] as number, ttlSeconds: ANSWER[1] as number, storedDepth: ANSWER[2] as number }
  }

  commit({ scope, keys, ttlSeconds, tokens, at, capacityTokens }: Commit): true {
    const { model, tenant } = scope
    callNative(() => this.#commit(model, tenant, keys, unlisted(ttlSeconds), unlisted(tokens), at, capacityTokens))
    return true
  }

  remove(_scope: Scope, keys: Uint8Array): void {
    callNative(() => this.#index.remove(keys))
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

function unlisted(numbers: readonly number[]): number | readonly number[] {
  return numbers.length === 1 ? (numbers[0] as number) : numbers
}
