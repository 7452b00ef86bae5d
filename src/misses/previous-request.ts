import type { MissReason } from '../billing/miss-reasons.ts'
import { scaled } from '../billing/scale.ts'
import type { Plan } from '../cache/plan.ts'
import type { Policy } from '../cache/policy.ts'
import { formatPath } from '../json/path.ts'
import type { Part } from '../prompt/conversation.ts'
import type { Prompt, PromptPart } from '../prompt/prompt.ts'
import { byCloseness, type Comparison, compare, newTokensOf, sharesHistory } from './compare.ts'
import { CHANGE_OF, type Difference } from './difference.ts'
import type { DigestRing } from './digest-ring.ts'
import type { Fingerprint } from './fingerprint.ts'
import { OPENING_PARTS, Outline } from './outline.ts'
import type { RecentTexts } from './recent-texts.ts'
import { hashText, lineSketch } from './signatures.ts'

/** A request that is being looked up. */
export interface Arrival {
  readonly policy: Policy
  readonly prompt: Prompt
  readonly plan: Plan
  /** A part as it was read, even if it has been elided since. */
  unelided(part: number): PromptPart
}

/** The first thing that differs from the earlier request. It holds no text. */
export interface Change {
  readonly cause: Exclude<MissReason, 'none'>
  /** The section that it changes, as a reason. */
  readonly reason: MissReason
  readonly path: string | null
  readonly offset: number | null
  /** How much of the shared prefix is new text, which no cache could have held. */
  readonly newTokens: number
}

/** The earlier request that a request is most like. */
export interface PreviousRequest {
  readonly fingerprint: Fingerprint
  /** How far the two agree, or would but for a change. */
  readonly sharedTokens: number
  readonly continues: boolean
  readonly change?: Change | undefined
}

/**
 * Compares one request with fingerprints, by the rules that `explain` and `replay` apply to whole requests. The tools,
 * the system prompt and the opening are compared by their text, and the rest of a history by digest.
 */
export class RequestPairs {
  readonly #now: Fingerprint
  readonly #arrival: Arrival
  readonly #digests: DigestRing
  readonly #texts: RecentTexts
  #outline: Outline | undefined

  constructor(now: Fingerprint, arrival: Arrival, digests: DigestRing, texts: RecentTexts) {
    this.#now = now
    this.#arrival = arrival
    this.#digests = digests
    this.#texts = texts
  }

