/** Runs a few jobs at a time. Owners take turns, so that one with many jobs cannot keep the others waiting. */
export class FairQueue {
  readonly #slots: number
  readonly #slotsEach: number
  /** In the order of their turns. */
  readonly #waiting = new Map<string, (() => void)[]>()
  readonly #running = new Map<string, number>()
  #busy = 0

  constructor(slots: number, slotsEach: number = slots) {
    this.#slots = slots
    this.#slotsEach = slotsEach
  }

  async run<T>(owner: string, job: () => Promise<T>): Promise<T> {
    if (this.#hasRoom(owner)) this.#count(owner, 1)
    else {
      const queue = this.#waiting.get(owner) ?? []
      this.#waiting.set(owner, queue)
      await new Promise<void>((start) => queue.push(start))
    }
    try {
      return await job()
    } finally {
      this.#count(owner, -1)
      this.#toBack(owner)
      this.#startNext()
    }
  }

  #hasRoom(owner: string): boolean {
    return this.#busy < this.#slots && (this.#running.get(owner) ?? 0) < this.#slotsEach
  }

  #count(owner: string, change: 1 | -1): void {
    const running = (this.#running.get(owner) ?? 0) + change
    if (running === 0) this.#running.delete(owner)
    else this.#running.set(owner, running)
    this.#busy += change
  }

  #toBack(owner: string): void {
    const queue = this.#waiting.get(owner)
    this.#waiting.delete(owner)
    if (queue?.length) this.#waiting.set(owner, queue)
  }

  #startNext(): void {
    for (const [owner, queue] of this.#waiting) {
      if (!this.#hasRoom(owner)) continue
      this.#count(owner, 1)
      queue.shift()?.()
      this.#toBack(owner)
      return
    }
  }
}
