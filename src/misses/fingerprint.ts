import { scaled } from '../billing/scale.ts'
import type { Writes } from '../cache/cache-keys.ts'
import type { Plan, Tokenized } from '../cache/plan.ts'
import { KEY_BYTES } from '../cache/store.ts'
import type { Prompt } from '../prompt/prompt.ts'
import { hashCombine } from './hash.ts'

const NO_WRITES: Writes = { keys: new Uint8Array(), first: 0, last: 0, ttlSeconds: [0], tokens: [] }

/**
 * What is remembered of a request in order to explain a later miss: a few short hashes and positions, and no text. It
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
  /** A hash of the last two parts of the messages. */
  tail = 0
  messageCount = 0
  systemTokens = 0
  /** Where the tools and the system prompt end, and where the first part after them does. */
  headTokens = 0
  openingTokens = 0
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
    { tenant, model, at }: Pick<Fingerprint, 'tenant' | 'model' | 'at'>,
  ) {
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
    const rescale = (position: number): number => scaled(position, plan.promptTokens, blocks.promptTokens)
    this.headTokens = rescale(this.headTokens)
    if (first === messagesEnd) return

    this.messageCount = messagesEnd - first
    this.opening = hashCombine(0, plan.contentHash(first))
    this.openingTokens = rescale(plan.end(first))
    this.messages = messagesAt(prompt, plan, this.messageCount, this)
    this.tail = tailAt(prompt, plan, this.messageCount, this)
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
    } else {
      this.system = hashCombine(this.system, digest)
      this.systemTokens += plan.length(index)
    }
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

/** The part that the messages begin with. A section's settings stand before its other parts. */
function firstMessage(prompt: Prompt, fingerprint: Fingerprint): number {
  return prompt.sections.messages[1] - fingerprint.messageCount
}

/** What `tail` would be if the messages ended after `count` parts. */
export function tailAt(prompt: Prompt, plan: Plan, count: number, fingerprint: Fingerprint): number {
  const last = firstMessage(prompt, fingerprint) + count - 1
  return hashCombine(count > 1 ? hashCombine(0, plan.digestWord(last - 1)) : 0, plan.digestWord(last))
}

/** What `messages` would be if the messages ended after `count` parts. */
export function messagesAt(prompt: Prompt, plan: Plan, count: number, fingerprint: Fingerprint): number {
  const first = firstMessage(prompt, fingerprint)
  let hash = 0
  for (let index = first; index < first + count; index++) hash = hashCombine(hash, plan.digestWord(index))
  return hash
}
