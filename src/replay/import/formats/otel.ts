import { isObject, type JsonObject } from '../../../json/values.ts'
import { nameIn, objectsIn } from '../../../protocols/usage/fields.ts'
import { isUsage } from '../../../protocols/usage/read.ts'
import type { ImportContext } from '../context.ts'
import { spanOf } from '../span-tree.ts'
import { type Format, type ImportedCall, objectIn, plainUsage, skipped } from './format.ts'
import { requestOf } from './otel-prompt.ts'

/** Spans by the GenAI conventions or OpenInference's, in OTLP's JSON as a collector or Tempo writes it, in Jaeger's, or one span a record. */
export const otel: Format = {
  title: 'OpenTelemetry spans',
  matches: (record) =>
    Array.isArray(record.resourceSpans ?? record.batches ?? objectIn(record.trace).resourceSpans) ||
    isSpan(record) ||
    jaegerTracesIn(record).length > 0,
  open: (context) => ({
    read: (record) => spansIn(record).flatMap(([span, service]) => callsOf(span, service, context)),
  }),
}

/** These spans add up the usage of those within them. */
const WRAPPER =
  /^(?:invoke_agent|create_agent|invoke_workflow|execute_tool|ai\.(?:generate|stream)(?:Text|Object)$|AGENT|CHAIN|TOOL)/
const OTHER_WORK = /^(?:embeddings?|rerank|retriev|ai\.embed)/i
const genAi = (...names: string[]): string[] => names.map((name) => `gen_ai.usage.${name}`)
const NAMES = {
  input: [
    ...genAi('input_tokens', 'prompt_tokens'),
    'llm.token_count.prompt',
    'ai.usage.inputTokens',
    'ai.usage.promptTokens',
  ],
  output: [
    ...genAi('output_tokens', 'completion_tokens'),
    'llm.token_count.completion',
    'ai.usage.outputTokens',
    'ai.usage.completionTokens',
  ],
  read: [
    ...genAi(
      'cache_read.input_tokens',
      'cache_read_input_tokens',
      'input_tokens.cached',
      'cached_tokens',
      'details.cache_read_tokens',
    ),
    ...[
      'ai.usage.cachedInputTokens',
      'ai.usage.inputTokenDetails.cacheReadTokens',
      'llm.token_count.prompt_details.cache_read',
    ],
  ],
  write: [
    ...genAi('cache_creation.input_tokens', 'cache_write.input_tokens', 'cache_creation_input_tokens'),
    ...genAi('input_tokens.cache_write', 'details.cache_write_tokens'),
    ...['ai.usage.inputTokenDetails.cacheWriteTokens', 'llm.token_count.prompt_details.cache_write'],
  ],
  reasoning: [
    ...genAi('reasoning.output_tokens', 'reasoning_tokens', 'output_tokens.reasoning'),
    ...['llm.usage.reasoning_tokens', 'ai.usage.reasoningTokens', 'llm.token_count.completion_details.reasoning'],
  ],
  total: [...genAi('total_tokens'), 'llm.usage.total_tokens', 'llm.token_count.total'],
}
/** A string, or a word that JSON spells otherwise. */
const PYTHON_TOKEN = /'((?:[^'\\]|\\.)*)'|"(?:[^"\\]|\\.)*"|\b(None|True|False)\b/g
const JSON_WORDS: Record<string, string> = { None: 'null', True: 'true', False: 'false' }
const HOSTS = new Map([
  ['aws.bedrock', 'aws'],
  ['x_ai', 'x-ai'],
])

const isSpan = (record: JsonObject): boolean =>
  'attributes' in record && ('spanId' in record || 'span_id' in record || isObject(record.context))

/** Each with the name of its service. */
function spansIn(record: JsonObject): [span: JsonObject, service: unknown][] {
  const serviceOf = ({ resource }: JsonObject): unknown => attributesOf(objectIn(resource).attributes)['service.name']
  if (isSpan(record)) return [[record, serviceOf(record)]]
  const traces = jaegerTracesIn(record)
  if (traces.length > 0) {
    return traces.flatMap(({ spans, processes }) =>
      objectsIn(spans).map((span): [JsonObject, unknown] => [
        fromJaeger(span),
        objectIn(objectIn(processes)[String(span.processID)]).serviceName,
      ]),
    )
  }
  return objectsIn(record.resourceSpans ?? record.batches ?? objectIn(record.trace).resourceSpans).flatMap(
    (resource) => {
      const service = serviceOf(resource)
      return objectsIn(resource.scopeSpans ?? resource.instrumentationLibrarySpans)
        .flatMap((scope) => objectsIn(scope.spans))
        .map((span): [JsonObject, unknown] => [span, service])
    },
  )
}

function jaegerTracesIn(record: JsonObject): JsonObject[] {
  return [record, ...objectsIn(record.data)].filter((trace) => 'traceID' in trace && Array.isArray(trace.spans))
}

