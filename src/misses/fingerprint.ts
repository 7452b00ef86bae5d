import type { MissReason } from '../billing/miss-reasons.ts'
import { scaled } from '../billing/scale.ts'
import type { Writes } from '../cache/cache-keys.ts'
import type { Plan, Tokenized } from '../cache/plan.ts'
import type { Policy } from '../cache/policy.ts'
import { KEY_BYTES } from '../cache/stores/store.ts'
import type { Prompt } from '../prompt/prompt.ts'
import { hashCombine } from './hash.ts'
import type { Outlined } from './outline.ts'

/** How far back from its end a request's last reply is looked for. */
const MAX_TURN_PARTS = 32
const NO_WRITES: Writes = { keys: new Uint8Array(), first: 0, last: 0, ttlSeconds: [0], tokens: [] }

/**
 * What is remembered of a request in order to explain a later miss: its settings, short hashes and positions. It
 * decides no count, so hashes this short are enough.
 */
export class Fingerprint {
  readonly tenant: string
  readonly model: string
  readonly at: number
  readonly promptTokens: number
  /** Whether its blocks were cut from a rendered template. Its positions are then scaled to that. */
  readonly rendered: boolean
  /** Hashes of the sections, each 0 where there is none. `toolSet` is blind to order. */
  settings = 0
  tools = 0
  toolSet = 0
  system = 0
  messages = 0
  /** A hash of the first message's first part that does not depend on the tokenizer. */
  opening = 0
  /** Its `endingKeys`. */
  tail = 0
  reply = 0
  /** Further keys, for a request whose system prompt or first message is new. */
  sketch: number[] | undefined
  readonly conversation: Outlined['conversation']
  /** The length of the strings that `conversation` holds. */
  otherUnits = 0
  readonly sections: Prompt['sections']
  /** Its place in the ring of digests. */
  readonly digestsAt: number
  readonly firstMessage: number
  messageCount = 0
  /** Where the tools and the system prompt end. */
  headTokens = 0
  hadMarkers = false
  /** The shortest and the longest prefix that the request stored, and when the longest expires. */
  firstStored = 0
  lastStored = 0
  expires = 0
  /** A word of the first key that it stored and of the last, and how many there were. */
  #firstKey = 0
  #lastKey = 0
  #storedKeys = 0

  constructor(
    prompt: Prompt,
    plan: Plan,
    blocks: Tokenized,
    {
      tenant,
      model,
      at,
      conversation,
      digestsAt,
    }: Pick<Fingerprint, 'tenant' | 'model' | 'at' | 'conversation' | 'digestsAt'>,
  ) {
    const { settings, history } = conversation
    this.conversation = { settings, history }
    for (const name in settings) this.otherUnits += settings[name as keyof typeof settings]?.json.length ?? 0
    for (const { json } of history) this.otherUnits += json.length
    this.sections = prompt.sections
    this.digestsAt = digestsAt
    this.tenant = tenant
    this.model = model
    this.at = at
    this.promptTokens = blocks.promptTokens
    this.rendered = blocks !== plan
    const { parts, sections } = prompt
    const messagesEnd = sections.messages[1]
    let first = sections.messages[0]
    while (first < messagesEnd && parts[first]?.kind === 'setting') first++
    for (let index = 0; index < first; index++) this.#addToHead(prompt, plan, index)
    for (let index = messagesEnd; index < parts.length; index++) this.#addToHead(prompt, plan, index)
    this.headTokens = scaled(this.headTokens, plan.promptTokens, blocks.promptTokens)
    this.firstMessage = first
    if (first === messagesEnd) return

    this.messageCount = messagesEnd - first
    this.opening = hashCombine(0, plan.contentHash(first))
    this.messages = messagesAt(plan, first, messagesEnd - 1)
    const { tail, reply } = endingKeys(parts, plan, first, messagesEnd - 1)
    this.tail = tail
    this.reply = reply
  }

  /** Whether all that stands before the messages is the same in both. */
  hasHeadOf({ model, settings, tools, system }: Fingerprint): boolean {
    return this.model === model && this.settings === settings && this.tools === tools && this.system === system
  }

  /** The first thing before the messages that a later request has changed. */
  sectionChanged(now: Fingerprint, { order }: Policy): Exclude<MissReason, 'none'> | undefined {
    if (this.model !== now.model) return 'model_changed'
    const tools =
      this.tools === now.tools ? undefined : this.toolSet === now.toolSet ? 'tools_reordered' : 'tools_changed'
    const system = this.system === now.system ? undefined : 'system_changed'
    const first = order.indexOf('tools') < order.indexOf('system') ? (tools ?? system) : (system ?? tools)
    return first ?? (this.settings === now.settings ? undefined : 'setting_changed')
  }

  #addToHead({ parts, sections }: Prompt, plan: Plan, index: number): void {
    const digest = plan.digestWord(index)
    if (parts[index]?.kind === 'setting') {
      this.settings = hashCombine(this.settings, digest)
      return
    }
    this.headTokens = plan.end(index)
    if (index >= sections.tools[0] && index < sections.tools[1]) {
      this.tools = hashCombine(this.tools, digest)
      this.toolSet = (this.toolSet + hashCombine(0, digest)) & 0x3fffffff
    } else this.system = hashCombine(this.system, digest)
  }

  /** Notes what the request stored. */
  stored({ keys, first, last, ttlSeconds }: Writes = NO_WRITES): void {
    this.#storedKeys = keys.length / KEY_BYTES
    this.#firstKey = keyWord(keys, 0)
    this.#lastKey = keyWord(keys, this.#storedKeys - 1)
    this.firstStored = first
    this.lastStored = last
    this.expires = this.at + 1000 * (ttlSeconds.at(-1) as number)
  }

  /** Whether a block of `keys` from `depth` on is the first or the last that the request stored. */
  storedAnyOf(keys: Uint8Array, depth: number): boolean {
    const last = this.#storedKeys - 1
    return (
      (depth === 0 && keyWord(keys, 0) === this.#firstKey) || (depth <= last && keyWord(keys, last) === this.#lastKey)
    )
  }
}

function keyWord(keys: Uint8Array, index: number): number {
  const at = index * KEY_BYTES
  return (keys[at] ?? 0) | ((keys[at + 1] ?? 0) << 8) | ((keys[at + 2] ?? 0) << 16)
}

/**
 * Of a request whose messages run from part `first` to part `last`: a hash of the model's last reply (0 without one),
 * and one of the words on either side of it. Whichever message is edited, a follow-up still gives one of them.
 */
export function endingKeys(
  parts: Prompt['parts'],
  plan: Plan,
  first: number,
  last: number,
): { tail: number; reply: number } {
  const floor = Math.max(first, last - MAX_TURN_PARTS)
  let reply = last
  while (reply >= floor && parts[reply]?.role !== 'assistant') reply--
  let asked = reply
  while (asked >= floor && parts[asked]?.role === 'assistant') asked--
  const before = asked >= floor ? asked : last - 1
  const tail = hashCombine(before >= first ? hashCombine(0, plan.digestWord(before)) : 0, plan.digestWord(last))
  return { tail, reply: reply >= floor ? hashCombine(0, plan.digestWord(reply)) : 0 }
}

/** What `messages` would be if the messages ended with part `last`. */
export function messagesAt(plan: Plan, first: number, last: number): number {
  let hash = 0
  for (let index = first; index <= last; index++) hash = hashCombine(hash, plan.digestWord(index))
  return hash
}
