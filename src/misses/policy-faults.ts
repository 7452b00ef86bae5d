import { type Breakpoint, partsInReach } from '../cache/markers.ts'
import type { BlockPolicy, MarkerPolicy } from '../cache/policy.ts'
import { EXTENDED_RETENTION, policyAskedFor, withExtendedRetention } from '../cache/retention.ts'
import type { Path } from '../json/path.ts'
import { formatSeconds } from './advice.ts'
import { type Comparison, WORTH_MENDING } from './compare.ts'
import type { Cause } from './miss.ts'
import type { Seen, SeenPair } from './seen.ts'

/** A reason why the policy would not serve the shared prefix even if nothing in it differed. */
export interface PolicyFault {
  readonly cause: Cause
  readonly path: Path
  /** The position that could be read without it. */
  readonly reach: number
  readonly fix: string
}

export interface Serving {
  readonly faults: readonly PolicyFault[]
  /** The position that could be read with every fault mended. */
  readonly reach: number
  /** The position that would be read if the requests agreed up to `position` and no further. */
  storedWithin(position: number): number
}

/** What the policy makes of the prefix that two requests share. */
export function serving(comparison: SeenPair): Serving {
  const { policy } = comparison.after.model
  if (policy.stores === 'nothing') return { faults: [], reach: 0, storedWithin: () => 0 }
  const served = policy.stores === 'blocks' ? byBlocks(comparison, policy) : byMarkers(comparison, policy)
  const { before, after } = comparison
  // Another model's markers and lifetime say nothing of this one's, and nor do rules that we only assume.
  if (before.model.name !== after.model.name || after.model.rulesAssumed) return { ...served, faults: [] }
  const wasServed = (after.receipt.reported.cacheRead ?? 0) > 0 && served.reach === 0
  return wasServed ? { ...served, faults: [] } : served
}

function byBlocks(comparison: SeenPair, policy: BlockPolicy): Serving {
  const storedWithin = (position: number): number => {
    const whole = position - (position % policy.blockTokens)
    return whole < comparison.after.shortest ? 0 : whole
  }
  const reach = storedWithin(comparison.shared.position)
  if (reach === 0) {
    return { faults: tooShort(comparison, Math.max(policy.minTokens, policy.blockTokens)), reach, storedWithin }
  }
  const stored = policyAskedFor(policy, comparison.before.conversation) as BlockPolicy
  const asking =
    withExtendedRetention(stored) && `Ask for prompt_cache_retention "${EXTENDED_RETENTION}" if the model takes it`
  const remedy = policy.preset === 'openai' ? asking : 'Raise ttlSeconds if the engine keeps it'
  return { faults: expiry(comparison, stored.ttlSeconds, reach, remedy), reach, storedWithin }
}

function byMarkers(comparison: SeenPair, policy: MarkerPolicy): Serving {
  const { before, after, shared } = comparison
  const [earlier, later] = [before.breakpoints, after.breakpoints]
  const positionOf = (marker: Breakpoint | undefined): number =>
    marker ? Math.min(before.plan.end(marker.part), shared.position) : 0
  const stored = earlier.filter(({ part }) => part <= shared.beforePart && before.plan.end(part) >= before.shortest)
  const storedWithin = (position: number): number => positionOf(stored.findLast((one) => positionOf(one) <= position))
  const served = (faults: PolicyFault[], least = 0): Serving => {
    return { faults, reach: Math.max(least, ...faults.map((fault) => fault.reach)), storedWithin }
  }
  if (shared.position < Math.max(1, after.shortest)) return served(tooShort(comparison, policy.minTokens))

  const lastMarker = later.at(-1)
  if (!lastMarker || earlier.length === 0) return served([unmarked(comparison)])
  // Counted back from the end of the shared prefix, since what differs within it may have shifted the parts.
  const partOf = (marker: Breakpoint): number => Math.max(0, shared.part - (shared.beforePart - marker.part))
  const deepest = stored.findLast((marker) => partOf(marker) <= lastMarker.part)
  const reach = positionOf(deepest)
  const covered = Math.max(reach, after.receipt.matchedTokens)
  const faults: PolicyFault[] = []

  const wasted = earlier.find(({ part }) => part > shared.beforePart)
  if (wasted && shared.position - covered >= leastWasted(policy, covered, comparison.continues)) {
    const marker = later.find(({ part }) => part > shared.part)
    const { path } = marker ? after.part(marker.part) : before.part(wasted.part)
    const fix = comparison.continues
      ? 'This marker covers text that is gone on the next turn. Put it on the last block before that text.'
      : `This marker covers text that differs from one request to the next. ${whereToMark(comparison)}`
    faults.push({ cause: 'marker_on_varying_part', path, reach: shared.position, fix })
  } else if (stored.length === 0) {
    const { part } = earlier.at(-1) as Breakpoint
    const fix = `${underMinimum('marked prefix', before.scaled(before.plan.end(part)), policy.minTokens)} ${whereToMark(comparison)}`
    faults.push({ cause: 'below_minimum', path: before.part(part).path, reach: shared.position, fix })
  }
  if (!deepest) return served(faults)

  if (!partsInReach(after.prompt.parts, later, policy.lookback).includes(partOf(deepest))) {
    const { path } = after.part((later.find(({ part }) => part > partOf(deepest)) ?? lastMarker).part)
    const fix = `A marker looks back ${policy.lookback} blocks, and the last request ended further back. Add a marker where it ended.`
    faults.push({ cause: 'beyond_lookback', path, reach, fix })
  }
  const [longest] = Object.entries(policy.lifetimes).sort((a, b) => b[1].seconds - a[1].seconds)
  const remedy = longest && longest[1].seconds > deepest.seconds ? `Mark it with ttl "${longest[0]}"` : undefined
  return served([...faults, ...expiry(comparison, deepest.seconds, reach, remedy)], reach)
}

