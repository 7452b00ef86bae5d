import type { Scope } from '../cache/stores/store.ts'
import { BoundedMap } from './bounded-map.ts'
import { MIN_FIXED_TOKENS } from './compare.ts'
import { DigestRing } from './digest-ring.ts'
import { endingKeys, type Fingerprint, messagesAt } from './fingerprint.ts'
import { hashCombine } from './hash.ts'
import { type Arrival, type PreviousRequest, RequestPairs } from './previous-request.ts'
import { RecentTexts } from './recent-texts.ts'

/** How many parts a follow-up may add and still be paired with the turn before it. */
const MAX_NEW_PARTS = 128
/** A fingerprint and its place in the map. A fingerprint that several keys lead to is counted for each. */
const BYTES_PER_KEY = 400
const MAX_RELATIVES = 3
const FINGERPRINT_SHARE = 1 / 2
const DIGEST_SHARE = 1 / 6
const TEXT_SHARE = 1 / 3

// Each kind of key is combined with a number of its own.
const tailKey = (tail: number): number => hashCombine(1, tail)
const openingKey = (fingerprint: Fingerprint): number => hashCombine(2, fingerprint.opening)
const headKey = (tools: number, system: number): number => hashCombine(hashCombine(3, tools), system)
const systemKey = (fingerprint: Fingerprint): number => hashCombine(4, fingerprint.system)
const toolsKey = (fingerprint: Fingerprint): number => hashCombine(5, fingerprint.toolSet)
const replyKey = (reply: number): number => hashCombine(6, reply)

/** The latest fingerprints, by what a later request could share with them. */
export class RecentRequests {
  readonly digests: DigestRing
  readonly #texts: RecentTexts
  readonly #latest: BoundedMap<number, Fingerprint>

  constructor(maxBytes: number) {
    this.#latest = new BoundedMap(maxBytes * FINGERPRINT_SHARE)
    this.digests = new DigestRing(maxBytes * DIGEST_SHARE)
    this.#texts = new RecentTexts(maxBytes * TEXT_SHARE)
  }

  add(fingerprint: Fingerprint): void {
    const latest = this.#latest
    const bytes = BYTES_PER_KEY + 2 * (fingerprint.tenant.length + fingerprint.model.length + fingerprint.otherUnits)
    if (fingerprint.messageCount > 0) {
      latest.set(tailKey(fingerprint.tail), fingerprint, bytes)
      latest.set(openingKey(fingerprint), fingerprint, bytes)
      if (fingerprint.reply) latest.set(replyKey(fingerprint.reply), fingerprint, bytes)
    }
    if (fingerprint.system && fingerprint.tools) {
      latest.set(systemKey(fingerprint), fingerprint, bytes)
      latest.set(toolsKey(fingerprint), fingerprint, bytes)
    }
    if (fingerprint.headTokens > 0) latest.set(headKey(fingerprint.tools, fingerprint.system), fingerprint, bytes)
    if (fingerprint.sketch) for (const key of fingerprint.sketch) latest.set(key, fingerprint, bytes)
  }

  /** The turn that a request goes on from, or else the request that is most like it. */
  findPrevious(now: Fingerprint, arrival: Arrival): PreviousRequest | undefined {
    const pairs = new RequestPairs(now, arrival, this.digests, this.#texts)
    return this.#findTurnBefore(now, arrival, pairs) ?? this.#findRelative(now, arrival, pairs)
  }

  #find(key: number, { tenant }: Fingerprint): Fingerprint | undefined {
    const fingerprint = this.#latest.get(key)
    return fingerprint?.tenant === tenant ? fingerprint : undefined
  }

  #findTurnBefore(now: Fingerprint, { prompt, plan }: Arrival, pairs: RequestPairs): PreviousRequest | undefined {
    const { parts } = prompt
    const first = now.firstMessage
    const end = first + now.messageCount
    for (let last = end - 1; last >= Math.max(first, end - MAX_NEW_PARTS); last--) {
      const { tail, reply } = endingKeys(parts, plan, first, last)
      const fingerprint = this.#find(tailKey(tail), now)
      if (fingerprint?.tail === tail) {
        // A follow-up that only grew, which is most calls, ends here.
        if (fingerprint.hasHeadOf(now) && fingerprint.messages === messagesAt(plan, first, last)) {
          return { fingerprint, sharedTokens: fingerprint.promptTokens, continues: true }
        }
        // Any two applications may be asked the same question.
        if (!reply && last === end - 1 && fingerprint.model === now.model && fingerprint.system !== now.system) break
        return pairs.withTurnBefore(fingerprint, last)
      }
      if (parts[last + 1]?.role !== 'assistant' || parts[last]?.role === 'assistant') continue
      const alike = this.#find(reply ? replyKey(reply) : openingKey(now), now)
      const edited = alike?.reply === reply ? pairs.ifSharingHistory(alike, last) : undefined
      if (edited) return edited
    }
    return undefined
  }

  #findRelative(now: Fingerprint, { plan }: Arrival, pairs: RequestPairs): PreviousRequest | undefined {
    const opener = now.messageCount > 0 ? this.#find(openingKey(now), now) : undefined
    const sibling = now.headTokens > 0 ? this.#find(headKey(now.tools, now.system), now) : undefined
    const messageTokens = plan.end(now.firstMessage + now.messageCount - 1) - plan.end(now.firstMessage - 1)
    // A short question under a known prompt holds nothing that could have been cached.
    if (sibling?.hasHeadOf(now) && messageTokens < MIN_FIXED_TOKENS) {
      pairs.keepTexts()
      return { fingerprint: sibling, sharedTokens: now.headTokens, continues: false }
    }

    now.sketch = pairs.sketch({ system: !sibling, opening: !opener })
    const keys = sibling || now.headTokens === 0 ? [] : [systemKey(now), headKey(0, now.system), toolsKey(now)]
    const alike = [...now.sketch, ...keys].map((key) => this.#find(key, now))
    const candidates = new Set([opener, sibling, ...alike].filter((found) => found !== undefined))
    return pairs.withClosest([...candidates].slice(0, MAX_RELATIVES))
  }

  forget({ model, tenant }: Partial<Scope>): void {
    this.#latest.deleteWhere(
      (fingerprint) =>
        (model ?? fingerprint.model) === fingerprint.model && (tenant ?? fingerprint.tenant) === fingerprint.tenant,
    )
    this.#texts.forget(tenant)
  }
}
