import { setImmediate as nextTurn } from 'node:timers/promises'

/** Numbers in [0, 1) that a seed decides: mulberry32. */
export function seeded(seed: number) {
  const next = () => {
    seed = (seed + 0x6d2b79f5) | 0
    let mixed = Math.imul(seed ^ (seed >>> 15), seed | 1)
    mixed ^= mixed + Math.imul(mixed ^ (mixed >>> 7), mixed | 61)
    return ((mixed ^ (mixed >>> 14)) >>> 0) / 2 ** 32
  }
  const between = (low, high) => low + Math.floor(next() * (high - low + 1))
  return { between, chance: (odds) => next() < odds, pick: (list) => list[between(0, list.length - 1)] }
}

/** A simulated process. Nothing of it runs while it is paused, or once it is dead. */
export class Process {
  pausedUntil = 0
  dead = false
}

/** Simulated time: events run one at a time, in order, each with all the promises that it sets off. */
export class Timeline {
  now: number
  /** The latest first. */
  readonly #events: any[] = []

  constructor(start: number) {
    this.now = start
  }

  after(ms: number, task: () => unknown, owner?: Process) {
    const event = { at: this.now + ms, task, owner, cancelled: false }
    this.#insert(event)
    return () => {
      event.cancelled = true
    }
  }

  clockOf(owner: Process) {
    return { now: () => this.now, monotonic: () => this.now, after: (ms, task) => this.after(ms, task, owner) }
  }

  async runUntil(done: () => boolean, afterEachStep: () => void) {
    await nextTurn()
    while (!done()) {
      const event = this.#events.pop()
      if (event.cancelled || event.owner?.dead) continue
      if (event.owner?.pausedUntil > event.at) {
        event.at = event.owner.pausedUntil
        this.#insert(event)
        continue
      }
      this.now = event.at
      event.task()
      await nextTurn()
      afterEachStep()
    }
  }

  #insert(event) {
    this.#events.splice(this.#events.findLastIndex(({ at }) => at > event.at) + 1, 0, event)
  }
}
