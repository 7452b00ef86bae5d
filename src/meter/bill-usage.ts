import { providerCounts } from '../billing/counts.ts'
import type { EndpointReceipt, Receipt } from '../billing/receipt.ts'
import type { Endpoint } from '../prompt/conversation.ts'
import type { ReportedCounts } from '../prompt/counts.ts'
import { invalidUsage } from '../protocols/usage/fields.ts'
import { writeUsage } from '../protocols/usage/write.ts'
import type { Model } from './models.ts'
import { priceCall } from './price.ts'

export interface UsageCall {
  readonly id: string
  readonly at: number
  readonly tenant: string
  readonly endpoint: Endpoint
  readonly reported: Readonly<ReportedCounts>
  /** Whether the usage is that of a stream which was cut. */
  readonly estimated?: boolean
}

/** The receipt of a call whose prompt is not known. The index has no part in it, so it predicts and explains nothing. */
export function billUsage(model: Model, { id, at, tenant, endpoint, reported, estimated = false }: UsageCall): Receipt {
  const { input, cacheRead, cacheWrite } = reported
  if (input === null) throw invalidUsage('usage', 'must count the input, since there is no prompt to count')
  const counts = providerCounts(model.policy, reported)
  const { tokens, ...priced } = priceCall(model, { at, request: () => ({}), input, counts, reported })
  return {
    id,
    time: at,
    tenant,
    model: model.name,
    endpoint,
    status: 'completed',
    labels: {},
    promptTokens: 0,
    matchedTokens: 0,
    tokens,
    predicted: { cacheRead: 0, cacheWrite: 0 },
    reported: { input, cacheRead, cacheWrite },
    cachedFrom: 'upstream',
    estimated,
    degraded: false,
    missReason: 'none',
    ...priced,
    usage: writeUsage(endpoint, tokens),
  } satisfies EndpointReceipt<Endpoint> as Receipt
}
