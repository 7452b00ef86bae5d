import { formatSeconds } from '../../misses/advice.ts'

/** Lines are written as calls end, so their times may run back by the length of a call. */
const MAX_CALL_MS = 15 * 60_000

/** Gives each request of a log its time: its own, or else a fixed spacing after the one before. */
export class LogClock {
  readonly start: number
  readonly #spacingSeconds: number
  #now: number | undefined
  #untimed = 0
  #timed = 0
  #jumpsBack = 0

  /** `start` is the time of a first line that has none. */
  constructor(start: number, spacingSeconds: number) {
    this.start = start
    this.#spacingSeconds = spacingSeconds
  }

  /** Whether a line has had a time yet. */
  get isSet(): boolean {
    return this.#timed > 0
  }

  next(time: number | undefined): number {
    if (time === undefined) this.#untimed++
    else if (this.#timed++ > 0 && time < (this.#now as number) - MAX_CALL_MS) this.#jumpsBack++
    this.#now = time ?? (this.#now === undefined ? this.start : this.#now + this.#spacingSeconds * 1000)
    return this.#now
  }

  assumptions(): string[] {
    const which = this.#timed === 0 ? 'No request has a time, so each' : 'A request without a time'
    const spacing = `${which} is assumed to come ${formatSeconds(this.#spacingSeconds)} after the one before (--spacing).`
    const times = this.#jumpsBack === 1 ? 'once' : `${this.#jumpsBack} times`
    const disorder = `The log's times go backward ${times}. Requests are metered in the order given, so some expired prefixes may count as hits.`
    return [...(this.#untimed > 0 ? [spacing] : []), ...(this.#jumpsBack > 0 ? [disorder] : [])]
  }
}
