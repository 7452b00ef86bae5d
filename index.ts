export type { CachedFrom } from './src/billing/counts.ts'
export type { MissReason } from './src/billing/miss-reasons.ts'
export type { Amount } from './src/billing/money.ts'
export type { Price, Rates } from './src/billing/rates.ts'
export type { CallEndpoint, CallStatus, Receipt } from './src/billing/receipt.ts'
export type { Cost, PricedCall } from './src/billing/tariff.ts'
export type { Lifetime, Policy, PresetName } from './src/cache/policy.ts'
export { CachemeterError, type ErrorCode } from './src/errors.ts'
export type { BodyInput } from './src/json/body.ts'
export type { Call, SettleOptions } from './src/meter/call.ts'
export type { TokenCount } from './src/meter/measured.ts'
export { createMeter, type Meter } from './src/meter/meter.ts'
export type { ModelInfo } from './src/meter/models.ts'
export type {
  MeterOptions,
  ModelOptions,
  ModelSettings,
  ModelTerms,
  OfferedTerms,
  PolicyOptions,
} from './src/meter/options.ts'
export type { CallRequest, CountRequest, RecordRequest } from './src/meter/request.ts'
export {
  createRouter,
  type QueueOptions,
  type Route,
  type RouteOptions,
  type Router,
  type RouterOptions,
} from './src/meter/router.ts'
export type { Cause, Miss } from './src/misses/miss.ts'
export type { Endpoint } from './src/prompt/conversation.ts'
export type { TokenCounts } from './src/prompt/counts.ts'
export type { ChatUsage } from './src/protocols/chat/usage.ts'
export { errorReply, type PlainReply } from './src/protocols/errors.ts'
export type { MessagesUsage } from './src/protocols/messages/usage.ts'
export type { ResponsesUsage } from './src/protocols/responses/usage.ts'
export type { Usage } from './src/protocols/usage/write.ts'
export {
  type CallDetails,
  type MeteredFetch,
  type MeterFetchOptions,
  meterFetch,
} from './src/providers/fetch/meter-fetch.ts'
export { type Assumption, type ListPrices, loadListPrices } from './src/providers/list-prices.ts'
export { type MarkerStrategy, type Placement, placeMarkers } from './src/providers/place-markers.ts'
export type {
  EngineReply,
  RelayOptions,
  RelayOutcome,
  ResponseObject,
} from './src/relay/index.ts'
export {
  type Estimate,
  estimate,
  type LifetimeEstimate,
  type Spend,
  type Workload,
  type WorkloadPrice,
} from './src/replay/estimate.ts'
export { type ExplainOptions, type Explanation, explain } from './src/replay/explain.ts'
export { type ReplaySettings, replay } from './src/replay/replay-requests.ts'
export type { Finding, Report } from './src/replay/report/report.ts'
export type { RouteReason } from './src/scheduler/placement.ts'
export type { TokenizerSource } from './src/tokenizer/index.ts'
export type { EngineOptions, EngineRequest } from './src/upstream/request/body.ts'
