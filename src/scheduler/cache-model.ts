import type { Visit } from './habits.ts'

/** Some prefixes of a prompt, shortest first: a short hash of each, and its length in tokens. */
export interface Prefixes {
  readonly hashes: readonly number[]
  readonly positions: readonly number[]
}

/** A run of tokens that the same prompts share. A leaf stands for a conversation. */
export class Segment<Owner> {
  parent: Segment<Owner> | undefined
  children = 0
  hashes: number[] = []
  positions: number[] = []
  /** Tokens after the last prefix: the end of the template, and the reply. */
  tail = 0
  /** How far the replica has answered for it. The rest is forgotten if its calls fail. */
  answeredTokens = 0
  /** Open calls that read it. While there is none it is in the list by age. */
  readers = 0
  usedAt = 0
  newer: Segment<Owner> | undefined
  older: Segment<Owner> | undefined
  /** When the conversation was last let into the cache. */
  residentSince = 0
  /** Set when it is to give its room to another conversation. */
  yields = false
  lastVisit: Visit | undefined
  readonly owner: Owner
  start: number

  constructor(owner: Owner, parent: Segment<Owner> | undefined) {
    this.owner = owner
    this.parent = parent
    this.start = parent?.end ?? 0
  }

  get end(): number {
    return this.positions[this.positions.length - 1] ?? this.start
  }

  get tokens(): number {
    return this.end - this.start + this.tail
  }
}

/** The longest prefix of a prompt that a replica has been sent. */
export interface PrefixMatch<Owner> {
  readonly segment: Segment<Owner>
  /** Its place among the prompt's prefixes, and among the segment's. */
  readonly promptIndex: number
  readonly segmentIndex: number
  readonly tokens: number
}

/** These bound the memory of a replica's model to about 2 MB, and a walk over it to some microseconds. */
const MAX_SEGMENTS = 2048
const MAX_PREFIXES = 32_768

/**
 * What a replica has been sent, as a radix tree in order of last use. Nothing is evicted by capacity: an engine that
 * drops the least recently used holds a segment just when the tokens used since fit beside it, so one model answers for
 * any capacity, even one that is still being learned.
 */
export class CacheModel<Owner> {
  /** The segments that open calls read, and their tokens. */
  readonly open: Set<Segment<Owner>> = new Set()
  openTokens = 0
  /** The other segments. A parent is always newer than its children. */
  newest: Segment<Owner> | undefined
  #oldest: Segment<Owner> | undefined
  #idle = 0
  readonly #byHash = new Map<number, Segment<Owner>>()

  find({ hashes, positions }: Prefixes): PrefixMatch<Owner> | undefined {
    for (let promptIndex = hashes.length - 1; promptIndex >= 0; promptIndex--) {
      const hash = hashes[promptIndex] as number
      const segment = this.#byHash.get(hash)
      if (!segment) continue
      const segmentIndex = segment.hashes.lastIndexOf(hash)
      const tokens = positions[promptIndex] as number
      // The hashes are short, so the length must agree too. A false match would only cost a choice of replica.
      if (segment.positions[segmentIndex] === tokens) return { segment, promptIndex, segmentIndex, tokens }
    }
    return undefined
  }

  /** The tokens that the replica has used since this segment, its ancestors included. */
  distance(segment: Segment<Owner>): number {
    if (segment.readers > 0) return 0
    let tokens = this.openTokens
    for (let other = segment.newer; other; other = other.newer) tokens += other.tokens
    return tokens
  }

  /** How much of a match a cache of this size still holds. Engines evict a prompt's end first. */
  held(match: PrefixMatch<Owner>, capacity: number): number {
    if (capacity === Infinity) return match.tokens
    for (let segment: Segment<Owner> | undefined = match.segment; segment; segment = segment.parent) {
      const room = capacity - this.distance(segment)
      if (room > 0) return Math.min(match.tokens, segment.end, segment.start + room)
    }
    return 0
  }

