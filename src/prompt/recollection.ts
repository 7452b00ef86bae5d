import { randomInt } from 'node:crypto'
import type { BoundedMap } from '../misses/bounded-map.ts'
import { foldText, hashCombine, sampleOf } from '../misses/hash.ts'
import type { Surveyed } from './check-limits.ts'
import type { Part } from './conversation.ts'
import type { JsonObject } from './json.ts'
import { KnownList } from './known-list.ts'

interface Filed {
  readonly tenant: string
  readonly endpoint: string
  readonly key: string
  readonly list: KnownList
}

/** The latest messages and tools of each conversation. The hash only finds a candidate. */
export type KnownLists = BoundedMap<number, Filed>

/** Fewer messages are read as quickly as they are recalled. */
const MIN_MESSAGES = 4
/** Messages are filed by all but the last, so that a retry or another question finds them too. */
const OPEN_MESSAGES = 2
const MAX_NEW_ITEMS = 48
/** Deep enough for a block's text and a call's arguments. */
const SAMPLED_DEPTH = 4
const SEED = randomInt(2 ** 30)

/**
 * What is known of one request's lists. A request resends nearly all their items, and one comparison of an item takes
 * the place of checking it against the limits, reading it and serialising its schema.
 */
export class Recollection implements Surveyed {
  readonly lists: KnownLists
  readonly tenant: string
  readonly endpoint: string
  #tools: RecalledList | undefined
  #messages: RecalledList | undefined

  constructor(lists: KnownLists, tenant: string, endpoint: string) {
    this.lists = lists
    this.tenant = tenant
    this.endpoint = endpoint
  }

  /** Compares the request's list `key` with what is known, the first time that it is asked for. */
  list(key: string, sent: readonly unknown[]): RecalledList | undefined {
    if (key === 'tools' && sent.length > 0) {
      this.#tools ??= new RecalledList(this, key, sent, sent.length - 1)
      return this.#tools
    }
    if (key !== (this.endpoint === 'responses' ? 'input' : 'messages') || sent.length < MIN_MESSAGES) return undefined
    this.#messages ??= new RecalledList(this, key, sent, sent.length - 1 - OPEN_MESSAGES)
    return this.#messages
  }
}

export class RecalledList {
  /** How many of the first items are known, and their size. */
  readonly shared: number = 0
  readonly size: number = 0
  readonly #owner: Recollection
  readonly #key: string
  readonly #hash: number
  readonly #earlier: KnownList | undefined
  /** Where the earlier list is filed, if this one goes on from it and may take its place. */
  readonly #outgrown: number | undefined
  #learning: KnownList | undefined

  constructor(owner: Recollection, key: string, sent: readonly unknown[], filedBy: number) {
    const { lists, tenant, endpoint } = owner
    const scope = hashCombine(foldText(SEED, tenant), 16 * endpoint.length + key.length)
    const opening = hashCombine(hashCombine(scope, sample(sent[0])), filedBy > 0 ? sample(sent[1]) : 0)
    this.#owner = owner
    this.#key = key
    this.#hash = hashCombine(hashCombine(opening, filedBy), sample(sent[filedBy]))

    for (let place = filedBy; place >= 0 && place > filedBy - MAX_NEW_ITEMS; place--) {
      const hash = place === filedBy ? this.#hash : hashCombine(hashCombine(opening, place), sample(sent[place]))
      const filed = lists.get(hash)
      if (filed === undefined || filed.tenant !== tenant || filed.endpoint !== endpoint || filed.key !== key) continue
      const { list } = filed
      this.#earlier = list
      this.shared = list.countShared(sent)
      this.size = list.sizeOf(this.shared)
      // Other conversations may still be sending the shorter list of tools.
      const goesOn = key !== 'tools' && (this.shared > place || this.shared === list.length)
      if (goesOn || hash === this.#hash) this.#outgrown = hash
      return
    }
  }

  /** The parts of the shared items. */
  parts(): Part[] {
    return this.#earlier?.partsOf(this.shared) ?? []
  }

  /** Takes each item after the shared ones, with its parts from `start` on, until it says false. */
  learn(item: JsonObject, parts: readonly Part[], start: number): boolean {
    this.#learning ??= this.#takeShared()
    return this.#learning.add(item, parts, start)
  }

  /** Files the list, once all of it has been read. */
  keep(): void {
    const list = this.#learning
    if (list === undefined || list.length === 0) return
    const { lists, tenant, endpoint } = this.#owner
    lists.set(this.#hash, { tenant, endpoint, key: this.#key, list }, list.bytes + 2 * tenant.length)
  }

  /** A list is taken out before it is changed, so that a request that fails leaves nothing uncounted. */
  #takeShared(): KnownList {
    if (this.#earlier === undefined) return new KnownList()
    if (this.#outgrown === undefined) return this.#earlier.copyOf(this.shared)
    this.#owner.lists.delete(this.#outgrown)
    return this.#earlier.cutTo(this.shared)
  }
}

/** By its longest text, which stays the same when a marker is added to a message or taken off. */
function sample(item: unknown): number {
  return sampleOf(longestText(item, SAMPLED_DEPTH, ''))
}

function longestText(value: unknown, depth: number, longest: string): string {
  if (typeof value === 'string') return value.length > longest.length ? value : longest
  if (depth === 0 || typeof value !== 'object' || value === null) return longest
  if (Array.isArray(value))
    return value.length === 0 ? longest : longestText(value[value.length - 1], depth - 1, longest)
  let found = longest
  for (const key in value) found = longestText((value as JsonObject)[key], depth - 1, found)
  return found
}
