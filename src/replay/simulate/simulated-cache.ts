import { predictCounts } from '../../billing/counts.ts'
import { firstReaching } from '../../billing/scale.ts'
import type { CacheKeys } from '../../cache/cache-keys.ts'
import { MemoryStore } from '../../cache/stores/memory-store.ts'
import { NO_MATCH, type Scope } from '../../cache/stores/store.ts'
import type { PromptCluster } from '../findings/clusters.ts'
import { CostTally, entryOf } from '../tally.ts'
import type { Variant } from './variants.ts'

/** What stays the same of a request, whatever is tried on it. */
export interface SimulatedCall {
  readonly scope: Scope
  readonly at: number
  readonly cluster: PromptCluster
  readonly output: number
  readonly capacityTokens: number | undefined
  /** Set for a call that was sent before its prefix could be read: the most tokens that it can read. */
  readonly readLimit: number | undefined
}

/** Room for some 50 million tokens in the smallest blocks that a provider uses. */
const INDEX_BYTES = 48 * 1024 * 1024

/** A cache of its own for one variant of a log. Each cluster keeps its bill. */
export class SimulatedCache {
  readonly #store = new MemoryStore(INDEX_BYTES)

  /** `cacheKeys` stand in for the variant's own where only its markers or its lifetime differ. */
  serve(call: SimulatedCall, variant: Variant, cacheKeys: CacheKeys = variant.cacheKeys): void {
    const { policy, promptTokens, scale, shortest, input, tariff } = variant
    const { scope, at, capacityTokens, output, readLimit } = call
    const { keys, rule, markers } = cacheKeys
    const isCached = keys.length > 0 && shortest <= promptTokens
    const match = isCached ? this.#store.lookup({ scope, keys, rule, at }) : NO_MATCH
    const writes = isCached ? cacheKeys.writes(match, shortest) : undefined
    if (writes)
      this.#store.commit({
        scope,
        keys: writes.keys,
        ttlSeconds: writes.ttlSeconds,
        tokens: writes.tokens,
        at,
        capacityTokens,
      })
    const readable = readLimit === undefined ? promptTokens : firstReaching(scale, promptTokens, readLimit)
    const matchedTokens = Math.min(cacheKeys.position(match.depth), readable)
    const { cacheRead, cacheWrite, cacheWriteByTtl } = predictCounts({ policy, scale, matchedTokens, markers })
    entryOf(call.cluster.bills, this, () => new CostTally()).add(tariff, {
      input,
      cacheRead,
      cacheWrite,
      cacheWriteByTtl,
      output,
    })
  }

  /** Undefined where none of these clusters was served. */
  total(clusters: readonly PromptCluster[]): CostTally | undefined {
    const tallies = clusters.flatMap(({ bills }) => bills.get(this) ?? [])
    return tallies.length === 0 ? undefined : tallies.reduce((sum, tally) => sum.absorb(tally), new CostTally())
  }

  close(): void {
    this.#store.close()
  }
}
