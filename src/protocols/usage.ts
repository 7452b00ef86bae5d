import { CachemeterError } from '../errors.ts'
import type { Endpoint } from '../prompt/conversation.ts'
import type { ReportedCounts, TokenCounts } from '../prompt/counts.ts'
import { isObject, type JsonObject } from '../prompt/json.ts'
import { type ChatUsage, chatUsage } from './chat/usage.ts'
import { type MessagesUsage, messagesUsage } from './messages/usage.ts'
import { type ResponsesUsage, responsesUsage } from './responses/usage.ts'

export interface UsageByEndpoint {
  chat: ChatUsage
  responses: ResponsesUsage
  messages: MessagesUsage
}

/** Usage in an endpoint's own shape. */
export type Usage<E extends Endpoint = Endpoint> = UsageByEndpoint[E]

const WRITERS: { [E in Endpoint]: (tokens: TokenCounts) => Usage<E> } = {
  chat: chatUsage,
  responses: responsesUsage,
  messages: messagesUsage,
}

export function writeUsage<E extends Endpoint>(endpoint: E, tokens: TokenCounts): Usage<E> {
  return WRITERS[endpoint](tokens)
}

export const NOTHING_REPORTED: Readonly<ReportedCounts> = {
  input: null,
  cacheRead: null,
  cacheWrite: null,
  cacheWriteByTtl: null,
  output: null,
  reasoning: null,
}

/** Far above any real count, and low enough that sums of counts stay exact. */
const MAX_COUNT = 2 ** 48
const LIFETIME_KEY = /^(?:ephemeral|ttl)_(\d+[smh])_(?:input_)?tokens$/

/** Reads an engine's usage in any of the three shapes, with the spellings that engines add to them. */
export function readUsage(usage: unknown): Readonly<ReportedCounts> {
  if (usage == null) return NOTHING_REPORTED
  if (!isObject(usage)) throw invalidUsage('usage', 'must be an object')
  const inputKey = usage.prompt_tokens_details != null ? 'prompt_tokens_details' : 'input_tokens_details'
  const outputKey = usage.completion_tokens_details != null ? 'completion_tokens_details' : 'output_tokens_details'

  const messagesRead = count(usage, 'cache_read_input_tokens')
  const cacheRead = detail(usage, inputKey, 'cached_tokens') ?? messagesRead ?? count(usage, 'prompt_cache_hit_tokens')
  const cacheWriteByTtl =
    lifetimes(usage.cache_creation, 'cache_creation.') ??
    lifetimes(
      (usage[inputKey] as JsonObject | null)?.cache_write_tokens_details,
      `${inputKey}.cache_write_tokens_details.`,
    )
  const cacheWrite =
    detail(usage, inputKey, 'cache_write_tokens') ??
    detail(usage, inputKey, 'created_cache_tokens') ??
    count(usage, 'cache_creation_input_tokens') ??
    (cacheWriteByTtl && Object.values(cacheWriteByTtl).reduce((sum, tokens) => sum + tokens))

  let input = count(usage, 'prompt_tokens')
  if (input === null) {
    input = count(usage, 'input_tokens')
    // Messages alone leaves the cache counts out of its input count.
    if (input !== null && usage[inputKey] == null) input += (messagesRead ?? 0) + (cacheWrite ?? 0)
  }

  const reasoning =
    detail(usage, outputKey, 'reasoning_tokens') ??
    detail(usage, outputKey, 'thinking_tokens') ??
    count(usage, 'reasoning_tokens')
  let output = count(usage, 'completion_tokens') ?? count(usage, 'output_tokens')
  // Some providers count reasoning beside the output, which their total gives away.
  if (input !== null && output !== null && reasoning && usage.total_tokens === input + output + reasoning) {
    output += reasoning
  }
  return { input, cacheRead, cacheWrite, cacheWriteByTtl, output, reasoning }
}

function count(owner: JsonObject, key: string, prefix = ''): number | null {
  const value = owner[key]
  if (value == null) return null
  if (typeof value !== 'number' || !Number.isInteger(value) || value < 0 || value > MAX_COUNT) {
    throw invalidUsage(`usage.${prefix}${key}`, 'must be a whole number of tokens, zero or more')
  }
  return value
}

function detail(usage: JsonObject, group: string, key: string): number | null {
  const details = usage[group]
  if (details == null) return null
  if (!isObject(details)) throw invalidUsage(`usage.${group}`, 'must be an object')
  return count(details, key, `${group}.`)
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

function invalidUsage(param: string, problem: string): CachemeterError {
  return new CachemeterError('invalid_usage', `${param} ${problem}`, { param })
}
