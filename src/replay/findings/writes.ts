import { LRUCache } from 'lru-cache'
import { subtractAmounts } from '../../billing/money.ts'
import type { Tariff } from '../../billing/tariff.ts'
import { formatPath } from '../../json/path.ts'
import type { TokenCounts } from '../../prompt/counts.ts'
import type { LogPlace } from '../import/read.ts'
import type { UnreadWrites } from '../report/report.ts'
import { CostTally, entryOf } from '../tally.ts'
import type { PromptCluster } from './clusters.ts'
import type { MeteredRequest } from './metered-request.ts'

const MAX_OPEN_WRITES = 100_000

/** What a cluster wrote with its markers before the messages, or with those among them. */
export class ClusterWrites {
  readonly cluster: PromptCluster
  readonly marker: FirstMarker
  tokens = 0
  unread = 0
  readonly unreadTally: CostTally = new CostTally()

  constructor(cluster: PromptCluster, marker: FirstMarker) {
    this.cluster = cluster
    this.marker = marker
  }
}

interface FirstMarker {
  readonly inMessages: boolean
  /** Whether the provider put it there, as OpenAI does unless it is told not to. */
  readonly implicit: boolean
  readonly path: string
  readonly example: LogPlace
}

interface OpenWrite {
  writes: ClusterWrites | undefined
  readonly tariff: Tariff
  readonly counts: Omit<TokenCounts, 'reasoning'>
  /** The same request's write before it, which a read of this one reads too. */
  readonly earlier: OpenWrite | undefined
}

/** Follows each paid write until something reads it. */
export class WriteWatch {
  readonly #open = new LRUCache<string, OpenWrite>({ max: MAX_OPEN_WRITES })
  readonly #writes = new Map<PromptCluster, Map<boolean, ClusterWrites>>()
  #merged = 0

  add(request: MeteredRequest, cluster: PromptCluster): void {
    const { receipt, plan, place } = request
    if (request.model.policy.stores !== 'markers') return
    const keyAt = (part: number): string => Buffer.from(plan.prefixKeys([part])).toString('latin1')
    if (receipt.predicted.cacheRead > 0) {
      let hit = request.last
      while (plan.end(hit - 1) >= receipt.matchedTokens) hit--
      this.#read(keyAt(hit))
    }
    if (receipt.tokens.cacheWrite === 0) return

    let covered = receipt.tokens.cacheRead
    let earlier: OpenWrite | undefined
    for (const { part, ttl, path } of request.breakpoints) {
      const tokens = request.scaled(plan.end(part)) - covered
      if (plan.end(part) < request.shortest || plan.end(part) <= receipt.matchedTokens || tokens <= 0) continue
      covered += tokens
      const writes = this.#writesOf(cluster, {
        inMessages: part >= request.opening,
        implicit: path[0] === 'prompt_cache_options',
        path: formatPath(request.part(part).path),
        example: place,
      })
      const counts = { input: tokens, cacheRead: 0, cacheWrite: tokens, cacheWriteByTtl: { [ttl]: tokens }, output: 0 }
      writes.tokens += tokens
      writes.unread++
      writes.unreadTally.add(request.tariff, counts)
      earlier = { writes, tariff: request.tariff, counts, earlier }
      this.#open.set(keyAt(part), earlier)
    }
    if (this.#writes.size - this.#merged > MAX_OPEN_WRITES / 4) this.#mergeLoners()
  }

  all(): ClusterWrites[] {
    this.#mergeLoners()
    return [...this.#writes.values()].flatMap((both) => [...both.values()])
  }

  #read(key: string): void {
    for (let write = this.#open.get(key); write?.writes; write = write.earlier) {
      const { cluster, marker } = write.writes
      const holder = this.#writes.has(cluster) ? cluster : (cluster.mergedInto ?? cluster)
      const writes = this.#writesOf(holder, marker)
      writes.unread--
      writes.unreadTally.add(write.tariff, write.counts, -1)
      write.writes = undefined
    }
    this.#open.delete(key)
  }

  #writesOf(cluster: PromptCluster, marker: FirstMarker): ClusterWrites {
    const both = entryOf(this.#writes, cluster, () => new Map())
    return entryOf(both, marker.inMessages, () => new ClusterWrites(cluster, marker))
  }

  #mergeLoners(): void {
    for (const [cluster, both] of this.#writes) {
      if (!cluster.mergedInto) continue
      this.#writes.delete(cluster)
      for (const { marker, tokens, unread, unreadTally } of both.values()) {
        const into = this.#writesOf(cluster.mergedInto, marker)
        into.tokens += tokens
        into.unread += unread
        into.unreadTally.absorb(unreadTally)
      }
    }
    this.#merged = this.#writes.size
  }
}

export function unreadOf(all: readonly ClusterWrites[]): UnreadWrites {
  const tally = all.reduce((sum, { unreadTally }) => sum.absorb(unreadTally), new CostTally())
  const [{ cacheWrite, cost }, plain] = [tally.outcome(), tally.costWithoutCache()]
  const writes = all.reduce((sum, { unread }) => sum + unread, 0)
  return { writes, tokens: cacheWrite, extraCost: cost && plain && subtractAmounts(cost, plain) }
}
