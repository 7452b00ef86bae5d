// The one classifier: every reason why a call read less than an earlier call might have let it.
import { firstReaching, type Scale } from '../../billing/scale.ts'
import { newTokensOf } from '../compare/compare.ts'
import { type Difference, isMechanical } from '../compare/difference.ts'
import { NO_PLACE, type Place, placeAt } from '../compare/place.ts'
import type { Cause } from '../miss.ts'
import type { Fingerprint } from '../search/fingerprint.ts'
import { cachePosition, type Pairing } from '../search/pairing.ts'
import type { LookedUpRequest, RequestOutline } from '../search/request.ts'
import { causeOfAbsence, causeOfUpstreamMiss } from './cache-faults.ts'
import { type PairedCall, serving } from './policy-faults.ts'

/** What is known of a call before its bill. */
export interface TracedCall {
  readonly request: LookedUpRequest
  readonly outline: RequestOutline
  readonly fingerprint: Fingerprint
  readonly pairing: Pairing | undefined
  /** How far another call stored its prefix between its lookup and its commit. */
  readonly racedTo: number
}

/** A call's counts, as they were billed. */
export interface BilledCounts {
  readonly scale: Scale
  readonly input: number
  readonly cacheRead: number
  /** The engine's or the provider's own count. Null is unknown. */
  readonly reportedRead: number | null
  /** What the index predicted, where the engine or the provider reused less. */
  readonly missedUpstream: number | undefined
  /** Whether the policy is a default of ours that stands in for a provider's unknown rules. */
  readonly rulesAssumed: boolean
}

/** One cause of a miss. */
export interface Diagnosis extends Place {
  readonly cause: Exclude<Cause, 'none'>
  readonly lostTokens: number
  /** Empty unless the requests differ. */
  readonly differences: readonly Difference[]
  /** Set where there is more to say than the cause's usual advice. */
  readonly advice?: (() => string) | undefined
}

/** A shorter stretch loses a block only when it happens to straddle the end of one. */
const MIN_LOSS = 32
/** How far our scaled count may be from a provider's own without anything having been missed. */
const SCALING_ERROR = 0.02
/** The most by which a provider's tokenizer and hidden instructions are taken to lengthen a prompt. */
export const MAX_FRAMING = 2
const HEALTHY: readonly Diagnosis[] = []

/** In prompt order. With `thorough`, a difference is named even if it cost nothing this time. */
export function diagnose(call: TracedCall, counts: BilledCounts, thorough = false): readonly Diagnosis[] {
  if (!thorough && isPlainHit(call, counts)) return HEALTHY
  const { request, pairing, racedTo } = call
  const { cacheKeys, match, model } = request
  const { input, cacheRead, missedUpstream, rulesAssumed } = counts
  if (model.policy.stores === 'nothing') return [placeless('cache_off', 0)]

  const scale = promptScale(request, counts.scale)
  const lostBetween = (from: number, to: number): number => {
    const lost = Math.min(scale(to), input) - Math.max(cacheRead, scale(from))
    return lost > (counts.reportedRead ? SCALING_ERROR * scale(to) : 0) ? lost : 0
  }
  const shortest = firstReaching(scale, request.promptTokens, model.policy.minTokens)
  const paired = pairing && { pairing, request, after: call.outline, counts, scale, shortest }
  const found = paired ? diagnosePair(paired, lostBetween, thorough) : []

  // These come first in the prompt, since they lose what an earlier call did store.
  const lead = (cause: Diagnosis['cause'], lostTokens: number): void => {
    const at = found.findIndex((one) => one.cause === cause)
    if (lostTokens > 0) found.unshift(at < 0 ? placeless(cause, lostTokens) : (found.splice(at, 1)[0] as Diagnosis))
  }
  // Beside a recent request that differs, an old entry that happens to match is no cause.
  const mayExpire = !pairing?.changes.length || found.length === 0 || found.some(({ cause }) => cause === 'expired')
  if (match.storedDepth > match.depth && !rulesAssumed && mayExpire) {
    lead('expired', lostBetween(0, cacheKeys.position(match.storedDepth)))
  }
  lead('concurrent', lostBetween(0, racedTo))
  if (missedUpstream !== undefined && !rulesAssumed) {
    lead(causeOfUpstreamMiss(call, missedUpstream), Math.min(missedUpstream, input) - cacheRead)
  }
  return found
}

/** Most calls: the request only grew or asked anew, and read all that the two share. */
function isPlainHit({ request, pairing, racedTo }: TracedCall, { missedUpstream, cacheRead }: BilledCounts): boolean {
  const { cacheKeys, match, model } = request
  if (cacheRead === 0 || missedUpstream !== undefined || racedTo > 0 || match.storedDepth > match.depth) return false
  if (!pairing) return true
  const step = model.policy.stores === 'blocks' ? model.policy.blockTokens : 1
  return pairing.differences.length === 0 && cacheKeys.position(match.depth) + step > pairing.sharedTokens
}

/**
 * With a tool that the provider runs, such as web search, the usage also covers the provider's own further requests,
 * which no fix would have cached.
 */
export function promptScale({ conversation }: Pick<LookedUpRequest, 'conversation'>, scale: Scale): Scale {
  const runsTools = conversation.tools.some(({ kind }) => kind === 'other')
  return runsTools ? (position) => Math.min(scale(position), MAX_FRAMING * position) : scale
}

function placeless(cause: Diagnosis['cause'], lostTokens: number): Diagnosis {
  return { cause, ...NO_PLACE, lostTokens, differences: [] }
}

function diagnosePair(
  pair: PairedCall,
  lostBetween: (from: number, to: number) => number,
  thorough: boolean,
): Diagnosis[] {
  const { request, pairing, counts } = pair
  const { earlier, changes, shared } = pairing
  const { faults, reach, storedWithin } = serving(pair)
  const byBlocks = request.model.policy.stores === 'blocks'
  const markedUpTo = request.cacheKeys.markers.at(-1)?.position ?? request.plan.promptTokens
  const newTokens = cachePosition(request, newTokensOf(pairing))
  // A position within a rendering is an estimate, but nothing can be read that was not stored.
  const readable = Math.min(reach - newTokens, (request.rendered && earlier.lastStored) || reach)

  const found: Diagnosis[] = []
  for (const { path, offset, differences } of changes) {
    const [first] = differences
    const { cause, position, size } = first
    const slight = byBlocks && shared.position - position - size < MIN_LOSS
    const lostTokens = slight && !thorough ? 0 : lostBetween(storedWithin(cachePosition(request, position)), readable)
    const harmless = position >= markedUpTo || (isMechanical(first) && slight && counts.cacheRead > 0)
    if (lostTokens > 0 || (thorough && !harmless)) {
      found.push({ cause: cause as Diagnosis['cause'], path, offset, lostTokens, differences })
    }
  }

  // No marker could have stood between the fixed text and what varies before it.
  const isMisplaced = changes.some(({ differences }) => differences[0].cause === 'varying_prefix')
  for (const { cause, path, reach, advice } of faults) {
    if (isMisplaced && (cause === 'marker_on_varying_part' || cause === 'marker_too_early')) continue
    const lostTokens = lostBetween(0, reach - newTokens)
    if (lostTokens > 0) found.push({ cause, ...placeAt(path), lostTokens, differences: [], advice })
  }

  const absence = changes.length === 0 && faults.length === 0 ? causeOfAbsence(pair, reach) : undefined
  const lostTokens = absence ? lostBetween(0, reach) : 0
  return absence && lostTokens > 0 ? [placeless(absence, lostTokens)] : found
}
