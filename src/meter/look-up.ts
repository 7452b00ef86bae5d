import { cacheKeysFor } from '../cache/cache-keys.ts'
import { type Breakpoint, findBreakpoints } from '../cache/markers.ts'
import { policyAskedFor } from '../cache/retention.ts'
import { type Lookup, type Match, NO_MATCH } from '../cache/stores/store.ts'
import { CallTrace } from '../misses/trace.ts'
import type { CallContext, Services } from './context.ts'
import { type Countable, countOf, type Measured, mediaOf, tokenizedOf } from './measured.ts'
import { MeasuredText } from './request-text.ts'

const NO_BREAKPOINTS: readonly Breakpoint[] = []

/** What a policy makes of a measured request. */
export type KeyedRequest = Pick<
  CallContext,
  'policy' | 'breakpoints' | 'cacheKeys' | 'promptTokens' | 'ownCount' | 'media'
>

/** A replay may try other markers than the request's own, or a policy with another lifetime. */
export function keyRequest(
  measured: Countable,
  policy = measured.model.policy,
  breakpoints = policy.stores === 'markers'
    ? findBreakpoints(measured.conversation, measured.prompt.parts, policy)
    : NO_BREAKPOINTS,
): KeyedRequest {
  const { conversation, prompt, plan } = measured
  const tokenized = tokenizedOf(measured)
  const cacheKeys = cacheKeysFor(policyAskedFor(policy, conversation), plan, prompt.parts, breakpoints, tokenized)
  const { promptTokens } = tokenized
  return { policy, breakpoints, cacheKeys, promptTokens, ownCount: countOf(measured), media: mediaOf(measured) }
}

/** Looks a measured request's prefix up. With the memory store that takes no wait. */
export function lookUp(
  { store, recent }: Services,
  measured: Measured,
  { tenant, at, labels }: Pick<CallContext, 'tenant' | 'at' | 'labels'>,
): CallContext | Promise<CallContext> {
  const { conversation, model, prompt, plan } = measured
  const text = new MeasuredText(measured)
  // An open call holds nothing of its request's text.
  measured.source = undefined
  const { cacheName } = model
  const { policy, breakpoints, cacheKeys, promptTokens, ownCount, media } = keyRequest(measured)
  const { keys, rule } = cacheKeys
  const lookup: Lookup = { scope: { model: cacheName, tenant }, keys, rule, at }

  const contextOf = (match: Match, warm: Match): CallContext => {
    const rendered = tokenizedOf(measured) !== plan
    const request = {
      tenant,
      at,
      conversation,
      model: { name: cacheName, policy },
      prompt,
      plan,
      promptTokens,
      rendered,
      breakpoints,
      cacheKeys,
      match,
    }
    return {
      at,
      tenant,
      labels,
      conversation,
      model,
      policy,
      measured,
      promptTokens,
      ownCount,
      media,
      cacheKeys,
      match,
      warmTokens: cacheKeys.position(warm.depth),
      prompt,
      breakpoints,
      trace: new CallTrace(recent, request, text),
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
