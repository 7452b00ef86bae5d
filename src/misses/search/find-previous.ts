// The one search for the earlier request that a request should have matched.

import { KEY_BYTES } from '../../cache/stores/store.ts'
import { isMedia } from '../../prompt/conversation.ts'
import type { PromptPart } from '../../prompt/prompt.ts'
import { byCloseness, type Comparison, compare, MIN_FIXED_TOKENS, sharesHistory } from '../compare/compare.ts'
import { OPENING_PARTS, Outline, textsOf } from '../compare/outline.ts'
import { endingHashes, type Fingerprint, prefixHash } from './fingerprint.ts'
import { hashText } from './hash.ts'
import { overlapBySection, type Pairing, pairCompared, pairEqual } from './pairing.ts'
import {
  headKey,
  openingKey,
  type RecentRequests,
  replyKey,
  systemKey,
  tailKey,
  toolsKey,
  wholeKey,
} from './recent-requests.ts'
import type { LookedUpRequest, RequestOutline, RequestText } from './request.ts'
import { lineSketch } from './sketch.ts'

/** How many parts a follow-up may add and still be paired with the turn before it. */
const MAX_NEW_PARTS = 128
/** With a bound on this, each request takes bounded work. */
const MAX_RELATIVES = 4
/** Without a turn in common to go by, the messages must be nearly the same. */
const MIN_LIKENESS = 0.9

/** Finds the turn that a request goes on from, however conversations interleave, or else the request most like it. */
export class PreviousRequestSearch {
  readonly #recent: RecentRequests
  readonly #request: LookedUpRequest
  readonly #after: RequestOutline
  readonly #now: Fingerprint
  readonly #text: RequestText

  constructor(
    recent: RecentRequests,
    request: LookedUpRequest,
    after: RequestOutline,
    now: Fingerprint,
    text: RequestText,
  ) {
    this.#recent = recent
    this.#request = request
    this.#after = after
    this.#now = now
    this.#text = text
  }

  run(): Pairing | undefined {
    const pairing = this.#findTurnBefore() ?? this.#findRelative() ?? this.#findOnOtherModel() ?? this.#takeNewest()
    if (!pairing) return undefined
    pairing.before = this.#recent.requestOf(pairing.earlier)
    if (pairing.changes.length === 0) return pairing
    // What was edited once is likely to be edited on the next turn too.
    this.#keepOpening()
    for (const { differences } of pairing.changes) if (differences[0].change) this.#keep(differences[0].part)
    return pairing
  }

  #findTurnBefore(): Pairing | undefined {
    const recent = this.#recent
    const after = this.#after
    const now = this.#now
    let turns = 0
    for (let end = after.last; end >= Math.max(after.opening, after.last - MAX_NEW_PARTS); end--) {
      const { tail } = end === after.last ? now : endingHashes(after, end)
      const whole = prefixHash(after.plan, end)
      const alike = recent.find(tailKey(tail), now)
      const equal = alike && alike.whole !== whole ? recent.find(wholeKey(whole), now) : alike
      // A follow-up that only grew, which is most calls, ends here.
      if (equal?.whole === whole && equal.tail === tail) return pairEqual(this.#request, equal, end, true)
      if (!after.endsTurn(end)) continue
      // It may be an edited request that is sent again. An agent in a loop also ends alike, so a follow-up comes first.
      const edited = this.#findEdited(end) ?? (turns++ === 0 ? this.#findEdited(after.last) : undefined)
      if (edited) return edited
    }
    return undefined
  }

  /** A request that ended as this one does at `turnEnd`, but differs somewhere before. */
  #findEdited(turnEnd: number): Pairing | undefined {
    const recent = this.#recent
    const after = this.#after
    const now = this.#now
    const { tail, reply } = turnEnd === after.last ? now : endingHashes(after, turnEnd)
    const byTail = recent.find(tailKey(tail), now)
    const byReply = turnEnd < after.last && reply ? recent.find(replyKey(reply), now) : undefined
    const candidates = [byTail?.tail === tail && byTail, byReply?.reply === reply && byReply]
    if (!candidates[0] && !candidates[1]) return undefined
    const found = this.#closest(candidates, turnEnd, (comparison) => this.#sharesHistory(comparison, 0))
    if (found || !candidates[0] || this.#outlineOf(candidates[0])) return found
    return pairCompared(
      this.#request,
      after,
      this.#text,
      candidates[0],
      overlapBySection(candidates[0], now, after, turnEnd),
    )
  }

