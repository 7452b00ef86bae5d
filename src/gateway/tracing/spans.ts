import type { Attributes } from '@opentelemetry/api'
import type { SpanExporter } from '@opentelemetry/sdk-trace-base'
import { messageOf } from '../../errors.ts'
import type { GatewayLog } from '../options.ts'
import type { TracedCall, Tracing } from './index.ts'

const NAME = 'cachemeter'
const OPERATIONS: Record<string, string> = {
  completions: 'text_completion',
  embeddings: 'embeddings',
  rerank: 'rerank',
}

/** A provider of its own, so that a program's global one is left as it is. */
export async function exportSpans(protocol: 'http/protobuf' | 'http/json', log: GatewayLog): Promise<Tracing> {
  const [api, { W3CTraceContextPropagator }, resources, sdk, { OTLPTraceExporter }] = await Promise.all([
    import(/* webpackIgnore: true */ /* turbopackIgnore: true */ '@opentelemetry/api'),
    import(/* webpackIgnore: true */ /* turbopackIgnore: true */ '@opentelemetry/core'),
    import(/* webpackIgnore: true */ /* turbopackIgnore: true */ '@opentelemetry/resources'),
    import(/* webpackIgnore: true */ /* turbopackIgnore: true */ '@opentelemetry/sdk-trace-base'),
    protocol === 'http/json'
      ? import(/* webpackIgnore: true */ /* turbopackIgnore: true */ '@opentelemetry/exporter-trace-otlp-http')
      : import(/* webpackIgnore: true */ /* turbopackIgnore: true */ '@opentelemetry/exporter-trace-otlp-proto'),
  ])
  const { defaultTextMapGetter, ROOT_CONTEXT, SpanKind, SpanStatusCode } = api
  const { defaultResource, detectResources, envDetector, resourceFromAttributes } = resources
  const { BasicTracerProvider, BatchSpanProcessor } = sdk
  const exporter = new OTLPTraceExporter()
  const provider = new BasicTracerProvider({
    resource: defaultResource()
      .merge(resourceFromAttributes({ 'service.name': NAME }))
      .merge(detectResources({ detectors: [envDetector] })),
    spanProcessors: [new BatchSpanProcessor(loggingFailures(exporter, log))],
  })
  const tracer = provider.getTracer(NAME)
  const propagator = new W3CTraceContextPropagator()
  return {
    record(call) {
      const operation = OPERATIONS[call.endpoint] ?? 'chat'
      const options = {
        kind: SpanKind.CLIENT,
        startTime: new Date(call.startedAt),
        attributes: attributesOf(call, operation),
      }
      const parent = propagator.extract(ROOT_CONTEXT, call.parent, defaultTextMapGetter)
      const span = tracer.startSpan(call.request ? `${operation} ${call.request.model}` : operation, options, parent)
      // An engine's message may quote the prompt, so only the error's code is given.
      if (call.error) span.setStatus({ code: SpanStatusCode.ERROR })
      span.end(new Date())
    },
    close: () => provider.shutdown().catch(() => {}),
  }
}

/** One line when exports begin to fail, and one when they work again. */
function loggingFailures(exporter: SpanExporter, log: GatewayLog): SpanExporter {
  let failing = false
  return {
    export: (spans, done) =>
      exporter.export(spans, (result) => {
        if (result.error && !failing) log.warn({ problem: messageOf(result.error) }, 'spans are not delivered')
        if (!result.error && failing) log.info({}, 'spans are delivered again')
        failing = result.error !== undefined
        done(result)
      }),
    shutdown: () => exporter.shutdown(),
  }
}

function attributesOf(
  { id, endpoint, tenant, request, sent, receipt, error, left }: TracedCall,
  operation: string,
): Attributes {
  const server = sent && new URL(sent.url)
  const { tokens, cost, firstTokenMs } = receipt ?? {}
  return {
    'gen_ai.operation.name': operation,
    'gen_ai.provider.name': request?.engine ?? 'openai',
    'gen_ai.request.model': request?.model,
    'gen_ai.request.stream': request?.streams,
    'gen_ai.response.model': receipt?.model,
    'gen_ai.response.id': id,
    'gen_ai.response.time_to_first_chunk':
      request?.streams && firstTokenMs !== undefined ? firstTokenMs / 1000 : undefined,
    'gen_ai.usage.input_tokens': tokens?.input,
    'gen_ai.usage.cache_read.input_tokens': tokens?.cacheRead,
    // Readers of both names exist.
    'gen_ai.usage.cache_write.input_tokens': tokens?.cacheWrite,
    'gen_ai.usage.cache_creation.input_tokens': tokens?.cacheWrite,
    'gen_ai.usage.output_tokens': tokens?.output,
    'gen_ai.usage.reasoning.output_tokens': tokens?.reasoning,
    'server.address': server?.hostname,
    'server.port': server && Number(server.port || (server.protocol === 'https:' ? 443 : 80)),
    'error.type': error?.code,
    'cachemeter.tenant': tenant,
    'cachemeter.endpoint': endpoint,
    'cachemeter.status': receipt?.status ?? (left ? 'cancelled' : undefined),
    'cachemeter.replica': sent?.replica,
    'cachemeter.queue_seconds': sent && sent.queueMs / 1000,
    'cachemeter.miss_reason': receipt?.missReason,
    'cachemeter.cost_usd': cost ? Number(cost.total) : undefined,
  }
}
