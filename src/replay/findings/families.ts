import { LRUCache } from 'lru-cache'
import { formatPath } from '../../json/path.ts'
import { beforeVaryingText, WORTH_MENDING } from '../../misses/compare.ts'
import type { Pairing } from '../../misses/finder.ts'
import { endsMidway, lastShared } from '../../misses/policy-faults.ts'
import { type Seen, type SeenPair, textsOf } from '../../misses/seen.ts'
import { applicationSignature } from '../../misses/signatures.ts'
import type { Shape } from '../fixes/remedy.ts'
import { entryOf } from '../tally.ts'

/** Where the prefix that a family's conversations have in common ends. */
export interface FixedEnd {
  readonly path: string
  /** Set where it ends within that block: the offset, and the words before it, by which it is found again. */
  split?: { offset: number; ending: string } | undefined
  pairs: number
  votes: number
  tokens: number
}

const MAX_FAMILIES = 4000
const MAX_WAITING = 10_000
const MAX_ENDS = 16
const OPENING_LENGTH = 72
const ENDING_LENGTH = 48
/** A prefix too short to cache says where to mark only if there is no other. */
const SHORT_PREFIX_VOTE = 1e-6
const UNRELATED = 1

/** Requests that open alike: one application's, as a rule. */
export class Family {
  readonly model: string
  readonly opening: string | null
  /** Given once it has a second request, since many prompts never get one. */
  id: number | undefined
  /** The family that took it in, for want of a second request. */
  mergedInto: Family | undefined
  requests = 0
  followUps = 0
  input = 0
  cacheRead = 0
  headTokens = 0
  /** The last block of its first request's tools and system prompt. */
  readonly headPath: string | null
  readonly #ends = new Map<string, FixedEnd>()
  #shape: Shape | undefined

  constructor(model: string, first?: Seen) {
    this.model = model
    this.opening = first ? openingOf(first) : null
    const head = first?.conversation.system.at(-1) ?? first?.conversation.tools.at(-1)
    this.headPath = head ? formatPath(head.path) : null
  }

  /** For after the first reading. */
  get shape(): Shape {
    this.#shape ??= {
      end: [...this.#ends.values()].sort((a, b) => b.votes - a.votes)[0],
      converses: this.followUps > 0,
    }
    return this.#shape
  }

  get fixedTokens(): number {
    const { end } = this.shape
    return this.opening === null ? 0 : Math.round(end ? end.tokens / end.pairs : this.headTokens / this.requests)
  }

