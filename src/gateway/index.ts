export { createGateway, type Gateway } from './gateway.ts'
export type { Authenticate, Caller, GatewayLog, GatewayOptions } from './options.ts'
export type { GatewaySettings, HistoryOptions, ServedModelOptions, ServedModels, UpstreamOptions } from './settings.ts'
