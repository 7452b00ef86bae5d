import { LRUCache } from 'lru-cache'
import { subtractAmounts } from '../../billing/money.ts'
import type { Tariff } from '../../billing/tariff.ts'
import { formatPath } from '../../json/path.ts'
import type { Seen } from '../../misses/seen.ts'
import type { TokenCounts } from '../../prompt/counts.ts'
import type { LogPlace } from '../import/read.ts'
import type { UnreadWrites } from '../report/report.ts'
import { entryOf, Tally } from '../tally.ts'
import type { Family } from './families.ts'

const MAX_OPEN_WRITES = 100_000

/** What a family wrote with its markers before the messages, or with those among them. */
export class Writes {
  readonly family: Family
  readonly marker: FirstMarker
  tokens = 0
  unread = 0
  readonly unreadTally: Tally = new Tally()

  constructor(family: Family, marker: FirstMarker) {
    this.family = family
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
  writes: Writes | undefined
  readonly tariff: Tariff
  readonly counts: Omit<TokenCounts, 'reasoning'>
  /** The same request's write before it, which a read of this one reads too. */
  readonly earlier: OpenWrite | undefined
}

/** Follows each paid write until something reads it. */
export class WriteWatch {
  readonly #open = new LRUCache<string, OpenWrite>({ max: MAX_OPEN_WRITES })
  readonly #writes = new Map<Family, Map<boolean, Writes>>()
  #merged = 0

  add(seen: Seen, family: Family, place: LogPlace): void {
    const { receipt, plan } = seen
    if (seen.model.policy.stores !== 'markers') return
    const keyAt = (part: number): string => Buffer.from(plan.prefixKeys([part])).toString('latin1')
    if (receipt.predicted.cacheRead > 0) {
      let hit = seen.last
      while (plan.end(hit - 1) >= receipt.matchedTokens) hit--
      this.#read(keyAt(hit))
    }
    if (receipt.tokens.cacheWrite === 0) return

    let covered = receipt.tokens.cacheRead
    let earlier: OpenWrite | undefined
    for (const { part, ttl, path } of seen.breakpoints) {
      const tokens = seen.scaled(plan.end(part)) - covered
      if (plan.end(part) < seen.shortest || plan.end(part) <= receipt.matchedTokens || tokens <= 0) continue
      covered += tokens
      const writes = this.#writesOf(family, {
        inMessages: part >= seen.opening,
        implicit: path[0] === 'prompt_cache_options',
        path: formatPath(seen.part(part).path),
        example: place,
      })
      const counts = { input: tokens, cacheRead: 0, cacheWrite: tokens, cacheWriteByTtl: { [ttl]: tokens }, output: 0 }
      writes.tokens += tokens
      writes.unread++
      writes.unreadTally.add(seen.tariff, counts)
      earlier = { writes, tariff: seen.tariff, counts, earlier }
      this.#open.set(keyAt(part), earlier)
    }
    if (this.#writes.size - this.#merged > MAX_OPEN_WRITES / 4) this.#mergeLoners()
  }

  all(): Writes[] {
    this.#mergeLoners()
    return [...this.#writes.values()].flatMap((both) => [...both.values()])
  }

  #read(key: string): void {
    for (let write = this.#open.get(key); write?.writes; write = write.earlier) {
      const { family, marker } = write.writes
      const holder = this.#writes.has(family) ? family : (family.mergedInto ?? family)
      const writes = this.#writesOf(holder, marker)
      writes.unread--
      writes.unreadTally.add(write.tariff, write.counts, -1)
      write.writes = undefined
    }
    this.#open.delete(key)
  }

  #writesOf(family: Family, marker: FirstMarker): Writes {
    const both = entryOf(this.#writes, family, () => new Map())
    return entryOf(both, marker.inMessages, () => new Writes(family, marker))
  }

  #mergeLoners(): void {
    for (const [family, both] of this.#writes) {
      if (!family.mergedInto) continue
      this.#writes.delete(family)
      for (const { marker, tokens, unread, unreadTally } of both.values()) {
        const into = this.#writesOf(family.mergedInto, marker)
        into.tokens += tokens
        into.unread += unread
        into.unreadTally.absorb(unreadTally)
      }
    }
    this.#merged = this.#writes.size
  }
}

export function unreadOf(all: readonly Writes[]): UnreadWrites {
  const tally = all.reduce((sum, { unreadTally }) => sum.absorb(unreadTally), new Tally())
  const [{ cacheWrite, cost }, plain] = [tally.outcome(), tally.costWithoutCache()]
  const writes = all.reduce((sum, { unread }) => sum + unread, 0)
  return { writes, tokens: cacheWrite, extraCost: cost && plain && subtractAmounts(cost, plain) }
}
