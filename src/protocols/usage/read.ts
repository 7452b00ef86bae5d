import { isObject, type JsonObject } from '../../json/values.ts'
import type { ReportedCounts } from '../../prompt/counts.ts'
import { AI_SDK_KEYS, readAiSdk } from './ai-sdk.ts'
import { BEDROCK_KEYS, readBedrock } from './bedrock.ts'
import { isCamelCase, readCamelCase } from './camel-case.ts'
import { COMMON_KEYS, readCommon } from './common.ts'
import { count, invalidUsage } from './fields.ts'
import { GEMINI_KEYS, INTERACTIONS_KEYS, readGemini, readInteractions } from './gemini.ts'
import { servedIn, USAGE_HOLDERS, usageIn } from './reply.ts'

export const NOTHING_REPORTED: Readonly<ReportedCounts> = {
  input: null,
  cacheRead: null,
  cacheWrite: null,
  cacheWriteByTtl: null,
  output: null,
  reasoning: null,
}

type Shape = readonly [keys: readonly string[], read: (usage: JsonObject) => ReportedCounts]

/** The first shape of which a usage has a key reads it. */
const SHAPES: readonly Shape[] = [
  [['prompt_tokens', 'input_tokens'], readCommon],
  [BEDROCK_KEYS, readBedrock],
  [AI_SDK_KEYS, readAiSdk],
  [GEMINI_KEYS, readGemini],
  [INTERACTIONS_KEYS, readInteractions],
  [['billed_units'], readCohere],
  [['prompt_eval_count', 'eval_count'], readOllama],
  [COMMON_KEYS, readCommon],
]
const COUNT_KEYS = new Set(SHAPES.flatMap(([keys]) => keys))
const KEYS_NAMED = 5
const NOT_A_HIT = /miss|creat|writ|uncached|no_?cache/i

function shapeOf(usage: JsonObject): Shape | undefined {
  return SHAPES.find(([keys]) => keys.some((key) => key in usage))
}

/** Whether an object holds counts itself, as the replies of Ollama and of Llama on Bedrock do. */
export function isUsage(value: JsonObject): boolean {
  for (const key in value) if (COUNT_KEYS.has(key)) return true
  return false
}

/** Reads the usage of any engine, provider or SDK. A whole reply also tells the model and the tier that served it. */
export function readUsage(usage: unknown): Readonly<ReportedCounts> {
  if (!isObject(usage) || isUsage(usage)) return readCounts(usage)
  if (usage.usage === undefined && !USAGE_HOLDERS.some((key) => key in usage)) return readCounts(usage)
  return readServedUsage(usageIn(usage), usage)
}

/** Reads usage that stands apart from its reply, or from what is known of that. */
export function readServedUsage(usage: unknown, reply: JsonObject | undefined): Readonly<ReportedCounts> {
  const counts = readCounts(usage)
  if (!reply) return counts
  const { model, tier, host } = servedIn(reply)
  // In place, since spreading takes longer than all the reading.
  const read: ReportedCounts = counts === NOTHING_REPORTED ? { ...counts } : counts
  read.served ??= {}
  read.served.model = model
  read.served.tier = tier ?? read.served.tier
  read.served.host = host
  return read
}

function readCounts(usage: unknown): Readonly<ReportedCounts> {
  if (usage == null) return NOTHING_REPORTED
  if (!isObject(usage)) throw invalidUsage('usage', 'must be an object')
  const isUsual = usage.input_tokens !== undefined || usage.prompt_tokens !== undefined
  const counts = isUsual ? readCommon(usage) : isCamelCase(usage) ? readCamelCase(usage) : shapeOf(usage)?.[1](usage)
  if (!counts) {
    const keys = Object.keys(usage).slice(0, KEYS_NAMED)
    if (keys.length === 0) return NOTHING_REPORTED
    const named = keys.map((key) => JSON.stringify(key.slice(0, 40))).join(', ')
    throw invalidUsage(
      'usage',
      `has no token count that is known, such as prompt_tokens or input_tokens: it has ${named}`,
    )
  }
  if (counts.cacheRead !== null) return counts
  for (const key in usage) {
    const isHit = /cach/i.test(key) && /^\w{1,60}$/.test(key) && !NOT_A_HIT.test(key) && (usage[key] as number) > 0
    if (isHit) counts.served = { ...counts.served, unknownCount: key }
  }
  return counts
}

function readCohere({ billed_units: billed }: JsonObject): ReportedCounts {
  return readCommon(isObject(billed) ? billed : {})
}

function readOllama(usage: JsonObject): ReportedCounts {
  const cacheRead = count(usage, 'prompt_eval_cached_count')
  return {
    ...NOTHING_REPORTED,
    input: count(usage, 'prompt_eval_count'),
    cacheRead,
    output: count(usage, 'eval_count'),
  }
}
