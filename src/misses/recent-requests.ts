import type { Plan } from '../cache/plan.ts'
import type { Scope } from '../cache/store.ts'
import type { Prompt } from '../prompt/prompt.ts'
import { BoundedMap } from './bounded-map.ts'
import { type Fingerprint, messagesAt, tailAt } from './fingerprint.ts'
import { hashCombine } from './hash.ts'

/** The earlier request that a request is most like. */
export interface PreviousRequest {
  readonly trail: Fingerprint
  /** How far the two agree, or would but for a change. */
  readonly sharedTokens: number
  /** Set where this request goes on from that one, with a changed history. */
  readonly change?: 'history_edited' | 'history_trimmed' | undefined
}

/** How many parts a follow-up may add and still be paired with the turn before it. */
const MAX_NEW_PARTS = 128
/** A trail and its place in the map. A trail that several keys lead to is counted for each. */
const BYTES_PER_KEY = 320
/** A date or an id changes a system prompt's length by no more than this. */
const SIMILAR_LENGTH_TOKENS = 32

// Each kind of key is folded with a number of its own.
const tailKey = (tail: number): number => hashCombine(1, tail)
const openingKey = (trail: Fingerprint): number => hashCombine(2, trail.opening)
const headKey = (trail: Fingerprint): number => hashCombine(hashCombine(3, trail.tools), trail.system)
const systemKey = (trail: Fingerprint): number => hashCombine(4, trail.system)
const toolsKey = (trail: Fingerprint): number => hashCombine(5, trail.toolSet)

/** The latest trails, by what a later request could share with them. */
export class RecentRequests {
  readonly #latest: BoundedMap<number | string, Fingerprint>

  constructor(maxBytes: number) {
    this.#latest = new BoundedMap(maxBytes)
  }

  add(trail: Fingerprint): void {
    const latest = this.#latest
    const bytes = BYTES_PER_KEY + 2 * (trail.tenant.length + trail.model.length)
    if (trail.messageCount > 0) {
      latest.set(tailKey(trail.tail), trail, bytes)
      latest.set(openingKey(trail), trail, bytes)
    }
    if (trail.system && trail.tools) {
      latest.set(systemKey(trail), trail, bytes)
      latest.set(toolsKey(trail), trail, bytes)
    }
    if (trail.headTokens > 0) {
      latest.set(headKey(trail), trail, bytes)
      latest.set(trail.tenant, trail, bytes)
    }
  }

  /** In order: the turn that it goes on from, a request with the same head, then ever looser likenesses. */
  findPrevious(now: Fingerprint, prompt: Prompt, plan: Plan): PreviousRequest | undefined {
    const find = (key: number | string): Fingerprint | undefined => {
      const trail = this.#latest.get(key)
      return trail?.tenant === now.tenant ? trail : undefined
    }

    for (let count = now.messageCount; count > Math.max(0, now.messageCount - MAX_NEW_PARTS); count--) {
      const tail = tailAt(prompt, plan, count, now)
      const trail = find(tailKey(tail))
      if (trail?.tail !== tail) continue
      const unchanged = trail.messages === messagesAt(prompt, plan, count, now)
      const change = unchanged ? undefined : count < trail.messageCount ? 'history_trimmed' : 'history_edited'
      return { trail, sharedTokens: trail.promptTokens, change }
    }

    const sameHead = (trail: Fingerprint | undefined): boolean =>
      trail?.tools === now.tools && trail.system === now.system
    const opener = now.messageCount > 0 ? find(openingKey(now)) : undefined
    const sibling = find(headKey(now))
    if (opener?.opening === now.opening && (sameHead(opener) || !sameHead(sibling))) {
      const goesOn = opener.messageCount > 2 && now.messageCount > opener.messageCount
      return goesOn
        ? { trail: opener, sharedTokens: opener.promptTokens, change: 'history_edited' }
        : { trail: opener, sharedTokens: now.openingTokens }
    }
    if (now.headTokens === 0) return undefined

    const keys = [headKey(now), systemKey(now), hashCombine(hashCombine(3, 0), now.system), toolsKey(now)]
    const trail = keys.map(find).find(Boolean) ?? withSimilarSystem(find(now.tenant), now)
    return trail && { trail, sharedTokens: now.headTokens }
  }

  forget({ model, tenant }: Partial<Scope>): void {
    this.#latest.deleteWhere(
      (trail) => (model ?? trail.model) === trail.model && (tenant ?? trail.tenant) === trail.tenant,
    )
  }
}

/** With a date in the system prompt and a new question, no digest is shared; the length gives the likeness away. */
function withSimilarSystem(trail: Fingerprint | undefined, now: Fingerprint): Fingerprint | undefined {
  if (trail?.model !== now.model || trail.toolSet !== now.toolSet) return undefined
  return Math.abs(trail.systemTokens - now.systemTokens) <= SIMILAR_LENGTH_TOKENS ? trail : undefined
}
