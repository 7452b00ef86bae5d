import { MemoryStore } from '../../src/cache/stores/memory-store.ts'
import { KEY_BYTES } from '../../src/cache/stores/store.ts'
import { Affinity } from '../../src/scheduler/affinity.ts'
import type { Ticket } from '../../src/scheduler/queue.ts'
import { blockCuts, RoutingKeys } from '../../src/scheduler/routing-keys.ts'
import { Scheduler } from '../../src/scheduler/scheduler.ts'
import { BLOCK_TOKENS, TraceCache, type TraceRequest } from './trace.ts'

/** The index's share of a meter's default memory. */
const INDEX_BYTES = 96 * 1024 * 1024
const SCOPE = { model: 'mooncake', tenant: 'trace' }

export interface Fleet {
  readonly replicas: number
  /** Blocks over all replicas. */
  readonly capacity: number
  /** They take requests in turn, share one store, and each see only their own load. */
  readonly gateways: number
  /** How long a call keeps its replica busy. At 0, each ends before the next begins. */
  readonly msPerOutputToken: number
  readonly roundRobin: boolean
}

/**
 * Gives the hits in the replicas' own caches, whose evictions the router never learns of, and the busiest replica's
 * requests over the mean.
 */
export async function simulateRouting(
  trace: readonly TraceRequest[],
  fleet: Fleet,
): Promise<{ hits: number; busiest: number }> {
  const engines = Array.from({ length: fleet.replicas }, () => ({
    cache: new TraceCache(new MemoryStore(INDEX_BYTES), fleet.capacity / fleet.replicas),
    requests: 0,
  }))
  const store = new MemoryStore(INDEX_BYTES)
  const names = Object.keys(engines)
  let now = 0
  const clock = { now: () => now, monotonic: () => now, after: () => () => {} }
  const gateways = Array.from({ length: fleet.gateways }, () => ({
    scheduler: new Scheduler(names, { clock }),
    affinity: new Affinity(store),
  }))
  const open = new Map<Ticket, { scheduler: Scheduler; endsAt: number }>()

  async function route(request: TraceRequest, { scheduler, affinity }: (typeof gateways)[number]): Promise<number> {
    now = request.at
    for (const [earlier, { scheduler: its, endsAt }] of open) {
      if (endsAt > now) continue
      its.end(earlier)
      open.delete(earlier)
    }
    const routingKeys = new RoutingKeys(blockCuts(request.keys, BLOCK_TOKENS))
    const prompt = { scope: SCOPE, routingKeys, at: now }
    const tokens = (request.keys.length / KEY_BYTES) * BLOCK_TOKENS
    const job = {
      tenant: 'trace',
      tokens,
      prefixes: routingKeys,
      streams: false,
      sightings: await affinity.find(prompt, names),
    }
    const ticket = scheduler.submit(job, { start() {}, overflow() {} }, 'now')
    const name = ticket.flight?.replica.name as string
    scheduler.answer(ticket)
    await affinity.note(prompt, name)
    open.set(ticket, { scheduler, endsAt: now + request.outputTokens * fleet.msPerOutputToken })
    return Number(name)
  }

  let hits = 0
  for (const [index, request] of trace.entries()) {
    const gateway = gateways[index % gateways.length] as (typeof gateways)[number]
    const engine = engines[fleet.roundRobin ? index % engines.length : await route(request, gateway)]
    if (!engine) throw new Error('The router chose no replica')
    engine.requests++
    hits += await engine.cache.serve(request)
  }
  return { hits, busiest: Math.max(...engines.map(({ requests }) => requests)) / (trace.length / engines.length) }
}
