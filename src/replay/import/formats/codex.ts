import { isObject, type JsonObject } from '../../../json/values.ts'
import { nameIn } from '../../../protocols/usage/fields.ts'
import type { ImportContext } from '../context.ts'
import { parseTime } from '../time.ts'
import { type Format, type FormatReader, type ImportedCall, objectIn } from './format.ts'

/** A rollout lacks the built-in tools. Its usage names no model: that is in the turn's context, on another line. */
export const codex: Format = {
  title: 'Codex rollouts',
  openEnded: true,
  picks: {
    keywords: ['token_usage', '"turn_context"', '"session_meta"', '"thread_settings"'],
    fields: {
      ...{ type: true, timestamp: 'time' },
      payload: {
        ...{ type: true, id: true, forked_from_id: true, cwd: true, model: true, service_tier: true },
        ...{ response_id: true, usage: true },
        thread_settings: { model: true, service_tier: true },
        info: { total_token_usage: true, last_token_usage: true },
      },
    },
  },
  matches: (line) => typeof line.type === 'string' && line.timestamp !== undefined && isObject(line.payload),
  open: (context) => new Rollout(context),
}

const TICK_MS = 0.01
const NO_CALLS: readonly ImportedCall[] = []

interface Settings {
  readonly at: number
  readonly model: unknown
  /** Undefined leaves it as it was. */
  readonly tier: unknown
}

/** A `token_count` event, with the thread's running total, or a `token_usage_record`, with its response's id. */
interface UsageRecord {
  readonly at: number
  readonly time: unknown
  readonly line: number
  /** Without it, the call is what `total` adds to the one before. */
  readonly usage: JsonObject | undefined
  readonly total: JsonObject | undefined
  readonly record: { readonly id: string; readonly model: unknown } | undefined
}

/** All of a file's counts are held until its end, since its lines may be in any order. */
class Rollout implements FormatReader {
  readonly #context: ImportContext
  readonly #settings: Settings[] = []
  readonly #counts: UsageRecord[] = []
  readonly #threads: string[] = []
  #session: string | undefined
  #project: string | undefined
  #at = 0

  constructor(context: ImportContext) {
    this.#context = context
  }

  read({ type, timestamp, payload }: JsonObject, line: number): Iterable<ImportedCall> {
    const fields = payload as JsonObject
    const { info, usage } = fields
    // A line without a time of its own comes just after the one before.
    const parsed = parseTime(timestamp)
    const at = parsed ?? this.#at + TICK_MS
    const time = parsed ?? timestamp
    this.#at = at
    if (fields.type === 'token_count' && isObject(info)) {
      const total = objectIn(info.total_token_usage)
      const before = this.#counts.at(-1)
      if (before && before.at <= at && isSameTotal(before.total, total)) this.#context.leftOut.add('duplicate')
      else {
        // A picked record is reused for later lines.
        const last = isObject(info.last_token_usage) ? { ...info.last_token_usage } : undefined
        this.#counts.push({ at, time, line, usage: last, total: { ...total }, record: undefined })
      }
    } else if (type === 'token_usage_record' && isObject(usage)) {
      const record = { id: String(fields.response_id ?? time), model: fields.model }
      this.#counts.push({ at, time, line, usage: { ...usage }, total: undefined, record })
    } else this.#readContext(type, fields, at)
    return NO_CALLS
  }

  #readContext(type: unknown, fields: JsonObject, at: number): void {
    this.#context.leftOut.add('no_call')
    const settings = type === 'turn_context' ? fields : fields.thread_settings
    if (isObject(settings)) {
      this.#settings.push({ at, model: settings.model, tier: settings.service_tier })
      this.#project ??= nameIn(settings.cwd)
    } else if (type === 'session_meta') {
      const id = String(fields.id)
      this.#threads.push(String(fields.forked_from_id ?? id))
      if (this.#session !== undefined && id <= this.#session) return
      this.#session = id
      this.#project = nameIn(fields.cwd) ?? this.#project
    }
  }

  *end(): Generator<ImportedCall> {
    // A fork repeats its parent's events at new times, so a call is known by the running total of the oldest thread.
    const [root = ''] = this.#threads.sort()
    const changes = this.#settings.sort((a, b) => a.at - b.at)
    const counts = this.#counts.sort((a, b) => a.at - b.at)
    let model = changes.find((change) => change.model != null)?.model
    let response: JsonObject | undefined
    let before: JsonObject = {}
    for (let index = 0, next = 0; index < counts.length; index++) {
      const { at, line, time, usage: own, total, record } = counts[index] as UsageRecord
      for (; next < changes.length && (changes[next] as Settings).at <= at; next++) {
        const { model: chosen, tier } = changes[next] as Settings
        model = chosen ?? model
        if (tier !== undefined) response = { service_tier: tier }
      }
      const usage = own ?? difference(total as JsonObject, before)
      before = total ?? before
      // Most calls have both lines. A compaction has only the record, and is in no running total.
      if (record && (repeats(counts[index + 1], usage) || repeats(counts[index - 1], usage)))
        this.#context.leftOut.add('duplicate')
      else if (!(Number(usage.input_tokens) || Number(usage.output_tokens))) this.#context.leftOut.add('no_call')
      else {
        const [project, session] = [this.#project, this.#session ?? root]
        const idCounts = total && idCountsOf(total, at)
        yield {
          line,
          time,
          model: record?.model ?? model,
          usage,
          response,
          id: record?.id ?? root,
          idCounts,
          project,
          session,
        }
      }
    }
  }
}

function idCountsOf(
  { input_tokens, cached_input_tokens = 0, output_tokens = 0 }: JsonObject,
  at: number,
): [number, number, number] {
  return input_tokens == null ? [0, 0, at] : [Number(input_tokens), Number(cached_input_tokens), Number(output_tokens)]
}

/** An event is repeated whenever the rate limits change. */
function isSameTotal(before: JsonObject | undefined, total: JsonObject): boolean {
  if (total.input_tokens == null || before?.input_tokens !== total.input_tokens) return false
  return before.output_tokens === total.output_tokens && before.cached_input_tokens === total.cached_input_tokens
}

function repeats(count: UsageRecord | undefined, usage: JsonObject): boolean {
  const other = count?.record ? undefined : count?.usage
  return other !== undefined && other.input_tokens === usage.input_tokens && other.output_tokens === usage.output_tokens
}

function difference(total: JsonObject, before: JsonObject): JsonObject {
  return Object.fromEntries(
    Object.entries(total).map(([key, count]) => [key, Math.max(0, Number(count) - Number(before[key] ?? 0))]),
  )
}
