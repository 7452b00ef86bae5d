// Checks on the usage that a program hands to `settle` or `record`.
import type { Receipt } from '../billing/receipt.ts'
import { isObject, type JsonObject } from '../json/values.ts'
import type { ReportedCounts } from '../prompt/counts.ts'
import { invalidUsage } from '../protocols/usage/fields.ts'
import { readUsage } from '../protocols/usage/read.ts'
import { usageIn } from '../protocols/usage/reply.ts'
import type { Model } from './models.ts'

/** Models that only their providers serve. */
const HOSTED_MODEL = /claude|gemini|grok-\d|(^|[/.])(gpt-\d|o\d(-|$))|deepseek-(chat|reasoner)/i

const HOSTED_USAGE = ['cache_creation_input_tokens', 'cacheWriteInputTokens', 'cacheCreationInputTokens']

/** A promise, a `Response` or a stream has no keys, so it would pass for usage that counts nothing. */
export function readGivenUsage(usage: unknown): Readonly<ReportedCounts> {
  for (const value of isObject(usage) ? [usage, usageIn(usage)] : []) {
    if (!isObject(value)) continue
    if (typeof value.then === 'function') throw invalidUsage('usage', 'is a promise: await it first')
    if (typeof value.json === 'function') throw invalidUsage('usage', 'is a Response: pass await response.json()')
    const kind = Object.prototype.toString.call(value).slice('[object '.length, -1)
    if (kind !== 'Object') throw invalidUsage('usage', `must be parsed JSON, not a ${kind}`)
  }
  return readUsage(usage)
}

/** Under a default `cachedFrom`, a provider's counts would be replaced by our index's, at many times the real cost. */
export function refuseToDropCounts(model: Model, given: object, { tokens, reported }: Receipt): void {
  const usage = Object(usageIn(given as JsonObject) ?? given)
  const [read, written] = [reported.cacheRead ?? 0, reported.cacheWrite ?? 0]
  if (!model.cachedFromIsDefault || (read <= tokens.cacheRead && written <= tokens.cacheWrite)) return
  // Open-weight engines report writes too, under other names.
  if (!HOSTED_MODEL.test(model.name) && !(written > 0 && HOSTED_USAGE.some((key) => key in usage))) return
  const problem =
    `has a provider's cache counts (${read} read, ${written} written), which this model's settings would not bill. ` +
    "Set its cache to the provider's preset, such as 'anthropic' or 'openai'. Or set cachedFrom: 'upstream' to bill " +
    "the provider's counts, or 'confirmed' or 'index' to bill by this meter's own cache"
  throw invalidUsage('usage', problem)
}
