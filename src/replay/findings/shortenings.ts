import type { Pairing } from '../../misses/finder.ts'
import type { Seen } from '../../misses/seen.ts'
import type { Finding } from '../report/report.ts'
import type { Family } from './families.ts'

/**
 * Weighs what cutting a history costs, which is the miss, against what it saves: every later turn would have read the
 * text that was cut. A log lacks the requests without the cut, so this is worked out and not replayed.
 */
export class Shortenings {
  /** How many tokens each request's conversation has had cut so far. */
  readonly #cut = new WeakMap<Seen, number>()
  /** In tokens at the input rate: the reads that a family was spared, and what each token that it lost cost. */
  readonly #spared = new WeakMap<Family, { reads: number; missMultiple: number }>()

  add({ seen, comparison }: Pairing, family: Family): void {
    if (!comparison?.continues) return
    const { before, shared, differences } = comparison
    const edited = differences.some(({ section }) => section === 'messages')
    const cut = (this.#cut.get(before) ?? 0) + (edited ? before.plan.end(shared.beforePart) - shared.position : 0)
    if (cut <= 0) return
    this.#cut.set(seen, cut)
    const { policy } = seen.model
    const written = policy.stores === 'markers' ? (Object.values(policy.lifetimes)[0]?.writeMultiple ?? 1) : 1
    const reads = (this.#spared.get(family)?.reads ?? 0) + seen.scaled(cut) * policy.readMultiple
    this.#spared.set(family, { reads, missMultiple: written - policy.readMultiple })
  }

  payFor({ cause, lostTokens }: Finding, family: Family): boolean {
    const spared = cause === 'history_edited' || cause === 'history_trimmed' ? this.#spared.get(family) : undefined
    return spared !== undefined && spared.reads >= lostTokens * spared.missMultiple
  }
}
