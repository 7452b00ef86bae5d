import type { MissReason } from '../billing/miss-reasons.ts'
import type { Receipt } from '../billing/receipt.ts'
import { firstReaching, type Scale } from '../billing/scale.ts'
import { formatPath, type Path } from '../json/path.ts'
import { missReasonOf, type Outcome } from './miss-reason.ts'

/** A call's counts, as they were billed. */
export interface Billed {
  readonly scale: Scale
  readonly input: number
  readonly cacheRead: number
  /** What the index predicted, where the engine or the provider reused less. */
  readonly missedUpstream: number | undefined
  /** Whether the policy is a default of ours that stands in for a provider's unknown rules. */
  readonly rulesAssumed: boolean
}

/** These say that a rule of the policy stood in the way. */
const BY_RULE: readonly MissReason[] = ['below_minimum', 'expired', 'upstream_miss']
/** Shared, since most calls end so. */
const NO_MISS = { missReason: 'none' } as const

/** A receipt's `missReason`, and its `miss` if there is one. */
export function missOf(outcome: Outcome, billed: Billed): Pick<Receipt, 'missReason' | 'miss'> {
  const { policy, fingerprint, previous } = outcome
  const { scale, input, cacheRead, missedUpstream, rulesAssumed } = billed
  const missReason =
    missedUpstream === undefined
      ? missReasonOf(outcome, firstReaching(scale, fingerprint.promptTokens, policy.minTokens))
      : 'upstream_miss'
  if (missReason === 'none' || (rulesAssumed && BY_RULE.includes(missReason))) return NO_MISS
  if (missReason === 'below_minimum' && cacheRead > 0) return NO_MISS
  if (missReason === 'first_seen') return { missReason }

  const change = previous?.change?.reason === missReason ? previous.change : undefined
  const readable = missedUpstream ?? scale(Math.max(0, reachOf(outcome, missReason) - (change?.newTokens ?? 0)))
  const lostTokens = Math.max(0, Math.min(readable, input) - cacheRead)
  if (change) return { missReason, miss: { cause: change.cause, path: change.path, offset: change.offset, lostTokens } }
  const path = pathOf(outcome, missReason)
  return { missReason, miss: { cause: missReason, path: path ? formatPath(path) : null, offset: null, lostTokens } }
}

/** The position that could have been read. */
function reachOf({ policy, cacheKeys, match, previous, fingerprint }: Outcome, reason: MissReason): number {
  if (match.storedDepth > match.depth) return cacheKeys.position(match.storedDepth)
  const shared = Math.min(previous?.sharedTokens ?? 0, fingerprint.promptTokens)
  if (reason === 'below_minimum' || reason === 'no_marker' || reason === 'marker_on_varying_part') return shared
  if (policy.stores === 'blocks') return shared - (shared % policy.blockTokens)
  const stored = previous?.fingerprint.lastStored ?? 0
  return stored > 0 ? Math.min(shared, stored) : shared
}

/** Where a marker stands or should stand. Only the head and the newest message are sure to have their paths. */
function pathOf(
  { prompt, breakpoints, cacheKeys, previous, fingerprint }: Outcome,
  reason: MissReason,
): Path | undefined {
  if (reason === 'no_marker') {
    return prompt.parts.findLast((part, at) => at < fingerprint.firstMessage && part.kind !== 'setting')?.path
  }
  if (reason !== 'marker_on_varying_part' && reason !== 'beyond_lookback') return undefined
  const at = cacheKeys.markers.findIndex(({ position }) => position > (previous?.sharedTokens ?? 0))
  const marker = breakpoints.at(at)
  if (!marker) return undefined
  return marker.part === prompt.parts.length - 1 ? prompt.parts[marker.part]?.path : marker.path.slice(0, -1)
}