  withTurnBefore(earlier: Fingerprint, turnEnd: number): PreviousRequest {
    const comparison = this.#compare(earlier, turnEnd)
    if (comparison) return this.#previous(earlier, comparison)
    // Its digests have been overwritten, which leaves the section that changed.
    const cause = earlier.sectionChanged(this.#now, this.#arrival.policy) ?? 'history_edited'
    const change = { cause, reason: cause, path: null, offset: null, newTokens: 0 }
    return { fingerprint: earlier, sharedTokens: earlier.promptTokens, continues: true, change }
  }

  ifSharingHistory(earlier: Fingerprint, turnEnd: number): PreviousRequest | undefined {
    const comparison = this.#compare(earlier, turnEnd)
    return comparison && sharesHistory(comparison, 0) ? this.#previous(earlier, comparison) : undefined
  }

  withClosest(candidates: readonly Fingerprint[]): PreviousRequest | undefined {
    const now = this.#now
    let best: [Fingerprint, Comparison] | undefined
    this.keepTexts()
    for (const earlier of candidates) {
      // Two applications may share a prompt and use two models.
      if (earlier.model !== now.model && earlier.opening !== now.opening) continue
      const comparison = this.#compare(earlier, undefined)
      if (!comparison || (comparison.sameTokens <= 0 && earlier.model === now.model)) continue
      if (!best || (byCloseness(comparison, best[1]) || earlier.at - best[0].at) > 0) best = [earlier, comparison]
    }
    if (best) return this.#previous(...best)
    const sibling = candidates.find((earlier) => now.headTokens > 0 && earlier.hasHeadOf(now))
    return sibling && { fingerprint: sibling, sharedTokens: now.headTokens, continues: false }
  }

  /** Keys that a later request is likely to share if it has nearly the same system prompt, or first message. */
  sketch(of: { system: boolean; opening: boolean }): number[] {
    const outline = this.#after()
    const { tenant, model } = this.#now
    const seed = hashText(hashText(0, tenant), model)
    const sketchOf = (parts: number[], kind: number): number[] =>
      lineSketch(
        parts.map((index) => outline.part(index)).map((part) => (part.kind === 'text' ? part.text : '')),
        seed + kind,
      )
    return (of.system ? sketchOf(outline.partsOf('system'), 0) : []).concat(
      of.opening ? sketchOf(openingOf(outline), 1) : [],
    )
  }

  /** So that the next request can be told where it differs from this one. */
  keepTexts(): void {
    this.#after()
  }

  #after(): Outline {
    if (this.#outline) return this.#outline
    const { policy, prompt, plan, unelided } = this.#arrival
    const { tenant, model, firstMessage, conversation } = this.#now
    const parts = prompt.parts.slice()
    for (let index = 0; index < Math.min(parts.length, firstMessage + OPENING_PARTS); index++) {
      let part = parts[index] as PromptPart
      if (part.kind !== 'text' && part.kind !== 'tool') continue
      const known = this.#texts.get(tenant, plan.digestWord(index))
      if (part.elided) part = known ?? unelided(index)
      if (!known) this.#texts.keep(tenant, plan.digestWord(index), part)
      parts[index] = part
    }
    const outlined = {
      conversation,
      model: { name: model, policy },
      prompt: { parts, sections: prompt.sections },
      plan,
    }
    this.#outline = new Outline(outlined)
    return this.#outline
  }

  #compare(earlier: Fingerprint, turnEnd: number | undefined): Comparison | undefined {
    const after = this.#after()
    const { tenant, model, firstMessage, conversation, sections, digestsAt } = earlier
    const read = this.#digests.read(digestsAt, firstMessage + earlier.messageCount)
    if (!read) return undefined
    const { parts, plan } = read
    const known = Math.min(parts.length, firstMessage + OPENING_PARTS)
    for (let index = 0; index < known; index++) {
      parts[index] = this.#texts.get(tenant, plan.digestWord(index)) ?? (parts[index] as PromptPart)
    }
    const { policy } = this.#arrival
    const before = new Outline({ conversation, model: { name: model, policy }, prompt: { parts, sections }, plan })
    return compare(before, after, { turnEnd })
  }

  #previous(fingerprint: Fingerprint, comparison: Comparison): PreviousRequest {
    const { differences, shared, continues } = comparison
    const rescale = (tokens: number): number => scaled(tokens, this.#arrival.plan.promptTokens, this.#now.promptTokens)
    const [first] = differences
    const change = first && {
      cause: first.cause as Change['cause'],
      reason: reasonOf(first, continues),
      ...this.#placeOf(first),
      newTokens: rescale(newTokensOf(comparison)),
    }
    return { fingerprint, sharedTokens: rescale(shared.position), continues, change }
  }

  /** Every step of the path is a key of the protocol's or an index, so it holds nothing of the caller's. */
  #placeOf({ section, part: index, path, change, inList }: Difference): Pick<Change, 'path' | 'offset'> {
    if (!section) return { path: formatPath(path), offset: null }
    const { prompt, unelided } = this.#arrival
    const [start, end] = prompt.sections[section]
    if (index < start || index >= end) return { path: section === 'tools' ? 'tools' : null, offset: null }
    const part = unelided(index)
    if (!change || part.kind !== 'text') {
      return { path: formatPath(inList ? part.path.slice(0, 2) : part.path), offset: null }
    }
    // An engine's message joins its blocks with line breaks.
    let [block, offset]: [Part, number] = [part, change.at[1]]
    for (const next of part.blocks ?? []) {
      block = next
      const { length } = 'text' in next ? next.text : ''
      if (offset <= length) break
      offset -= length + 1
    }
    const isBlock = typeof block.path.at(-1) === 'number' && (block.path.length > 2 || block.path[0] === 'system')
    return { path: formatPath(isBlock ? [...block.path, 'text'] : block.path), offset }
  }
}

function openingOf(outline: Outline): number[] {
  const parts: number[] = []
  for (let at = outline.opening; at <= outline.last && parts.length < OPENING_PARTS; at++) parts.push(at)
  return parts
}

/** A `missReason` names the section that changed, wherever there is a name for that. */
function reasonOf({ cause, section }: Difference, continues: boolean): MissReason {
  if (!section || cause === 'tools_reordered' || cause === 'history_trimmed') return cause
  return section === 'messages' && !continues ? cause : CHANGE_OF[section]
}
