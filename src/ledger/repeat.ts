/** Runs a task again and again with a pause between, without keeping the process alive. */
export class Repeater {
  readonly #task: () => Promise<unknown>
  readonly #pauseMs: number
  #timer: NodeJS.Timeout | undefined
  #running: Promise<unknown> | undefined
  #stopped = false

  /** A task reports its own failures: here a failure only means that it runs again. */
  constructor(task: () => Promise<unknown>, pauseMs: number) {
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
    clearTimeout(this.#timer)
    this.#running = this.#task()
      .catch(() => {})
      .then(() => {
        this.#running = undefined
        this.#schedule()
      })
  }

  async stop(): Promise<void> {
    this.#stopped = true
    clearTimeout(this.#timer)
    await this.#running
  }

  #schedule(): void {
    if (!this.#stopped) this.#timer = setTimeout(() => this.runNow(), this.#pauseMs).unref()
  }
}
