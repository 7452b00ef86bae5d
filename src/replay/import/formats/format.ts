import { isObject, type JsonObject } from '../../../json/values.ts'
import type { Endpoint } from '../../../prompt/conversation.ts'
import type { ImportContext } from '../context.ts'
import type { LeftOutReason } from '../left-out.ts'
import type { Picks } from '../picker.ts'
import type { TraceSpan } from '../span-tree.ts'

/** One call that another program logged, on its way to being a line of our own format. */
export interface ImportedCall {
  /** Set by a reader that gives a call later than the line which holds it. */
  line?: number
  time: unknown
  /** When its reply began. */
  replyTime?: unknown
  model: unknown
  /** Left out where the log does not hold the whole prompt. */
  request?: JsonObject | undefined
  endpoint?: Endpoint | undefined
  /** Whether the request was pieced together from what a logger chose to keep. */
  rebuilt?: boolean
  usage: unknown
  /** What served it. */
  response?: { model?: unknown; service_tier?: unknown; host?: unknown } | undefined
  /** US dollars, as its logger worked them out. They serve only for a model without a price. */
  cost?: unknown
  /** Equal for every copy of this call. */
  id: string
  /** The rest of its id, where that is numbers, which are slow to write out. */
  idCounts?: readonly [number, number, number] | undefined
  /** Tells apart two calls whose replies have one id. */
  requestId?: string | undefined
  /** Whether this copy has the reply's last usage, where others may have its first. */
  final?: boolean
  /** The part of its output that is estimated from the reply's text. */
  estimatedOutput?: number
  project?: unknown
  session?: unknown
  agent?: unknown
  span?: TraceSpan
}

/** Reads one file. A reader may throw a `CachemeterError` for a record, or give one for a call within it. */
export interface FormatReader {
  read(record: JsonObject, line: number): Iterable<ImportedCall | Error>
  /** The calls that had to wait for the rest of the file. */
  end?(): Iterable<ImportedCall>
}

export interface Format {
  /** For people. */
  readonly title: string
  matches(record: JsonObject): boolean
  /** With these, a file of JSON Lines is read in bulk, and its records have no other fields and are reused. */
  readonly picks?: Picks
  /** A reader tells `context` of every record that gives no call, and of every span of a trace. */
  open(context: ImportContext, file: string): FormatReader
  /** Whether its files also hold records of kinds that nobody lists, which are then no fault. */
  readonly openEnded?: boolean
}

/** For a record that gives no call. */
export function skipped(context: ImportContext, reason: LeftOutReason): [] {
  context.leftOut.add(reason)
  return []
}

/** Loggers keep JSON as a value or as a string of it. A string that is no JSON stays as it is. */
export function parsed(value: unknown): unknown {
  if (typeof value !== 'string' || !/^\s*[[{]/.test(value)) return value
  try {
    return JSON.parse(value)
  } catch {
    return value
  }
}

/** Empty for anything but an object, or a string of one. */
export function objectIn(value: unknown): JsonObject {
  const found = parsed(value)
  return isObject(found) ? found : {}
}

/** The counts of a logger that keeps no provider's own usage. `input` includes the cache counts, and `output` the reasoning. */
export function plainUsage(
  counts: Record<'input' | 'output' | 'read' | 'write' | 'hour' | 'reasoning' | 'total', number | undefined>,
): JsonObject {
  const { input, output, read, write, hour, reasoning, total } = counts
  const byTtl = hour ? { ttl_5m_tokens: Math.max(0, (write ?? 0) - hour), ttl_1h_tokens: hour } : undefined
  return {
    prompt_tokens: input,
    completion_tokens: output,
    total_tokens: total,
    prompt_tokens_details: { cached_tokens: read, cache_write_tokens: write, cache_write_tokens_details: byTtl },
    completion_tokens_details: { reasoning_tokens: reasoning },
  }
}