  /** Another call of the same application, or failing a shared turn, a first request that looks the same. */
  #findRelative(): Pairing | undefined {
    const recent = this.#recent
    const after = this.#after
    const now = this.#now
    const { plan, opening } = after
    const model = recent.hashOfModel(now.model)
    const alikeHead = now.tools || now.system ? recent.find(headKey(now.tools, now.system, model), now) : undefined
    // Keys are short, so what they lead to may be any request.
    const sibling = alikeHead?.head === now.head || alikeHead?.settings !== now.settings ? alikeHead : undefined
    const messageTokens = plan.promptTokens - plan.end(opening - 1)
    const isKnown = sibling?.head === now.head && !recent.options.asserted
    // A short question under a known prompt holds nothing that could have been cached.
    if (isKnown && messageTokens < MIN_FIXED_TOKENS) {
      if (!this.#readAllItMarked()) this.#keepOpening()
      return pairEqual(this.#request, sibling as Fingerprint, opening - 1, false)
    }

    const find = (key: number): Fingerprint | undefined => recent.find(key, now)?.thread?.newest
    const opener = now.opening ? find(openingKey(now, model)) : undefined
    const opensAlike = opener !== undefined && 2 * plan.length(opening) > messageTokens
    // A call that read all that it asked for is spared the reading of its text.
    if (isKnown && !opener && this.#readAllItMarked() && !recent.options.keptBytes) {
      return pairEqual(this.#request, sibling as Fingerprint, opening - 1, false)
    }
    this.#keepOpening()
    const seed = hashText(model, now.tenant)
    const ofOpening = opensAlike ? [] : this.#sketch(this.#openingParts(), seed + 1)
    const ofSystem = sibling ? [] : this.#sketch(after.partsOf('system'), seed)
    now.sketch = [...ofOpening, ...ofSystem]
    const headKeys = sibling
      ? []
      : [...ofSystem, systemKey(now, model), headKey(0, now.system, model), toolsKey(now, model)]
    const newestWithHead = (one: Fingerprint | undefined): Fingerprint | undefined =>
      one && (recent.find(headKey(one.tools, one.system, model), now) ?? one)
    const alike = [opener, sibling, ...ofOpening.map(find), ...headKeys.map(find).map(newestWithHead)]
    const candidates = [...new Set(alike)].filter((one) => one?.model === now.model).slice(0, MAX_RELATIVES)

    const [turnEnd, earlierTurn] = after.turnEnds()
    if (turnEnd !== undefined && earlierTurn === undefined) {
      const unanswered = candidates.filter((one) => one?.reply === 0)
      const found = this.#closest(unanswered, turnEnd, (comparison) => this.#sharesHistory(comparison, MIN_LIKENESS))
      if (found) return found
    }
    if (recent.options.asserted) return undefined
    const found = this.#closest(candidates, undefined, ({ sameTokens }) => sameTokens > 0)
    return found ?? (isKnown ? pairEqual(this.#request, sibling as Fingerprint, opening - 1, false) : undefined)
  }

  /** The very same request, sent again to another model, as a fallback does. */
  #findOnOtherModel(): Pairing | undefined {
    const now = this.#now
    const twin = this.#recent.find(tailKey(now.tail), now)
    const isSame =
      twin?.tail === now.tail &&
      twin.system === now.system &&
      twin.opening === now.opening &&
      twin.parts - twin.firstMessage === now.parts - now.firstMessage
    return isSame && twin.model !== now.model ? this.#closest([twin], this.#after.last, () => true) : undefined
  }

  /** Where the caller says that two requests belong together. The later may have lost all that the earlier ended with. */
  #takeNewest(): Pairing | undefined {
    const [{ newest }, after] = [this.#recent, this.#after]
    const before = newest && this.#outlineOf(newest)
    if (!before) return undefined
    const ends = [...after.turnEnds()]
    const [earlier, later] = [before.partsOf('messages'), after.partsOf('messages')]
    const differs = later.findIndex(
      (part, at) => at >= earlier.length || !before.samePart(earlier[at] as number, after, part),
    )
    const same = differs < 0 ? later.length : differs
    let turnEnd = same === earlier.length ? later[same - 1] : undefined
    const looksBack = ends.some((end) => end + 1 >= after.opening + same)
    if (turnEnd === undefined && looksBack && (earlier.length !== later.length || newest.reply !== this.#now.reply)) {
      const turnsBefore = [...before.turnEnds()].length
      turnEnd = ends.find((end) => before.samePart(before.last, after, end)) ?? ends.at(-1 - turnsBefore) ?? after.last
    }
    return this.#closest([newest], turnEnd, () => true)
  }

  #sharesHistory(comparison: Comparison, likeness: number): boolean {
    return (likeness === 0 && this.#recent.options.asserted) || sharesHistory(comparison, likeness)
  }

  #readAllItMarked(): boolean {
    const { match, cacheKeys } = this.#request
    return cacheKeys.rule === 'deepest' && match.depth > 0 && match.depth * KEY_BYTES === cacheKeys.keys.length
  }

  /** The candidate with the most in common, then with the fewest differences, and then the newest. */
  #closest(
    candidates: readonly (Fingerprint | undefined | false)[],
    turnEnd: number | undefined,
    accepts: (comparison: Comparison) => boolean,
  ): Pairing | undefined {
    let best: [Fingerprint, Comparison] | undefined
    for (const [index, earlier] of candidates.entries()) {
      const before = earlier && candidates.indexOf(earlier) === index && this.#outlineOf(earlier)
      if (!before) continue
      const comparison = compare(before, this.#after, { turnEnd, asserted: this.#recent.options.asserted })
      if (accepts(comparison) && (!best || (byCloseness(comparison, best[1]) || earlier.at - best[0].at) > 0)) {
        best = [earlier, comparison]
      }
    }
    return best && pairCompared(this.#request, this.#after, this.#text, ...best)
  }

  /** An earlier request, with whatever is still held of its text. Undefined once its digests have been overwritten. */
  #outlineOf(earlier: Fingerprint): Outline | undefined {
    const kept = this.#recent.requestOf(earlier)
    const read = kept ? undefined : this.#recent.digests.read(earlier.digestsAt, earlier.parts)
    if (!read) return kept
    const { tenant, conversation, sections } = earlier
    const { parts, plan } = read
    const model = { name: earlier.model, policy: this.#after.model.policy }
    return new Outline({ conversation, model, prompt: { parts, sections }, plan }, (index) => {
      if (index < 0 || index >= parts.length) return undefined
      const digest = plan.digestWord(index)
      return this.#recent.texts.get(tenant, digest) ?? this.#text.earlierPart(digest)
    })
  }

  #openingParts(): number[] {
    const { opening, last } = this.#after
    const parts: number[] = []
    for (let index = opening; index <= last && parts.length < OPENING_PARTS; index++) parts.push(index)
    return parts
  }

  #sketch(parts: readonly number[], seed: number): number[] {
    const texts = parts.map((index) => {
      const part = this.#keep(index)
      return part ? (textsOf(part).at(-1) as string) : ''
    })
    return lineSketch(texts, seed)
  }

  /** So that the next request can be told where it differs from this one. */
  #keepOpening(): void {
    const { opening, last } = this.#after
    for (let index = 0; index <= Math.min(last, opening + OPENING_PARTS - 1); index++) this.#keep(index)
  }

  /** Gives the part's text, which any request that held the same part can supply. Settings and media have none. */
  #keep(index: number): PromptPart | undefined {
    const { texts } = this.#recent
    const kind = this.#after.part(index)
    if (kind.kind === 'setting' || isMedia(kind)) return undefined
    const { tenant } = this.#now
    const digest = this.#after.plan.digestWord(index)
    const known = texts.get(tenant, digest)
    const part = known ?? this.#after.read(index)
    if (part && !known) texts.keep(tenant, digest, part)
    return part
  }
}
