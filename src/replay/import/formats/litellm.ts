import { isObject, type JsonObject } from '../../../json/values.ts'
import { type Format, type ImportedCall, objectIn, parsed } from './format.ts'

/** Its standard logging payload, and the rows of its spend log. */
export const litellm: Format = {
  title: 'LiteLLM logs',
  matches: (record) =>
    isRow(record) || (Array.isArray(record.data) && isObject(record.data[0]) && isRow(record.data[0])),
  open: () => ({
    read: (record) => (isRow(record) ? [record] : (record.data as unknown[]).filter(isObject)).flatMap(callsOf),
  }),
}

const OTHER_WORK = /embedding|image|speech|transcription|moderation|rerank|mcp|file|batch|ocr|search|video|get_|delete_/
const isRow = (record: JsonObject): boolean =>
  'call_type' in record && ('startTime' in record || 'prompt_tokens' in record)

function callsOf(row: JsonObject): ImportedCall[] {
  // What LiteLLM answers from its own cache never reaches the provider.
  const ownHit = String(row.cache_hit).toLowerCase() === 'true'
  if (ownHit || OTHER_WORK.test(String(row.call_type)) || (row.status === 'failure' && !row.prompt_tokens)) return []
  if (row.status === 'failure' && !row.completion_tokens) return []
  const [response, metadata] = [objectIn(row.response), objectIn(row.metadata)]
  const counts = { prompt_tokens: row.prompt_tokens, completion_tokens: row.completion_tokens }
  const usage = [response.usage, metadata.usage_object].find((one) => isObject(one) && Object.keys(one).length > 0)
  // A reply through the proxy may bear the name of its model group, and the row has the deployment's.
  const served = response.model === row.model_group ? undefined : response.model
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
