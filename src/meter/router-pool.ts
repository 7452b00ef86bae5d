import { CachemeterError } from '../errors.ts'
import { invalid } from '../json/path.ts'
import { queueFull } from '../scheduler/failover.ts'
import { reasonFor } from '../scheduler/placement.ts'
import { ReplicaPool, type Routable } from '../scheduler/pool.ts'
import type { Ticket } from '../scheduler/queue.ts'
import type { Flight } from '../scheduler/replica.ts'
import type { Patience } from '../scheduler/scheduler.ts'
import { type Call, MeteredCall } from './call.ts'
import type { Services } from './context.ts'
import type { QueueOptions, Route } from './router.ts'

type Place = (call: Call, options: QueueOptions, patience: Patience) => Promise<Route>

/** The scheduler behind `createRouter`. */
export function openRouterPool(services: Services, names: readonly string[], maxQueueSeconds?: number): Place {
  const pool = new ReplicaPool(services, JSON.stringify([names.toSorted(), null]), names, maxQueueSeconds)
  const routed = new WeakSet<Call>()

  async function place(
    call: Call,
    { exclude = [], weight = 1, signal }: QueueOptions,
    patience: Patience,
  ): Promise<Route> {
    if (!(call instanceof MeteredCall)) throw invalid(['call'], 'must come from meter.begin')
    if (!Array.isArray(exclude)) throw invalid(['exclude'], 'must be a list of replicas')
    if (!(Number.isFinite(weight) && weight > 0)) throw invalid(['weight'], 'must be a number above 0')
    if (names.every((name) => exclude.includes(name)))
      throw new CachemeterError('unavailable', 'every replica is excluded')
    const { conversation, model } = call.context
    const capacityTokens = model.capacityTokens && model.capacityTokens / names.length
    for (const replica of pool.scheduler.replicas) replica.describe({ capacityTokens })
    const retry = routed.has(call)
    routed.add(call)
    const streams = conversation.body.value.stream === true
    const routable = await pool.prepare(call.context, { streams, weight, exclude }, retry)
    signal?.throwIfAborted()
    return new Promise((resolve, reject) => {
      const leave = (): void => {
        pool.scheduler.end(ticket)
        reject(signal?.reason)
      }
      const decided = (): void => signal?.removeEventListener('abort', leave)
      signal?.addEventListener('abort', leave)
      const listener = {
        start(started: Ticket): void {
          decided()
          resolve(routeOf(pool, started, routable))
        },
        overflow(waitMs: number): void {
          decided()
          reject(queueFull(waitMs))
        },
      }
      const ticket = pool.scheduler.submit(routable.job, listener, retry ? 'now' : patience)
    })
  }

  return place
}

function routeOf(pool: ReplicaPool, ticket: Ticket, routable: Routable): Route {
  const { job, arrivedAt } = ticket
  const { replica, sentAt, knownTokens } = ticket.flight as Flight
  const sightings = job.sightings ?? { tokens: new Map([[replica.name, knownTokens]]), commonTokens: 0 }
  return {
    replica: replica.name,
    reason: reasonFor(replica, pool.scheduler.offered(job), sightings),
    matchedTokens: sightings.tokens.get(replica.name) ?? 0,
    queueMs: sentAt - arrivedAt,
    commit: async () => pool.commit(ticket, routable),
    release: (receipt) => pool.release(ticket, receipt),
  }
}
