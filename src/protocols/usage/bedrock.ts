import type { JsonObject } from '../../json/values.ts'
import type { ReportedCounts } from '../../prompt/counts.ts'
import { count, largest, objectsIn, sum } from './fields.ts'

/** Without one of these, Converse's usage reads the same as the AI SDK's. */
export const BEDROCK_KEYS: readonly string[] = [
  ...['cacheReadInputTokens', 'cacheWriteInputTokens', 'cacheReadInputTokenCount', 'cacheWriteInputTokenCount'],
  ...['inputTokenCount', 'outputTokenCount'],
  // Cursor, and the Claude Agent SDK.
  ...['cacheReadTokens', 'cacheWriteTokens', 'cacheCreationInputTokens'],
]

/** Converse's usage, and the counts of InvokeModel and of invocation logs. Their input leaves the cache counts out. */
export function readBedrock(usage: JsonObject): ReportedCounts {
  const either = (...names: string[]): number | null =>
    largest(...names.flatMap((name) => [count(usage, `${name}Tokens`), count(usage, `${name}TokenCount`)]))
  const fresh = either('input')
  const cacheRead = either('cacheReadInput', 'cacheRead')
  const cacheWrite = either('cacheWriteInput', 'cacheWrite', 'cacheCreationInput')
  const split = objectsIn(usage.cacheDetails)
    .filter(({ ttl }) => /^\d+[smh]$/.test(String(ttl)))
    .map((one) => [one.ttl, count(one, 'inputTokens', 'cacheDetails.') ?? 0])
  return {
    input: fresh === null ? null : sum(fresh, cacheRead, cacheWrite),
    cacheRead: cacheRead ?? 0,
    cacheWrite: cacheWrite ?? 0,
    cacheWriteByTtl: split.length > 0 ? Object.fromEntries(split) : null,
    output: either('output'),
    reasoning: null,
  }
}
