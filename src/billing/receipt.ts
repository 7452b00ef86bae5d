import type { Endpoint } from '../prompt/conversation.ts'
import type { TokenCounts } from '../prompt/counts.ts'
import type { Usage } from '../protocols/usage/write.ts'
import type { CachedFrom } from './counts.ts'
import type { MissReason } from './miss-reasons.ts'
import type { Rates } from './rates.ts'
import type { Cost } from './tariff.ts'

/**
 * How a billed call ended: its reply was `completed`, its client `cancelled` it after some output, the engine or the
 * gateway `failed` after some output, or its gateway died and the receipt was `recovered` from a provisional one.
 */
export type CallStatus = 'completed' | 'cancelled' | 'failed' | 'recovered'
export const CALL_STATUSES: readonly CallStatus[] = ['completed', 'cancelled', 'failed', 'recovered']

/** What a gateway serves beside the three conversation endpoints. Their `usage` has the shape of Chat's. */
export const RAW_ENDPOINTS = ['completions', 'embeddings', 'rerank'] as const
export type RawEndpoint = (typeof RAW_ENDPOINTS)[number]
export type CallEndpoint = Endpoint | RawEndpoint

export function isRawEndpoint(endpoint: CallEndpoint): endpoint is RawEndpoint {
  return endpoint === 'completions' || endpoint === 'embeddings' || endpoint === 'rerank'
}

/** One call's bill, as plain JSON. A test of its `endpoint` tells the shape of its `usage`. */
export type Receipt<E extends CallEndpoint = CallEndpoint> = { [Each in E]: EndpointReceipt<Each> }[E]

export interface EndpointReceipt<E extends CallEndpoint> {
  id: string
  /** When the request began, in epoch milliseconds. */
  time: number
  tenant: string
  model: string
  endpoint: E
  status: CallStatus
  labels: Record<string, string>
  /** The prompt's length in our own tokens, and how much of it the index held. */
  promptTokens: number
  matchedTokens: number
  /** What is billed. `billed` is the input charge in tokens at the input rate, plus the output. */
  tokens: TokenCounts & { billed: number }
  /** The index's cache counts, whichever were billed. */
  predicted: { cacheRead: number; cacheWrite: number }
  /** The engine's counts. Null is unknown. */
  reported: { input: number | null; cacheRead: number | null; cacheWrite: number | null }
  /** Whose cache count was billed: ours alone, the engine's, or ours as `confirmed` by the engine's. */
  cachedFrom: CachedFrom
  /** Whether a count is neither the engine's nor from the model's own tokenizer and template. */
  estimated: boolean
  /** Whether the shared store was out of reach, so that this node's own index served. */
  degraded: boolean
  missReason: MissReason
  /** Where and why the call missed, with no prompt text. Left out where nothing was missed. */
  miss?: { cause: Exclude<MissReason, 'none'>; path: string | null; offset: number | null; lostTokens: number }
  /** Null for a model without a price, as `cost` is unless a router stated it. */
  rates: Rates | null
  cost: Cost | null
  /** The model that a provider's reply named, where that is not the one that was asked for. */
  servedModel?: string
  /** What the cost leaves out or takes for granted, in whole sentences. Left out where there is nothing to say. */
  notes?: string[]
  /** From the gateway, for its operator: the URL that served the call, with `#` and the rank where it has several. */
  replica?: string
  /** How long the call waited for that replica, and how long after its arrival the first bytes of its reply came. */
  queueMs?: number
  firstTokenMs?: number
  /** In the request's own shape. */
  usage: Usage<E extends Endpoint ? E : 'chat'>
}
