import { invalid } from '../json/path.ts'
import { isObject, type JsonObject } from '../json/values.ts'
import { ENDPOINTS, type Endpoint } from '../prompt/conversation.ts'

const ROUTE = /(?:^|\/)(chat\/completions|responses|messages)\/?(?:\?.*)?$/
const RESPONSES_KEYS = ['input', 'instructions', 'previous_response_id', 'conversation']
const MESSAGES_KEYS = ['system', 'anthropic_version', 'stop_sequences', 'mcp_servers', 'output_config']
const CHAT_KEYS = ['functions', 'max_completion_tokens', 'response_format', 'reasoning_effort', 'stream_options']
const CHAT_BLOCKS = new Set(['image_url', 'audio_url', 'input_audio', 'file', 'refusal'])

/** Reads an endpoint's name, or a path or URL that ends in its route. `param` names the field in an error. */
export function endpointNamed(name: unknown, param: string): Endpoint {
  const route = typeof name === 'string' ? ROUTE.exec(name)?.[1] : undefined
  const endpoint = ENDPOINTS.find((known) => known === (route ?? name) || route?.startsWith(`${known}/`))
  if (!endpoint) throw invalid([param], `must be one of ${ENDPOINTS.join(', ')}, or the path of one`)
  return endpoint
}

/** The endpoint that a body was written for. A body that suits two endpoints gives the same prompt on either. */
export function inferEndpoint(body: JsonObject): Endpoint {
  const has = (key: string): boolean => body[key] != null
  if (!has('messages')) return RESPONSES_KEYS.some(has) ? 'responses' : 'chat'
  const byShape = firstOf(body.tools, byTool) ?? firstOf(body.messages, byMessage)
  if (byShape) return byShape
  if (MESSAGES_KEYS.some(has)) return 'messages'
  const opening: unknown = Array.isArray(body.messages) && body.messages[0]?.role
  if (opening === 'system' || opening === 'developer' || CHAT_KEYS.some(has)) return 'chat'
  return String(body.model).includes('claude') ? 'messages' : 'chat'
}

function firstOf(list: unknown, tell: (item: JsonObject) => Endpoint | undefined): Endpoint | undefined {
  if (!Array.isArray(list)) return undefined
  for (const item of list) {
    const endpoint = isObject(item) && tell(item)
    if (endpoint) return endpoint
  }
  return undefined
}

function byTool(tool: JsonObject): Endpoint | undefined {
  if (tool.function ?? tool.custom) return 'chat'
  return (tool.input_schema ?? tool.name) ? 'messages' : undefined
}

function byMessage(message: JsonObject): Endpoint | undefined {
  const { role, tool_calls, function_call, reasoning_content, reasoning, content } = message
  if (role === 'tool' || role === 'function' || tool_calls || function_call || reasoning_content || reasoning) {
    return 'chat'
  }
  return firstOf(content, byBlock)
}

/** Some servers take `thinking` blocks on Chat Completions too, so those say nothing. */
function byBlock({ type }: JsonObject): Endpoint | undefined {
  if (type === 'text' || type === 'thinking') return undefined
  if (CHAT_BLOCKS.has(type as string)) return 'chat'
  return /^(?:image|document|redacted_thinking|search_result|compaction)$|tool_(?:use|result)$/.test(String(type))
    ? 'messages'
    : undefined
}
