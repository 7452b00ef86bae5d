// The causes that lie in a policy's rules: its minimum, its markers and its lifetimes.
import type { Scale } from '../../billing/scale.ts'
import { partsInReach } from '../../cache/markers.ts'
import type { BlockPolicy, MarkerPolicy } from '../../cache/policy.ts'
import { EXTENDED_RETENTION, withExtendedRetention } from '../../cache/retention.ts'
import { formatCount } from '../../html/format.ts'
import type { Path } from '../../json/path.ts'
import { formatSeconds } from '../advice.ts'
import { endsMidway, WORTH_MENDING } from '../compare/compare.ts'
import type { Pairing } from '../search/pairing.ts'
import type { LookedUpRequest, RequestOutline } from '../search/request.ts'
import type { BilledCounts, Diagnosis } from './diagnose.ts'

/** A billed call beside the earlier one that it should have matched. */
export interface PairedCall {
  readonly pairing: Pairing
  readonly request: LookedUpRequest
  readonly after: RequestOutline
  readonly counts: BilledCounts
  readonly scale: Scale
  /** The first position that reaches the policy's minimum. */
  readonly shortest: number
}

/** A reason why the policy would not serve the shared prefix even if nothing in it differed. */
interface PolicyFault {
  readonly cause: Diagnosis['cause']
  readonly path: Path | undefined
  /** The position that could be read without it. */
  readonly reach: number
  advice(): string
}

interface Serving {
  readonly faults: readonly PolicyFault[]
  /** The position that could be read with every fault mended. */
  readonly reach: number
  /** The position that would be read if the requests agreed up to `position` and no further. */
  storedWithin(position: number): number
}

/** What the policy makes of the prefix that two requests share. */
export function serving(pair: PairedCall): Serving {
  const { pairing, after, counts } = pair
  const { policy, name } = after.model
  if (policy.stores === 'nothing') return { faults: [], reach: 0, storedWithin: () => 0 }
  const served = policy.stores === 'blocks' ? byBlocks(pair, policy) : byMarkers(pair, policy)
  // Another model's markers and lifetime say nothing of this one's, and nor do rules that we only assume.
  if (pairing.earlier.model !== name || counts.rulesAssumed) return { ...served, faults: [] }
  const wasServed = (counts.reportedRead ?? 0) > 0 && served.reach === 0
  return wasServed ? { ...served, faults: [] } : served
}

function byBlocks(pair: PairedCall, policy: BlockPolicy): Serving {
  const storedWithin = (position: number): number => {
    const whole = position - (position % policy.blockTokens)
    return whole < pair.shortest ? 0 : whole
  }
  const reach = storedWithin(pair.pairing.sharedTokens)
  if (reach === 0)
    return { faults: tooShort(pair, Math.max(policy.minTokens, policy.blockTokens)), reach, storedWithin }
  const lifetime = pair.pairing.earlier.ttlSeconds || policy.ttlSeconds
  const asking =
    lifetime === policy.ttlSeconds && withExtendedRetention(policy)
      ? `Ask for prompt_cache_retention "${EXTENDED_RETENTION}" if the model takes it`
      : undefined
  const longer = policy.preset === 'openai' ? asking : 'Raise ttlSeconds if the engine keeps prefixes that long'
  return { faults: expiry(pair, lifetime, reach, longer), reach, storedWithin }
}

