import { performance } from 'node:perf_hooks'

export interface Flushable {
  flush(): void
}

/** With a timer's lateness on a busy event loop, no write waits much over 50 ms. */
const WAIT_MS = 40
const WRITES_A_SAMPLE = 4096
const SAMPLE_MS = 200
/** Below this many a second, it is not writing that keeps the event loop busy. */
const MIN_WRITES_A_SECOND = 20_000
/** Shares of the event loop's time. Gathering saves work, so it ends well below where it began. */
const BEGIN_AT = 0.85
const END_AT = 0.5

/** While streams keep the event loop busy, it lets each one's tokens wait a moment and share a write. */
export class WriteGatherer {
  #gathering = false
  #waiting: Flushable[] = []
  #writes = 0
  #sampled = performance.eventLoopUtilization()

  /** Counts a write, and says whether it should wait for a `flush`. */
  shouldWait(): boolean {
    if (++this.#writes % WRITES_A_SAMPLE === 0) this.#sample()
    return this.#gathering
  }

  flushLater(stream: Flushable): void {
    if (this.#waiting.push(stream) > 1) return
    setTimeout(() => {
      for (const waiting of this.#waiting.splice(0)) waiting.flush()
      this.#sample()
    }, WAIT_MS)
  }

  #sample(): void {
    const now = performance.eventLoopUtilization()
    const { idle, active, utilization } = performance.eventLoopUtilization(now, this.#sampled)
    if (idle + active < SAMPLE_MS) return
    const manyWrites = (1000 * this.#writes) / (idle + active) >= MIN_WRITES_A_SECOND
    this.#gathering = manyWrites && utilization >= (this.#gathering ? END_AT : BEGIN_AT)
    this.#sampled = now
    this.#writes = 0
  }
}
