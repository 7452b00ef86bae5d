import { createHmac } from 'node:crypto'
import type { Plan } from '../cache/plan.ts'
import type { Policy } from '../cache/policy.ts'
import { KEY_BYTES, type Scope } from '../cache/stores/store.ts'
import type { Prompt } from '../prompt/prompt.ts'
import type { Prefixes } from './cache-model.ts'

export interface PlannedPrompt {
  readonly prompt: Prompt
  readonly plan: Plan
  readonly policy: Policy
}

/** A follow-up finds the end of the turn before it among this many parts. */
const LAST_PARTS = 8
const MIN_TEXT_CUT = 1024
const KEY_WORDS = KEY_BYTES / 4
/** V8 keeps an integer of this size without allocating. */
const HASH_MASK = 2 ** 30 - 1

/** Keys that cut a prompt inside its parts, end to end, and each one's length in tokens. */
interface Cuts {
  readonly keys: Uint8Array
  readonly indexes: readonly number[]
  readonly positions: readonly number[]
}

const NO_CUTS: Cuts = { keys: new Uint8Array(), indexes: [], positions: [] }

/**
 * The few prefixes of a prompt by which it is routed, shortest first. An engine reuses a prefix whatever the policy
 * bills, so they do not depend on markers or on a minimum.
 */
export class RoutingKeys implements Prefixes {
  readonly hashes: number[] = []
  readonly positions: number[] = []
  /** Each one's part, or else the complement of its place in `#cuts.keys`. */
  readonly #sources: number[] = []
  readonly #cuts: Cuts
  readonly #plan: Plan | undefined
  #keys: Buffer | undefined

  constructor(cuts: Cuts, plan?: Plan, parts: readonly number[] = []) {
    this.#cuts = cuts
    this.#plan = plan
    for (let [cut, next] = [0, 0]; cut < cuts.indexes.length || next < parts.length; ) {
      const cutAt = cuts.positions[cut] ?? Infinity
      const partAt = next < parts.length ? (plan as Plan).end(parts[next] as number) : Infinity
      const source = cutAt <= partAt ? ~(cuts.indexes[cut++] as number) : (parts[next++] as number)
      this.#sources.push(source)
      this.positions.push(Math.min(cutAt, partAt))
      this.hashes.push(this.#word(source, 0) & HASH_MASK)
    }
  }

  /** The whole keys, which only a store needs. */
  get keys(): Uint8Array {
    if (this.#keys) return this.#keys
    this.#keys = Buffer.allocUnsafe(this.#sources.length * KEY_BYTES)
    for (let word = 0; word < this.#sources.length * KEY_WORDS; word++) {
      const source = this.#sources[Math.floor(word / KEY_WORDS)] as number
      this.#keys.writeInt32LE(this.#word(source, word % KEY_WORDS), 4 * word)
    }
    return this.#keys
  }

  #word(source: number, word: number): number {
    if (source >= 0) return (this.#plan as Plan).prefixWord(source, word) | 0
    const { keys } = this.#cuts
    let value = 0
    for (let byte = 3; byte >= 0; byte--) value = (value << 8) | (keys[~source * KEY_BYTES + 4 * word + byte] as number)
    return value
  }
}

export const NO_KEYS: RoutingKeys = new RoutingKeys(NO_CUTS)

/**
 * 1, 2, 3 and so on up to `most`, in steps that grow by a quarter. Prompts that share a prefix choose the same rungs in
 * it, and a million blocks need under 60.
 */
function ladder(most: number): number[] {
  const rungs: number[] = []
  for (let rung = 1; rung <= most; rung += Math.ceil(rung / 4)) rungs.push(rung)
  return rungs
}

/** Without a `secret`, a policy without blocks is not cut inside its parts, which saves hashing their text. */
export function findRoutingKeys(planned: PlannedPrompt, scope: Scope, secret: string | undefined): RoutingKeys {
  const { plan, policy } = planned
  const cuts =
    policy.stores === 'blocks'
      ? blockCuts(plan.blockKeys, policy.blockTokens)
      : secret === undefined
        ? NO_CUTS
        : cutsInLongestText(planned, scope, secret)
  return new RoutingKeys(cuts, plan, partEnds(planned))
}

export function blockCuts(keys: Uint8Array, blockTokens: number): Cuts {
  const rungs = ladder(keys.length / KEY_BYTES)
  return { keys, indexes: rungs.map((blocks) => blocks - 1), positions: rungs.map((blocks) => blocks * blockTokens) }
}

/** Each section has its own ladder, so that a hundred tools do not blur the first messages, where conversations part. */
function partEnds({ prompt, plan }: PlannedPrompt): number[] {
  const parts: number[] = []
  const lastParts = Math.max(0, plan.parts - LAST_PARTS)
  for (const [start, end] of Object.values(prompt.sections)) {
    for (const rung of ladder(Math.min(end - 1, lastParts) - start)) parts.push(start + rung - 1)
    if (end > start && end <= lastParts) parts.push(end - 1)
  }
  parts.sort((a, b) => a - b)
  for (let part = lastParts; part < plan.parts; part++) parts.push(part)
  return parts.filter((part) => plan.length(part) > 0)
}

/** Without blocks, a document and a question in one part would have no prefix in common with the next question. */
function cutsInLongestText({ prompt, plan }: PlannedPrompt, scope: Scope, secret: string): Cuts {
  let longest = { part: 0, text: '' }
  prompt.parts.forEach((candidate, part) => {
    if (candidate.kind === 'text' && candidate.text.length > longest.text.length)
      longest = { part, text: candidate.text }
  })
  const { part, text } = longest
  const ends = ladder(text.length / MIN_TEXT_CUT).map((rung) => rung * MIN_TEXT_CUT)
  let key = part === 0 ? Buffer.from(JSON.stringify([scope.model, scope.tenant])) : plan.prefixKeys([part - 1])
  const keys = ends.map((end, index) => {
    const piece = text.slice(ends[index - 1] ?? 0, end)
    key = createHmac('sha256', secret).update(key).update(piece).digest().subarray(0, KEY_BYTES)
    return key
  })
  return {
    keys: Buffer.concat(keys),
    indexes: [...ends.keys()],
    positions: ends.map((end) => plan.end(part - 1) + Math.floor((plan.length(part) * end) / text.length)),
  }
}
