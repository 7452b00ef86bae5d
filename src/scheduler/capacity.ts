/** What an engine reused of a conversation that it had been sent before. All are in our own tokens. */
export interface Reuse {
  /** What the replica had used since, the conversation's shared prefix included. */
  readonly distance: number
  /** The length of that shared prefix, and of the conversation's own part after it. */
  readonly shared: number
  readonly own: number
  /** How much of the own part the engine reused. */
  readonly reused: number
}

const HIT_SHARE = 0.8
const MISS_SHARE = 0.5
/** Before any hit, a miss only says that the cache is smaller, perhaps by far. Other misses come from near its edge. */
const TEXT_ONLY_CUT = 0.5
const NEAR_CUT = 0.8
const GROWTH = 1.01
/** How far the estimate may run ahead of the furthest hit. */
const MAX_LEAP = 1.4
/** Distances are rough: they are in our tokens, and include calls that the engine has not begun. */
const ROUGHNESS = 1.25
const CEILING_MARGIN = 0.95
const CEILING_GROWTH = 1.001
const CONFIRMED_DECAY = 0.9
const UNTESTED_FACTOR = 1.5
const MAX_UNEXPLAINED = 3
const GIVE_UP_MS = 600_000

/** The size of a replica's cache in tokens: as stated, corrected by the hits and misses that its replies report. */
export class Capacity {
  /** Infinity while nothing says that there is a limit. */
  tokens: number = Infinity
  #stated = Infinity
  /** The furthest recent hit, and the nearest miss. The capacity lies between. */
  #confirmed = 0
  #ceiling = Infinity
  #unexplained = 0
  #ignoredUntil = -Infinity

  isUntested(distance: number): boolean {
    return (
      this.tokens === Infinity && this.#unexplained < MAX_UNEXPLAINED && distance > UNTESTED_FACTOR * this.#confirmed
    )
  }

  state(tokens: number): void {
    if (tokens === this.#stated) return
    this.tokens = this.#stated = this.#ceiling = tokens
    this.#confirmed = 0
  }

  /** A cache that is larger than believed shows only when more is put in it, so it is tried while calls wait for room. */
  observe({ distance, shared, own, reused }: Reuse, callsWait: boolean, now: number): void {
    if (now < this.#ignoredUntil) return
    if (this.#unexplained >= MAX_UNEXPLAINED) {
      this.#unexplained = 0
      this.tokens = this.#ceiling = this.#stated
    }
    const reach = distance + reused
    if (reused >= HIT_SHARE * own) this.#hit(reach, callsWait)
    // A template may drop part of a conversation too, so a small loss counts only near the furthest hit.
    else if (reused >= MISS_SHARE * own) {
      if (this.#confirmed > 0 && reach > CONFIRMED_DECAY * this.#confirmed) this.#missed(reach, true)
    } else if (distance - shared < own / 2) this.#missedAlone(now)
    else if (distance + MISS_SHARE * own < this.tokens) this.#missed(reach, reused > 0.1 * own)
    if (this.tokens < own / 2 && this.#confirmed === 0) this.#giveUp(now)
  }

  #hit(reach: number, callsWait: boolean): void {
    this.#unexplained = 0
    this.#confirmed = Math.max(this.#confirmed, reach)
    if (reach > ROUGHNESS * this.#ceiling) this.#ceiling = 2 * reach
    this.tokens = Math.max(this.tokens, Math.min(reach, this.#ceiling))
    if (!callsWait || reach < this.tokens / 2 || (this.tokens >= this.#stated && this.#ceiling <= this.#stated)) return
    this.#ceiling *= CEILING_GROWTH
    this.tokens = Math.max(
      this.tokens,
      Math.min(this.tokens * GROWTH, this.#ceiling * CEILING_MARGIN, this.#confirmed * MAX_LEAP),
    )
  }

  /** A conversation that was cut short stood at the very edge. */
  #missed(reach: number, inPart: boolean): void {
    const cut = inPart
      ? 1
      : this.tokens === Infinity || (this.#confirmed === 0 && this.#stated === Infinity)
        ? TEXT_ONLY_CUT
        : NEAR_CUT
    if (reach < this.#confirmed) this.#confirmed = Math.max(reach, this.#confirmed * CONFIRMED_DECAY)
    this.tokens = Math.min(this.tokens, Math.max(this.#confirmed, reach * cut))
    this.#ceiling = Math.min(this.#ceiling, Math.max(reach, this.#confirmed))
  }

  /** Nothing could have evicted it. */
  #missedAlone(now: number): void {
    if (++this.#unexplained >= MAX_UNEXPLAINED) this.#giveUp(now)
  }

  /** The cache is off, or the URL hides several. Holding calls back would gain nothing. */
  #giveUp(now: number): void {
    this.#unexplained = MAX_UNEXPLAINED
    this.tokens = Infinity
    this.#ignoredUntil = now + GIVE_UP_MS
  }
}
