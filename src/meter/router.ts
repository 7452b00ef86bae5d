import * as v from 'valibot'
import type { Receipt } from '../billing/receipt.ts'
import type { RouteReason } from '../scheduler/placement.ts'
import type { Call } from './call.ts'
import { CacheMeter, type Meter } from './meter.ts'
import { checkSettings, invalidConfig, nonEmptyText } from './schema.ts'

export interface RouterOptions {
  /** The names of one model's replicas, such as their URLs. Gateways that share a store must spell them alike. */
  replicas: readonly string[]
  /** `queue` rejects with `rate_limited` for a call that would wait longer. If omitted, calls wait. */
  maxQueueSeconds?: number | undefined
}

export interface RouteOptions {
  /** Replicas that are down, or that have failed this call. */
  exclude?: readonly string[] | undefined
  /** The tenant's share of the engines, beside the others'. If omitted, 1. */
  weight?: number | undefined
}

export interface QueueOptions extends RouteOptions {
  /** Takes a waiting call out of the queue, and `queue` rejects with its reason. */
  signal?: AbortSignal | undefined
}

/** Where one call goes. It counts toward that replica's load until `release`. */
export interface Route {
  readonly replica: string
  readonly reason: RouteReason
  /** About how much of the prompt the replica has seen, in our own tokens. */
  readonly matchedTokens: number
  /** How long the call waited in the queue. */
  readonly queueMs: number
  /** Says that the first bytes of the reply's body have come, so the replica now holds the prompt. */
  commit(): Promise<void>
  /** Says that the call is over, however it ended. From a receipt, the router learns the size of the replica's cache. */
  release(receipt?: Receipt): void
}

export interface Router {
  /** The best replica now: the one with the call's longest prefix, unless it is overloaded. */
  route(call: Call, options?: RouteOptions): Promise<Route>
  /** As `route`, but while the replicas are full the call waits for its turn, as in the gateway. */
  queue(call: Call, options?: QueueOptions): Promise<Route>
}

const SECONDS = 'must be a number of seconds from 0 to 86400'
export const maxQueueSeconds: v.GenericSchema = v.optional(
  v.pipe(v.number(SECONDS), v.minValue(0, SECONDS), v.maxValue(86_400, SECONDS)),
)

const optionsSchema = v.strictObject({
  replicas: v.pipe(
    v.array(nonEmptyText, 'must be a list of names'),
    v.nonEmpty('must name a replica'),
    v.check((names) => new Set(names).size === names.length, 'must not name a replica twice'),
  ),
  maxQueueSeconds,
})

/**
 * Makes a cache-aware scheduler, for a gateway that does its own forwarding.
 *
 * @example
 * ```ts
 * const router = createRouter(meter, { replicas: ['http://gpu-1:8000/v1', 'http://gpu-2:8000/v1'] })
 * const route = await router.queue(call)
 * let receipt
 * try {
 *   const reply = await fetch(`${route.replica}/chat/completions`, { method: 'POST', headers, body })
 *   if (!reply.ok) return call.abort()
 *   await route.commit()
 *   receipt = await call.settle((await reply.json()).usage)
 * } finally {
 *   route.release(receipt)
 * }
 * ```
 */
export function createRouter(meter: Meter, options: RouterOptions): Router {
  if (!(meter instanceof CacheMeter)) throw invalidConfig(['meter'], 'must come from createMeter')
  checkSettings(optionsSchema, options)
  const replicas = [...options.replicas]
  const { maxQueueSeconds } = options
  // Only a program that routes loads the scheduler.
  const opening = import('./router-pool.ts').then((module) =>
    module.openRouterPool(meter.services, replicas, maxQueueSeconds),
  )
  return {
    route: async (call, routeOptions = {}) => (await opening)(call, routeOptions, 'now'),
    queue: async (call, queueOptions = {}) => (await opening)(call, queueOptions, 'queue'),
  }
}
