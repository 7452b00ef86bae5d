import { isObject, type JsonObject } from '../../../json/values.ts'
import { isSameModel } from '../../../providers/prices/names.ts'
import type { ImportContext } from '../context.ts'
import { type Format, type ImportedCall, objectIn, parsed, skipped } from './format.ts'

/** Its standard logging payload, and the rows of its spend log. */
export const litellm: Format = {
  title: 'LiteLLM logs',
  matches: (record) =>
    isRow(record) || (Array.isArray(record.data) && isObject(record.data[0]) && isRow(record.data[0])),
  open: (context) => ({
    read: (record) =>
      (isRow(record) ? [record] : (record.data as unknown[]).filter(isObject)).flatMap((row) => callsOf(row, context)),
  }),
}

const OTHER_WORK = /embedding|image|speech|transcription|moderation|rerank|mcp|file|batch|ocr|search|video|get_|delete_/
const isRow = (record: JsonObject): boolean =>
  'call_type' in record && ('startTime' in record || 'prompt_tokens' in record)

function callsOf(row: JsonObject, context: ImportContext): ImportedCall[] {
  // What LiteLLM answers from its own cache never reaches the provider.
  if (String(row.cache_hit).toLowerCase() === 'true') return skipped(context, 'logger_cache')
  if (OTHER_WORK.test(String(row.call_type))) return skipped(context, 'other_work')
  if (row.status === 'failure' && !(Number(row.prompt_tokens) && Number(row.completion_tokens)))
    return skipped(context, 'failed')
  const [response, metadata] = [objectIn(row.response), objectIn(row.metadata)]
  const counts = { prompt_tokens: row.prompt_tokens, completion_tokens: row.completion_tokens }
  const usage = [response.usage, metadata.usage_object].find((one) => isObject(one) && Object.keys(one).length > 0)
  // A reply through the proxy may bear the name of its model group, and the row has the deployment's.
  const replied = response.model === row.model_group ? undefined : response.model
  // An Azure deployment may have any name. LiteLLM notes which model it was told that this is.
  const mapped = objectIn(row.model_map_information ?? metadata.model_map_information).model_map_key
  const isOwnName = (name: unknown): boolean => name == null || isSameModel(String(name), String(row.model))
  const served = isOwnName(replied) && mapped && !isOwnName(mapped) ? mapped : replied
  return [
    {
      time: row.startTime,
      replyTime: row.completionStartTime,
      model: row.model,
      request: requestOf(row),
      rebuilt: true,
      usage: usage ?? { ...objectIn(metadata.additional_usage_values), ...counts },
      response: { model: served, service_tier: response.service_tier, host: hostOf(row.custom_llm_provider) },
      id: `${row.id ?? row.request_id} ${row.startTime}`,
      cost: row.response_cost ?? row.spend,
      project: metadata.user_api_key_team_alias ?? metadata.user_api_key_team_id ?? row.team_id,
      session: row.session_id,
    },
  ]
}

function requestOf(row: JsonObject): JsonObject | undefined {
  const sent = objectIn(row.proxy_server_request)
  const body = isObject(sent.body) ? sent.body : sent
  if ((body.messages ?? body.input) != null) return body
  const messages = parsed(row.messages)
  if (!Array.isArray(messages)) return undefined
  return {
    ...objectIn(row.model_parameters),
    [String(row.call_type).includes('responses') ? 'input' : 'messages']: messages,
  }
}

function hostOf(provider: unknown): unknown {
  return String(provider).startsWith('bedrock') ? 'aws' : provider
}
