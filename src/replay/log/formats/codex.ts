import { isObject, type JsonObject } from '../../../prompt/json.ts'
import { parseTime } from '../time.ts'
import { type Format, type FormatReader, type ImportedCall, objectIn } from './format.ts'

/** A rollout lacks the built-in tools. Its usage names no model: that is in the turn's context, on another line. */
export const codex: Format = {
  title: 'Codex rollouts',
  openEnded: true,
  matches: (line) => typeof line.type === 'string' && 'timestamp' in line && isObject(line.payload),
  open: () => new Rollout(),
}

const TICK_MS = 0.01

interface Step {
  readonly line: number
  readonly at: number
  readonly timestamp?: unknown
  readonly settings?: JsonObject
  readonly info?: JsonObject
}

class Rollout implements FormatReader {
  readonly #steps: Step[] = []
  readonly #threads: string[] = []
  #session: string | undefined
  #at = 0

  read({ type, timestamp, payload }: JsonObject, line: number): [] {
    const { id, forked_from_id: parent, info, thread_settings: applied, ...fields } = objectIn(payload)
    // A line without a time of its own comes just after the one before.
    this.#at = parseTime(timestamp) ?? this.#at + TICK_MS
    const settings = type === 'turn_context' ? fields : applied
    if (type === 'session_meta') {
      this.#threads.push(String(parent ?? id))
      if (this.#session === undefined || String(id) > this.#session) this.#session = String(id)
    } else if (isObject(settings)) {
      const tier = 'service_tier' in settings && { service_tier: settings.service_tier }
      this.#steps.push({
        line,
        at: this.#at,
        settings: { ...(settings.model != null && { model: settings.model }), ...tier },
      })
    } else if (fields.type === 'token_count' && isObject(info))
      this.#steps.push({ line, at: this.#at, timestamp, info })
    return []
  }

  *end(): Generator<ImportedCall> {
    // A fork repeats its parent's events at new times, so a call is known by the running total of the oldest thread.
    const [root = ''] = this.#threads.sort()
    const steps = this.#steps.sort((a, b) => a.at - b.at || Number(!a.settings) - Number(!b.settings))
    const settings: JsonObject = { model: steps.find((step) => step.settings?.model)?.settings?.model }
    let before: JsonObject = {}
    for (const { line, timestamp: time, settings: changed, info } of steps) {
      Object.assign(settings, changed)
      if (!info) continue
      const total = objectIn(info.total_token_usage)
      const usage = isObject(info.last_token_usage) ? info.last_token_usage : difference(total, before)
      before = total
      if (!usage.input_tokens && !usage.output_tokens) continue
      const counted =
        'input_tokens' in total ? [total.input_tokens, total.cached_input_tokens, total.output_tokens] : time
      const response = { service_tier: settings.service_tier }
      yield {
        line,
        time,
        model: settings.model,
        usage,
        response,
        id: `${root} ${counted}`,
        session: this.#session ?? root,
      }
    }
  }
}

function difference(total: JsonObject, before: JsonObject): JsonObject {
  return Object.fromEntries(
    Object.entries(total).map(([key, count]) => [key, Math.max(0, Number(count) - Number(before[key] ?? 0))]),
  )
}
