import { LRUCache } from 'lru-cache'
import type { Receipt } from '../billing/receipt.ts'
import { byCloseness, compare, sharesHistory } from './compare.ts'
import { type Diagnosis, diagnose, diagnoseCache } from './diagnose.ts'
import type { Miss } from './miss.ts'
import { type Itemized, Seen, type SeenPair, textsOf } from './seen.ts'
import {
  endingSignatures,
  hashText,
  headSignature,
  headSketch,
  mix,
  openingSketch,
  prefixSignature,
} from './signatures.ts'

export interface Pairing {
  readonly seen: Seen
  /** With the earlier request that it should have matched, if there is one. */
  readonly comparison: SeenPair | undefined
  readonly diagnoses: readonly Diagnosis[]
  readonly misses: Miss[]
}

/** A conversation. It holds only its newest request, and nothing once that has been forgotten. */
interface Thread {
  newest: Seen | undefined
  /** The newest request's prefix signature and ending signatures. */
  signatures: number[]
}

/** How many of the newest threads one signature keeps. With a bound on that, each request takes bounded work. */
const THREADS_PER_SIGNATURE = 3
const MAX_CANDIDATES = 8
/** How many turns of the model's may lie between a request and its follow-up. */
const MAX_TURNS_BACK = 32
const BYTES_PER_SIGNATURE = 1024
const BYTES_PER_PART = 400
/** With its receipt, and the garbage that V8 lets pile up in proportion. */
const BYTES_PER_REQUEST = 12_288
/** Without a turn in common to go by, the messages must be nearly the same. */
const MIN_LIKENESS = 0.9

/**
 * Pairs each request with the earlier one that it should have matched, however conversations interleave, and says why
 * it did not. It keeps the text of the most recent conversations, within `maxBytes`.
 */
export class MissFinder {
  readonly #threads: LRUCache<Thread, true>
  readonly #bySignature: LRUCache<number, Thread[]>
  /** From a sketch's signature to that of the newest head that had it. */
  readonly #heads: LRUCache<number, number>

  constructor(maxBytes: number) {
    const max = Math.ceil(maxBytes / BYTES_PER_SIGNATURE)
    const dispose = (_: true, thread: Thread, reason: string): void => {
      if (reason === 'evict') thread.newest = undefined
    }
    this.#threads = new LRUCache({ maxSize: maxBytes, dispose })
    this.#bySignature = new LRUCache({ max })
    this.#heads = new LRUCache({ max: Math.ceil(max / 4) })
  }

  add(context: Itemized, receipt: Receipt): Pairing {
    const seen = new Seen(context, receipt)
    if (seen.last < 0) return { seen, comparison: undefined, diagnoses: [], misses: [] }
    const tenant = hashText(0, receipt.tenant)
    const head = mix(tenant, headSignature(seen))
    const latest = hashText(tenant, seen.model.name)
    const signatures = [prefixSignature(seen, seen.last), ...this.#endings(seen, seen.last)]

    let { thread, comparison, branches } = this.#findPredecessor(seen)
    const openings = comparison ? [] : openingSketch(seen).map((signature) => mix(latest, signature))
    if (!comparison) {
      const alike = this.#bySignature.has(head) ? [head] : this.#headsLike(seen, latest, head)
      ;({ thread, comparison } = this.#findRelative(seen, openings, [...alike, latest], branches))
    }

    thread ??= { newest: undefined, signatures }
    Object.assign(thread, { newest: seen, signatures })
    for (const signature of [...signatures, ...openings, head, latest]) this.#index(signature, thread)
    // Deleted first, since the cache keeps the size of an entry whose value stays the same.
    this.#threads.delete(thread)
    if (!this.#threads.set(thread, true, { size: sizeOf(seen) }).has(thread)) thread.newest = undefined

    const diagnoses = comparison ? diagnose(comparison) : diagnoseCache(seen)
    return { seen, comparison, diagnoses, misses: diagnoses.map(({ miss }) => miss) }
  }

  #endings(seen: Seen, last: number): number[] {
    return endingSignatures(seen, last).map((signature) => hashText(signature, seen.receipt.tenant))
  }

  #index(signature: number, thread: Thread): void {
    const threads = this.#bySignature.get(signature) ?? []
    if (threads[0] === thread) return
    const others = threads.filter((other) => other !== thread && other.newest)
    this.#bySignature.set(signature, [thread, ...others.slice(0, THREADS_PER_SIGNATURE - 1)])
  }

  #lookUp(seen: Seen, signature: number): Thread[] {
    const threads = this.#bySignature.get(signature) ?? []
    return threads.filter(({ newest }) => newest?.receipt.tenant === seen.receipt.tenant)
  }

