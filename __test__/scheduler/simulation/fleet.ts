// The real scheduler, in simulated time, between simulated clients and engines.
import { MemoryStore } from '../../../src/cache/stores/memory-store.ts'
import { KEY_BYTES } from '../../../src/cache/stores/store.ts'
import { Affinity } from '../../../src/scheduler/affinity.ts'
import { PeerSync } from '../../../src/scheduler/peer-sync.ts'
import { blockCuts, RoutingKeys } from '../../../src/scheduler/routing-keys.ts'
import { Scheduler } from '../../../src/scheduler/scheduler.ts'
import { Process, seeded, Timeline } from '../../simulation/time.ts'
import { SimulatedEngine, USUAL } from './engine.ts'

const NETWORK_MS = 3

/** A prompt is a list of blocks, each of which stands for its whole prefix. `ends` are where its last messages end. */
function routingKeysOf({ blocks, ends = [] }, blockTokens) {
  const keys = Buffer.alloc(blocks.length * KEY_BYTES)
  const rungs = blockCuts(keys, blockTokens).indexes.filter((index) => (index + 1) * blockTokens >= 1024)
  const indexes = [...new Set([...rungs, ...ends.map((end) => end - 1), blocks.length - 1])].sort((a, b) => a - b)
  for (const index of indexes) {
    for (let word = 0; word < 4; word++) {
      keys.writeInt32LE(Math.imul(blocks[index] + 1, 0x9e3779b1 + 2 * word), index * KEY_BYTES + 4 * word)
    }
  }
  return new RoutingKeys({ keys, indexes, positions: indexes.map((index) => (index + 1) * blockTokens) })
}

export class Fleet {
  readonly time = new Timeline(0)
  readonly random
  readonly calls: any[] = []
  readonly engines
  readonly gateways
  readonly blockTokens
  readonly #patience
  #nextBlock = 0

  /** Without `queues`, each call goes to the best replica at once, as a cache-aware router sends it. */
  constructor(options: any = {}) {
    const { replicas = 4, gateways = 1, seed = 1, blockTokens = 64, queues = true, tellsCapacity = true } = options
    const { shape, maxQueueMs, engine = (time) => new SimulatedEngine(time, blockTokens, shape) } = options
    const clock = this.time.clockOf(new Process())
    const store = new MemoryStore(64 * 1024 * 1024)
    const messages: string[] = []
    this.random = seeded(seed)
    this.blockTokens = blockTokens
    this.#patience = queues ? 'queue' : 'now'
    this.engines = Array.from({ length: replicas }, () => engine(this.time, this.random))
    this.gateways = Array.from({ length: gateways }, () => {
      const scheduler = new Scheduler(Object.keys(this.engines), { clock, maxQueueMs })
      const capacityTokens = tellsCapacity ? (shape?.capacityTokens ?? USUAL.capacityTokens) : undefined
      for (const replica of scheduler.replicas) replica.describe({ capacityTokens })
      let read = 0
      const exchange = async (message) => {
        if (message) messages.push(message)
        const unread = messages.slice(read)
        read = messages.length
        return unread
      }
      if (gateways > 1) new PeerSync(scheduler, { exchange }, clock, (name) => name)
      return { scheduler, affinity: new Affinity(store) }
    })
  }

  newBlocks(tokens) {
    return Array.from({ length: Math.max(1, Math.round(tokens / this.blockTokens)) }, () => this.#nextBlock++)
  }

  sleep(ms) {
    return new Promise((resolve) => this.time.after(ms, () => resolve(undefined)))
  }

  /** Resolves with the call's record once it is over. */
  send(request): Promise<any> {
    const { time, blockTokens } = this
    const { tenant = 'acme', weight, streams = true, output, leavesAfterMs } = request
    const { scheduler, affinity } = this.random.pick(this.gateways)
    const tokens = request.blocks.length * blockTokens
    const call: any = { tenant, tokens, output, arrivedAt: time.now, starts: 0 }
    const prefixes = routingKeysOf(request as any, blockTokens)
    const prompt = { scope: { model: 'model', tenant }, routingKeys: prefixes, at: time.now }
    const sightings = this.engines.length > 1 ? affinity.find(prompt, Object.keys(this.engines)) : undefined
    this.calls.push(call)
    return new Promise((resolve) => {
      const end = (fields) => resolve(Object.assign(call, { endedAt: time.now }, fields))
      const start = (ticket) => {
        const replica = ticket.flight.replica.name
        const later = (task) => (value) => time.after(NETWORK_MS, () => task(value))
        const answer = () => {
          call.answeredAt = time.now
          scheduler.answer(ticket)
          affinity.note(prompt, replica)
        }
        const finish = (cached) => {
          if (!streams) answer()
          scheduler.end(ticket, { input: tokens, cacheRead: cached, output })
          end({ cached })
        }
        Object.assign(call, { replica, sentAt: time.now, starts: call.starts + 1 })
        time.after(NETWORK_MS, () =>
          this.engines[replica].serve(request, streams ? later(answer) : () => {}, later(finish)),
        )
      }
      const listener = { start, overflow: (waitMs) => end({ overflowed: waitMs }) }
      const job = { tenant, weight, tokens, prefixes, streams, sightings, brief: output <= 64 }
      const ticket = scheduler.submit(job, listener, this.#patience)
      if (leavesAfterMs === undefined) return
      time.after(leavesAfterMs, () => {
        if (ticket.done) return
        scheduler.end(ticket)
        end({ left: true })
      })
    })
  }

  /** Runs until every client is done, and gives the time that they took. */
  async run(clients: () => Promise<unknown>[], afterEachStep = () => {}) {
    let done = false
    const [startAt, { time }] = [this.time.now + 1500, this]
    time.after(1500, () => Promise.all(clients()).then(() => (done = true)))
    await time.runUntil(() => done, afterEachStep)
    return time.now - startAt
  }
}
