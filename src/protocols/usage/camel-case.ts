// The SDKs of Mistral, OpenRouter and OpenAI's agents give the usual usage with its keys in camel case.

import { isObject, type JsonObject } from '../../json/values.ts'
import type { ReportedCounts } from '../../prompt/counts.ts'
import { readCommon } from './common.ts'
import { objectsIn } from './fields.ts'

/** Without one of these, such a usage reads the same as the AI SDK's. */
const DETAIL_KEYS = ['promptTokensDetails', 'promptTokenDetails', 'inputTokensDetails', 'numCachedTokens']

export function isCamelCase(usage: JsonObject): boolean {
  return ('promptTokens' in usage || 'inputTokens' in usage) && DETAIL_KEYS.some((key) => key in usage)
}

export function readCamelCase(usage: JsonObject): ReportedCounts {
  return readCommon(inSnakeCase(usage, 2))
}

function inSnakeCase(object: JsonObject, depth: number): JsonObject {
  const members = Object.entries(object).map(([key, sent]) => {
    const value = Array.isArray(sent) && key.endsWith('Details') ? added(objectsIn(sent)) : sent
    return [
      key.replace(/[A-Z]/g, '_$&').toLowerCase(),
      isObject(value) && depth > 0 ? inSnakeCase(value, depth - 1) : value,
    ]
  })
  return Object.fromEntries(members)
}

/** An agent's run has the details of each of its requests. */
function added(details: readonly JsonObject[]): JsonObject {
  const sums = new Map<string, number>()
  for (const [key, value] of details.flatMap(Object.entries)) sums.set(key, (sums.get(key) ?? 0) + Number(value))
  return Object.fromEntries(sums)
}
