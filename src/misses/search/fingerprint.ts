import type { Writes } from '../../cache/cache-keys.ts'
import type { Breakpoint } from '../../cache/markers.ts'
import type { Plan } from '../../cache/plan.ts'
import { KEY_BYTES } from '../../cache/stores/store.ts'
import type { Prompt } from '../../prompt/prompt.ts'
import type { Outlined } from '../compare/outline.ts'
import { hashCombine } from './hash.ts'
import type { LookedUpRequest, RequestOutline } from './request.ts'

/** How far back from its end a request's last reply is looked for. */
const MAX_TURN_PARTS = 32

/** The requests of one conversation share this. */
export interface Thread {
  newest: Fingerprint
}

/**
 * What is remembered of a request in order to explain a later miss: its settings, short hashes and positions. It
 * decides no count, so hashes this short are enough.
 */
export class Fingerprint {
  readonly tenant: string
  readonly model: string
  readonly at: number
  /** The length of what the cache matches, which under a template is the rendering. */
  readonly promptTokens: number
  /** Hashes of what stands before the messages, each 0 where there is none. `toolSet` is blind to order. */
  settings = 0
  tools = 0
  toolSet = 0
  system = 0
  /** The `prefixHash` of the whole prompt, and of all that stands before the messages. */
  readonly whole: number
  readonly head: number
  /** A hash of the first message's first part, and its `endingHashes`. */
  opening = 0
  tail = 0
  reply = 0
  /** Further keys, for a request whose system prompt or first message is new. */
  sketch: number[] | undefined
  thread: Thread | undefined
  readonly conversation: Outlined['conversation']
  /** The length of the strings that `conversation` holds. */
  otherUnits = 0
  readonly sections: Prompt['sections']
  readonly parts: number
  readonly firstMessage: number
  /** Its place in the ring of digests. */
  readonly digestsAt: number
  readonly breakpoints: readonly Breakpoint[]
  /** The position of each breakpoint. */
  readonly markers: readonly { readonly position: number }[]
  /** The shortest and the longest prefix that the request stored, and the lifetime of the longest. */
  firstStored = 0
  lastStored = 0
  ttlSeconds = 0
  /** For a call that is metered after the fact: when the provider could first serve its prefix, and what it read itself. */
  readableAt = 0
  cacheRead = 0
  /** A word of the first key that it stored and of the last, and how many there were. */
  #firstKey = 0
  #lastKey = 0
  #storedKeys = 0

  constructor(request: LookedUpRequest, outline: RequestOutline, digestsAt: number) {
    const { conversation, prompt, plan, opening, last } = outline
    const { settings, history } = conversation
    this.conversation = { settings, history }
    for (const name in settings) this.otherUnits += settings[name as keyof typeof settings]?.json.length ?? 0
    for (const { json } of history) this.otherUnits += json.length
    this.tenant = request.tenant
    this.model = outline.model.name
    this.at = request.at
    this.promptTokens = request.promptTokens
    this.sections = prompt.sections
    this.parts = last + 1
    this.firstMessage = opening
    this.digestsAt = digestsAt
    this.breakpoints = request.breakpoints
    this.markers = request.cacheKeys.markers
    this.whole = last < 0 ? 0 : prefixHash(plan, last)
    this.head = opening === 0 ? 0 : prefixHash(plan, opening - 1)
    for (let index = 0; index < opening; index++) this.#addToHead(outline, index)
    if (opening > last) return

    this.opening = hashCombine(0, plan.contentHash(opening))
    const { tail, reply } = endingHashes(outline, last)
    this.tail = tail
    this.reply = reply
  }

  #addToHead({ prompt: { parts, sections }, plan }: RequestOutline, index: number): void {
    const hash = plan.contentHash(index)
    if (parts[index]?.kind === 'setting') this.settings = hashCombine(this.settings, plan.digestWord(index))
    else if (index >= sections.tools[0] && index < sections.tools[1]) {
      this.tools = hashCombine(this.tools, hash)
      this.toolSet = (this.toolSet + hashCombine(0, hash)) & 0x3fffffff
    } else this.system = hashCombine(this.system, hash)
  }

  /** Notes what the request stored. */
  stored(writes: Writes | undefined): void {
    this.#storedKeys = writes ? writes.keys.length / KEY_BYTES : 0
    this.#firstKey = writes ? keyWord(writes.keys, 0) : 0
    this.#lastKey = writes ? keyWord(writes.keys, this.#storedKeys - 1) : 0
    this.firstStored = writes?.first ?? 0
    this.lastStored = writes?.last ?? 0
    this.ttlSeconds = writes?.ttlSeconds.at(-1) ?? 0
  }

  /** Whether a block of `keys` from `depth` on is the first or the last that the request stored. */
  storedAnyOf(keys: Uint8Array, depth: number): boolean {
    const last = this.#storedKeys - 1
    return (
      (depth === 0 && keyWord(keys, 0) === this.#firstKey) || (depth <= last && keyWord(keys, last) === this.#lastKey)
    )
  }
}

export function keyWord(keys: Uint8Array, index: number): number {
  const at = index * KEY_BYTES
  return (keys[at] ?? 0) | ((keys[at + 1] ?? 0) << 8) | ((keys[at + 2] ?? 0) << 16) | ((keys[at + 3] ?? 0) << 24)
}

/** Of the prefix that ends with a part. It covers the tenant, the model and the settings, and confirms what a key found. */
export function prefixHash(plan: Plan, part: number): number {
  return plan.prefixWord(part, 0) >>> 2
}

/**
 * Of a request that ends with part `last`: a hash of the model's last reply (0 without one), and one of the words on
 * either side of it. Whichever message is edited, a follow-up still gives one of them, under any tokenizer.
 */
export function endingHashes(
  { prompt: { parts }, plan, opening }: RequestOutline,
  last: number,
): { tail: number; reply: number } {
  const floor = Math.max(opening, last - MAX_TURN_PARTS)
  let reply = last
  while (reply >= floor && parts[reply]?.role !== 'assistant') reply--
  let asked = reply
  while (asked >= floor && parts[asked]?.role === 'assistant') asked--
  const before = asked >= floor ? asked : last - 1
  const tail = hashCombine(before >= opening ? hashCombine(0, plan.contentHash(before)) : 0, plan.contentHash(last))
  return { tail, reply: reply >= floor ? hashCombine(0, plan.contentHash(reply)) : 0 }
}