  noteShared(comparison: SeenPair): void {
    const { after, shared, sameTokens } = comparison
    const part = after.part(lastShared(comparison))
    const path = formatPath(part.path)
    const midway = endsMidway(after, shared)
    const key = `${midway} ${path}`
    if (this.#ends.size === MAX_ENDS && !this.#ends.has(key)) return
    const end = entryOf(this.#ends, key, () => ({ path, pairs: 0, votes: 0, tokens: 0 }))
    end.pairs++
    end.votes += shared.position >= after.shortest ? 1 : SHORT_PREFIX_VOTE
    end.tokens += after.scaled(Math.max(0, sameTokens))
    if (midway && (shared.offset as number) < (end.split?.offset ?? Number.POSITIVE_INFINITY)) {
      end.split = splitBefore(textsOf(part)[0] as string, shared.offset as number)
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

function openingOf({ conversation: { system, messages } }: Seen): string {
  const first = [...system, ...messages.slice(0, 1)].find((part) => part.kind === 'text')
  const text = (first?.text ?? '')
    .slice(0, 4 * OPENING_LENGTH)
    .replace(/\s+/g, ' ')
    .trim()
  return copyOf(text.length > OPENING_LENGTH ? `${text.slice(0, OPENING_LENGTH - 1)}…` : text)
}

/** Sorts requests into families, and remembers each request's for the second reading, at two bytes a request. */
export class Families {
  readonly #listed: Family[] = []
  readonly #unrelated = new Map<string, Family>()
  readonly #byHead = new LRUCache<number, Family>({ max: MAX_WAITING })
  /** Families of one request, with that request's number. */
  readonly #waiting = new LRUCache<Family, number>({
    max: MAX_WAITING,
    dispose: (_, family) => this.#mergeIfAlone(family),
  })
  readonly #ofSeen = new WeakMap<Seen, Family>()
  #ids = new Uint16Array(1024)

  add(number: number, { seen, comparison, misses }: Pairing): Family {
    let family = this.#find(number, seen, comparison)
    // A fix is replayed by family, so one that has a miss is listed as one that has a second request is.
    if ((family.requests > 0 || misses.length > 0) && !this.#list(family)) family = this.#unrelatedOf(family.model)
    this.#ofSeen.set(seen, family)
    this.#remember(number, family)
    family.requests++
    family.input += seen.receipt.tokens.input
    family.cacheRead += seen.receipt.tokens.cacheRead
    family.headTokens += seen.scaled(seen.plan.end(seen.opening - 1))
    if (comparison && isFollowUp(comparison)) family.followUps++
    else if (comparison && family.opening !== null && isRelative(comparison))
      family.noteShared(beforeVaryingText(comparison))
    return family
  }

  /** Undefined for a request that could not be metered. */
  of(number: number, model: string): Family | undefined {
    const id = this.#ids[number]
    return id === UNRELATED ? this.#unrelatedOf(model) : id ? this.#listed[id - UNRELATED - 1] : undefined
  }

  /** Every family, once the log has been read. */
  finish(): Family[] {
    this.#waiting.clear()
    return [...this.#listed, ...this.#unrelated.values()]
  }

  #find(number: number, seen: Seen, comparison: SeenPair | undefined): Family {
    const model = seen.model.name
    const open = (family: Family | undefined): Family | undefined =>
      family?.model === model && family.opening !== null && !family.mergedInto ? family : undefined
    const related = comparison && isRelative(comparison) ? open(this.#ofSeen.get(comparison.before)) : undefined
    const hasHead = seen.plan.end(seen.opening - 1) > 0
    // Without tools or a system prompt, one conversation is no family.
    if (!hasHead && comparison?.continues && !related?.id) return this.#unrelatedOf(model)
    if (related) return related

    const head = hasHead ? applicationSignature(seen) : undefined
    const known = head === undefined ? undefined : open(this.#byHead.get(head))
    if (known) return known
    const family = new Family(model, seen)
    this.#waiting.set(family, number)
    if (head !== undefined) this.#byHead.set(head, family)
    return family
  }

  /** False where the list is full. */
  #list(family: Family): boolean {
    if (family.id || family.opening === null) return true
    if (this.#listed.length === MAX_FAMILIES) return false
    family.id = this.#listed.push(family) + UNRELATED
    this.#remember(this.#waiting.get(family) as number, family)
    this.#waiting.delete(family)
    return true
  }

  #remember(number: number, family: Family): void {
    if (number >= this.#ids.length) {
      const ids = new Uint16Array(2 * number)
      ids.set(this.#ids)
      this.#ids = ids
    }
    this.#ids[number] = family.id ?? UNRELATED
  }

  #unrelatedOf(model: string): Family {
    return entryOf(this.#unrelated, model, () => new Family(model))
  }

  #mergeIfAlone(family: Family): void {
    if (family.id) return
    family.mergedInto = this.#unrelatedOf(family.model)
    for (const key of ['requests', 'input', 'cacheRead'] as const) family.mergedInto[key] += family[key]
  }
}

/** A request that is sent again adds no turn. */
function isFollowUp({ continues, shared, after }: SeenPair): boolean {
  return continues && shared.part < after.last
}

/** Tools in common do not make two system prompts one application. */
function isRelative({ continues, after, shared, sameTokens }: SeenPair): boolean {
  if (continues) return true
  const [system] = after.partsOf('system')
  if (system !== undefined && shared.part < system && !endsMidway(after, shared)) return false
  return sameTokens >= Math.min(WORTH_MENDING, after.plan.end(after.opening - 1) / 2 || WORTH_MENDING)
}
