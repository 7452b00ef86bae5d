import { isObject, type JsonObject } from '../../json/values.ts'
import type { ReportedCounts } from '../../prompt/counts.ts'
import { readCommon } from './common.ts'
import { count, detail, largest, sum } from './fields.ts'

export const AI_SDK_KEYS: readonly string[] = ['inputTokens', 'outputTokens', 'promptTokens', 'completionTokens']

/** The usage of the AI SDK's results from version 4 on, and that of its providers, which middleware sees. */
export function readAiSdk(usage: JsonObject): ReportedCounts {
  const counts = isObject(usage.inputTokens) ? ofProvider(usage) : ofResult(usage)
  if (!isObject(usage.raw)) return counts
  // Only the provider's own usage says which lifetime was written, and on which tier.
  const { cacheWriteByTtl, served = {} } = readCommon(usage.raw)
  return { ...counts, cacheWriteByTtl, served }
}

function ofProvider(usage: JsonObject): ReportedCounts {
  return {
    input: detail(usage, 'inputTokens', 'total'),
    cacheRead: detail(usage, 'inputTokens', 'cacheRead'),
    cacheWrite: detail(usage, 'inputTokens', 'cacheWrite'),
    cacheWriteByTtl: null,
    output: detail(usage, 'outputTokens', 'total'),
    reasoning: detail(usage, 'outputTokens', 'reasoning'),
  }
}

function ofResult(usage: JsonObject): ReportedCounts {
  const cacheRead = largest(detail(usage, 'inputTokenDetails', 'cacheReadTokens'), count(usage, 'cachedInputTokens'))
  const reasoning = largest(detail(usage, 'outputTokenDetails', 'reasoningTokens'), count(usage, 'reasoningTokens'))
  let input = count(usage, 'inputTokens') ?? count(usage, 'promptTokens')
  let output = count(usage, 'outputTokens') ?? count(usage, 'completionTokens')
  // Version 5 passes each provider's counts on as they are: Anthropic's input lacks the hit, and Gemini's output its thinking.
  if (input !== null && (cacheRead ?? 0) > input) input = sum(input, cacheRead)
  else if (reasoning && Number(usage.totalTokens) === sum(input, output, reasoning)) output = sum(output, reasoning)
  const cacheWrite = detail(usage, 'inputTokenDetails', 'cacheWriteTokens')
  return { input, cacheRead, cacheWrite, cacheWriteByTtl: null, output, reasoning }
}
