import { createServer } from 'node:http'
import { CachemeterError, createMeter, type Meter, type ModelOptions, meterFetch, type Receipt } from 'cachemeter'
import { createGateway, type GatewayOptions } from 'cachemeter/gateway'

const model: ModelOptions = { price: { input: 3.83, output: 19.12 }, cache: { preset: 'automatic', blockTokens: 16 } }
const onReceipt = (receipt: Receipt): string | undefined => receipt.cost?.total

const meter = await createMeter({ models: { model }, onReceipt })
const call = await meter.begin({ endpoint: 'messages', body: '{}', tenant: 'acme' })
export const read: number = (await call.settle()).usage.cache_read_input_tokens
export const fetcher: typeof fetch = meterFetch()
export const statusOf = (error: unknown): number => (error instanceof CachemeterError ? error.status : 500)

// The two entries have separate declaration files, and each one's types must fit the other's.
const options: GatewayOptions = { models: { model }, upstream: { urls: [] }, onReceipt }
const gateway = await createGateway(options)
export const theirs: Pick<Meter, 'models' | 'clear' | 'countTokens' | 'tokenize'> = gateway.meter
export const ours: typeof gateway.meter = meter
await createMeter({ onReceipt: options.onReceipt })
createServer(gateway.listener)

// These fail only while the types are real, and not `any`.
// @ts-expect-error
await meter.begin({ endpoint: 'completions', body: '{}', tenant: 'acme' })
// @ts-expect-error
await createGateway({ models: { model: { price: 3 } } })
