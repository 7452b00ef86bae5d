import type { CacheKeys } from '../cache/cache-keys.ts'
import type { Policy } from '../cache/policy.ts'
import { KEY_BYTES, type Match } from '../cache/store.ts'
import type { Fingerprint } from './fingerprint.ts'
import type { PreviousRequest } from './recent-requests.ts'

/** Why a call read less from the cache than an earlier call might have let it. */
export const MISS_REASONS = [
  /** Nothing was missed. */
  'none',
  /** No earlier request looks like this one. */
  'first_seen',
  'model_changed',
  'setting_changed',
  'tools_reordered',
  'tools_changed',
  'system_changed',
  'history_edited',
  'history_trimmed',
  'below_minimum',
  'no_marker',
  'marker_on_varying_part',
  'beyond_lookback',
  'expired',
  /** The prefix was stored and had not expired, but the index has dropped it. */
  'evicted',
] as const
export type MissReason = (typeof MISS_REASONS)[number]

/** A call, as far as its miss reason depends on it. */
export interface Outcome {
  readonly policy: Policy
  readonly cacheKeys: CacheKeys
  readonly match: Match
  readonly trail: Fingerprint
  readonly kin: PreviousRequest | undefined
}

/** `shortest` is the first position that reaches the policy's minimum. */
export function missReasonOf(outcome: Outcome, shortest: number): MissReason {
  const { policy, cacheKeys, match, trail: now, kin } = outcome
  if (policy.stores === 'nothing') return 'none'
  if (match.storedDepth > match.depth) return 'expired'
  const matched = cacheKeys.position(match.depth)
  if (matched > 0 && matched < shortest) return 'below_minimum'
  if (!kin) return matched > 0 ? 'none' : 'first_seen'

  const { trail: before, sharedTokens } = kin
  const step = policy.stores === 'blocks' ? policy.blockTokens : 1
  const usable = sharedTokens - (sharedTokens % step)
  if (
    matched > 0 &&
    matched >= Math.min(usable, before.lastStored, cacheKeys.position(cacheKeys.keys.length / KEY_BYTES))
  ) {
    return 'none'
  }
  if (usable === 0 || usable < shortest) return 'below_minimum'
  return changeOf(before, now, policy) ?? kin.change ?? whyNotHeld(outcome, kin, matched)
}

function changeOf(before: Fingerprint, now: Fingerprint, { order }: Policy): MissReason | undefined {
  if (before.model !== now.model) return 'model_changed'
  const tools =
    before.tools === now.tools ? undefined : before.toolSet === now.toolSet ? 'tools_reordered' : 'tools_changed'
  const system = before.system === now.system ? undefined : 'system_changed'
  const first = order.indexOf('tools') < order.indexOf('system') ? (tools ?? system) : (system ?? tools)
  return first ?? (before.settings === now.settings ? undefined : 'setting_changed')
}

/** The two requests agree for long enough, so the cause lies in what was stored. */
function whyNotHeld(
  { policy, cacheKeys, trail: now }: Outcome,
  { trail: before, sharedTokens }: PreviousRequest,
  matched: number,
): MissReason {
  if (policy.stores === 'markers') {
    if (!before.hadMarkers || cacheKeys.markers.length === 0) return 'no_marker'
    if (before.lastStored > sharedTokens && (matched > 0 || before.firstStored > sharedTokens)) {
      return matched > 0 ? 'none' : 'marker_on_varying_part'
    }
  }
  if (before.lastStored === 0) return 'below_minimum'
  if (now.at >= before.expires) return 'expired'
  const wanted = before.lastStored <= sharedTokens ? before.lastStored : before.firstStored
  return policy.stores === 'blocks' || reaches(cacheKeys, wanted) ? 'evicted' : 'beyond_lookback'
}

function reaches(cacheKeys: CacheKeys, position: number): boolean {
  for (let depth = cacheKeys.keys.length / KEY_BYTES; depth > 0; depth--)
    if (cacheKeys.position(depth) === position) return true
  return false
}
