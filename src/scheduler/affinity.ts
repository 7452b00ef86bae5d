import { hash } from 'node:crypto'
import { KEY_BYTES, type Match, type Scope, type Store } from '../cache/stores/store.ts'
import { CommonPrefixes } from './common-prefixes.ts'
import type { Sightings } from './placement.ts'
import type { RoutingKeys } from './routing-keys.ts'

export interface RoutedPrompt {
  readonly scope: Scope
  readonly routingKeys: RoutingKeys
  readonly at: number
}

/** An engine drops a prefix when it needs the room, not at a set time, so this outlasts the usual billed lifetime. */
const HELD_SECONDS = [3600]
/** What a replica holds is counted once already, by the entries that are billed. */
const NO_TOKENS = [0]

/**
 * Which replica has been sent which prefix. It is kept in the store, under the prefix's key masked with the replica's
 * name: gateways that share a store agree on it, it outlasts a restart, and it is cleared with the rest of the index.
 */
export class Affinity {
  readonly #store: Store
  readonly #masks = new Map<string, Uint8Array>()
  readonly #common = new CommonPrefixes()

  constructor(store: Store) {
    this.#store = store
  }

  /** A `retry` is a call that was routed before, and says nothing new about the traffic. */
  find(prompt: RoutedPrompt, replicas: readonly string[], retry = false): Sightings | Promise<Sightings> {
    const { scope, routingKeys, at } = prompt
    const lookups = replicas.map((name) =>
      this.#store.lookup({ scope, keys: this.#masked(routingKeys.keys, name), rule: 'deepest', at }),
    )
    const read = (matches: readonly Match[]): Sightings => {
      const lengthAt = (depth: number): number => routingKeys.positions[depth - 1] ?? 0
      const deepest = Math.max(...matches.map(({ depth }) => depth))
      if (!retry) this.#common.note(routingKeys.hashes, deepest)
      return {
        tokens: new Map(matches.map(({ depth }, index) => [replicas[index] as string, lengthAt(depth)])),
        // More than one replica's fair share of the requests is more than one replica should draw.
        commonTokens: lengthAt(this.#common.depthOf(routingKeys.hashes, deepest, 1 / replicas.length)),
      }
    }
    return lookups.every((match): match is Match => 'depth' in match) ? read(lookups) : Promise.all(lookups).then(read)
  }

  async note({ scope, routingKeys, at }: RoutedPrompt, replica: string): Promise<void> {
    const keys = this.#masked(routingKeys.keys, replica)
    await this.#store.commit({
      scope,
      keys,
      ttlSeconds: HELD_SECONDS,
      tokens: NO_TOKENS,
      at,
      capacityTokens: undefined,
    })
  }

  #masked(keys: Uint8Array, replica: string): Uint8Array {
    const mask = this.#masks.get(replica) ?? hash('sha256', replica, 'buffer')
    this.#masks.set(replica, mask)
    const result = Buffer.allocUnsafe(keys.length)
    for (let index = 0; index < keys.length; index++) {
      result[index] = (keys[index] as number) ^ (mask[index % KEY_BYTES] as number)
    }
    return result
  }
}
