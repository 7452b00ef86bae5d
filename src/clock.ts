/** Time and timers. The code that keeps money takes one of these, so that tests can run it in simulated time. */
export interface Clock {
  /** Epoch milliseconds. */
  now(): number
  /** Milliseconds that never jump. */
  monotonic(): number
  /** Runs `task` after `ms`, or with 0 on the event loop's next turn. The result cancels it. */
  after(ms: number, task: () => void, keepsAlive?: boolean): () => void
}

export const systemClock: Clock = {
  now: () => Date.now(),
  monotonic: () => performance.now(),
  after(ms, task, keepsAlive = true) {
    if (ms === 0) {
      const immediate = setImmediate(task)
      return () => clearImmediate(immediate)
    }
    const timer = setTimeout(task, ms)
    if (!keepsAlive) timer.unref()
    return () => clearTimeout(timer)
  },
}

export function sleep(clock: Clock, ms: number): Promise<void> {
  return new Promise((resolve) => clock.after(ms, resolve))
}

const nextTurns = new WeakMap<Clock, Promise<void>>()

/**
 * Resolves on the event loop's next turn, for all its callers at once. They then take each `await` in step, so code that
 * they share is still in the processor's caches: under load that saves a fifth of a short call's CPU.
 */
export function nextTurn(clock: Clock): Promise<void> {
  const turn = nextTurns.get(clock) ?? sleep(clock, 0).then(() => void nextTurns.delete(clock))
  nextTurns.set(clock, turn)
  return turn
}

/** Stops waiting after `ms`. The work itself goes on. */
export function within<T>(clock: Clock, ms: number, work: Promise<T>): Promise<T> {
  return new Promise((resolve, reject) => {
    // An answer that came while the event loop was busy is read before its next turn.
    const cancel = clock.after(ms, () => clock.after(0, () => reject(new Error(`no answer within ${ms} ms`))))
    work.then(resolve, reject).finally(cancel)
  })
}

/** Runs a task again and again with a pause between, without keeping the process alive. */
export class Repeater {
  readonly #clock: Clock
  readonly #task: () => Promise<unknown>
  readonly #pauseMs: number
  #cancel: (() => void) | undefined
  #running: Promise<unknown> | undefined
  #stopped = false

  /** A task reports its own failures: here a failure only means that it runs again. */
  constructor(clock: Clock, task: () => Promise<unknown>, pauseMs: number) {
    this.#clock = clock
    this.#task = task
    this.#pauseMs = pauseMs
    this.#schedule()
  }

  get stopped(): boolean {
    return this.#stopped
  }

  /** Cuts the pause short. */
  runNow(): void {
    if (this.#running || this.#stopped) return
    this.#cancel?.()
    this.#running = this.#task()
      .catch(() => {})
      .then(() => {
        this.#running = undefined
        this.#schedule()
      })
  }

  async stop(): Promise<void> {
    this.#stopped = true
    this.#cancel?.()
    await this.#running
  }

  #schedule(): void {
    if (!this.#stopped) this.#cancel = this.#clock.after(this.#pauseMs, () => this.runNow(), false)
  }
}

/** Runs a task for many callers at once. Each gets a run that began after it asked, and runs never overlap. */
export function batched(task: () => Promise<void>): () => Promise<void> {
  let running: Promise<unknown> = Promise.resolve()
  let next: Promise<void> | undefined
  return () => {
    next ??= running.then(() => {
      next = undefined
      const run = task()
      running = run.catch(() => {})
      return run
    })
    return next
  }
}
