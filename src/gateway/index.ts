export { type CopyResult, copyLedger, openLedger } from '../ledger/index.ts'
export type * from '../ledger/types.ts'
export { createGateway, type Gateway } from './gateway.ts'
export type { Authenticate, Caller, GatewayLog, GatewayOptions } from './options.ts'
export type {
  FallbackOptions,
  GatewaySettings,
  HistoryOptions,
  ServedModelOptions,
  ServedModels,
  UpstreamOptions,
  WebhookOptions,
} from './settings.ts'
