// The usage of Chat Completions, Responses and Messages, with the spellings that hosts, Codex and LangChain add to them.
import Big from 'big.js'
import { isObject, type JsonObject } from '../../json/values.ts'
import { type MediaCounts, MODALITIES, type ReportedCounts, type Served } from '../../prompt/counts.ts'
import { count, detail, largest, nameIn, objectsIn, sum } from './fields.ts'

const INPUT_DETAILS = ['prompt_tokens_details', 'input_tokens_details', 'input_token_details', 'prompt_token_details']
const OUTPUT_DETAILS = ['completion_tokens_details', 'output_tokens_details', 'output_token_details']
const LIFETIME_KEY = /^(?:ephemeral|ttl)_(\d+[smh])_(?:input_)?tokens$/
/** xAI states its cost in ticks. */
const DOLLARS_PER_TICK = '1e-10'

export const COMMON_KEYS: readonly string[] = [
  ...['prompt_tokens', 'completion_tokens', 'input_tokens', 'output_tokens', 'total_tokens', 'reasoning_tokens'],
  ...['cache_read_input_tokens', 'cache_creation_input_tokens', 'cache_creation', 'prompt_cache_hit_tokens'],
  ...INPUT_DETAILS,
  ...OUTPUT_DETAILS,
]

export function readCommon(usage: JsonObject, inner = false): ReportedCounts {
  const inputKey = INPUT_DETAILS.find((key) => usage[key] != null) ?? 'input_tokens_details'
  const outputKey = OUTPUT_DETAILS.find((key) => usage[key] != null) ?? 'output_tokens_details'
  const details = usage[inputKey] as JsonObject | null | undefined

  const messagesRead = count(usage, 'cache_read_input_tokens')
  const cacheRead = largest(
    detail(usage, inputKey, 'cached_tokens'),
    detail(usage, inputKey, 'cache_read'), // LangChain
    messagesRead,
    count(usage, 'prompt_cache_hit_tokens'), // DeepSeek
    count(usage, 'cached_tokens'), // Moonshot, Together
    count(usage, 'num_cached_tokens'), // Mistral
    count(usage, 'cached_prompt_text_tokens'), // xAI
    count(usage, 'cached_input_tokens'), // Codex
    count(usage, 'cache_read_tokens'), // Pydantic AI
  )
  const cacheWriteByTtl =
    lifetimes(usage.cache_creation, 'cache_creation.') ??
    lifetimes(details?.cache_write_tokens_details, `${inputKey}.cache_write_tokens_details.`) ??
    lifetimes(details?.cache_creation_token_details, `${inputKey}.cache_creation_token_details.`) ?? // LiteLLM
    lifetimes(details, `${inputKey}.`)
  const messagesWrite = count(usage, 'cache_creation_input_tokens')
  const cacheWrite =
    largest(
      detail(usage, inputKey, 'cache_write_tokens'),
      detail(usage, inputKey, 'created_cache_tokens'), // vLLM
      detail(usage, inputKey, 'cache_creation_tokens'), // LiteLLM
      detail(usage, inputKey, 'cache_creation_input_tokens'), // Alibaba
      typeof details?.cache_creation === 'number' ? detail(usage, inputKey, 'cache_creation') : null, // LangChain
      messagesWrite,
      count(usage, 'cache_write_input_tokens'), // Codex
      count(usage, 'cache_write_tokens'), // Pydantic AI
    ) ??
    (cacheWriteByTtl && sum(...Object.values(cacheWriteByTtl)))

  let reasoning = largest(
    detail(usage, outputKey, 'reasoning_tokens'),
    detail(usage, outputKey, 'thinking_tokens'),
    detail(usage, outputKey, 'reasoning'), // LangChain
    count(usage, 'reasoning_tokens'),
    count(usage, 'reasoning_output_tokens'), // Codex
  )
  let output = count(usage, 'completion_tokens') ?? count(usage, 'output_tokens')
  const prompt = count(usage, 'prompt_tokens')
  let input = prompt ?? count(usage, 'input_tokens')
  if (input !== null) {
    const cached = (cacheRead ?? 0) + (cacheWrite ?? 0)
    const total = Number.isSafeInteger(usage.total_tokens) ? (usage.total_tokens as number) : 0
    const surplus = output === null ? 0 : total - input - output
    const asMessages = (messagesRead ?? messagesWrite ?? usage.cache_creation) != null
    // Messages leaves the cache counts out of its input, and so do some hosts that put those counts in another shape.
    if (asMessages && ((prompt === null && details == null) || cached > input || surplus === cached)) input += cached
    else if (surplus > 0 && (surplus === reasoning || (prompt !== null && !reasoning))) {
      // Reasoning that is counted beside the output, as by xAI, or only in the total, as by Gemini.
      output = (output as number) + surplus
      reasoning = surplus
    }
  }
  const served = servedIn(usage, mediaIn(usage, inputKey, outputKey), inner)
  return { input, cacheRead, cacheWrite, cacheWriteByTtl, output, reasoning, served }
}

function servedIn(usage: JsonObject, media: MediaCounts | undefined, inner: boolean): Served {
  const iterations = inner ? [] : objectsIn(usage.iterations).map((iteration) => readCommon(iteration, true))
  return {
    model: inner ? nameIn(usage.model) : undefined,
    tier: nameIn(usage.service_tier),
    speed: nameIn(usage.speed),
    region: nameIn(usage.inference_geo),
    statedCost: statedCost(usage),
    cacheUnknown: usage.cache_counts === 'unknown',
    media,
    webSearches: detail(usage, 'server_tool_use', 'web_search_requests') ?? count(usage, 'num_search_queries') ?? 0,
    iterations: iterations.length > 0 ? iterations : undefined,
  }
}

function mediaIn(usage: JsonObject, inputKey: string, outputKey: string): MediaCounts | undefined {
  const details = usage[inputKey]
  if (details == null && usage[outputKey] == null) return undefined
  let media: MediaCounts | undefined
  for (const kind of MODALITIES) {
    const key = `${kind}_tokens`
    const [input, output] = [detail(usage, inputKey, key) ?? 0, detail(usage, outputKey, key) ?? 0]
    if (input + output === 0) continue
    const cacheRead = (isObject(details) && detail(details, 'cached_tokens_details', key)) || 0
    media = { ...media, [kind]: { input, cacheRead, output } }
  }
  return media
}

function statedCost(usage: JsonObject): string | undefined {
  const { cost, cost_details: details, cost_in_usd_ticks: ticks } = usage
  const stated = dollars(isObject(cost) ? cost.total_cost : cost) ?? dollars(ticks)?.times(DOLLARS_PER_TICK)
  if (usage.is_byok !== true) return stated?.toFixed()
  // With the caller's own key, OpenRouter's cost is only its fee.
  return dollars(isObject(details) && details.upstream_inference_cost)
    ?.plus(stated ?? 0)
    .toFixed()
}

/** Rounded past any real price, to drop the noise of a sum of floats. */
function dollars(value: unknown): Big | undefined {
  return typeof value === 'number' && value >= 0 && Number.isFinite(value) ? new Big(value).round(12) : undefined
}

function lifetimes(split: unknown, prefix: string): Record<string, number> | null {
  if (!isObject(split)) return null
  let byTtl: Record<string, number> | null = null
  for (const key in split) {
    const ttl = LIFETIME_KEY.exec(key)?.[1]
    const tokens = ttl ? count(split, key, prefix) : null
    if (!ttl || tokens === null) continue
    byTtl ??= {}
    byTtl[ttl] = tokens
  }
  return byTtl
}