  /** Adds an open call's prompt. Give its last segment to `release`. */
  acquire(owner: Owner, prefixes: Prefixes, match: PrefixMatch<Owner> | undefined, tail: number): Segment<Owner> {
    const from = (match?.promptIndex ?? -1) + 1
    let last = match && this.#endingAt(match.segment, match.segmentIndex)
    if (!last || (from < prefixes.hashes.length && (last.children > 0 || last.readers > 0))) {
      if (last) this.#branchFrom(last)
      last = new Segment(owner, last)
      this.#link(last)
    }
    for (let segment: Segment<Owner> | undefined = last; segment; segment = segment.parent) {
      if (segment.readers++ > 0) continue
      this.#unlink(segment)
      this.open.add(segment)
      this.openTokens += segment.tokens
    }
    this.openTokens -= last.tokens
    for (let index = from; index < prefixes.hashes.length; index++) {
      const hash = prefixes.hashes[index] as number
      last.hashes.push(hash)
      last.positions.push(prefixes.positions[index] as number)
      this.#byHash.set(hash, last)
    }
    if (last.children === 0) last.tail = tail
    this.openTokens += last.tokens
    return last
  }

  /** Ends a call. What the replica never answered for is forgotten, unless other prompts build on it. */
  release(last: Segment<Owner>, now: number, tail: number): void {
    if (last.children === 0 && last.readers === 1) {
      this.openTokens -= last.tokens
      this.#forgetPast(last, last.answeredTokens)
      last.tail = tail
      this.openTokens += last.tokens
    }
    for (let segment: Segment<Owner> | undefined = last; segment; segment = segment.parent) {
      segment.usedAt = now
      if (--segment.readers > 0) continue
      this.open.delete(segment)
      this.openTokens -= segment.tokens
      this.#link(segment)
    }
    if (last.tokens === 0 && last.readers === 0 && last.children === 0) this.#drop(last)
    while (this.#oldest && (this.#idle > MAX_SEGMENTS || this.#byHash.size > MAX_PREFIXES)) this.#drop(this.#oldest)
  }

  /** Forgets all that no open call reads. */
  clear(): void {
    while (this.#oldest) this.#drop(this.#oldest)
  }

  /** Splits a segment if need be. The object stays the lower half, which is what open calls hold. */
  #endingAt(segment: Segment<Owner>, index: number): Segment<Owner> {
    if (index === segment.hashes.length - 1) return segment
    const upper = new Segment(segment.owner, segment.parent)
    upper.hashes = segment.hashes.splice(0, index + 1)
    upper.positions = segment.positions.splice(0, index + 1)
    for (const hash of upper.hashes) this.#byHash.set(hash, upper)
    upper.children = 1
    upper.readers = segment.readers
    upper.answeredTokens = Math.min(segment.answeredTokens, upper.end)
    upper.usedAt = segment.usedAt
    segment.parent = upper
    segment.start = upper.end
    if (upper.readers > 0) this.open.add(upper)
    else this.#link(upper, segment)
    return upper
  }

  #branchFrom(parent: Segment<Owner>): void {
    parent.children++
    if (parent.readers > 0) this.openTokens -= parent.tail
    parent.tail = 0
  }

  #forgetPast(segment: Segment<Owner>, tokens: number): void {
    while (segment.hashes.length > 0 && segment.end > tokens) {
      this.#byHash.delete(segment.hashes.pop() as number)
      segment.positions.pop()
    }
  }

  #drop(leaf: Segment<Owner>): void {
    this.#unlink(leaf)
    this.#forgetPast(leaf, -1)
    if (leaf.parent) leaf.parent.children--
  }

  /** Makes a segment the newest, or else just newer than `older`. */
  #link(segment: Segment<Owner>, older = this.newest): void {
    const newer = older?.newer
    segment.older = older
    segment.newer = newer
    if (older) older.newer = segment
    else this.#oldest = segment
    if (newer) newer.older = segment
    else this.newest = segment
    this.#idle++
  }

  #unlink(segment: Segment<Owner>): void {
    const { older, newer } = segment
    if (older) older.newer = newer
    else this.#oldest = newer
    if (newer) newer.older = older
    else this.newest = older
    segment.older = segment.newer = undefined
    this.#idle--
  }
}
