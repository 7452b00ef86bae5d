// An engine as vLLM schedules: steps that mix prefill and decoding, first come first served, over one pool of blocks.

/** The speeds are near those of Dynamo's mocker. */
export const USUAL = {
  capacityTokens: 32_768,
  msPerToken: 0.0235,
  stepMs: 6,
  stepTokens: 8192,
  slots: 256,
  caches: true,
}

export class SimulatedEngine {
  readonly #time
  readonly #shape
  readonly #blockTokens
  readonly #waiting: any[] = []
  #running: any[] = []
  /** The blocks that no call reads, least recently used first, and the readers of the others. */
  readonly #idle = new Set<number>()
  readonly #readers = new Map<number, number>()
  #outputBlocks = 0
  #stepping = false

  constructor(time, blockTokens, shape = {}) {
    this.#time = time
    this.#blockTokens = blockTokens
    this.#shape = { ...USUAL, ...shape }
  }

  serve({ blocks, output }, onFirstToken, onEnd) {
    this.#waiting.push({ blocks, output, onFirstToken, onEnd, made: 0 })
    if (!this.#stepping) this.#step()
  }

  #step() {
    const { stepMs, stepTokens, msPerToken } = this.#shape
    let budget = stepTokens
    const prefill = (call) => {
      const tokens = Math.min(budget, call.toPrefill)
      call.toPrefill -= tokens
      budget -= tokens
    }
    const decoding = this.#running.filter(({ made }) => made > 0).length
    this.#running.forEach(prefill)
    while (budget > 0 && this.#waiting.length > 0 && this.#admit(this.#waiting[0])) prefill(this.#waiting.shift())
    this.#stepping = this.#running.length > 0
    if (!this.#stepping) return
    this.#time.after(stepMs * (1 + decoding / 64) + (stepTokens - budget) * msPerToken, () => {
      for (const call of this.#running.filter(({ toPrefill }) => toPrefill === 0)) {
        if (call.made++ === 0) call.onFirstToken()
        if (call.made >= call.output) this.#finish(call)
      }
      this.#running = this.#running.filter(({ made, output }) => made < output)
      this.#step()
    })
  }

  #admit(call) {
    const { blocks } = call
    const { capacityTokens, slots, caches } = this.#shape
    const size = capacityTokens / this.#blockTokens
    call.outputBlocks = Math.ceil(call.output / this.#blockTokens)
    const needed = blocks.filter((block) => !this.#readers.has(block)).length + call.outputBlocks
    const isFull = this.#running.length >= slots || this.#readers.size + this.#outputBlocks + needed > size
    if (isFull && this.#running.length > 0) return false
    const missed = blocks.findIndex((block) => !caches || !(this.#idle.has(block) || this.#readers.has(block)))
    call.cached = (missed < 0 ? blocks.length - 1 : missed) * this.#blockTokens
    call.toPrefill = blocks.length * this.#blockTokens - call.cached
    for (const block of blocks) {
      this.#idle.delete(block)
      this.#readers.set(block, (this.#readers.get(block) ?? 0) + 1)
    }
    this.#outputBlocks += call.outputBlocks
    for (const block of this.#idle) {
      if (this.#idle.size + this.#readers.size + this.#outputBlocks <= size) break
      this.#idle.delete(block)
    }
    this.#running.push(call)
    return true
  }

  #finish(call) {
    this.#outputBlocks -= call.outputBlocks
    for (const block of call.blocks.toReversed()) {
      const readers = (this.#readers.get(block) as number) - 1
      if (readers > 0) this.#readers.set(block, readers)
      else if (this.#readers.delete(block)) this.#idle.add(block)
    }
    call.onEnd(call.cached)
  }
}

/** A hosted API: any number of calls at once, each after a delay of its own. */
export class BoundlessEngine {
  readonly #time
  readonly #delayMs

  constructor(time, delayMs) {
    this.#time = time
    this.#delayMs = delayMs
  }

  serve(call, onFirstToken, onEnd) {
    const ms = this.#delayMs(call)
    this.#time.after(ms, onFirstToken)
    this.#time.after(ms + call.output * 10, () => onEnd(0))
  }
}
