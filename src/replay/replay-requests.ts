import type { BodyInput } from '../json/body.ts'
import type { ModelSettings } from '../meter/options.ts'
import type { Endpoint } from '../prompt/conversation.ts'
import type { Report } from './report/report.ts'

export interface ReplaySettings extends ModelSettings {
  /** If omitted, inferred from each body. */
  endpoint?: Endpoint | undefined
  /** Reads each request as a whole conversation, and replays the requests that led to it. */
  turns?: boolean | undefined
  /** The time from one request to the next, for those without a `time`. If omitted, a second. */
  spacingSeconds?: number | undefined
  /** Gets each request with the report's fixes made, as a line of a log. */
  onFixed?: ((line: string) => unknown) | undefined
}

/**
 * Meters requests in the order given, says why they miss the cache, and measures what each fix saves. A request is a
 * body or a log line.
 *
 * @example
 * ```ts
 * const { summary, findings } = await replay(requests)
 * assert.deepEqual(findings.filter((finding) => finding.actionable), [])
 * assert.ok(summary.cacheRead / summary.input > 0.8)
 * ```
 */
export async function replay(requests: Iterable<BodyInput>, settings: ReplaySettings = {}): Promise<Report> {
  const { replayInMemory } = await import('./in-memory.ts')
  return replayInMemory(requests, settings)
}
