import { type Breakpoint, opensPosition } from '../cache/markers.ts'
import type { BlockPolicy, MarkerPolicy } from '../cache/policy.ts'
import type { Prompt, PromptPart } from '../prompt/prompt.ts'
import { markedParts, type Placement } from '../providers/placements.ts'
import type { MarkerChange } from './remedy.ts'
import type { Variant } from './what-if.ts'

/** What a marker's place depends on, of a family. */
export interface Shape {
  readonly fixedPath: string | undefined
  readonly converses: boolean
}

const AN_HOUR = 3600
/** The longest that `prompt_cache_retention` asks for. */
const A_DAY = 86_400

export function longerLived(policy: BlockPolicy): BlockPolicy {
  return { ...policy, ttlSeconds: Math.max(policy.ttlSeconds, policy.preset === 'openai' ? A_DAY : AN_HOUR) }
}

/** A family without a known shared prefix shares its tools and system prompt, if anything. */
export function partsFor(placement: Placement, { parts, sections }: Prompt, { fixedPath }: Shape): number[] {
  const known = placement !== 'shared-prefix' || fixedPath !== undefined
  return markedParts(known ? placement : 'system', parts, sections.messages[0], fixedPath)
}

export function markersOn(parts: readonly number[], policy: MarkerPolicy, ttl: string): Breakpoint[] {
  const seconds = policy.lifetimes[ttl]?.seconds as number
  return parts.map((part) => ({ part, ttl, seconds, path: [] }))
}

/** The variant with its markers, or the lifetime of its blocks, as the fixes would have them. */
export function remark(variant: Variant, changes: ReadonlySet<MarkerChange>, shape: Shape): Variant {
  const { policy, prompt } = variant
  if (changes.size === 0 || policy.stores === 'nothing') return variant
  if (policy.stores === 'blocks') return changes.has('lengthen') ? { ...variant, policy: longerLived(policy) } : variant

  let { breakpoints } = variant
  const lifetimes = Object.entries(policy.lifetimes)
  const ttl = breakpoints.at(-1)?.ttl ?? (lifetimes[0]?.[0] as string)
  if (changes.has('mark')) {
    const turn = shape.converses ? partsFor('newest-turn', prompt, shape) : []
    breakpoints = markersOn([...new Set([...partsFor('shared-prefix', prompt, shape), ...turn])], policy, ttl)
  }
  if (changes.has('bridge')) breakpoints = bridged(breakpoints, prompt.parts, policy)
  if (changes.has('lengthen')) {
    const [longest] = lifetimes.reduce((a, b) => (b[1].seconds > a[1].seconds ? b : a))
    breakpoints = markersOn(
      breakpoints.map(({ part }) => part),
      policy,
      longest,
    )
  }
  const dropped = ({ part }: Breakpoint): boolean =>
    changes.has(part < prompt.sections.messages[0] ? 'drop-in-head' : 'drop-in-messages')
  return { ...variant, breakpoints: breakpoints.filter((marker) => !dropped(marker)) }
}

/** Spends the markers that are left on reaching further back from the last one. */
function bridged(markers: readonly Breakpoint[], parts: readonly PromptPart[], policy: MarkerPolicy): Breakpoint[] {
  const all = [...markers]
  const last = markers.at(-1)
  const floor = markers.at(-2)?.part ?? -1
  for (let part = last?.part ?? 0, positions = 0; last && part > floor + 1 && all.length < policy.maxMarkers; part--) {
    if (opensPosition(parts[part] as PromptPart, parts[part - 1]) && ++positions % policy.lookback === 0) {
      all.splice(markers.length - 1, 0, { ...last, part: part - 1 })
    }
  }
  return all
}
