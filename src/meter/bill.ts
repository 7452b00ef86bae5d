import {
  billedFrom,
  chooseCounts,
  type IndexResult,
  predictCounts,
  providerCounts,
  reusedBlocks,
} from '../billing/counts.ts'
import type { CallStatus, EndpointReceipt, Receipt } from '../billing/receipt.ts'
import { aroundMedia, proportional, type Scale } from '../billing/scale.ts'
import { CachemeterError } from '../errors.ts'
import { missedUpstream } from '../misses/classify/cache-faults.ts'
import type { Endpoint } from '../prompt/conversation.ts'
import type { ReportedCounts } from '../prompt/counts.ts'
import { asksForPromptLogprobs } from '../protocols/chat/engine-fields.ts'
import { writeUsage } from '../protocols/usage/write.ts'
import { reusableTokens } from '../upstream/profile.ts'
import type { CallContext, Services } from './context.ts'
import { priceCall } from './price.ts'

/** How a call ended. */
export interface Settlement {
  readonly id: string
  readonly reported: Readonly<ReportedCounts>
  readonly input: number
  readonly status: CallStatus
  /** Whether the store took the prompt. */
  readonly stored: boolean
  /** Whether the engine's reuse is credited even where the index has no record of it. */
  readonly credited: boolean
  /** Whether `reported` holds a count that is not the engine's. */
  readonly guessed: boolean
}

export function scaleOf(
  { promptTokens, media }: Pick<CallContext, 'promptTokens' | 'media'>,
  input: number,
  { mediaCounts }: Services,
): Scale {
  if (media.length === 0) return proportional(promptTokens, input)
  return aroundMedia(promptTokens, input, media, (key) => mediaCounts.get(key))
}

/** No write is charged that was not stored, or that a store out of reach may have held already. */
export function indexResultOf({ policy, cacheKeys, match }: CallContext, scale: Scale, stored: boolean): IndexResult {
  const markers = stored && !match.degraded ? cacheKeys.markers : []
  return { policy, scale, matchedTokens: cacheKeys.position(match.depth), markers }
}

/** The most that an engine which gave no count can have reused. */
function presumedRead({ model, conversation, warmTokens }: CallContext, scale: Scale, input: number): number {
  const { engine, policy } = model
  const recomputes =
    (engine.kind ?? 'vllm') === 'vllm' && policy.servedBy === 'engine' && asksForPromptLogprobs(conversation)
  return recomputes ? 0 : reusableTokens(engine, scale(warmTokens), input)
}

/** A name that the price list lacks may still be a provider's, as that of a deployment or a router is. */
function showsProvider(
  { name, tariffFor }: CallContext['model'],
  { cacheRead, served }: Readonly<ReportedCounts>,
): boolean {
  if (!tariffFor) return false
  return cacheRead !== null || served?.statedCost !== undefined || (served?.model ?? name) !== name
}

export function bill(context: CallContext, services: Services, settlement: Settlement): Receipt {
  const { at, tenant, labels, model, policy, match, conversation, measured, promptTokens, ownCount } = context
  const { id, reported, input, status, stored, credited, guessed } = settlement
  const scale = scaleOf(context, input, services)
  const found = indexResultOf(context, scale, stored)
  const predicted = predictCounts(found)
  const byProvider = model.cachedFrom === 'upstream' && (model.hosted || showsProvider(model, reported))
  const own = byProvider && reported.input !== null && !reported.served?.cacheUnknown
  const reused = reported.cacheRead ?? (own ? 0 : Math.min(predicted.cacheRead, presumedRead(context, scale, input)))
  const engineCounts = reused === reported.cacheRead ? reported : { ...reported, cacheRead: reused }
  const chosen = own
    ? providerCounts(policy, reported, found)
    : chooseCounts(model.cachedFrom, found, predicted, engineCounts, input)
  const credit = credited ? reusedBlocks(policy, reported.cacheRead, input) : 0
  const counts = credit > chosen.cacheRead ? { ...chosen, cacheRead: credit } : chosen
  const [{ customer }, request] = [context, () => measured.request()]
  const { tokens, ...priced } = priceCall(model, { at, customer, request, input, counts, reported })
  // Whoever asks for the upstream's counts must be able to tell a prediction from them.
  const predictedBill =
    !own && model.cachedFrom === 'upstream' && reported.cacheRead === null && (byProvider || counts.cacheRead > 0)

  const missed = missedUpstream(predicted.cacheRead, reused, !ownCount.estimated, model.engine.blockTokens)
  return {
    id,
    time: at,
    tenant,
    model: model.name,
    endpoint: conversation.endpoint,
    status,
    labels,
    promptTokens,
    matchedTokens: found.matchedTokens,
    tokens,
    predicted: { cacheRead: predicted.cacheRead, cacheWrite: predicted.cacheWrite },
    reported: { input: reported.input, cacheRead: reported.cacheRead, cacheWrite: reported.cacheWrite },
    cachedFrom:
      own || counts !== chosen ? 'upstream' : billedFrom(model.cachedFrom, predicted.cacheRead, reported.cacheRead),
    estimated:
      guessed ||
      predictedBill ||
      measured.rendering instanceof CachemeterError ||
      (reported.input === null && ownCount.estimated),
    degraded: match.degraded === true || !stored,
    ...context.trace.settle({
      scale,
      input,
      cacheRead: counts.cacheRead,
      reportedRead: reported.cacheRead,
      missedUpstream: missed ? predicted.cacheRead : undefined,
      rulesAssumed: model.rulesAssumed,
    }),
    ...priced,
    usage: writeUsage(conversation.endpoint, tokens),
  } satisfies EndpointReceipt<Endpoint> as Receipt
}
