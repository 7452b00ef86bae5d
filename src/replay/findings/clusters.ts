import { LRUCache } from 'lru-cache'
import { formatPath } from '../../json/path.ts'
import { beforeVaryingText, endsMidway, lastShared, WORTH_MENDING } from '../../misses/compare/compare.ts'
import { textsOf } from '../../misses/compare/outline.ts'
import { blockAt } from '../../misses/compare/place.ts'
import { hashCombine, hashText } from '../../misses/search/hash.ts'
import type { Pairing } from '../../misses/search/pairing.ts'
import type { ClusterShape } from '../fixes/fix.ts'
import { CostTally, entryOf } from '../tally.ts'
import type { MeteredRequest } from './metered-request.ts'

/** Where the prefix that a cluster's conversations have in common ends. */
export interface FixedEnd {
  readonly path: string
  /** Set where it ends within that block: the offset, and the words before it, by which it is found again. */
  split?: { offset: number; ending: string } | undefined
  votes: number
}

const MAX_CLUSTERS = 4000
const MAX_WAITING = 4000
const MAX_PAIRS_SAMPLED = 255
const MAX_ENDS = 16
const OPENING_LENGTH = 72
const ENDING_LENGTH = 48
/** A prefix too short to cache says where to mark only if there is no other. */
const SHORT_PREFIX_VOTE = 1e-6
const UNRELATED = 1
const SAMPLE_LENGTH = 48

/** Requests that open alike: one application's, as a rule. */
export class PromptCluster {
  readonly model: string
  readonly opening: string | null
  /** Given once it has a second request, since many prompts never get one. */
  id: number | undefined
  /** The cluster that took it in, for want of a second request. */
  mergedInto: PromptCluster | undefined
  requests = 0
  followUps = 0
  input = 0
  cacheRead = 0
  headTokens = 0
  /** What its requests came to in each simulated cache. */
  readonly bills: Map<object, CostTally> = new Map()
  /** The last block of its first request's tools and system prompt. */
  readonly headPath: string | null
  readonly #ends = new Map<string, FixedEnd>()
  /** How much each of its first conversations has in common with an earlier one. */
  readonly #sameTokens: number[] = []
  #shape: ClusterShape | undefined

  constructor(model: string, first?: MeteredRequest) {
    this.model = model
    this.opening = first ? openingOf(first) : null
    const head = first?.conversation.system.at(-1) ?? first?.conversation.tools.at(-1)
    this.headPath = head ? formatPath(head.path) : null
  }

  /** For after the first reading. */
  get shape(): ClusterShape {
    this.#shape ??= {
      end: [...this.#ends.values()].sort((a, b) => b.votes - a.votes)[0],
      converses: this.followUps > 0,
    }
    return this.#shape
  }

  /** The median, since two requests may also share a passage by chance. */
  get fixedTokens(): number {
    const same = this.#sameTokens.toSorted((a, b) => a - b)
    return this.opening === null ? 0 : (same[same.length >> 1] ?? Math.round(this.headTokens / this.requests))
  }

