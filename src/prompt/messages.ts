import { functionTools } from '../protocols/engine-fields.ts'
import {
  type Conversation,
  isMedia,
  type MediaPart,
  type OtherPart,
  type Part,
  type Role,
  type ToolCallPart,
  type ToolPart,
} from './conversation.ts'
import { canonicalJson, isObject, type JsonObject, jsonObject, stringify } from './json.ts'
import type { Path } from './path.ts'

/** One Chat Completions message, before it is written for an engine or for a template. */
export interface EngineMessage {
  readonly role: Role
  /** The first part that went into it. */
  readonly first: Part
  readonly content: (string | MediaPart | OtherPart)[]
  readonly reasoning: string[]
  readonly calls: ToolCallPart[]
}

/**
 * How a system message after the first turn reaches the engine: as it is, as a user turn (where the template would
 * move, drop or refuse it), or joined to the user turn beside it (where the template wants roles to alternate).
 */
export const LATER_SYSTEM = ['system', 'user', 'joined'] as const
export type LaterSystem = (typeof LATER_SYSTEM)[number]

/**
 * The messages that an engine sees. They depend on the conversation alone, never on its endpoint: the opening system
 * messages become one, and an assistant turn is one message however many items it was sent as.
 */
export function engineMessages(conversation: Conversation, laterSystem: LaterSystem): EngineMessage[] {
  const messages: EngineMessage[] = []
  const open = (role: Role, first: Part): EngineMessage => {
    const message = { role, first, content: [], reasoning: [], calls: [] }
    messages.push(message)
    return message
  }

  for (const part of conversation.system) addPart(messages[0] ?? open('system', part), part)

  let previous: Part | undefined
  for (const part of conversation.messages) {
    // A payload means something only to the provider that issued it.
    if (part.kind === 'reasoning' && part.text === '') continue
    const current = messages.at(-1)
    const role = part.role === 'system' && laterSystem !== 'system' ? 'user' : part.role
    const joined = laterSystem === 'joined' && current?.role === role && previous?.role !== part.role
    addPart(current && previous && (joined || continues(current, previous, part)) ? current : open(role, part), part)
    previous = part
  }
  return messages
}

function continues(message: EngineMessage, previous: Part, part: Part): boolean {
  if (part.role !== previous.role || part.kind === 'tool_result') return false
  if (part.path[0] === previous.path[0] && part.path[1] === previous.path[1]) return true
  if (part.role !== 'assistant') return false
  // Nothing may come between calls and their results, so text after a call joins its message too.
  return part.kind === 'tool_call' || message.calls.length > 0 || message.content.length === 0
}

function addPart(message: EngineMessage, part: Part): void {
  if (part.kind === 'tool_call') message.calls.push(part)
  else if (part.kind === 'reasoning') message.reasoning.push(part.text)
  else if (part.kind === 'other' && part.type === TOOL_REFERENCE) message.content.push(referenceText(part))
  else if (part.kind === 'other' || isMedia(part)) message.content.push(part)
  else if (part.kind !== 'tool' && part.text !== '') message.content.push(part.text)
}

/** What a client's own tool search returns. The engine is sent every tool anyway, so naming the tool is enough. */
export const TOOL_REFERENCE = 'tool_reference'

function referenceText({ json }: OtherPart): string {
  return `Tool available: ${stringify(JSON.parse(json).tool_name ?? '')}`
}

/** Joins text blocks as vLLM and llama.cpp do, so that one string and its blocks reach the template alike. */
export function textOf(blocks: readonly unknown[]): string {
  if (blocks.length === 1 && typeof blocks[0] === 'string') return blocks[0]
  return blocks.filter((block) => typeof block === 'string').join('\n')
}

/** A call's arguments in the one spelling that an engine gets. */
export function canonicalArguments(call: ToolCallPart): string {
  return canonicalJson(call.arguments) ?? call.arguments
}

/** Gives the JSON of a text. */
export type Literal = (text: string) => string

/** The JSON of the function tools, or undefined without any. Hosted tools are left out. */
export function engineTools(conversation: Conversation, literal: Literal = stringify): string | undefined {
  return toolList(conversation, (tool) => writeTool(tool, tool.schema, literal))
}

function toolList(conversation: Conversation, write: (tool: ToolPart) => string): string | undefined {
  const tools = functionTools(conversation)
  return tools.length === 0 ? undefined : `[${tools.map(write).join(',')}]`
}

function writeTool(tool: ToolPart, schema: string, literal: Literal): string {
  const description = tool.description ? `,"description":${literal(tool.description)}` : ''
  const strict = tool.strict ? ',"strict":true' : ''
  return `{"type":"function","function":{"name":${stringify(tool.name)}${description},"parameters":${schema}${strict}}}`
}

/** The object that stands at a path of the request. */
function sentAt({ body }: Conversation, path: Path): JsonObject {
  return path.reduce((owner: JsonObject, step) => owner[step] as JsonObject, body.value)
}

