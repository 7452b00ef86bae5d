import { hash } from 'node:crypto'
import { KEY_BYTES, type Scope, type Store } from '../cache/stores/store.ts'
import { CachemeterError } from '../errors.ts'
import { chooseReplica, type RouteReason } from './choose.ts'
import { CommonPrefixes } from './common-prefixes.ts'
import type { RoutingKeys } from './routing-keys.ts'

/** Where one call goes. It counts toward that replica's load until `release`. */
export interface Route {
  readonly replica: string
  readonly reason: RouteReason
  /** About how much of the prompt the replica has seen, in our own tokens. */
  readonly matchedTokens: number
  /** Says that the replica's reply has begun, so it now holds the prompt. */
  commit(): Promise<void>
  /** Says that the call is over, however it ended. A second `release` does nothing. */
  release(): void
}

export interface RoutedPrompt {
  readonly scope: Scope
  readonly routingKeys: RoutingKeys
  readonly at: number
}

interface Replica {
  readonly name: string
  readonly mask: Uint8Array
  active: number
  recent: number
}

/** An engine drops a prefix when it needs the room, not at a set time, so this outlasts the usual billed lifetime. */
const HELD_SECONDS = [3600]
/** What a replica holds is counted once already, by the entries that are billed. */
const NO_TOKENS = [0]
/** How much of a replica's `recent` is left after each call. */
const RECENT_DECAY = 1 - 1 / 256

/**
 * Routes among a model's replicas. Who holds a prefix is kept in the store, under the prefix's key masked with the
 * replica's name: gateways that share a store agree on it, and it is bounded and cleared with the rest of the index.
 * Load is what this process sees.
 */
export class ReplicaSet {
  readonly #store: Store
  readonly #replicas: readonly Replica[]
  readonly #common = new CommonPrefixes()

  constructor(store: Store, names: readonly string[]) {
    this.#store = store
    this.#replicas = names.map((name) => ({ name, mask: hash('sha256', name, 'buffer'), active: 0, recent: 0 }))
  }

  /** A `retry` is a call that was routed before, and says nothing new about the traffic. */
  async route(prompt: RoutedPrompt, exclude: readonly string[] = [], retry = false): Promise<Route> {
    const { scope, routingKeys, at } = prompt
    const offered = this.#replicas.filter(({ name }) => !exclude.includes(name))
    if (offered.length === 0) throw new CachemeterError('unavailable', 'every replica is excluded')
    const matches = await Promise.all(
      offered.map(({ mask }) =>
        this.#store.lookup({ scope, keys: masked(routingKeys.keys, mask), rule: 'deepest', at }),
      ),
    )

    // No wait from here on, so that calls which arrive together each see the load of those before.
    const candidates = offered.map((replica, index) => {
      return { replica, depth: matches[index]?.depth ?? 0, active: replica.active, recent: replica.recent }
    })
    const deepest = Math.max(...candidates.map(({ depth }) => depth))
    if (!retry) this.#common.note(routingKeys.keys, deepest)
    // More than one replica's fair share of the requests is more than one replica should draw.
    const commonDepth = this.#common.depthOf(routingKeys.keys, deepest, 1 / this.#replicas.length)
    const { chosen, reason } = chooseReplica(candidates, commonDepth)
    return this.#open(chosen.replica, prompt, reason, routingKeys.positions[chosen.depth - 1] ?? 0)
  }

  #open(replica: Replica, { scope, routingKeys, at }: RoutedPrompt, reason: RouteReason, matchedTokens: number): Route {
    for (const other of this.#replicas) other.recent *= RECENT_DECAY
    replica.recent++
    replica.active++
    let released = false
    return {
      replica: replica.name,
      reason,
      matchedTokens,
      commit: async () => {
        const keys = masked(routingKeys.keys, replica.mask)
        await this.#store.commit({
          scope,
          keys,
          ttlSeconds: HELD_SECONDS,
          tokens: NO_TOKENS,
          at,
          capacityTokens: undefined,
        })
      },
      release: () => {
        if (!released) replica.active--
        released = true
      },
    }
  }
}

function masked(keys: Uint8Array, mask: Uint8Array): Uint8Array {
  const result = new Uint8Array(keys.length)
  for (let index = 0; index < keys.length; index++) {
    result[index] = (keys[index] as number) ^ (mask[index % KEY_BYTES] as number)
  }
  return result
}
