import type { BodyInput } from '../json/body.ts'
import type { ModelSettings } from '../meter/options.ts'
import type { Miss } from '../misses/miss.ts'
import type { Endpoint } from '../prompt/conversation.ts'

export interface ExplainOptions extends ModelSettings {
  /** If omitted, inferred from each body. */
  endpoint?: Endpoint | undefined
  /** The time from the first request to the second. If omitted, none, unless both are log lines with a `time`. */
  gapSeconds?: number | undefined
}

/** The first cause, or `none`, with the list of them all. */
export interface Explanation extends Miss {
  /** Each would stop the cache in turn, once those before it were fixed. */
  causes: Miss[]
  /** The later request's input, and how much of it is read from the cache. */
  input: number
  cacheRead: number
  /** What was taken for granted for want of settings, in whole sentences. */
  assumptions: string[]
}

/**
 * Says why `after` does not read from the cache all that it shares with `before`. Given one request, it lists what in
 * it is likely to break the cache. A request is a body or a log line.
 *
 * @example
 * ```ts
 * const { cause, path, offset, lostCost, fix } = await explain(firstBody, secondBody)
 * // 'timestamp', 'messages[0].content', 24, '0.0324', 'Move the date and time to the end of the last message, …'
 * ```
 */
export async function explain(
  before: BodyInput,
  after?: BodyInput | null,
  options: ExplainOptions = {},
): Promise<Explanation> {
  const { explainRequests } = await import('./explain-requests.ts')
  return explainRequests(after == null ? [before] : [before, after], options)
}
