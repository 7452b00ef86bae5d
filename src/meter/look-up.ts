import { cacheKeysFor } from '../cache/cache-keys.ts'
import { type Breakpoint, findBreakpoints } from '../cache/markers.ts'
import { policyAskedFor } from '../cache/retention.ts'
import { KEY_BYTES, type Lookup, type Match, NO_MATCH } from '../cache/stores/store.ts'
import { Fingerprint } from '../misses/fingerprint.ts'
import { type PromptPart, toPrompt } from '../prompt/prompt.ts'
import { readRequest } from '../protocols/read.ts'
import type { CallContext, Services } from './context.ts'
import { countOf, type Measured, mediaOf, tokenizedOf } from './measured.ts'

const NO_BREAKPOINTS: readonly Breakpoint[] = []

/** Looks a measured request's prefix up. With the memory store that takes no wait. */
export function lookUp(
  { store, recent, comparesRequests }: Services,
  measured: Measured,
  { tenant, at, labels }: Pick<CallContext, 'tenant' | 'at' | 'labels'>,
): CallContext | Promise<CallContext> {
  const { conversation, model, prompt, plan, unelided } = measured
  // An open call holds nothing of its request's text.
  measured.unelided = undefined
  const { policy, cacheName } = model
  const breakpoints = policy.stores === 'markers' ? findBreakpoints(conversation, prompt.parts, policy) : NO_BREAKPOINTS
  const tokenized = tokenizedOf(measured)
  const cacheKeys = cacheKeysFor(policyAskedFor(policy, conversation), plan, prompt.parts, breakpoints, tokenized)
  const { keys, rule } = cacheKeys
  const lookup: Lookup = { scope: { model: cacheName, tenant }, keys, rule, at }

  const contextOf = (match: Match, warm: Match): CallContext => {
    const digestsAt = recent.digests.write(prompt.parts, plan)
    const fingerprint = new Fingerprint(prompt, plan, tokenized, {
      tenant,
      model: cacheName,
      at,
      conversation,
      digestsAt,
    })
    fingerprint.hadMarkers = breakpoints.length > 0
    // Only a miss needs explaining.
    const missed = policy.stores !== 'nothing' && (match.depth === 0 || match.depth * KEY_BYTES < keys.length)
    return {
      at,
      tenant,
      labels,
      conversation,
      model,
      policy,
      measured,
      promptTokens: tokenized.promptTokens,
      ownCount: countOf(measured),
      media: mediaOf(measured),
      cacheKeys,
      match,
      warmTokens: cacheKeys.position(warm.depth),
      fingerprint,
      prompt,
      breakpoints,
      previous:
        missed && comparesRequests?.(model) !== false
          ? recent.findPrevious(fingerprint, { policy, prompt, plan, unelided: partsAsRead(measured, unelided) })
          : undefined,
    }
  }

  // An entry that is live a lifetime after the engine went cold was stored since. That needs no clearing of the store.
  const withWarmth = (match: Match): CallContext | Promise<CallContext> => {
    const warmAt = (model.engine.coldSince?.(model.name) ?? 0) + match.ttlSeconds * 1000
    if (match.depth === 0 || warmAt <= at || !model.engine.coldSince) return contextOf(match, match)
    const warm = store.lookup({ ...lookup, at: warmAt })
    return 'depth' in warm ? contextOf(match, warm) : warm.then((found) => contextOf(match, found))
  }
  const match = keys.length === 0 ? NO_MATCH : store.lookup(lookup)
  return 'depth' in match ? withWarmth(match) : match.then(withWarmth)
}

/** The part that a miss is traced to is nearly always new. For any other, the request is read again. */
function partsAsRead(
  { conversation, model, prompt }: Measured,
  unelided: Measured['unelided'],
): (part: number) => PromptPart {
  let whole: readonly PromptPart[] | undefined
  return (index) => {
    const part = prompt.parts[index] as PromptPart
    if (!unelided || !('elided' in part)) return part
    const read = unelided.parts[index - unelided.first]
    if (read && !('elided' in read)) return read
    whole ??= toPrompt(readRequest(conversation.endpoint, unelided.body), model.policy, model.laterSystem).parts
    return whole[index] ?? part
  }
}
