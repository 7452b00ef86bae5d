import { isObject, type JsonObject } from '../../../json/values.ts'
import { entryOf } from '../../tally.ts'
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

/** All of a file's steps are held until its end, since its lines may be in any order. */
type Step = { readonly at: number } & (
  | { readonly settings: JsonObject }
  | { readonly line: number; readonly time: unknown; readonly total: JsonObject; readonly last: unknown }
)

class Rollout implements FormatReader {
  readonly #steps: Step[] = []
  readonly #settings = new Map<string, JsonObject>()
  readonly #threads: string[] = []
  #session: string | undefined
  #at = 0

  read({ type, timestamp, payload }: JsonObject, line: number): [] {
    const { id, forked_from_id: parent, info, thread_settings: applied, ...fields } = objectIn(payload)
    // A line without a time of its own comes just after the one before.
    const parsed = parseTime(timestamp)
    const at = parsed ?? this.#at + TICK_MS
    this.#at = at
    const settings = type === 'turn_context' ? fields : applied
    if (type === 'session_meta') {
      this.#threads.push(String(parent ?? id))
      if (this.#session === undefined || String(id) > this.#session) this.#session = String(id)
    } else if (isObject(settings)) {
      const tier = 'service_tier' in settings && { service_tier: settings.service_tier }
      const changed = { ...(settings.model != null && { model: settings.model }), ...tier }
      this.#steps.push({ at, settings: entryOf(this.#settings, JSON.stringify(changed), () => changed) })
    } else if (fields.type === 'token_count' && isObject(info)) {
      const total = objectIn(info.total_token_usage)
      this.#steps.push({ at, line, time: parsed ?? timestamp, total, last: info.last_token_usage })
    }
    return []
  }

  *end(): Generator<ImportedCall> {
    // A fork repeats its parent's events at new times, so a call is known by the running total of the oldest thread.
    const [root = ''] = this.#threads.sort()
    const steps = this.#steps.sort((a, b) => a.at - b.at || Number('total' in a) - Number('total' in b))
    const settings: JsonObject = { model: steps.map(settingsOf).find((one) => one?.model)?.model }
    let before: JsonObject = {}
    for (const step of steps) {
      Object.assign(settings, settingsOf(step))
      if (!('total' in step)) continue
      const { line, time, total, last } = step
      const usage = isObject(last) ? last : difference(total, before)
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

function settingsOf(step: Step): JsonObject | undefined {
  return 'settings' in step ? step.settings : undefined
}

function difference(total: JsonObject, before: JsonObject): JsonObject {
  return Object.fromEntries(
    Object.entries(total).map(([key, count]) => [key, Math.max(0, Number(count) - Number(before[key] ?? 0))]),
  )
}
