import type { MissReason } from '../billing/miss-reasons.ts'
import type { CacheKeys } from '../cache/cache-keys.ts'
import type { Breakpoint } from '../cache/markers.ts'
import type { Policy } from '../cache/policy.ts'
import { KEY_BYTES, type Match } from '../cache/stores/store.ts'
import type { Prompt } from '../prompt/prompt.ts'
import { MIN_LOSS } from './diagnose.ts'
import type { Fingerprint } from './fingerprint.ts'
import { leastWasted } from './policy-faults.ts'
import type { PreviousRequest } from './previous-request.ts'

/** A call, as far as its miss reason depends on it. */
export interface Outcome {
  readonly policy: Policy
  readonly cacheKeys: CacheKeys
  readonly match: Match
  readonly fingerprint: Fingerprint
  readonly previous: PreviousRequest | undefined
  readonly prompt: Prompt
  readonly breakpoints: readonly Breakpoint[]
}

/** A template may end a prompt with this many tokens that the next turn does not repeat, such as an empty thought. */
const GENERATION_PROMPT_TOKENS = 16
/** How far a position may be off that was found by counting characters. */
const ESTIMATE_ERROR = 0.25
/** An engine leaves out the last token, and whatever does not fill a block of its own, which is seldom longer than this. */
const USUAL_ENGINE_BLOCK = 32

/** Whether the engine reused less than was matched, by more than its blocks and an estimate of ours account for. */
export function missedUpstream(
  predicted: number,
  reused: number,
  exact: boolean,
  engineBlock = USUAL_ENGINE_BLOCK,
): boolean {
  return reused < predicted && (reused === 0 || predicted - reused > engineBlock + (exact ? 0 : predicted / 10))
}

/** `shortest` is the first position that reaches the policy's minimum. */
export function missReasonOf(outcome: Outcome, shortest: number): MissReason {
  const { policy, cacheKeys, match, fingerprint: now, previous } = outcome
  if (policy.stores === 'nothing') return 'cache_off'
  if (match.storedDepth > match.depth) return 'expired'
  const found = cacheKeys.position(match.depth)
  // A change is the cause where it kept a long prefix from reaching the minimum.
  if (found > 0 && found < shortest && !previous?.change) return 'below_minimum'
  const matched = found < shortest ? 0 : found
  if (!previous) return matched > 0 ? 'none' : 'first_seen'

  const { fingerprint: before, sharedTokens } = previous
  const step = policy.stores === 'blocks' ? policy.blockTokens : 1
  const usable = sharedTokens - (sharedTokens % step)
  const longest = cacheKeys.position(cacheKeys.keys.length / KEY_BYTES)
  if (matched > 0 && matched >= Math.min(usable, before.lastStored, longest)) return 'none'
  if (usable === 0 || usable < shortest) return 'below_minimum'
  const { change } = previous
  // What follows the match is new text, but for less than a block.
  if (change && matched > 0 && sharedTokens - change.newTokens - matched < Math.min(step, MIN_LOSS)) return 'none'
  return (
    change?.reason ??
    (now.rendered ? rewriteOf(outcome, previous, matched) : undefined) ??
    whyNotHeld(outcome, previous, matched)
  )
}

/** Under a template, equal parts need not be equal blocks. Undefined where a block that was missed is one that was stored. */
function rewriteOf({ cacheKeys, match }: Outcome, previous: PreviousRequest, matched: number): MissReason | undefined {
  const { fingerprint: before, sharedTokens } = previous
  if (before.lastStored === 0 || before.storedAnyOf(cacheKeys.keys, match.depth)) return undefined
  if (sharedTokens < before.promptTokens) return matched > 0 ? 'none' : 'below_minimum'
  return before.lastStored - matched > GENERATION_PROMPT_TOKENS || matched === 0 ? 'template_changed' : 'none'
}

/** The two requests agree for long enough, so the cause lies in what was stored. */
function whyNotHeld(
  { policy, cacheKeys, match, fingerprint: now }: Outcome,
  { fingerprint: before, sharedTokens, continues }: PreviousRequest,
  matched: number,
): MissReason {
  if (policy.stores === 'markers') {
    if (!before.hadMarkers || cacheKeys.markers.length === 0) return 'no_marker'
    if (before.lastStored > sharedTokens && (matched > 0 || before.firstStored > sharedTokens)) {
      return sharedTokens - matched >= leastWasted(policy, matched, continues) ? 'marker_on_varying_part' : 'none'
    }
  }
  if (before.lastStored === 0) return 'below_minimum'
  // Within a part, the end of what is shared is an estimate. Only a key that both have proves that a block was stored.
  if (policy.stores === 'blocks' && !before.storedAnyOf(cacheKeys.keys, match.depth)) {
    if (matched === 0) return 'below_minimum'
    if (sharedTokens - matched < policy.blockTokens + ESTIMATE_ERROR * sharedTokens) return 'none'
  }
  if (now.at >= before.expires) return 'expired'
  const wanted = before.lastStored <= sharedTokens ? before.lastStored : before.firstStored
  return policy.stores === 'blocks' || reaches(cacheKeys, wanted) ? 'evicted' : 'beyond_lookback'
}

function reaches(cacheKeys: CacheKeys, position: number): boolean {
  for (let depth = cacheKeys.keys.length / KEY_BYTES; depth > 0; depth--)
    if (cacheKeys.position(depth) === position) return true
  return false
}
