import { isObject, type JsonObject } from '../../json/values.ts'
import type { ReportedCounts } from '../../prompt/counts.ts'
import { NOTHING_REPORTED, readUsage } from '../../protocols/usage/read.ts'
import { usageIn } from '../../protocols/usage/reply.ts'

/** Counts that make no sense are no counts: the call was served, and is billed by our own. */
function countsIn(usage: unknown): Readonly<ReportedCounts> {
  try {
    return readUsage(usage)
  } catch {
    return NOTHING_REPORTED
  }
}

/** llama.cpp's `prompt_n` is only the part that was not cached. */
function usageOfTimings({ cache_n, prompt_n, predicted_n }: JsonObject): JsonObject {
  return {
    prompt_tokens: typeof cache_n === 'number' && typeof prompt_n === 'number' ? cache_n + prompt_n : null,
    completion_tokens: predicted_n,
    prompt_tokens_details: { cached_tokens: cache_n },
  }
}

/** Later counts replace earlier ones. */
export function overlay(under: Readonly<ReportedCounts>, over: Readonly<ReportedCounts>): Readonly<ReportedCounts> {
  // A prompt is never empty, so a count of 0 is a placeholder, and so are the cache counts beside it.
  const prompt = over.input === 0 ? NOTHING_REPORTED : over
  return {
    input: prompt.input ?? under.input,
    cacheRead: prompt.cacheRead ?? under.cacheRead,
    cacheWrite: prompt.cacheWrite ?? under.cacheWrite,
    cacheWriteByTtl: prompt.cacheWriteByTtl ?? under.cacheWriteByTtl,
    output: over.output || (under.output ?? over.output),
    reasoning: over.reasoning ?? under.reasoning,
  }
}

/** The counts in one chunk, wherever its engine puts them. */
export function countsOf(chunk: JsonObject): Readonly<ReportedCounts> | undefined {
  const { timings } = chunk
  const usage = usageIn(chunk)
  if (!isObject(timings)) return usage == null ? undefined : countsIn(usage)
  return overlay(countsIn(usageOfTimings(timings)), countsIn(usage))
}