function byMarkers(pair: PairedCall, policy: MarkerPolicy): Serving {
  const { request, shortest } = pair
  const { earlier, shared, continues } = pair.pairing
  const later = request.breakpoints
  const marked = earlier.breakpoints.map(({ part, seconds, path }, at) => {
    const end = earlier.markers[at]?.position ?? 0
    return { part, seconds, path, end, position: Math.min(end, shared.position) }
  })
  const stored = marked.filter(({ part, end }) => part <= shared.beforePart && end >= (earlier.firstStored || shortest))
  const storedWithin = (limit: number): number => stored.findLast(({ position }) => position <= limit)?.position ?? 0
  const served = (faults: PolicyFault[], least = 0): Serving => {
    return { faults, reach: Math.max(least, ...faults.map((fault) => fault.reach)), storedWithin }
  }
  if (shared.position < Math.max(1, shortest)) return served(tooShort(pair, policy.minTokens))

  const [lastMarker, lastMarked] = [later.at(-1), marked.at(-1)]
  if (!lastMarker || !lastMarked) return served([unmarked(pair)])
  // Counted back from the end of the shared prefix, since what differs within it may have shifted the parts.
  const partOf = ({ part }: { part: number }): number => Math.max(0, shared.part - (shared.beforePart - part))
  const deepest = stored.findLast((marker) => partOf(marker) <= lastMarker.part)
  const reach = deepest?.position ?? 0
  const covered = Math.max(reach, request.cacheKeys.position(request.match.depth))
  const faults: PolicyFault[] = []
  const fault = (cause: PolicyFault['cause'], path: Path | undefined, advice: () => string): number =>
    faults.push({ cause, path, reach: shared.position, advice })

  const unread = shared.position - covered
  const wasted = marked.find(({ part }) => part > shared.beforePart)
  if (wasted && unread >= (covered > 0 && !continues ? Math.max(policy.minTokens, WORTH_MENDING) : 1)) {
    const marker = later.find(({ part }) => part > shared.part)
    fault('marker_on_varying_part', marker ? markedBlock(marker, request) : markedBlock(wasted), () =>
      continues
        ? 'This marker covers text that is gone on the next turn. Put it on the last block before that text.'
        : `This marker covers text that differs from one request to the next. ${whereToMark(pair)}`,
    )
  } else if (stored.length === 0) {
    const fact = (): string => underMinimum('marked prefix', pair.scale(lastMarked.end), policy.minTokens)
    fault('below_minimum', markedBlock(lastMarker, request), () => `${fact()} ${whereToMark(pair)}`)
  } else if (!wasted && unread >= (continues ? WORTH_MENDING : Math.max(policy.minTokens, WORTH_MENDING))) {
    const path = continues ? request.prompt.parts.at(-1)?.path : pair.pairing.endPath
    const fact = (): string => `About ${formatCount(pair.scale(unread))} tokens after the last marker are sent again.`
    fault(
      'marker_too_early',
      path,
      () => `${fact()} ${continues ? 'Mark the last block of the newest turn too.' : whereToMark(pair)}`,
    )
  }
  if (!deepest) return served(faults)

  if (!partsInReach(request.prompt.parts, later, policy.lookback).includes(partOf(deepest))) {
    const path = markedBlock(later.find(({ part }) => part > partOf(deepest)) ?? lastMarker, request)
    const advice = (): string =>
      `A marker looks back ${policy.lookback} blocks, and the last request ended further back. Add a marker where it ended.`
    faults.push({ cause: 'beyond_lookback', path, reach, advice })
  }
  const [longest] = Object.entries(policy.lifetimes).sort((a, b) => b[1].seconds - a[1].seconds)
  const longer = longest && longest[1].seconds > deepest.seconds ? `Mark it with ttl "${longest[0]}"` : undefined
  return served([...faults, ...expiry(pair, deepest.seconds, reach, longer)], reach)
}

/** The block that holds a marker. A request's own marker stands on its last block. */
function markedBlock({ path, part }: { path: Path; part: number }, request?: LookedUpRequest): Path | undefined {
  return path.length > 1 ? path.slice(0, -1) : request?.prompt.parts[part]?.path
}

function whereToMark({ after, pairing: { shared, continues, earlier } }: PairedCall): string {
  if (endsMidway(after, shared)) return 'Split the block where its fixed text ends, and mark the first half.'
  return continues && shared.beforePart === earlier.parts - 1
    ? 'Mark the end of the system prompt and the newest turn.'
    : 'Mark the last block that stays the same.'
}

function unmarked(pair: PairedCall): PolicyFault {
  const { after } = pair
  const { shared, continues, endPath } = pair.pairing
  const path = continues ? after.part(after.partsOf('system').at(-1) ?? after.last).path : endPath
  const advice = (): string => `This model caches only up to a marker. ${whereToMark(pair)}`
  return { cause: 'no_marker', path, reach: shared.position, advice }
}

export function underMinimum(what: string, tokens: number, minimum: number): string {
  return `The ${what} has about ${formatCount(tokens)} tokens, and nothing under ${formatCount(minimum)} is cached.`
}

/** A few shared words before a prompt's own content are no prefix that anyone meant to cache. */
function tooShort(
  { request, after, scale, pairing: { shared, sharedTokens, endPath } }: PairedCall,
  minimum: number,
): PolicyFault[] {
  const marked = request.breakpoints.some(({ part }) => part <= shared.part)
  if (shared.part < 0 && !endsMidway(after, shared)) return []
  if (!marked && shared.position * 2 < after.plan.promptTokens) return []
  // It can reach the minimum and still fall short of it in whole blocks.
  const fact = (): string => underMinimum('shared prefix', Math.min(scale(sharedTokens), minimum - 1), minimum)
  const advice = (): string =>
    `${fact()} Put all the text that never changes first, or use a model with a lower minimum.`
  return [{ cause: 'below_minimum', path: endPath, reach: sharedTokens, advice }]
}

function expiry(
  { request, pairing: { earlier } }: PairedCall,
  lifetime: number,
  reach: number,
  longer: string | undefined,
): PolicyFault[] {
  const gap = (request.at - earlier.at) / 1000
  if (gap < lifetime) return []
  const fact = (): string =>
    `The prefix stays cached for ${formatSeconds(lifetime)}, and was last used ${formatSeconds(gap)} earlier.`
  const advice = (): string => `${fact()} ${longer ? `${longer}, or send` : 'Send'} such requests closer together.`
  return [{ cause: 'expired', path: undefined, reach, advice }]
}
