// The usage of Chat Completions, Responses and Messages, with the spellings that hosts, Codex and LangChain add to them.
import Big from 'big.js'
import { isObject, type JsonObject } from '../../json/values.ts'
import { type MediaCounts, MODALITIES, type ReportedCounts, type Served } from '../../prompt/counts.ts'
import { count, countIn, detail, groupIn, largest, nameIn, objectsIn, sum } from './fields.ts'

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

/** Each key is spelled out: a look-up by a key that varies is ten times as slow, and a log has millions of calls. */
export function readCommon(usage: JsonObject, inner = false): ReportedCounts {
  const inputs = inputDetailsOf(usage)
  const outputs = outputDetailsOf(usage)
  const messagesRead = countIn(usage.cache_read_input_tokens, 'cache_read_input_tokens')
  const cacheRead = largest(
    inputs ? inputs.cacheRead : null,
    messagesRead,
    countIn(usage.prompt_cache_hit_tokens, 'prompt_cache_hit_tokens'), // DeepSeek
    countIn(usage.cached_tokens, 'cached_tokens'), // Moonshot, Together
    countIn(usage.num_cached_tokens, 'num_cached_tokens'), // Mistral
    countIn(usage.cached_prompt_text_tokens, 'cached_prompt_text_tokens'), // xAI
    countIn(usage.cached_input_tokens, 'cached_input_tokens'), // Codex
    countIn(usage.cache_read_tokens, 'cache_read_tokens'), // Pydantic AI
  )
  const cacheWriteByTtl = lifetimes(usage.cache_creation, 'cache_creation.') ?? inputs?.cacheWriteByTtl ?? null
  const messagesWrite = countIn(usage.cache_creation_input_tokens, 'cache_creation_input_tokens')
  const cacheWrite =
    largest(
      inputs ? inputs.cacheWrite : null,
      messagesWrite,
      countIn(usage.cache_write_input_tokens, 'cache_write_input_tokens'), // Codex
      countIn(usage.cache_write_tokens, 'cache_write_tokens'), // Pydantic AI
    ) ??
    (cacheWriteByTtl && sum(...Object.values(cacheWriteByTtl)))

  let reasoning = largest(
    outputs ? outputs.reasoning : null,
    countIn(usage.reasoning_tokens, 'reasoning_tokens'),
    countIn(usage.reasoning_output_tokens, 'reasoning_output_tokens'), // Codex
  )
  let output = countIn(usage.completion_tokens, 'completion_tokens') ?? countIn(usage.output_tokens, 'output_tokens')
  const prompt = countIn(usage.prompt_tokens, 'prompt_tokens')
  let input = prompt ?? countIn(usage.input_tokens, 'input_tokens')
  if (input !== null) {
    const cached = (cacheRead ?? 0) + (cacheWrite ?? 0)
    const total = Number.isSafeInteger(Number(usage.total_tokens)) ? Number(usage.total_tokens) : 0
    const surplus = output === null ? 0 : total - input - output
    const asMessages = (messagesRead ?? messagesWrite ?? usage.cache_creation) != null
    // Messages leaves the cache counts out of its input, and so do some hosts that put those counts in another shape.
    if (asMessages && ((prompt === null && !inputs) || cached > input || surplus === cached)) input += cached
    else if (surplus > 0 && (surplus === reasoning || (prompt !== null && !reasoning))) {
      // Reasoning that is counted beside the output, as by xAI, or only in the total, as by Gemini.
      output = (output as number) + surplus
      reasoning = surplus
    }
  }
  const served = servedIn(usage, mediaIn(inputs, outputs), inner)
  const counts = { input, cacheRead, cacheWrite, cacheWriteByTtl, output, reasoning, served }
  if (served.iterations?.length === 1 && repeats(served.iterations[0] as ReportedCounts, counts))
    served.iterations = undefined
  return counts
}

/** Most calls have one iteration, which says nothing that the whole does not. */
function repeats(only: Readonly<ReportedCounts>, whole: Readonly<ReportedCounts>): boolean {
  const { input, cacheRead, cacheWrite, output, cacheWriteByTtl: split, served } = only
  if (input !== whole.input || cacheRead !== whole.cacheRead || cacheWrite !== whole.cacheWrite) return false
  if (output !== whole.output || served?.model !== undefined || (served?.media ?? whole.served?.media)) return false
  for (const ttl in split) if (split[ttl] !== whole.cacheWriteByTtl?.[ttl]) return false
  return true
}

/** One of the objects of details, and where it stands. */
interface Details {
  readonly values: JsonObject
  readonly prefix: string
}

function detailsIn(usage: JsonObject, found: unknown, keys: readonly string[]): Details {
  let key = keys[0] as string
  for (let next = 1; usage[key] == null; next++) key = keys[next] as string
  return { values: groupIn(found, key) as JsonObject, prefix: `${key}.` }
}

