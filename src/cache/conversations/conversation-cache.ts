import { RequestBody } from '../../json/body.ts'
import { MAX_BODY_BYTES } from '../../json/limits.ts'
import { isObject } from '../../json/values.ts'
import type { Endpoint } from '../../prompt/conversation.ts'
import { LIST_KEYS } from '../../protocols/read.ts'
import { FairLru, type Slot } from '../fair-lru.ts'
import { type ByteSnapshot, IncomingBytes } from './incoming-bytes.ts'
import { IncomingValue } from './incoming-value.ts'
import { Leaf, RadixTree } from './radix-tree.ts'
import { type Comparison, type Incoming, MIN_KEPT_BYTES, type RequestSnapshot, type Shared } from './snapshot.ts'

/** What was made of a request. */
export interface CacheValue {
  readonly bytes: number
  readonly shared: Shared
  /** How many of its items are the opening system messages. */
  readonly openingItems: number
}

/** A conversation's latest request. */
export interface Entry<T extends CacheValue> {
  readonly snapshot: RequestSnapshot
  readonly cached: T
  readonly group: Group<T>
  /** What it was counted as. */
  bytes: number
  /** Undefined once it has been dropped. */
  slot: Slot<Leaf<Entry<T>>> | undefined
  symbolAt(position: number): unknown
}

/** One tenant's conversations on one endpoint, in bytes or parsed. */
interface Group<T extends CacheValue> {
  readonly key: string
  readonly tree: RadixTree<Entry<T>>
  latest: Leaf<Entry<T>> | undefined
}

/** A request, with the earlier one that has the most in common with it. */
export interface Found<T extends CacheValue> extends Comparison {
  readonly incoming: Incoming
  readonly earlier: Leaf<Entry<T>> | undefined
  readonly key: string
  readonly tenant: string
}

const NOTHING_EQUAL: Comparison = { position: 0, equalItems: 0 }
/** An entry's own objects, buffers' headers and tree nodes. */
const BYTES_PER_ENTRY = 3072
/** A request that drops more of the items than this is a fork, and the earlier one may yet go on too. */
const MAX_REWRITTEN_ITEMS = 2
/** Dropping a sixteenth at a time spreads the cost of looking for idle conversations. */
const KEPT_SHARE = 15 / 16
/** A conversation that has been silent for this long goes first, whoever's it is. */
const IDLE_MS = 600_000

/** Each conversation's latest request, by tenant and within a number of bytes. Forgetting one costs only time. */
export class ConversationCache<T extends CacheValue> {
  readonly #maxBytes: number
  readonly #groups = new Map<string, Group<T>>()
  readonly #order = new FairLru<Leaf<Entry<T>>>()
  readonly #skipsQuestions: boolean

  /** `skipsQuestions` suits a caller that has parsed each body: one without tools or history is then quicker read whole. */
  constructor(maxBytes: number, skipsQuestions = false) {
    this.#skipsQuestions = skipsQuestions
    this.#maxBytes = maxBytes
  }

  get bytes(): number {
    return this.#order.weight
  }

