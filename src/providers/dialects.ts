// Requests in a provider's own form, as far as they can be read as one of the three endpoints'.
import { RequestBody } from '../json/body.ts'
import { isObject, type JsonObject } from '../json/values.ts'
import type { Endpoint } from '../prompt/conversation.ts'
import { objectsIn } from '../protocols/usage/fields.ts'

const CONVERSE_KEYS = ['inferenceConfig', 'toolConfig', 'additionalModelRequestFields']
const CONVERSE_BLOCKS = ['text', 'image', 'document', 'video', 'toolUse', 'toolResult', 'cachePoint', 'guardContent']

/** Undefined for Gemini's requests and bare prompts, which are billed from their usage alone. `endpoint` is set where the body was converted. */
export function knownPrompt(body: RequestBody): { body: RequestBody; endpoint?: Endpoint } | undefined {
  const { value } = body
  if ((value.contents != null || typeof value.prompt === 'string') && value.messages == null && value.input == null)
    return undefined
  return isConverse(value) ? { body: RequestBody.from(fromConverse(value)), endpoint: 'messages' } : { body }
}

function isConverse(request: JsonObject): boolean {
  if (!Array.isArray(request.messages)) return false
  const block: unknown = request.messages[0]?.content?.[0]
  if (!isObject(block) || 'type' in block) return false
  return CONVERSE_BLOCKS.some((key) => key in block) || CONVERSE_KEYS.some((key) => key in request)
}

/** Bedrock's Converse as Messages. */
function fromConverse({
  model,
  system,
  messages,
  toolConfig,
  additionalModelRequestFields: more,
}: JsonObject): JsonObject {
  const { tools, toolChoice } = isObject(toolConfig) ? toolConfig : ({} as JsonObject)
  const [type, choice] = Object.entries(isObject(toolChoice) ? toolChoice : {})[0] ?? []
  return {
    ...(isObject(more) && more),
    model,
    ...(tools != null && { tools: marked(tools, toolOf) }),
    ...(type && { tool_choice: { type, ...(isObject(choice) && choice) } }),
    system: marked(system, blockOf),
    messages: objectsIn(messages).map(({ role, content }) => ({ role, content: marked(content, blockOf) })),
  }
}

/** A `cachePoint` is a block of its own, which marks the one before it. */
function marked(list: unknown, convert: (item: JsonObject) => JsonObject): JsonObject[] {
  const items: JsonObject[] = []
  for (const item of objectsIn(list)) {
    const last = items.at(-1)
    const { cachePoint: point } = item
    if (!isObject(point)) items.push(convert(item))
    else if (last) last.cache_control = { type: 'ephemeral', ...(point.ttl != null && { ttl: point.ttl }) }
  }
  return items
}

function toolOf(tool: JsonObject): JsonObject {
  const { name, description, inputSchema } = (tool.toolSpec ?? tool.systemTool ?? {}) as JsonObject
  return {
    name,
    ...(description != null && { description }),
    input_schema: (isObject(inputSchema) && inputSchema.json) || {},
  }
}

function blockOf(block: JsonObject): JsonObject {
  const { text, toolUse, toolResult, reasoningContent, image, document } = block
  if (typeof text === 'string') return { type: 'text', text }
  if (isObject(toolUse)) return { type: 'tool_use', id: toolUse.toolUseId, name: toolUse.name, input: toolUse.input }
  if (isObject(toolResult)) {
    return { type: 'tool_result', tool_use_id: toolResult.toolUseId, content: marked(toolResult.content, blockOf) }
  }
  if (isObject(reasoningContent) && isObject(reasoningContent.reasoningText)) {
    const { text: thinking, signature = '' } = reasoningContent.reasoningText
    return { type: 'thinking', thinking, signature }
  }
  const media = image ?? document
  if (!isObject(media)) return { type: 'text', text: JSON.stringify(block.json ?? block) }
  const { bytes } = (media.source ?? {}) as JsonObject
  const data = typeof bytes === 'string' ? bytes : Buffer.from(JSON.stringify(media)).toString('base64')
  const source = { type: 'base64', media_type: image ? `image/${media.format}` : 'application/pdf', data }
  return { type: image ? 'image' : 'document', source }
}
