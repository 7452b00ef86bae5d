import { isObject, type JsonObject } from '../../../json/values.ts'
import { objectsIn } from '../../../protocols/usage/fields.ts'
import { isUsage } from '../../../protocols/usage/read.ts'
import { type SpanTree, spanOf } from '../span-tree.ts'
import { type Format, type ImportedCall, objectIn, parsed, plainUsage } from './format.ts'

/** Observations, alone or within a trace or a page of the API. Exports to blob storage have their keys in snake case. */
export const langfuse: Format = {
  title: 'Langfuse exports',
  matches: (record) =>
    isObservation(record) || Array.isArray(record.observations) || objectsIn(record.data).some(isObservation),
  open: (spans) => ({ read: (record) => read(record, spans) }),
}

const PROMPT_SETTINGS = ['instructions', 'tools', 'tool_choice', 'previous_response_id', 'conversation']

function isObservation(record: JsonObject): boolean {
  if (!('traceId' in record || 'trace_id' in record)) return false
  return 'usageDetails' in record || 'usage_details' in record || /^[A-Z_]+$/.test(String(record.type))
}

function* read(record: JsonObject, spans: SpanTree): Generator<ImportedCall> {
  const trace = isObject(record.trace) ? record.trace : record
  for (const one of isObservation(record)
    ? [record]
    : objectsIn(record.observations ?? record.data ?? trace.observations)) {
    const span = spanOf(one.traceId ?? one.trace_id, one.id, one.parentObservationId ?? one.parent_observation_id)
    spans.link(span)
    if (!/generation/i.test(String(one.type))) continue
    const [reply, parameters] = [objectIn(one.output), objectIn(one.modelParameters ?? one.model_parameters)]
    const usage = isObject(reply.usage) && isUsage(reply.usage) ? reply.usage : usageOf(one)
    if (!usage && one.level === 'ERROR') continue
    const time = one.startTime ?? one.start_time
    yield {
      time,
      replyTime: one.completionStartTime ?? one.completion_start_time,
      model: one.model ?? one.providedModelName ?? one.provided_model_name ?? parameters.model,
      request: requestOf(parsed(one.input), parameters, reply),
      rebuilt: true,
      usage,
      response: { service_tier: reply.service_tier ?? parameters.service_tier },
      id: `${span.id} ${time}`,
      span,
      session: one.sessionId ?? one.session_id ?? trace.sessionId ?? one.traceId ?? one.trace_id,
    }
  }
}

function requestOf(input: unknown, parameters: JsonObject, reply: JsonObject): JsonObject | undefined {
  if (isObject(input)) return (input.messages ?? input.input) == null ? undefined : input
  if (!Array.isArray(input)) return undefined
  if (reply.object !== 'response') return { tools: parsed(parameters.tools), messages: input }
  // A response repeats what its request set.
  return { ...Object.fromEntries(PROMPT_SETTINGS.map((key) => [key, reply[key] ?? undefined])), input }
}

/** Each key is meant to be a bucket of its own, but many integrations count a hit in `input` too. The total tells. */
function usageOf(one: JsonObject): JsonObject | undefined {
  const details = objectIn(one.usageDetails ?? one.usage_details)
  const counts = Object.keys(details).length > 0 ? details : objectIn(one.usage)
  if (!('input' in counts)) return isUsage(counts) ? counts : undefined
  const valuesOf = (pattern: RegExp): number[] =>
    Object.keys(counts)
      .filter((key) => pattern.test(key))
      .map((key) => Number(counts[key]))
  const most = (pattern: RegExp): number | undefined =>
    valuesOf(pattern).length > 0 ? Math.max(...valuesOf(pattern)) : undefined
  const read = most(/cache_?read|cached/i)
  const hour = most(/1h/)
  const write = Math.max(most(/cache_?(?:creation|write)/i) ?? 0, (hour ?? 0) + (most(/5m/) ?? 0))
  const reasoning = most(/reasoning|thought/i)
  let [input, output] = [Number(counts.input), Number(counts.output ?? 0)]
  const cached = (read ?? 0) + write
  const surplus = Number(counts.total ?? Number.POSITIVE_INFINITY) - input - output
  // OpenInference's keys are details of the counts, as in OpenAI's usage.
  const inclusive = Object.keys(counts).some((key) => key.startsWith('prompt_details.'))
  if (cached > input || (!inclusive && surplus >= cached)) input += cached + (most(/^input_audio/) ?? 0)
  if (!inclusive && surplus > 0) output += most(/^output_(?:reasoning)/) ?? 0
  return input + output === 0 ? undefined : plainUsage({ input, output, read, write, hour, reasoning })
}