/** A tool as an engine would get it from a gateway that does its own forwarding. A marker is no part of it. */
function toolAsSent(conversation: Conversation, tool: ToolPart): string {
  const { endpoint, body } = conversation
  const sent = sentAt(conversation, tool.path)
  const at = (key: string): string => body.json(sent[key], [...tool.path, key])
  if (endpoint === 'chat' && sent.type === 'function') {
    return tool.marker ? `{"type":"function","function":${at('function')}}` : body.json(sent, tool.path)
  }
  const key = endpoint === 'messages' ? 'input_schema' : 'parameters'
  return writeTool(tool, !tool.custom && isObject(sent[key]) ? at(key) : tool.schema, stringify)
}

function nameAsSent(conversation: Conversation, { first }: EngineMessage): string | undefined {
  const name = conversation.endpoint === 'chat' && sentAt(conversation, first.path.slice(0, 2)).name
  return typeof name === 'string' ? stringify(name) : undefined
}

/** On Messages, a closing assistant turn is the start of the reply. */
export function isPrefill({ endpoint, messages }: Conversation): boolean {
  const last = messages.at(-1)
  return endpoint === 'messages' && last?.kind === 'text' && last.role === 'assistant' && last.text !== ''
}

/** The text that the reply is to continue, as the engine gets it, or nothing. */
export function prefillOf(conversation: Conversation): string {
  return isPrefill(conversation) ? textOf(engineMessages(conversation, 'user').at(-1)?.content ?? []) : ''
}

/** Engines spread `chat_template_kwargs` over their own arguments, where these would replace the prompt or template. */
const RESERVED_KWARGS = new Set(['chat_template', 'messages', 'conversation', 'tools', 'documents', 'tokenize'])

/**
 * The template's variables, each as JSON: the caller's `chat_template_kwargs`, over the switch that `thinking` stands
 * for. Qwen and GLM call that switch `enable_thinking`; DeepSeek and Kimi call it `thinking`.
 */
export function templateKwargs({ body }: Conversation): Record<string, string> {
  const kwargs: Record<string, string> = Object.create(null)
  const { thinking, chat_template_kwargs: sent } = body.value
  if (isObject(thinking) && (thinking.type === 'enabled' || thinking.type === 'disabled')) {
    kwargs.enable_thinking = kwargs.thinking = String(thinking.type === 'enabled')
  }
  for (const [name, value] of Object.entries((sent ?? {}) as JsonObject)) {
    if (value === undefined || RESERVED_KWARGS.has(name)) continue
    kwargs[name] = body.json(value, ['chat_template_kwargs', name])
  }
  return kwargs
}

export interface TemplateOptions {
  laterSystem: LaterSystem
  /** Whether tools, their arguments and messages' names go as `engineRequest` sends them, or as the caller did. */
  canonical: boolean
  /** The tokenizer's own variables, such as `bos_token`. */
  variables: Readonly<Record<string, unknown>>
}

/** The JSON that a chat template is rendered with. Parts that are not text are left out. */
export function templateContext(conversation: Conversation, options: TemplateOptions): string {
  const messages = engineMessages(conversation, options.laterSystem).map((message) => {
    const { role, first, reasoning, calls } = message
    const thought = reasoning.length > 0 ? stringify(textOf(reasoning)) : undefined
    return jsonObject({
      role: `"${role}"`,
      content: stringify(textOf(message.content)),
      tool_call_id: first.kind === 'tool_result' ? stringify(first.callId) : undefined,
      reasoning_content: thought,
      reasoning: thought,
      thinking: thought,
      name: options.canonical ? undefined : nameAsSent(conversation, message),
      tool_calls: calls.length > 0 ? `[${calls.map((call) => templateCall(call, options)).join(',')}]` : undefined,
    })
  })
  const effort = conversation.settings.effort?.json
  const tools = options.canonical
    ? engineTools(conversation)
    : toolList(conversation, (tool) => toolAsSent(conversation, tool))
  const { endpoint, body } = conversation
  const continued = endpoint === 'chat' ? body.value.add_generation_prompt === false : isPrefill(conversation)
  return jsonObject({
    ...Object.fromEntries(Object.entries(options.variables).map(([name, value]) => [name, stringify(value)])),
    documents: 'null',
    add_generation_prompt: String(!continued),
    ...(effort && { reasoning_effort: effort }),
    ...templateKwargs(conversation),
    messages: `[${messages.join(',')}]`,
    tools: tools ?? 'null',
  })
}

/** Engines parse the arguments before they render them. */
function templateCall(call: ToolCallPart, options: TemplateOptions): string {
  const canonical = canonicalJson(call.arguments)
  const parsed = canonical === null ? stringify(call.arguments) : options.canonical ? canonical : call.arguments
  return `{"id":${stringify(call.id)},"type":"function","function":{"name":${stringify(call.name)},"arguments":${parsed}}}`
}
