import type { Engine } from '../../scheduler/engine.ts'
import type { Replica } from '../../scheduler/replica.ts'

/** A gauge for each replica. With several workers, one that each knows for the whole fleet is not summed. */
interface ReplicaGauge {
  readonly help: string
  readonly aggregator: 'sum' | 'max' | 'min'
  read(replica: Replica, engine: Engine): number | undefined
}

const finite = (value: number): number | undefined => (Number.isFinite(value) ? Math.round(value) : undefined)

export const REPLICA_GAUGES: Readonly<Record<string, ReplicaGauge>> = {
  replica_up: {
    help: 'Whether a replica answers its health checks and its calls.',
    aggregator: 'min',
    read: (replica, engine) => Number(engine.isUp(replica)),
  },
  replica_open_calls: { help: "This gateway's calls on a replica.", aggregator: 'sum', read: ({ ourOpen }) => ourOpen },
  replica_queued_calls: {
    help: 'Calls that wait here for a replica. One that any replica could take counts as a share on each.',
    aggregator: 'sum',
    read({ waitingCalls }, { replicas, pool }) {
      const bound = replicas.reduce((sum, replica) => sum + replica.waitingCalls, 0)
      return waitingCalls + (pool.scheduler.waiting - bound) / replicas.length
    },
  },
  replica_unanswered_tokens: {
    help: 'Uncached prompt tokens that a replica has been given and has not answered.',
    aggregator: 'max',
    read: ({ backlog }) => Math.round(backlog),
  },
  replica_cache_used_tokens: {
    help: "Tokens of a replica's cache that are in use: by open calls, and by conversations that are expected back.",
    aggregator: 'max',
    read: (replica) => Math.round(replica.inUse(performance.now()).tokens),
  },
  replica_cache_capacity_tokens: {
    help: "The size of a replica's cache, where it is stated or has been learned.",
    aggregator: 'max',
    read: ({ capacityTokens }) => finite(capacityTokens),
  },
}

/** Upstreams with different settings may share a URL, which gets one sample. */
export function readReplicas({ read, aggregator }: ReplicaGauge, engines: readonly Engine[]): Map<string, number> {
  const values = new Map<string, number>()
  for (const engine of engines) {
    for (const replica of engine.replicas) {
      const [value, earlier] = [read(replica, engine), values.get(replica.name)]
      if (value === undefined) continue
      const merged =
        earlier === undefined ? value : aggregator === 'sum' ? earlier + value : Math[aggregator](earlier, value)
      values.set(replica.name, merged)
    }
  }
  return values
}