function fromJaeger({ traceID, spanID, references, startTime, tags }: JsonObject): JsonObject {
  return {
    traceId: traceID,
    spanId: spanID,
    parentSpanId: objectsIn(references)[0]?.spanID,
    startTimeUnixNano: Number(startTime) * 1000,
    attributes: Object.fromEntries(objectsIn(tags).map(({ key, value }) => [key, value])),
  }
}

function attributesOf(list: unknown): JsonObject {
  return isObject(list) ? list : Object.fromEntries(objectsIn(list).map(({ key, value }) => [key, plainValue(value)]))
}

function plainValue(value: unknown): unknown {
  const { intValue, arrayValue, kvlistValue, stringValue, doubleValue, boolValue } = isObject(value)
    ? value
    : ({} as JsonObject)
  if (isObject(arrayValue)) return objectsIn(arrayValue.values).map(plainValue)
  if (isObject(kvlistValue)) return attributesOf(kvlistValue.values)
  return intValue === undefined ? (stringValue ?? doubleValue ?? boolValue) : Number(intValue)
}

function callsOf(span: JsonObject, service: unknown, context: ImportContext): ImportedCall[] {
  const { trace_id: trace = span.traceId ?? span.trace_id, span_id: id = span.spanId ?? span.span_id } = objectIn(
    span.context,
  )
  const place = spanOf(trace, id, span.parentSpanId ?? span.parent_span_id ?? span.parent_id)
  context.spans.link(place)
  const attributes = attributesOf(span.attributes)
  const first = (...keys: string[]): unknown => attributes[keys.find((key) => attributes[key] != null) ?? '']
  const operation = String(
    first('gen_ai.operation.name', 'llm.request.type', 'ai.operationId', 'openinference.span.kind'),
  )
  const served = first('gen_ai.response.model', 'llm.model_name', 'ai.response.model')
  const model =
    first('gen_ai.request.model', 'ai.model.id') ?? served ?? objectIn(attributes['llm.invocation_parameters']).model
  const usage = usageOf(attributes)
  if (OTHER_WORK.test(operation)) return skipped(context, 'other_work')
  if (WRAPPER.test(operation)) return skipped(context, usage ? 'wrapper' : 'no_call')
  if (!usage) {
    const failed = /^2$|ERROR/.test(
      String(objectIn(span.status).code ?? objectIn(span.status).status_code ?? span.status_code),
    )
    return skipped(context, model == null ? 'no_call' : failed ? 'failed' : 'no_usage')
  }

  const nanoseconds = span.startTimeUnixNano ?? span.start_time_unix_nano
  const time = nanoseconds == null ? (span.start_time ?? span.startTime) : Math.round(Number(nanoseconds) / 1e6)
  const events = objectsIn(span.events).map(({ name, attributes }) => ({ name, attributes: attributesOf(attributes) }))
  const provider = first('gen_ai.provider.name', 'gen_ai.system', 'llm.provider')
  // Two instrumentations of one call need not nest. They share only its reply's id.
  const reply = nameIn(first('gen_ai.response.id', 'ai.response.id'))
  return [
    {
      time,
      model,
      request: requestOf(attributes, events),
      rebuilt: true,
      usage,
      response: {
        model: served,
        service_tier: first('openai.response.service_tier', 'gen_ai.openai.response.service_tier'),
        host: attributes['gen_ai.openai.api_base'] ?? HOSTS.get(String(provider)) ?? provider,
      },
      cost: first('gen_ai.usage.cost', 'gen_ai.cost.total_cost', 'llm.cost.total', 'operation.cost'),
      id: reply === undefined ? `${place.id} ${time}` : `${reply} ${usage.completion_tokens ?? usage.output_tokens}`,
      requestId: place.id,
      span: place,
      project: service,
      session: first('gen_ai.conversation.id', 'session.id') ?? trace,
    },
  ]
}

function usageOf(attributes: JsonObject): JsonObject | undefined {
  // LiteLLM's spans have the cache counts only here.
  const logged = objectIn(fromPython(attributes['metadata.usage_object']))
  if (isUsage(logged)) return logged
  const [given, output, read, write, reasoning, total] = Object.values(NAMES).map((keys) => {
    const found = keys.find((key) => attributes[key] != null)
    return found === undefined ? undefined : Number(attributes[found])
  })
  if (given === undefined) return undefined
  // The conventions count the cache in the input, but some instrumentations copy Anthropic's count, which does not.
  const cached = (read ?? 0) + (write ?? 0)
  const apart = cached > given || total === given + cached + (output ?? 0)
  return plainUsage({ input: apart ? given + cached : given, output, read, write, hour: undefined, reasoning, total })
}

/** An attribute holds no object, so a Python logger may write one as `str` prints it. */
function fromPython(value: unknown): unknown {
  if (typeof value !== 'string') return value
  return value.replace(PYTHON_TOKEN, (token, text?: string, word?: string) =>
    text === undefined ? (JSON_WORDS[word ?? ''] ?? token) : JSON.stringify(text),
  )
}
