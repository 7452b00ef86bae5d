import type { Amount } from '../../billing/money.ts'
import { isOfCache } from '../../misses/classify/cache-faults.ts'
import { NOWHERE } from '../../misses/classify/describe.ts'
import type { Diagnosis } from '../../misses/classify/diagnose.ts'
import { isMechanical } from '../../misses/compare/difference.ts'
import { hasOwnPlace } from '../../misses/search/pairing.ts'
import { fixFor } from '../fixes/choose.ts'
import type { Fix } from '../fixes/fix.ts'
import { dropMarkers } from '../fixes/markers.ts'
import type { LogPlace } from '../import/read.ts'
import type { Finding } from '../report/report.ts'
import { entryOf } from '../tally.ts'
import type { PromptCluster } from './clusters.ts'
import { byMoney, Loss } from './loss.ts'
import type { MeteredRequest } from './metered-request.ts'
import type { Shortenings } from './shortenings.ts'
import { type ClusterWrites, unreadOf } from './writes.ts'

/** A finding, with its fix for each cluster that has one. */
export interface FixableFinding {
  readonly finding: Finding
  readonly fixes: Map<PromptCluster, Fix>
  /** The cluster of the miss that it shows. */
  readonly shown: PromptCluster
}

/** A finding within one cluster. */
interface Share {
  readonly loss: Loss
  /** Whether each miss was between two conversations, and at a value or an order that passages can have by chance. */
  mayBeChance: boolean
  readonly inMessages: boolean
  fix: Fix | undefined
  /** Whether its misses are in the cost of their calls. */
  isCounted?: boolean
}

const MAX_PLACES = 500
/** Some fixes hold a prompt. */
const MAX_FIXES = 256
/** A conversation's last write is never read, and that is no fault. */
const MIN_UNREAD_SHARE = 0.9
/** As a share of its cluster's input. */
const MIN_VARYING_LOSS = 0.1
const MIN_DOUBTFUL_MISSES = 8
const MAX_CHANCE_SHARE = 0.15
const PAYS_AS_IT_IS = 'None needed. The shorter history saves more on later turns than the miss costs.'

/** Groups misses by cause and place. */
export class Findings {
  readonly #groups = new Map<string, Map<PromptCluster, Share>>()
  #fixes = 0

  /** Gives what the call's misses cost. Its causes overlap, so that is the cost of the worst. */
  add(request: MeteredRequest, cluster: PromptCluster, earlier: LogPlace | null): Amount | null {
    const { diagnoses, pairing, pair } = request
    let cost: Amount | null = null
    for (const diagnosis of diagnoses) {
      const { cause, differences, lostTokens } = diagnosis
      const shares = entryOf(this.#groups, this.#keyOf(diagnosis, request), () => new Map())
      const inMessages = differences[0]?.section === 'messages'
      const share = entryOf(shares, cluster, () => ({
        loss: new Loss(cause),
        mayBeChance: true,
        inMessages,
        fix: undefined,
      }))
      if (!share.fix && this.#fixes < MAX_FIXES) {
        share.fix = fixFor(diagnosis, request, pair)
        if (share.fix?.changesPrompt) this.#fixes++
      }
      const miss = {
        lostTokens,
        lostCost: request.costOf(diagnosis),
        model: cluster.model,
        request: request.place,
        earlier,
      }
      if (share.loss.add(miss)) share.loss.shown = request.describe(diagnosis)
      share.mayBeChance &&= pairing?.continues === false && differences.some(isMechanical)
      if (pair) share.fix?.learn?.(diagnosis, pair)
      const counted = this.#countedCost(share, cluster, miss.lostCost)
      if (Number(counted) > Number(cost)) cost = counted
    }
    return cost
  }

  /** A miss that may turn out to be no finding is counted, with those before it, once enough of them have come. */
  #countedCost(share: Share, cluster: PromptCluster, cost: Amount | null): Amount | null {
    const { loss, mayBeChance, inMessages } = share
    const isDoubtful = loss.cause === 'below_minimum' || loss.cause === 'varying_prefix' || (mayBeChance && inMessages)
    if (share.isCounted || (!isDoubtful && loss.requests === 1)) {
      share.isCounted = true
      return cost
    }
    share.isCounted =
      !isDoubtful || (loss.requests >= MIN_DOUBTFUL_MISSES && matters(loss, cluster) && !this.#isChance(share, cluster))
    return share.isCounted ? loss.lostCost : null
  }

  /** The costliest first. */
  finish(writes: readonly ClusterWrites[], shortenings: Shortenings): FixableFinding[] {
    const explained = new Set<PromptCluster>()
    const found = [...this.#groups.values()].flatMap((shares) => {
      const kept = [...shares].filter(
        ([cluster, share]) => matters(share.loss, cluster) && !this.#isChance(share, cluster),
      )
      // Where the prefix only expires, it may be cheapest not to write it.
      for (const [cluster, { loss }] of kept)
        if (cluster.opening !== null && loss.cause !== 'expired') explained.add(cluster)
      const paid = kept.length > 0 && kept.every(([cluster, { loss }]) => shortenings.payFor(loss, cluster))
      const merged = merge(kept)
      for (const { finding } of paid ? merged : []) Object.assign(finding, { fix: PAYS_AS_IT_IS, actionable: false })
      return merged
    })
    const wasted = [false, true].flatMap((inMessages) =>
      merge(
        writes
          .filter((one) => one.marker.inMessages === inMessages && !explained.has(one.cluster))
          .flatMap((one) => neverRead(one).map((share): [PromptCluster, Share] => [one.cluster, share])),
      ),
    )
    const all = [...found, ...wasted]
    const compare = byMoney(all.map(({ finding }) => finding))
    return all.sort((a, b) => compare(a.finding, b.finding))
  }