function inputDetailsOf(
  usage: JsonObject,
): (Details & Pick<ReportedCounts, 'cacheRead' | 'cacheWrite' | 'cacheWriteByTtl'>) | undefined {
  const found =
    usage.prompt_tokens_details ?? usage.input_tokens_details ?? usage.input_token_details ?? usage.prompt_token_details
  if (found == null) return undefined
  const { values, prefix } = detailsIn(usage, found, INPUT_DETAILS)
  const cacheRead = largest(
    countIn(values.cached_tokens, 'cached_tokens', prefix),
    countIn(values.cache_read, 'cache_read', prefix), // LangChain
  )
  const cacheWrite = largest(
    countIn(values.cache_write_tokens, 'cache_write_tokens', prefix),
    countIn(values.created_cache_tokens, 'created_cache_tokens', prefix), // vLLM
    countIn(values.cache_creation_tokens, 'cache_creation_tokens', prefix), // LiteLLM
    countIn(values.cache_creation_input_tokens, 'cache_creation_input_tokens', prefix), // Alibaba
    isObject(values.cache_creation) ? null : countIn(values.cache_creation, 'cache_creation', prefix), // LangChain
  )
  const cacheWriteByTtl =
    lifetimes(values.cache_write_tokens_details, prefix, 'cache_write_tokens_details.') ??
    lifetimes(values.cache_creation_token_details, prefix, 'cache_creation_token_details.') ?? // LiteLLM
    lifetimes(values, prefix)
  return { values, prefix, cacheRead, cacheWrite, cacheWriteByTtl }
}

function outputDetailsOf(usage: JsonObject): (Details & Pick<ReportedCounts, 'reasoning'>) | undefined {
  const found = usage.completion_tokens_details ?? usage.output_tokens_details ?? usage.output_token_details
  if (found == null) return undefined
  const { values, prefix } = detailsIn(usage, found, OUTPUT_DETAILS)
  const reasoning = largest(
    countIn(values.reasoning_tokens, 'reasoning_tokens', prefix),
    countIn(values.thinking_tokens, 'thinking_tokens', prefix),
    countIn(values.reasoning, 'reasoning', prefix), // LangChain
  )
  return { values, prefix, reasoning }
}

function servedIn(usage: JsonObject, media: MediaCounts | undefined, inner: boolean): Served {
  const iterations =
    inner || !usage.iterations ? undefined : objectsIn(usage.iterations).map((one) => readCommon(one, true))
  const searches = groupIn(usage.server_tool_use, 'server_tool_use')?.web_search_requests
  return {
    model: inner ? nameIn(usage.model) : undefined,
    tier: nameIn(usage.service_tier),
    speed: nameIn(usage.speed),
    region: nameIn(usage.inference_geo),
    statedCost: statedCost(usage),
    cacheUnknown: usage.cache_counts === 'unknown',
    media,
    webSearches:
      countIn(searches, 'server_tool_use.web_search_requests') ??
      countIn(usage.num_search_queries, 'num_search_queries') ??
      0,
    iterations: iterations?.length ? iterations : undefined,
    host: undefined,
  }
}

function mediaIn(inputs: Details | undefined, outputs: Details | undefined): MediaCounts | undefined {
  if (!hasMedia(inputs) && !hasMedia(outputs)) return undefined
  let media: MediaCounts | undefined
  for (const kind of MODALITIES) {
    const key = `${kind}_tokens`
    const [input = 0, output = 0] = [inputs, outputs].map((one) => (one && count(one.values, key, one.prefix)) ?? 0)
    if (input + output === 0) continue
    const cacheRead = (inputs && detail(inputs.values, 'cached_tokens_details', key)) ?? 0
    media = { ...media, [kind]: { input, cacheRead, output } }
  }
  return media
}

function hasMedia(details: Details | undefined): boolean {
  return Boolean(details && (details.values.audio_tokens || details.values.image_tokens || details.values.video_tokens))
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

/** The pattern is slow, so it is tried last. */
function lifetimeOf(key: string): string | undefined {
  if (key === 'ephemeral_5m_input_tokens') return '5m'
  if (key === 'ephemeral_1h_input_tokens') return '1h'
  return key[0] === 'e' || key[0] === 't' ? LIFETIME_KEY.exec(key)?.[1] : undefined
}

function lifetimes(split: unknown, prefix: string, inner = ''): Record<string, number> | null {
  if (!isObject(split)) return null
  let byTtl: Record<string, number> | null = null
  for (const key in split) {
    const ttl = lifetimeOf(key)
    const tokens = ttl ? countIn(split[key], key, prefix + inner) : null
    if (!ttl || tokens === null) continue
    byTtl ??= {}
    byTtl[ttl] = tokens
  }
  return byTtl
}