  noteShared(after: MeteredRequest, pairing: Pairing): void {
    if (this.#sameTokens.length < MAX_PAIRS_SAMPLED)
      this.#sameTokens.push(after.scaled(Math.max(0, pairing.sameTokens)))
    const { shared } = beforeVaryingText(pairing, after)
    const midway = endsMidway(after, shared)
    const { block, offset } = blockAt(
      after.part(lastShared(after, shared)),
      midway ? (shared.offset as number) : Infinity,
    )
    const path = formatPath(block.path)
    const key = `${midway} ${path}`
    if (this.#ends.size === MAX_ENDS && !this.#ends.has(key)) return
    const end = entryOf(this.#ends, key, () => ({ path, votes: 0 }))
    end.votes += shared.position >= after.shortest ? 1 : SHORT_PREFIX_VOTE
    if (midway && offset < (end.split?.offset ?? Number.POSITIVE_INFINITY)) {
      end.split = splitBefore(textsOf(block)[0] as string, offset)
    }
  }
}

/** At the start of the line where that is near, since what varies usually follows a label of its own. */
function splitBefore(text: string, differs: number): FixedEnd['split'] {
  const line = text.lastIndexOf('\n', differs - 1) + 1
  const offset =
    line > 0 && differs - line < 4 * ENDING_LENGTH ? line : text.lastIndexOf(' ', differs - 1) + 1 || differs
  return { offset, ending: copyOf(text.slice(Math.max(0, offset - ENDING_LENGTH), offset)) }
}

/** A slice would keep its whole prompt in memory. */
const copyOf = (text: string): string => Buffer.from(text).toString()

function openingOf({ conversation: { system, messages } }: MeteredRequest): string {
  const first = [...system, ...messages.slice(0, 1)].find((part) => part.kind === 'text')
  const text = (first?.text ?? '')
    .slice(0, 4 * OPENING_LENGTH)
    .replace(/\s+/g, ' ')
    .trim()
  return copyOf(text.length > OPENING_LENGTH ? `${text.slice(0, OPENING_LENGTH - 1)}…` : text)
}

/** Sorts requests into clusters, and remembers each request's for the second reading, at two bytes a request. */
export class PromptClusters {
  readonly #listed: PromptCluster[] = []
  readonly #unrelated = new Map<string, PromptCluster>()
  readonly #byHead = new LRUCache<number, PromptCluster>({ max: MAX_WAITING })
  /** PromptClusters of one request, with that request's number. */
  readonly #waiting = new LRUCache<PromptCluster, number>({
    max: MAX_WAITING,
    dispose: (_, cluster) => this.#mergeIfAlone(cluster),
  })
  #ids = new Uint16Array(1024)

  /** `earlier` is the cluster of the request that it was paired with. */
  add(request: MeteredRequest, earlier: PromptCluster | undefined): PromptCluster {
    const { number, pairing, diagnoses } = request
    let cluster = this.#find(request, earlier)
    // A fix is replayed by cluster, so one that has a miss is listed as one that has a second request is.
    if ((cluster.requests > 0 || diagnoses.length > 0) && !this.#list(cluster))
      cluster = this.#unrelatedOf(cluster.model)
    this.#remember(number, cluster)
    cluster.requests++
    cluster.input += request.receipt.tokens.input
    cluster.cacheRead += request.receipt.tokens.cacheRead
    cluster.headTokens += request.scaled(request.plan.end(request.opening - 1))
    if (pairing && isFollowUp(request, pairing)) cluster.followUps++
    else if (pairing && cluster.opening !== null && isRelative(request, pairing)) cluster.noteShared(request, pairing)
    return cluster
  }

  /** Undefined for a request that could not be metered. */
  of(number: number, model: string): PromptCluster | undefined {
    const id = this.#ids[number]
    return id === UNRELATED ? this.#unrelatedOf(model) : id ? this.#listed[id - UNRELATED - 1] : undefined
  }

  /** Every cluster, once the log has been read. */
  finish(): PromptCluster[] {
    this.#waiting.clear()
    return [...this.#listed, ...this.#unrelated.values()]
  }

  #find(request: MeteredRequest, earlier: PromptCluster | undefined): PromptCluster {
    const { number, pairing } = request
    const model = request.model.name
    const open = (cluster: PromptCluster | undefined): PromptCluster | undefined =>
      cluster?.model === model && cluster.opening !== null && !cluster.mergedInto ? cluster : undefined
    const related = pairing && isRelative(request, pairing) ? open(earlier) : undefined
    const hasHead = request.plan.end(request.opening - 1) > 0
    // Without tools or a system prompt, one conversation is no cluster.
    if (!hasHead && pairing?.continues && !related?.id) return this.#unrelatedOf(model)
    if (related) return related

    const head = hasHead ? headHash(request) : undefined
    const known = head === undefined ? undefined : open(this.#byHead.get(head))
    if (known) return known
    const cluster = new PromptCluster(model, request)
    this.#waiting.set(cluster, number)
    if (head !== undefined) this.#byHead.set(head, cluster)
    return cluster
  }

  /** False where the list is full. */
  #list(cluster: PromptCluster): boolean {
    if (cluster.id || cluster.opening === null) return true
    if (this.#listed.length === MAX_CLUSTERS) return false
    cluster.id = this.#listed.push(cluster) + UNRELATED
    this.#remember(this.#waiting.get(cluster) as number, cluster)
    this.#waiting.delete(cluster)
    return true
  }

  #remember(number: number, cluster: PromptCluster): void {
    if (number >= this.#ids.length) {
      const ids = new Uint16Array(2 * number)
      ids.set(this.#ids)
      this.#ids = ids
    }
    this.#ids[number] = cluster.id ?? UNRELATED
  }

  #unrelatedOf(model: string): PromptCluster {
    return entryOf(this.#unrelated, model, () => new PromptCluster(model))
  }

  #mergeIfAlone(cluster: PromptCluster): void {
    if (cluster.id) return
    cluster.mergedInto = this.#unrelatedOf(cluster.model)
    for (const key of ['requests', 'input', 'cacheRead'] as const) cluster.mergedInto[key] += cluster[key]
    for (const [cache, tally] of cluster.bills)
      entryOf(cluster.mergedInto.bills, cache, () => new CostTally()).absorb(tally)
    cluster.bills.clear()
  }
}

/** A request that is sent again adds no turn. */
function isFollowUp(after: MeteredRequest, { continues, shared }: Pairing): boolean {
  return continues && shared.part < after.last
}

/** Tools in common do not make two system prompts one application. */
function isRelative(after: MeteredRequest, { continues, shared, sameTokens }: Pairing): boolean {
  if (continues) return true
  const [system] = after.partsOf('system')
  if (system !== undefined && shared.part < system && !endsMidway(after, shared)) return false
  return sameTokens >= Math.min(WORTH_MENDING, after.plan.end(after.opening - 1) / 2 || WORTH_MENDING)
}

/** Of the model and both ends of each tool and system block. Unlike a digest, it is the same for every tenant. */
function headHash(request: MeteredRequest): number {
  let hash = hashText(0, request.model.name)
  for (const part of [...request.partsOf('tools'), ...request.partsOf('system')]) {
    for (const text of textsOf(request.part(part))) {
      hash = hashText(
        hashText(hashCombine(hash, text.length), text, 0, SAMPLE_LENGTH),
        text,
        text.length - SAMPLE_LENGTH,
      )
    }
  }
  return hash
}