  #headsLike(seen: Seen, scope: number, head: number): number[] {
    return headSketch(seen).flatMap((signature) => {
      const alike = this.#heads.get(mix(scope, signature))
      this.#heads.set(mix(scope, signature), head)
      return alike ?? []
    })
  }

  /** The request that this one carries on. `branches` are those that carried it on another way. */
  #findPredecessor(seen: Seen): Found & { branches: Thread[] } {
    let turns = 0
    for (const turnEnd of [seen.last, ...seen.turnEnds()]) {
      if (turns++ > MAX_TURNS_BACK) break
      const whole = turnEnd === seen.last
      const prefix = prefixSignature(seen, turnEnd)
      const extending = this.#lookUp(seen, prefix)
      const exact = extending.filter((thread) => thread.signatures[0] === prefix).slice(0, 1)
      if (exact.length > 0) return { ...best(seen, exact, turnEnd), branches: [] }
      if (whole) continue
      // Its predecessor came just as it stands here, so nothing in it was edited.
      if (this.#bySignature.has(prefix)) return { branches: extending }

      const ending = this.#endings(seen, turnEnd).flatMap((signature) =>
        this.#lookUp(seen, signature).filter((thread) => thread.signatures.includes(signature)),
      )
      const found = best(seen, ending, turnEnd, (comparison) => sharesHistory(comparison, 0))
      if (found.comparison) return { ...found, branches: [] }
    }
    return { branches: [] }
  }

  /** Another call of the same application, or failing a shared turn, a predecessor that looks the same. */
  #findRelative(seen: Seen, openings: number[], heads: number[], branches: Thread[]): Found {
    const newest = heads.flatMap((signature) => this.#lookUp(seen, signature)[0] ?? [])
    const alike = openings.map((signature) => this.#lookUp(seen, signature))
    // The newest under each signature comes before the second newest under any.
    const ranked = Array.from({ length: THREADS_PER_SIGNATURE }, (_, rank) => alike.flatMap((list) => list[rank] ?? []))
    const candidates = [...new Set([...branches, ...newest, ...ranked.flat()])]
      .filter((thread) => thread.newest?.model.name === seen.model.name)
      .slice(0, MAX_CANDIDATES)

    const [turnEnd, ...earlierTurns] = seen.turnEnds()
    if (turnEnd !== undefined && earlierTurns.length === 0 && branches.length === 0) {
      const unanswered = candidates.filter((thread) => thread.newest?.turnEnds().next().done)
      const found = best(seen, unanswered, turnEnd, (comparison) => sharesHistory(comparison, MIN_LIKENESS))
      if (found.comparison) return found
    }
    const { comparison } = best(seen, candidates, undefined, ({ sameTokens }) => sameTokens > 0)
    return { comparison: comparison ?? this.#findOnOtherModel(seen) }
  }

  /** The very same request, sent again to another model, as a fallback does. */
  #findOnOtherModel(seen: Seen): SeenPair | undefined {
    const [signature = 0] = this.#endings(seen, seen.last)
    const text = (of: Seen): string[] =>
      [...of.partsOf('system'), ...of.partsOf('messages')].flatMap((part) => textsOf(of.part(part)))
    const twin = this.#lookUp(seen, signature).find(({ newest }) => {
      if (!newest || newest.model.name === seen.model.name) return false
      const [earlier, later] = [text(newest), text(seen)]
      return earlier.length === later.length && earlier.every((one, at) => one === later[at])
    })
    return twin?.newest && compare(twin.newest, seen, { turnEnd: seen.last })
  }
}

interface Found {
  /** Set where the request carries that conversation on. */
  thread?: Thread | undefined
  comparison?: SeenPair | undefined
}

/** The candidate with the most in common, then with the fewest differences, and then the newest. */
function best(
  seen: Seen,
  candidates: Iterable<Thread>,
  turnEnd: number | undefined,
  accepts: (comparison: SeenPair) => boolean = () => true,
): Found {
  let found: Found = {}
  for (const thread of new Set(candidates)) {
    const comparison = compare(thread.newest as Seen, seen, { turnEnd })
    if (accepts(comparison) && (!found.comparison || isBetter(comparison, found.comparison))) {
      found = { thread, comparison }
    }
  }
  return found
}

function isBetter(a: SeenPair, b: SeenPair): boolean {
  return (byCloseness(a, b) || a.before.receipt.time - b.before.receipt.time) > 0
}

/** A string may take two bytes for each unit, and a body that lost digits keeps its source as well. */
function sizeOf({ prompt, plan, conversation }: Seen): number {
  let units = 0
  for (const part of prompt.parts) for (const text of textsOf(part)) units += text.length
  const copies = conversation.body.lossy ? 3 : 1
  return BYTES_PER_REQUEST + plan.words.byteLength + prompt.parts.length * BYTES_PER_PART + 2 * units * copies
}
