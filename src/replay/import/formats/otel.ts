import { isObject, type JsonObject } from '../../../json/values.ts'
import { objectsIn } from '../../../protocols/usage/fields.ts'
import { type SpanTree, spanOf } from '../span-tree.ts'
import { type Format, type ImportedCall, objectIn, plainUsage } from './format.ts'
import { requestOf } from './otel-prompt.ts'

/** GenAI spans, in OTLP's JSON as a collector or Tempo writes it, or one span a record. */
export const otel: Format = {
  title: 'OpenTelemetry spans',
  matches: (record) =>
    Array.isArray(record.resourceSpans ?? record.batches ?? objectIn(record.trace).resourceSpans) || isSpan(record),
  open: (spans) => ({ read: (record) => spansIn(record).flatMap((span) => callsOf(span, spans)) }),
}

/** These spans add up the usage of those within them, or make no call to a language model. */
const NO_CALL =
  /^(?:invoke_agent|create_agent|invoke_workflow|execute_tool|embeddings?|rerank|retrieval|ai\.(?:(?:generate|stream)(?:Text|Object)$|embed))/
const NAMES = {
  input: ['input_tokens', 'prompt_tokens'],
  output: ['output_tokens', 'completion_tokens'],
  read: [
    'cache_read.input_tokens',
    'cache_read_input_tokens',
    'input_tokens.cached',
    'cached_tokens',
    'details.cache_read_tokens',
  ],
  write: [
    'cache_creation.input_tokens',
    'cache_write.input_tokens',
    'cache_creation_input_tokens',
    'input_tokens.cache_write',
    'details.cache_write_tokens',
  ],
  reasoning: ['reasoning.output_tokens', 'reasoning_tokens', 'output_tokens.reasoning'],
}
const HOSTS = new Map([
  ['aws.bedrock', 'aws'],
  ['x_ai', 'x-ai'],
])

const isSpan = (record: JsonObject): boolean =>
  'attributes' in record && ('spanId' in record || 'span_id' in record || isObject(record.context))

function spansIn(record: JsonObject): JsonObject[] {
  if (isSpan(record)) return [record]
  return objectsIn(record.resourceSpans ?? record.batches ?? objectIn(record.trace).resourceSpans)
    .flatMap((resource) => objectsIn(resource.scopeSpans ?? resource.instrumentationLibrarySpans))
    .flatMap((scope) => objectsIn(scope.spans))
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

function callsOf(span: JsonObject, spans: SpanTree): ImportedCall[] {
  const { trace_id: trace = span.traceId ?? span.trace_id, span_id: id = span.spanId ?? span.span_id } = objectIn(
    span.context,
  )
  const place = spanOf(trace, id, span.parentSpanId ?? span.parent_span_id ?? span.parent_id)
  spans.link(place)
  const attributes = attributesOf(span.attributes)
  const count = (names: string[], ...others: string[]): number | undefined => {
    const found = [...names.map((name) => `gen_ai.usage.${name}`), ...others].find((key) => attributes[key] != null)
    return found === undefined ? undefined : Number(attributes[found])
  }
  const operation =
    attributes['gen_ai.operation.name'] ?? attributes['llm.request.type'] ?? attributes['ai.operationId']
  const given = count(NAMES.input)
  if (given === undefined || NO_CALL.test(String(operation))) return []

  const read = count(NAMES.read, 'ai.usage.cachedInputTokens')
  const write = count(NAMES.write, 'ai.usage.inputTokenDetails.cacheWriteTokens')
  const output = count(NAMES.output)
  const reasoning = count(NAMES.reasoning, 'llm.usage.reasoning_tokens', 'ai.usage.reasoningTokens')
  // The conventions count the cache in the input, but some instrumentations copy Anthropic's count, which does not.
  const cached = (read ?? 0) + (write ?? 0)
  const apart = cached > given || count(['total_tokens'], 'llm.usage.total_tokens') === given + cached + (output ?? 0)
  const nanoseconds = span.startTimeUnixNano ?? span.start_time_unix_nano
  const time = nanoseconds == null ? (span.start_time ?? span.startTime) : Math.round(Number(nanoseconds) / 1e6)
  const events = objectsIn(span.events).map(({ name, attributes }) => ({ name, attributes: attributesOf(attributes) }))
  const provider = attributes['gen_ai.provider.name'] ?? attributes['gen_ai.system']
  return [
    {
      time,
      model: attributes['gen_ai.request.model'] ?? attributes['gen_ai.response.model'],
      request: requestOf(attributes, events),
      rebuilt: true,
      usage: plainUsage({ input: apart ? given + cached : given, output, read, write, hour: undefined, reasoning }),
      response: {
        model: attributes['gen_ai.response.model'],
        service_tier: attributes['openai.response.service_tier'] ?? attributes['gen_ai.openai.response.service_tier'],
        host: attributes['gen_ai.openai.api_base'] ?? HOSTS.get(String(provider)) ?? provider,
      },
      id: `${place.id} ${time}`,
      span: place,
      session: attributes['gen_ai.conversation.id'] ?? attributes['session.id'] ?? trace,
    },
  ]
}