  /** Undefined for a body that is short, or that only a parser can make sense of. */
  find(tenant: string, endpoint: Endpoint, body: unknown): Found<T> | undefined {
    if (this.#skipsQuestions && isQuestion(body, endpoint)) return undefined
    const bytes = bytesOf(body)
    const key = `${bytes ? 'b' : 'v'}${endpoint} ${tenant}`
    const group = this.#groups.get(key)
    const listKey = LIST_KEYS[endpoint]
    let incoming: Incoming | undefined
    if (bytes) incoming = IncomingBytes.open(bytes, listKey, group?.latest?.value.snapshot as ByteSnapshot)
    else if (isObject(body)) incoming = IncomingValue.open(body, listKey)
    if (!incoming) return undefined
    const earlier = group?.tree.nearest(incoming)
    const { position, equalItems } = earlier ? incoming.compare(earlier.value.snapshot) : NOTHING_EQUAL
    return { incoming, earlier, position, equalItems, key, tenant }
  }

  /** A larger entry would push out most of the others. */
  takes(bytes: number): boolean {
    return bytes <= this.#maxBytes / 2
  }

  /** Keeps a request, in place of the one that it follows up. The function that it gives counts the entry again. */
  keep(found: Found<T>, snapshot: RequestSnapshot, cached: T): (() => void) | undefined {
    const { key, tenant, incoming } = found
    const bytes = BYTES_PER_ENTRY + 2 * key.length + snapshot.bytes + cached.bytes
    const shared = snapshot.shared.reduce((sum, { bytes }) => sum + bytes, cached.shared.bytes)
    if (!this.takes(bytes + shared)) return undefined

    const group = this.#groups.get(key) ?? { key, tree: new RadixTree(), latest: undefined }
    const nearest = group.tree.nearest(snapshot)
    // Other requests may have been kept while this one was tokenized.
    const { position, equalItems } =
      nearest && nearest !== found.earlier ? incoming.compare(nearest.value.snapshot) : found
    const leaf = new Leaf<Entry<T>>({
      snapshot,
      cached,
      group,
      bytes,
      slot: undefined,
      symbolAt: snapshot.symbolAt.bind(snapshot),
    })
    group.tree.insert(leaf, nearest, position)
    group.latest = leaf
    this.#groups.set(key, group)
    leaf.value.slot = this.#order.add(tenant, leaf, hold(leaf.value, 1), Date.now())

    const dropped = (nearest?.value.snapshot.items ?? Infinity) - equalItems
    if (nearest && dropped <= Math.min(MAX_REWRITTEN_ITEMS, Math.max(0, equalItems - cached.openingItems)))
      this.#delete(nearest)
    this.#makeRoom()
    const counted = cached.bytes
    return () => this.#grow(leaf, cached.bytes - counted)
  }

  /** Drops a tenant's conversations, or everyone's. */
  forget(tenant?: string): void {
    for (const { item } of this.#order.before(Infinity, tenant)) this.#delete(item)
  }

  #grow({ value }: Leaf<Entry<T>>, bytes: number): void {
    if (!value.slot) return
    value.bytes += bytes
    this.#order.grow(value.slot, bytes)
    this.#makeRoom()
  }

  #makeRoom(): void {
    if (this.bytes <= this.#maxBytes) return
    const order = this.#order
    for (const { item } of order.before(Date.now() - IDLE_MS)) this.#delete(item)
    while (order.next && this.bytes > this.#maxBytes * KEPT_SHARE) this.#delete(order.next.item)
  }

  #delete(leaf: Leaf<Entry<T>>): void {
    const { group } = leaf.value
    group.tree.delete(leaf)
    if (group.latest === leaf) group.latest = undefined
    if (group.tree.isEmpty) this.#groups.delete(group.key)
    this.#order.remove(leaf.value.slot as Slot<Leaf<Entry<T>>>, hold(leaf.value, -1))
    leaf.value.slot = undefined
  }
}

/** Takes or lets go of what an entry shares, and gives the bytes that come or go with it. */
function hold({ snapshot, cached, bytes }: Entry<CacheValue>, change: 1 | -1): number {
  let held = bytes
  for (const shared of [cached.shared, ...snapshot.shared]) {
    shared.holders += change
    if (shared.holders === (change === 1 ? 1 : 0)) held += shared.bytes
  }
  return held
}

function isQuestion(body: unknown, endpoint: Endpoint): boolean {
  const value = body instanceof RequestBody ? body.value : undefined
  const list = value?.[LIST_KEYS[endpoint]]
  return Array.isArray(list) && list.length <= 2 && value?.tools == null
}

/** Half a surrogate pair has no UTF-8, so text that holds one is left to the parser. */
function bytesOf(body: unknown): Buffer | undefined {
  if (body instanceof Buffer) return body
  if (body instanceof Uint8Array) return Buffer.from(body.buffer, body.byteOffset, body.length)
  if (body instanceof ArrayBuffer) return Buffer.from(body)
  const fits = typeof body === 'string' && body.length >= MIN_KEPT_BYTES && body.length <= MAX_BODY_BYTES
  return fits && body.isWellFormed() ? Buffer.from(body) : undefined
}