/** How many shared tokens a misplaced marker must leave unread to be a fault. In a conversation they add up turn by turn. */
export function leastWasted({ minTokens }: MarkerPolicy, covered: number, continues: boolean): number {
  return covered > 0 && !continues ? Math.max(minTokens, WORTH_MENDING) : 1
}

/** The part in which the shared prefix ends. */
export function lastShared({ after, shared }: SeenPair): number {
  if (endsMidway(after, shared)) return shared.part + 1
  let part = shared.part
  while (part > 0 && ['setting', 'reasoning'].includes(after.part(part).kind)) part--
  return Math.max(0, part)
}

/** Whether enough of the next block is shared to be worth a block of its own. */
export function endsMidway(after: Seen, { part, position, offset }: Comparison['shared']): boolean {
  return offset !== undefined && position - after.plan.end(part) >= WORTH_MENDING
}

function whereToMark(comparison: SeenPair): string {
  const { after, shared, continues } = comparison
  if (endsMidway(after, shared)) return 'Split the block where its fixed text ends, and mark the first half.'
  return continues && shared.beforePart === comparison.before.last
    ? 'Mark the end of the system prompt and the newest turn.'
    : 'Mark the last block that stays the same.'
}

function unmarked(comparison: SeenPair): PolicyFault {
  const { after, shared, continues } = comparison
  const part = continues && after.opening > 0 ? (after.partsOf('system').at(-1) ?? after.last) : lastShared(comparison)
  const fix = `This model caches only up to a marker. ${whereToMark(comparison)}`
  return { cause: 'no_marker', path: after.part(part).path, reach: shared.position, fix }
}

export function underMinimum(what: string, tokens: number, minimum: number): string {
  const [found, least] = [tokens, minimum].map((count) => count.toLocaleString('en-US'))
  return `The ${what} has about ${found} tokens, and nothing under ${least} is cached.`
}

/** A few shared words before a prompt's own content are no prefix that anyone meant to cache. */
function tooShort(comparison: SeenPair, minimum: number): PolicyFault[] {
  const { after, shared } = comparison
  const marked = after.breakpoints.some(({ part }) => part <= shared.part)
  if (shared.part < 0 && !endsMidway(after, shared)) return []
  if (!marked && shared.position * 2 < after.plan.promptTokens) return []
  // It can reach the minimum and still fall short of it in whole blocks.
  const size = Math.min(after.scaled(shared.position), minimum - 1)
  const fix = `${underMinimum('shared prefix', size, minimum)} Put all that is fixed first, or use a model with a lower minimum.`
  return [{ cause: 'below_minimum', path: after.part(lastShared(comparison)).path, reach: shared.position, fix }]
}

function expiry(comparison: SeenPair, lifetime: number, reach: number, remedy: string | undefined): PolicyFault[] {
  const { before, after } = comparison
  const gap = (after.receipt.time - before.receipt.time) / 1000
  if (gap < lifetime) return []
  const fact = `The prefix lasts ${formatSeconds(lifetime)}, and was last used ${formatSeconds(gap)} before.`
  const fix = `${fact} ${remedy ? `${remedy}, or send` : 'Send'} such requests closer together.`
  return [{ cause: 'expired', path: after.part(lastShared(comparison)).path, reach, fix }]
}
