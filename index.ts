export {
  type Estimate,
  estimate,
  type LifetimeEstimate,
  type Spend,
  type Workload,
  type WorkloadPrice,
} from './src/analysis/estimate.ts'
export { type ExplainOptions, type Explanation, explain } from './src/analysis/explain.ts'
export {
  type CallDetails,
  type MeteredFetch,
  type MeterFetchOptions,
  meterFetch,
} from './src/analysis/fetch/meter-fetch.ts'
export { type Assumption, type ListPrices, loadListPrices } from './src/analysis/list-prices.ts'
export type { Cause, Miss } from './src/analysis/misses/miss.ts'
export { type MarkerStrategy, type Placement, placeMarkers } from './src/analysis/place-markers.ts'
export type { CachedFrom } from './src/billing/counts.ts'
export type { Amount } from './src/billing/money.ts'
export type { Price, Rates } from './src/billing/rates.ts'
export type { Receipt } from './src/billing/receipt.ts'
export type { Cost } from './src/billing/tariff.ts'
export type { MissReason } from './src/cache/miss-reason.ts'
export type { Lifetime, Policy, PresetName } from './src/cache/policy.ts'
export type { RouteReason } from './src/cache/replicas/choose.ts'
export type { Route } from './src/cache/replicas/replica-set.ts'
export type { BodyInput } from './src/conversation/body.ts'
export type { Endpoint } from './src/conversation/conversation.ts'
export type { TokenCounts } from './src/conversation/counts.ts'
export type { ChatUsage } from './src/endpoints/chat/usage.ts'
export { errorReply, type PlainReply } from './src/endpoints/errors.ts'
export type { MessagesUsage } from './src/endpoints/messages/usage.ts'
export type { ResponsesUsage } from './src/endpoints/responses/usage.ts'
export type { Usage } from './src/endpoints/usage.ts'
export { CachemeterError, type ErrorCode } from './src/errors.ts'
export type { Call, SettleOptions } from './src/meter/call.ts'
export type { TokenCount } from './src/meter/count.ts'
export type {
  EngineOptions,
  EngineReply,
  EngineRequest,
  RelayOptions,
  RelayOutcome,
  ResponseObject,
} from './src/meter/forwarding/index.ts'
export { createMeter, type Meter } from './src/meter/meter.ts'
export type { ModelInfo } from './src/meter/models.ts'
export type {
  MeterOptions,
  ModelOptions,
  ModelSettings,
  ModelTerms,
  OfferedTerms,
  PolicyOptions,
  PricedCall,
} from './src/meter/options.ts'
export type { CallRequest, CountRequest, RecordRequest } from './src/meter/request.ts'
export { createRouter, type RouteOptions, type Router, type RouterOptions } from './src/meter/router.ts'
export type { TokenizerSource } from './src/tokenizer/index.ts'
