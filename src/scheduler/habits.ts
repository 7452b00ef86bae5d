/** A call that ended, and whether its conversation went on. */
export interface Visit {
  readonly endedAt: number
  /** The engine's time that is lost by keeping room for the conversation, beside its pause. */
  readonly costMs: number
  pauseMs: number | undefined
}

const SAMPLE_SIZE = 32
const MIN_TIMELY_SHARE = 0.55
/** A pause may be somewhat longer than those seen, and another gateway tells of it late. */
const PAUSE_MARGIN = 1.25
const PAUSE_SLACK_MS = 60

/** How soon a tenant's conversations come back, from a sample of its calls. */
export class Habits {
  readonly #visits: Visit[] = []
  #next = 0
  /** One decision asks for each of the tenant's conversations. */
  #last = { now: 0, horizonMs: 0, holdMs: undefined as number | undefined }

  /** The sample spans at least two horizons, since in a shorter one only the quick returns would show. */
  ended(now: number, costMs: number, horizonMs: number): Visit | undefined {
    const replaced = this.#visits[this.#next]
    if (replaced && now - replaced.endedAt < 2 * horizonMs) return undefined
    const visit = { endedAt: now, costMs, pauseMs: undefined }
    this.#visits[this.#next] = visit
    this.#next = (this.#next + 1) % SAMPLE_SIZE
    return visit
  }

  /**
   * How long to keep room for a conversation between its calls: 0 unless most come back within the horizon, and
   * undefined while that cannot be told.
   */
  holdMs(now: number, horizonMs: number): number | undefined {
    if (now !== this.#last.now || horizonMs !== this.#last.horizonMs) {
      this.#last = { now, horizonMs, holdMs: this.#judge(now, horizonMs) }
    }
    return this.#last.holdMs
  }

  #judge(now: number, horizonMs: number): number | undefined {
    let [timely, late, longest] = [0, 0, 0]
    for (const { endedAt, costMs, pauseMs } of this.#visits) {
      if ((pauseMs ?? now - endedAt) + costMs > horizonMs) late++
      else if (pauseMs !== undefined) {
        timely++
        longest = Math.max(longest, pauseMs)
      }
    }
    if (timely + late === 0) return undefined
    return timely < MIN_TIMELY_SHARE * (timely + late) ? 0 : longest * PAUSE_MARGIN + PAUSE_SLACK_MS
  }
}
