import type { Finding } from '../report/report.ts'
import type { PromptCluster } from './clusters.ts'
import type { MeteredRequest } from './metered-request.ts'

/**
 * Weighs what cutting a history costs, which is the miss, against what it saves: every later turn would have read the
 * text that was cut. A log lacks the requests without the cut, so this is worked out and not replayed.
 */
export class Shortenings {
  /** In tokens at the input rate: the reads that a cluster was spared, and what each token that it lost cost. */
  readonly #spared = new WeakMap<PromptCluster, { reads: number; missMultiple: number }>()

  /** Given how many tokens its conversation had had cut before, it gives how many it has now. */
  add(request: MeteredRequest, cluster: PromptCluster, cutBefore: number): number {
    const { pairing } = request
    if (!pairing?.continues) return 0
    const edited = pairing.differences.some(({ section }) => section === 'messages')
    const sharedBefore = pairing.before?.plan.end(pairing.shared.beforePart) ?? pairing.earlier.promptTokens
    const cut = cutBefore + (edited ? sharedBefore - pairing.shared.position : 0)
    if (cut <= 0) return 0
    const { policy } = request.model
    const written = policy.stores === 'markers' ? (Object.values(policy.lifetimes)[0]?.writeMultiple ?? 1) : 1
    const reads = (this.#spared.get(cluster)?.reads ?? 0) + request.scaled(cut) * policy.readMultiple
    this.#spared.set(cluster, { reads, missMultiple: written - policy.readMultiple })
    return cut
  }

  payFor({ cause, lostTokens }: Pick<Finding, 'cause' | 'lostTokens'>, cluster: PromptCluster): boolean {
    const spared = cause === 'history_edited' || cause === 'history_trimmed' ? this.#spared.get(cluster) : undefined
    return spared !== undefined && spared.reads >= lostTokens * spared.missMultiple
  }
}
