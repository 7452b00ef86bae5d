import { isObject, type JsonObject } from '../../../json/values.ts'
import { objectsIn } from '../../../protocols/usage/fields.ts'
import { isUsage } from '../../../protocols/usage/read.ts'
import type { ImportContext } from '../context.ts'
import { spanOf } from '../span-tree.ts'
import { type Format, type ImportedCall, objectIn, parsed, plainUsage } from './format.ts'

/** Observations, alone or within a trace or a page of the API. Exports to blob storage have their keys in snake case. */
export const langfuse: Format = {
  title: 'Langfuse exports',
  matches: (record) =>
    isObservation(record) || Array.isArray(record.observations) || objectsIn(record.data).some(isObservation),
  open: (context) => ({ read: (record) => read(record, context) }),
}

const NO_USAGE: BucketUsage = { usage: undefined, tier: undefined }
/** LangChain names the buckets of a call on one of these tiers after it, such as `input_flex_cache_read`. */
const TIERS = ['flex', 'priority']

interface BucketUsage {
  readonly usage: JsonObject | undefined
  readonly tier: string | undefined
}

const PROMPT_SETTINGS = ['instructions', 'tools', 'tool_choice', 'previous_response_id', 'conversation']

function isObservation(record: JsonObject): boolean {
  if (!('traceId' in record || 'trace_id' in record)) return false
  return 'usageDetails' in record || 'usage_details' in record || /^[A-Z_]+$/.test(String(record.type))
}

function* read(record: JsonObject, { spans, leftOut }: ImportContext): Generator<ImportedCall> {
  const trace = isObject(record.trace) ? record.trace : record
  for (const one of isObservation(record)
    ? [record]
    : objectsIn(record.observations ?? record.data ?? trace.observations)) {
    const span = spanOf(one.traceId ?? one.trace_id, one.id, one.parentObservationId ?? one.parent_observation_id)
    spans.link(span)
    const [reply, parameters] = [objectIn(one.output), objectIn(one.modelParameters ?? one.model_parameters)]
    const model = one.model ?? one.providedModelName ?? one.provided_model_name ?? parameters.model
    const isGeneration = /generation/i.test(String(one.type))
    const { usage, tier } = isGeneration ? usageOf(one, reply) : NO_USAGE
    // A framework's generation around the real ones has neither.
    if (!usage && (!isGeneration || one.level === 'ERROR' || model == null)) {
      const other = /embedding/i.test(String(one.type)) ? 'other_work' : 'no_call'
      leftOut.add(!isGeneration ? other : one.level === 'ERROR' ? 'failed' : 'no_usage')
      continue
    }
    if (/embed/.test(String(model))) {
      leftOut.add('other_work')
      continue
    }
    const time = one.startTime ?? one.start_time
    yield {
      time,
      replyTime: one.completionStartTime ?? one.completion_start_time,
      model,
      request: requestOf(parsed(one.input), parameters, reply),
      rebuilt: true,
      usage,
      response: { service_tier: reply.service_tier ?? tier ?? parameters.service_tier },
      cost:
        objectIn(one.costDetails ?? one.cost_details).total ??
        one.calculatedTotalCost ??
        one.totalCost ??
        one.total_cost,
      project: one.projectId ?? one.project_id ?? trace.projectId,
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

function usageOf(one: JsonObject, reply: JsonObject): BucketUsage {
  if (isObject(reply.usage) && isUsage(reply.usage)) return { usage: reply.usage, tier: undefined }
  const details = objectIn(one.usageDetails ?? one.usage_details)
  const counts = Object.keys(details).length > 0 ? details : objectIn(one.usage)
  const tier = TIERS.find((name) => `input_${name}` in counts || `output_${name}` in counts)
  return { usage: 'input' in counts || tier ? fromBuckets(counts) : isUsage(counts) ? counts : undefined, tier }
}

/** Each key is meant to be a bucket of its own, but many integrations count a hit in `input` too. The total tells. */
function fromBuckets(counts: JsonObject): JsonObject | undefined {
  const valuesOf = (pattern: RegExp): number[] =>
    Object.keys(counts)
      .filter((key) => pattern.test(key) && counts[key] != null)
      .map((key) => Number(counts[key]))
  const most = (pattern: RegExp): number | undefined =>
    valuesOf(pattern).length > 0 ? Math.max(...valuesOf(pattern)) : undefined
  const read = most(/cache_?read|cached/i)
  const hour = most(/1h/)
  const write = Math.max(most(/cache_?(?:creation|write)/i) ?? 0, (hour ?? 0) + (most(/5m/) ?? 0))
  const reasoning = most(/reasoning|thought/i)
  let [input, output] = [Number(counts.input ?? 0), Number(counts.output ?? 0)]
  const total = counts.total == null ? undefined : Number(counts.total)
  /** Adds a bucket unless the total shows that it is counted already. */
  const apart = (tokens = 0): number => (total === undefined || total - input - output >= tokens ? tokens : 0)
  // OpenInference's keys are details of the counts, as in OpenAI's usage.
  if (!Object.keys(counts).some((key) => key.startsWith('prompt_details.'))) {
    for (const tokens of valuesOf(/^input_(?!tokens$|.*(?:cache|ephemeral))/)) input += apart(tokens)
    const cached = (read ?? 0) + write
    input += cached > input ? cached : apart(cached)
    for (const tokens of valuesOf(/^output_(?!tokens$)/)) output += apart(tokens)
  }
  // The one reader takes what the total holds beyond these as thinking.
  return input + output === 0 ? undefined : plainUsage({ input, output, read, write, hour, reasoning, total })
}
