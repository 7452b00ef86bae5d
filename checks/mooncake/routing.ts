import { MemoryStore } from '../../src/cache/stores/memory-store.ts'
import { ReplicaSet, type Route } from '../../src/scheduler/replica-set.ts'
import { blockRoutingKeys, packRoutingKeys } from '../../src/scheduler/routing-keys.ts'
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
  const gateways = Array.from({ length: fleet.gateways }, () => new ReplicaSet(store, Object.keys(engines)))
  const open = new Map<Route, number>()

  async function route(request: TraceRequest, gateway: ReplicaSet): Promise<number> {
    for (const [earlier, endsAt] of open) {
      if (endsAt > request.at) continue
      earlier.release()
      open.delete(earlier)
    }
    const routingKeys = packRoutingKeys(blockRoutingKeys(request.keys, BLOCK_TOKENS))
    const chosen = await gateway.route({ scope: SCOPE, routingKeys, at: request.at })
    await chosen.commit()
    open.set(chosen, request.at + request.outputTokens * fleet.msPerOutputToken)
    return Number(chosen.replica)
  }

  let hits = 0
  for (const [index, request] of trace.entries()) {
    const gateway = gateways[index % gateways.length] as ReplicaSet
    const engine = engines[fleet.roundRobin ? index % engines.length : await route(request, gateway)]
    if (!engine) throw new Error('The router chose no replica')
    engine.requests++
    hits += await engine.cache.serve(request)
  }
  return { hits, busiest: Math.max(...engines.map(({ requests }) => requests)) / (trace.length / engines.length) }
}
