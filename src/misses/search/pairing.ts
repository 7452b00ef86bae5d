import { scaled } from '../../billing/scale.ts'
import type { Path } from '../../json/path.ts'
import type { Section } from '../../prompt/prompt.ts'
import type { Overlap } from '../compare/compare.ts'
import { CHANGE_OF, type Difference, isMechanical } from '../compare/difference.ts'
import type { Outline } from '../compare/outline.ts'
import { type Place, placeOf } from '../compare/place.ts'
import type { Fingerprint } from './fingerprint.ts'
import type { LookedUpRequest, RequestOutline, RequestText } from './request.ts'

/** Differences that are one fault, with the place of the first. */
export interface Change extends Place {
  readonly differences: [Difference, ...Difference[]]
}

/** A request beside the earlier one that it should have matched. */
export interface Pairing extends Overlap {
  readonly earlier: Fingerprint
  /** The earlier request with its text, where whole requests are kept. */
  before: RequestOutline | undefined
  readonly changes: readonly Change[]
  /** Where the shared prefix ends, in the tokens that the cache matches. */
  readonly sharedTokens: number
  /** The block in which it ends, if that may have to be named. */
  endPath: Path | undefined
}

const NONE: readonly never[] = []

/** A position in the plan as one in what the cache matches. */
export function cachePosition({ rendered, plan, promptTokens }: LookedUpRequest, position: number): number {
  return rendered ? scaled(position, plan.promptTokens, promptTokens) : position
}

/** For two requests that are equal up to `part`, which takes no comparison. */
export function pairEqual(request: LookedUpRequest, earlier: Fingerprint, part: number, continues: boolean): Pairing {
  const position = request.plan.end(part)
  return {
    earlier,
    before: undefined,
    continues,
    differences: NONE,
    changes: NONE,
    shared: { part, beforePart: part, position },
    sameTokens: position,
    sharedTokens: continues ? earlier.promptTokens : cachePosition(request, position),
    endPath: undefined,
  }
}

export function pairCompared(
  request: LookedUpRequest,
  after: Outline,
  text: RequestText,
  earlier: Fingerprint,
  { continues, differences, shared, sameTokens }: Overlap,
): Pairing {
  const changes = new Map<string, Change>()
  for (const difference of differences) {
    const { cause, section, detail, part, change } = difference
    const key = `${cause} ${section} ${detail} ${hasOwnPlace(after, difference) ? part : ''}`
    if (changes.get(key)?.differences.push(difference)) continue
    const { path, offset } = placeOf(difference, change && after.read(part), (at) => text.sent(at))
    changes.set(key, { path, offset, differences: [difference] })
  }
  return {
    earlier,
    before: undefined,
    continues,
    differences,
    changes: [...changes.values()],
    shared,
    sameTokens,
    sharedTokens: cachePosition(request, shared.position),
    endPath: undefined,
  }
}

/** A difference in the instructions has a place of its own. Those among the tools, or along the history, are one fault. */
export function hasOwnPlace(after: Outline, difference: Difference): boolean {
  if (after.prompt.parts[difference.part]?.kind !== 'text') return false
  if (difference.section === 'system' || difference.cause === 'varying_prefix') return true
  // Items in another order have no one place.
  return difference.part === after.opening && isMechanical(difference) && difference.change !== undefined
}

/** For a turn before whose digests have been overwritten, which leaves the section that changed. */
export function overlapBySection(earlier: Fingerprint, now: Fingerprint, after: Outline, turnEnd: number): Overlap {
  const changed = (name: Section): boolean => name === 'messages' || earlier[name] !== now[name]
  const section = after.model.policy.order.find(changed) as Section
  const part = after.prompt.sections[section][0]
  const place = {
    part,
    beforePart: part,
    path: [],
    position: after.plan.end(part - 1),
    size: 0,
    texts: ['', ''] as const,
  }
  let difference: Difference = { ...place, section, cause: CHANGE_OF[section] }
  if (earlier.model !== now.model) difference = { ...place, position: 0, cause: 'model_changed' }
  else if (section === 'tools' && earlier.toolSet === now.toolSet)
    difference = { ...difference, cause: 'tools_reordered' }
  else if (section === 'messages' && earlier.settings !== now.settings)
    difference = { ...place, cause: 'setting_changed' }
  const shared = { part: turnEnd, beforePart: earlier.parts - 1, position: after.plan.end(turnEnd) }
  return { continues: true, differences: [difference], shared, sameTokens: shared.position }
}
