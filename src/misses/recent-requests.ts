import type { Plan } from '../cache/plan.ts'
import type { Scope } from '../cache/store.ts'
import type { Prompt } from '../prompt/prompt.ts'
import { BoundedMap } from './bounded-map.ts'
import { type Fingerprint, messagesAt, tailAt } from './fingerprint.ts'
import { hashCombine } from './hash.ts'

/** The earlier request that a request is most like. */
export interface PreviousRequest {
  readonly fingerprint: Fingerprint
  /** How far the two agree, or would but for a change. */
  readonly sharedTokens: number
  /** Set where this request goes on from that one, with a changed history. */
  readonly change?: 'history_edited' | 'history_trimmed' | undefined
}

/** How many parts a follow-up may add and still be paired with the turn before it. */
const MAX_NEW_PARTS = 128
/** A fingerprint and its place in the map. A fingerprint that several keys lead to is counted for each. */
const BYTES_PER_KEY = 320
/** A date or an id changes a system prompt's length by no more than this. */
const SIMILAR_LENGTH_TOKENS = 32

// Each kind of key is combined with a number of its own.
const tailKey = (tail: number): number => hashCombine(1, tail)
const openingKey = (fingerprint: Fingerprint): number => hashCombine(2, fingerprint.opening)
const headKey = (fingerprint: Fingerprint): number => hashCombine(hashCombine(3, fingerprint.tools), fingerprint.system)
const systemKey = (fingerprint: Fingerprint): number => hashCombine(4, fingerprint.system)
const toolsKey = (fingerprint: Fingerprint): number => hashCombine(5, fingerprint.toolSet)

/** The latest fingerprints, by what a later request could share with them. */
export class RecentRequests {
  readonly #latest: BoundedMap<number | string, Fingerprint>

  constructor(maxBytes: number) {
    this.#latest = new BoundedMap(maxBytes)
  }

  add(fingerprint: Fingerprint): void {
    const latest = this.#latest
    const bytes = BYTES_PER_KEY + 2 * (fingerprint.tenant.length + fingerprint.model.length)
    if (fingerprint.messageCount > 0) {
      latest.set(tailKey(fingerprint.tail), fingerprint, bytes)
      latest.set(openingKey(fingerprint), fingerprint, bytes)
    }
    if (fingerprint.system && fingerprint.tools) {
      latest.set(systemKey(fingerprint), fingerprint, bytes)
      latest.set(toolsKey(fingerprint), fingerprint, bytes)
    }
    if (fingerprint.headTokens > 0) {
      latest.set(headKey(fingerprint), fingerprint, bytes)
      latest.set(fingerprint.tenant, fingerprint, bytes)
    }
  }

  /** In order: the turn that it goes on from, a request with the same head, then ever looser likenesses. */
  findPrevious(now: Fingerprint, prompt: Prompt, plan: Plan): PreviousRequest | undefined {
    const find = (key: number | string): Fingerprint | undefined => {
      const fingerprint = this.#latest.get(key)
      return fingerprint?.tenant === now.tenant ? fingerprint : undefined
    }

    for (let count = now.messageCount; count > Math.max(0, now.messageCount - MAX_NEW_PARTS); count--) {
      const tail = tailAt(prompt, plan, count, now)
      const fingerprint = find(tailKey(tail))
      if (fingerprint?.tail !== tail) continue
      const unchanged = fingerprint.messages === messagesAt(prompt, plan, count, now)
      const change = unchanged ? undefined : count < fingerprint.messageCount ? 'history_trimmed' : 'history_edited'
      return { fingerprint, sharedTokens: fingerprint.promptTokens, change }
    }

    const sameHead = (fingerprint: Fingerprint | undefined): boolean =>
      fingerprint?.tools === now.tools && fingerprint.system === now.system
    const opener = now.messageCount > 0 ? find(openingKey(now)) : undefined
    const sibling = find(headKey(now))
    if (opener?.opening === now.opening && (sameHead(opener) || !sameHead(sibling))) {
      const goesOn = opener.messageCount > 2 && now.messageCount > opener.messageCount
      return goesOn
        ? { fingerprint: opener, sharedTokens: opener.promptTokens, change: 'history_edited' }
        : { fingerprint: opener, sharedTokens: now.openingTokens }
    }
    if (now.headTokens === 0) return undefined

    const keys = [headKey(now), systemKey(now), hashCombine(hashCombine(3, 0), now.system), toolsKey(now)]
    const fingerprint = keys.map(find).find(Boolean) ?? withSimilarSystem(find(now.tenant), now)
    return fingerprint && { fingerprint, sharedTokens: now.headTokens }
  }

  forget({ model, tenant }: Partial<Scope>): void {
    this.#latest.deleteWhere(
      (fingerprint) =>
        (model ?? fingerprint.model) === fingerprint.model && (tenant ?? fingerprint.tenant) === fingerprint.tenant,
    )
  }
}

/** With a date in the system prompt and a new question, no digest is shared; the length gives the likeness away. */
function withSimilarSystem(fingerprint: Fingerprint | undefined, now: Fingerprint): Fingerprint | undefined {
  if (fingerprint?.model !== now.model || fingerprint.toolSet !== now.toolSet) return undefined
  return Math.abs(fingerprint.systemTokens - now.systemTokens) <= SIMILAR_LENGTH_TOKENS ? fingerprint : undefined
}