  /** Two retrieved passages may differ first at a date. A real fault comes with a good share of the conversations. */
  #isChance({ mayBeChance, inMessages, loss }: Share, cluster: PromptCluster): boolean {
    const conversations = cluster.requests - cluster.followUps
    if (!mayBeChance || cluster.opening === null || loss.requests >= MAX_CHANCE_SHARE * conversations) return false
    const isVarying = (other: Loss | undefined): boolean =>
      other?.shown.path === loss.shown.path && other.requests > loss.requests
    return inMessages || [...this.#groups.values()].some((shares) => isVarying(shares.get(cluster)?.loss))
  }

  #keyOf({ cause, path, differences: [difference] }: Diagnosis, request: MeteredRequest): string {
    if (!difference) return cause
    const exact = `${cause} ${path}`
    const hasPlace = hasOwnPlace(request, difference) && (this.#groups.size < MAX_PLACES || this.#groups.has(exact))
    return hasPlace ? exact : `${cause} ${difference.section} ${difference.detail}`
  }
}

/** Every conversation is short at first, and opens with its own task. That matters only where many get no further. */
function matters({ cause, requests, lostTokens }: Loss, cluster: PromptCluster): boolean {
  if (cause === 'below_minimum') return requests * 2 >= cluster.requests
  return cause !== 'varying_prefix' || lostTokens >= MIN_VARYING_LOSS * cluster.input
}

function merge(shares: readonly [PromptCluster, Share][]): FixableFinding[] {
  const [first] = shares
  if (!first) return []
  const total = new Loss(first[1].loss.cause)
  for (const [, { loss }] of shares) total.absorb(loss)
  const [shown] = shares.find(([, { loss }]) => loss.shown === total.shown) ?? first
  const fixes = new Map(shares.flatMap(([cluster, { fix }]) => (fix ? [[cluster, fix] as const] : [])))
  return [{ finding: total.toFinding(!isOfCache(total.cause)), fixes, shown }]
}

function neverRead(writes: ClusterWrites): Share[] {
  const { writes: requests, tokens, extraCost } = unreadOf([writes])
  if (tokens < MIN_UNREAD_SHARE * writes.tokens || Number(extraCost ?? 1) <= 0) return []
  const { inMessages, implicit, path, example } = writes.marker
  const fix = dropMarkers(inMessages, implicit)
  const loss = new Loss('never_read')
  loss.add(
    { lostTokens: tokens, lostCost: extraCost, model: writes.cluster.model, request: example, earlier: null },
    requests,
  )
  loss.shown = { ...NOWHERE, path, fix: fix.describe(writes.cluster.shape) }
  return [{ loss, mayBeChance: false, inMessages, fix }]
}
