import * as v from 'valibot'
import { invalid } from '../json/path.ts'
import { ReplicaSet, type Route } from '../scheduler/replica-set.ts'
import { findRoutingKeys } from '../scheduler/routing-keys.ts'
import { type Call, MeteredCall } from './call.ts'
import { CacheMeter, type Meter } from './meter.ts'
import { checkSettings, invalidConfig, nonEmptyText } from './schema.ts'

export interface RouterOptions {
  /** The names of one model's replicas, such as their URLs. Gateways that share a store must spell them alike. */
  replicas: readonly string[]
}

export interface RouteOptions {
  /** Replicas that are down, or that have failed this call. */
  exclude?: readonly string[] | undefined
}

export interface Router {
  /** The replica with the call's longest prefix, unless it is overloaded. Ties go to the least loaded. */
  route(call: Call, options?: RouteOptions): Promise<Route>
}

const optionsSchema = v.strictObject({
  replicas: v.pipe(
    v.array(nonEmptyText, 'must be a list of names'),
    v.nonEmpty('must name a replica'),
    v.check((names) => new Set(names).size === names.length, 'must not name a replica twice'),
  ),
})

/**
 * Makes a cache-aware router, for a gateway that does its own forwarding.
 *
 * @example
 * ```ts
 * const router = createRouter(meter, { replicas: ['http://gpu-1:8000/v1', 'http://gpu-2:8000/v1'] })
 * const route = await router.route(call)
 * try {
 *   const reply = await fetch(`${route.replica}/chat/completions`, { method: 'POST', headers, body })
 *   if (!reply.ok) return call.abort()
 *   await route.commit()
 *   await call.settle((await reply.json()).usage)
 * } finally {
 *   route.release()
 * }
 * ```
 */
export function createRouter(meter: Meter, options: RouterOptions): Router {
  if (!(meter instanceof CacheMeter)) throw invalidConfig(['meter'], 'must come from createMeter')
  checkSettings(optionsSchema, options)
  const { store, secret } = meter.services
  const replicas = new ReplicaSet(store, options.replicas)
  const routed = new WeakSet<Call>()
  return {
    async route(call, { exclude = [] } = {}) {
      if (!(call instanceof MeteredCall)) throw invalid(['call'], 'must come from meter.begin')
      if (!Array.isArray(exclude)) throw invalid(['exclude'], 'must be a list of replicas')
      const { measured, model, tenant, at } = call.context
      const { prompt, plan } = measured
      const scope = { model: model.cacheName, tenant }
      const routingKeys = findRoutingKeys({ prompt, plan, policy: model.policy }, scope, secret)
      const retry = routed.has(call)
      routed.add(call)
      return replicas.route({ scope, routingKeys, at }, exclude, retry)
    },
  }
}
