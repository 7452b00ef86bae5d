// A span's prompt as a Chat Completions request, from any of the ways in which the GenAI conventions have held it.
import { isObject, type JsonObject } from '../../../json/values.ts'
import { objectsIn } from '../../../protocols/usage/fields.ts'
import { objectIn, parsed } from './format.ts'

interface SpanEvent {
  name: unknown
  attributes: JsonObject
}

const MESSAGE_EVENT = /^gen_ai\.(system|user|assistant|tool)\.message$/

export function requestOf(own: JsonObject, events: readonly SpanEvent[]): JsonObject | undefined {
  const attributes: JsonObject = Object.assign({}, ...events.map((event) => event.attributes), own)
  const messages = [
    () => fromParts(attributes),
    () => numbered(attributes, 'gen_ai.prompt.').map(fromNumbered),
    () => objectsIn(parsed(attributes['gen_ai.prompt'])),
    () => events.flatMap(fromEvent),
    () => numbered(attributes, 'llm.input_messages.').map(fromOpenInference),
  ].reduce<JsonObject[]>((found, read) => (found.length > 0 ? found : read()), [])
  // Spans are often kept without their content.
  if (!messages.some(({ content }) => content != null)) return undefined
  const schemas = numbered(attributes, 'llm.tools.').map((tool) => objectIn(tool['tool.json_schema']))
  const defined = schemas.length > 0 ? schemas : objectsIn(parsed(attributes['gen_ai.tool.definitions']))
  const tools = (defined.length > 0 ? defined : numbered(attributes, 'llm.request.functions.')).map(toolOf)
  return { ...(tools.length > 0 && { tools }), messages }
}

/** The objects that keys such as `gen_ai.prompt.0.role` spell out, in order. */
function numbered(attributes: JsonObject, prefix: string): JsonObject[] {
  const items = new Map<number, JsonObject>()
  for (const key in attributes) {
    const [, index, field] = (key.startsWith(prefix) && /^(\d+)\.(.+)/.exec(key.slice(prefix.length))) || []
    if (field) items.set(Number(index), { ...items.get(Number(index)), [field]: attributes[key] })
  }
  return [...items].sort(([a], [b]) => a - b).map(([, item]) => item)
}

function fromNumbered(fields: JsonObject): JsonObject {
  const calls = numbered(fields, 'tool_calls.').map(callOf)
  // A list of blocks is kept as its JSON.
  const blocks = parsed(fields.content)
  const isBlocks = fields.role !== 'tool' && Array.isArray(blocks) && typeof blocks[0]?.type === 'string'
  const { role, tool_call_id } = fields
  return {
    role,
    content: isBlocks ? blocks : fields.content,
    tool_call_id,
    ...(calls.length > 0 && { tool_calls: calls }),
  }
}

function fromOpenInference(fields: JsonObject): JsonObject {
  const blocks = numbered(fields, 'message.contents.').map((block) => {
    const text = block['message_content.text']
    return blockOf(text == null ? { uri: block['message_content.image.image.url'] } : { type: 'text', text })
  })
  const calls = numbered(fields, 'message.tool_calls.').map((call) =>
    callOf({
      id: call['tool_call.id'],
      name: call['tool_call.function.name'],
      arguments: call['tool_call.function.arguments'],
    }),
  )
  return {
    role: fields['message.role'],
    content: blocks.length > 0 ? blocks : fields['message.content'],
    tool_call_id: fields['message.tool_call_id'],
    ...(calls.length > 0 && { tool_calls: calls }),
  }
}

function fromEvent({ name, attributes }: SpanEvent): JsonObject[] {
  const role = MESSAGE_EVENT.exec(String(name))?.[1]
  const { content, tool_calls, id } = { ...attributes, ...objectIn(attributes['gen_ai.event.content']) }
  return role ? [{ role, content, tool_calls: parsed(tool_calls), tool_call_id: id }] : []
}

function fromParts(attributes: JsonObject): JsonObject[] {
  const sent = objectsIn(parsed(attributes['gen_ai.input.messages']))
  const instructions = parsed(attributes['gen_ai.system_instructions'])
  if (sent.length === 0) return []
  const parts = typeof instructions === 'string' ? [{ type: 'text', content: instructions }] : instructions
  return [{ role: 'system', parts }, ...sent].flatMap((message: JsonObject) => {
    if (!('parts' in message)) return [message]
    const ofType = (type: RegExp): JsonObject[] =>
      objectsIn(message.parts).filter((part) => type.test(String(part.type)))
    const results = ofType(/^tool_call_response$/).map(({ id, response, result }) => {
      return { role: 'tool', tool_call_id: id, content: textOf(response ?? result) }
    })
    const calls = ofType(/^tool_call$/).map(callOf)
    const content = ofType(/^(?!tool_call$|tool_call_response$|reasoning$|thinking$)/).map(blockOf)
    if (calls.length + content.length === 0) return results
    return [...results, { role: message.role, content, ...(calls.length > 0 && { tool_calls: calls }) }]
  })
}

function blockOf(part: JsonObject): JsonObject {
  if (part.type === 'text') return { type: 'text', text: part.content ?? part.text, cache_control: part.cache_control }
  return { type: 'image_url', image_url: { url: textOf(part.uri ?? part.content ?? part) } }
}

function callOf({ id, name, arguments: given }: JsonObject): JsonObject {
  return { id, type: 'function', function: { name, arguments: textOf(given ?? {}) } }
}

function toolOf(tool: JsonObject): JsonObject {
  if (isObject(tool.function)) return tool
  const { name, description, parameters = tool.input_schema } = tool
  return { type: 'function', function: { name, description, parameters: parsed(parameters) } }
}

function textOf(value: unknown): string {
  return typeof value === 'string' ? value : JSON.stringify(value ?? '')
}
