// The causes that no request shows: only the index or the usage knows of them.
import type { Cause } from '../miss.ts'
import type { TracedCall } from './diagnose.ts'
import type { PairedCall } from './policy-faults.ts'

const CACHE_CAUSES: readonly string[] = ['evicted', 'upstream_miss', 'template_changed', 'cache_off'] satisfies Cause[]
/** A template may end a prompt with this many tokens that the next turn does not repeat, such as an empty thought. */
const GENERATION_PROMPT_TOKENS = 16
/** An engine leaves out the last token, and whatever does not fill a block of its own, which is seldom longer than this. */
const USUAL_ENGINE_BLOCK = 32
/** How long after a call its reply is taken to begin, where a log does not say. */
export const USUAL_REPLY_DELAY_MS = 3000

/** Whether no change to the requests would have helped. */
export function isOfCache(cause: string): boolean {
  return CACHE_CAUSES.includes(cause)
}

/** Whether the engine reused less than was matched, by more than its blocks and an estimate of ours account for. */
export function missedUpstream(
  predicted: number,
  reused: number,
  exact: boolean,
  engineBlock = USUAL_ENGINE_BLOCK,
): boolean {
  return reused < predicted && (reused === 0 || predicted - reused > engineBlock + (exact ? 0 : predicted / 10))
}

/** A provider serves a prefix once the reply of the call that wrote it has begun. */
export function causeOfUpstreamMiss(
  { request, pairing }: TracedCall,
  predicted: number,
): 'concurrent' | 'upstream_miss' {
  if (!pairing || pairing.earlier.readableAt <= request.at) return 'upstream_miss'
  // A follow-up holds the earlier reply, so it cannot have come before it.
  const followsUp = pairing.continues && pairing.shared.part < request.prompt.parts.length - 1
  return !followsUp && missedUpstream(predicted, pairing.earlier.cacheRead, false) ? 'concurrent' : 'upstream_miss'
}

/** Why the index lacks a prefix that two requests share and the policy allows, up to `reach`. */
export function causeOfAbsence(
  { request, pairing }: PairedCall,
  reach: number,
): 'evicted' | 'template_changed' | undefined {
  const { earlier, continues, shared, sharedTokens } = pairing
  const { cacheKeys, match, rendered } = request
  const matched = cacheKeys.position(match.depth)
  if (matched >= Math.min(reach, earlier.lastStored) || match.storedDepth > match.depth) return undefined
  if (cacheKeys.rule === 'deepest') return 'evicted'
  // Within a part, the end of what is shared is an estimate. Only a key that both have proves that a block was stored.
  if (earlier.storedAnyOf(cacheKeys.keys, match.depth)) return 'evicted'
  if (!rendered) return cacheKeys.position(match.depth + 1) <= request.plan.end(shared.part) ? 'evicted' : undefined
  // Under a template, equal parts need not be equal blocks.
  if (!continues || sharedTokens < earlier.promptTokens) return undefined
  return matched === 0 || earlier.lastStored - matched > GENERATION_PROMPT_TOKENS ? 'template_changed' : undefined
}
