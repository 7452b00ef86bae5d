import { randomInt } from 'node:crypto'
import { LRUCache } from 'lru-cache'
import type { Fields } from './fields.ts'
import type { Plan } from './plan.ts'
import { fold } from './trail.ts'

interface Turn {
  readonly tenant: string
  /** Compared by identity: new settings make a new object. */
  readonly model: object
  readonly fields: Fields
  readonly plan: Plan
}

/** What a prompt has in common with an earlier one, and how to keep it for the next. */
export interface Recalled {
  /** The earlier prompt's plan, and how many of its first parts are this prompt's too. */
  readonly earlier: { readonly plan: Plan; readonly parts: number } | undefined
  keep(plan: Plan): void
}

/** Below this many characters, Rust recognises a prompt as quickly. */
const LEAST_LENGTH = 4096
/** A turn is filed by all but its last parts, so that a retry or another question finds it too. */
const OPEN_PARTS = 2
const MOST_NEW_PARTS = 48
/** A string's header, its place in three lists, and its share of the plan. */
const BYTES_PER_FIELD = 96
const NOTHING: Recalled = { earlier: undefined, keep: () => {} }

/**
 * The latest prompt of each conversation, as the strings that it came in. V8 compares 400 KB of those in 25 µs, where
 * copying them to Rust and comparing them there takes 180, so only what follows the shared parts crosses over.
 *
 * The hash only finds a candidate. What is shared is decided by comparing every string.
 */
export class LastTurns {
  readonly #turns: LRUCache<number, Turn>
  readonly #seed = randomInt(2 ** 30)

  constructor(maxBytes: number) {
    this.#turns = new LRUCache({ maxSize: Math.floor(maxBytes), maxEntrySize: Math.floor(maxBytes / 2) })
  }

  get bytes(): number {
    return this.#turns.calculatedSize
  }

  recall(fields: Fields, model: { readonly keySpace: string }, tenant: string): Recalled {
    const { texts, starts } = fields
    const keys: number[] = []
    let key = foldText(foldText(this.#seed, tenant), model.keySpace)
    let length = 0
    for (let field = 0; field < texts.length; field++) {
      const text = texts[field] as string
      length += text.length
      key = fold(key, text.length ^ (text ? text.charCodeAt(text.length >> 1) << 16 : 0))
      if (starts[keys.length + 1] === field + 1) keys.push(key)
    }
    if (length < LEAST_LENGTH) return NOTHING

    const size = 2 * (length + tenant.length) + BYTES_PER_FIELD * texts.length
    const ownKey = keys[Math.max(0, keys.length - 1 - OPEN_PARTS)] as number
    const keep = (plan: Plan): void => {
      this.#turns.set(ownKey, { tenant, model, fields, plan }, { size: size + plan.blockKeys.length })
    }

    for (let part = keys.length - 1; part >= Math.max(0, keys.length - MOST_NEW_PARTS); part--) {
      const turn = this.#turns.peek(keys[part] as number)
      if (turn?.tenant !== tenant || turn.model !== model) continue
      const parts = shareParts(fields, turn.fields)
      if (parts === turn.plan.parts) this.#turns.delete(keys[part] as number)
      return { earlier: { plan: turn.plan, parts }, keep }
    }
    return { earlier: undefined, keep }
  }

  forget(tenant: string | undefined): void {
    for (const [key, turn] of [...this.#turns.entries()])
      if ((tenant ?? turn.tenant) === turn.tenant) this.#turns.delete(key)
  }
}

function foldText(seed: number, text: string): number {
  let hash = seed
  for (let index = 0; index < text.length; index++) hash = fold(hash, text.charCodeAt(index))
  return hash
}

/** Counts the parts that two prompts begin with. The new one takes over the old strings, so that its own die young. */
function shareParts(now: Fields, before: Fields): number {
  let parts = 0
  for (let field = 0; field < now.texts.length && field < before.texts.length; field++) {
    const text = before.texts[field] as string
    if (now.descriptors[field] !== before.descriptors[field] || now.texts[field] !== text) break
    now.texts[field] = text
    if (now.starts[parts + 1] === field + 1) parts++
  }
  return parts
}
