import type { Receipt } from '../../billing/receipt.ts'
import type { CachemeterError } from '../../errors.ts'
import type { Sent } from '../../scheduler/failover.ts'
import type { GatewayLog } from '../options.ts'

/** A call that has ended, however it did. */
export interface TracedCall {
  /** The caller's `traceparent` and `tracestate`. */
  readonly parent: Readonly<Record<string, string | undefined>>
  /** Epoch milliseconds. */
  readonly startedAt: number
  readonly endpoint: string
  readonly id: string | undefined
  readonly tenant: string
  /** Undefined where the request was refused before it was read. */
  readonly request:
    | { readonly model: string; readonly streams: boolean; readonly engine: string | undefined }
    | undefined
  readonly sent: Sent | undefined
  readonly receipt: Receipt | undefined
  readonly error: CachemeterError | undefined
  readonly left: boolean
}

export interface Tracing {
  record(call: TracedCall): void
  /** Sends the spans that are still held. */
  close(): Promise<void>
}

/** Optional peers, since they take 25 MB. */
const PACKAGES = [
  'api',
  'core',
  'resources',
  'sdk-trace-base',
  'exporter-trace-otlp-http',
  'exporter-trace-otlp-proto',
].map((name) => `@opentelemetry/${name}`)

/** Undefined unless the standard variables name an OTLP endpoint or exporter. Only then is OpenTelemetry's SDK loaded. */
export async function openTracing(log: GatewayLog): Promise<Tracing | undefined> {
  const read = (name: string): string | undefined => process.env[`OTEL_${name}`]?.trim().toLowerCase() || undefined
  const endpoint = read('EXPORTER_OTLP_TRACES_ENDPOINT') ?? read('EXPORTER_OTLP_ENDPOINT')
  const exporters = read('TRACES_EXPORTER')?.split(/\s*,\s*/) ?? (endpoint ? ['otlp'] : ['none'])
  if (read('SDK_DISABLED') === 'true' || exporters.includes('none')) return undefined
  const protocol = read('EXPORTER_OTLP_TRACES_PROTOCOL') ?? read('EXPORTER_OTLP_PROTOCOL') ?? 'http/protobuf'
  if (exporters.includes('otlp') && (protocol === 'http/protobuf' || protocol === 'http/json')) {
    return (await import('./spans.ts')).exportSpans(protocol, log).catch((error) => {
      if (error.code !== 'ERR_MODULE_NOT_FOUND') throw error
      log.warn({}, `no spans are sent without OpenTelemetry's packages: npm install ${PACKAGES.join(' ')}`)
      return undefined
    })
  }
  // A cluster may set these variables for every program, so they do not stop the start.
  log.warn({ exporters, protocol }, 'no spans are sent: use the otlp exporter, with http/protobuf or http/json')
  return undefined
}
