import type {
  Conversation,
  MediaPart,
  OtherPart,
  Part,
  ReasoningPart,
  Role,
  TextPart,
  ToolCallPart,
  ToolResultPart,
} from './conversation.ts'
import { stringify } from './json.ts'

export type Content = TextPart | ToolResultPart | MediaPart | OtherPart

/** One Chat Completions message, as the engine will get it. Forwarding, counting and matching all read these. */
export interface EngineMessage {
  readonly role: Role
  /** The first and the last part that went into it. */
  readonly first: Part
  last: Part
  /** Without empty texts. */
  readonly content: Content[]
  readonly reasoning: ReasoningPart[]
  readonly calls: ToolCallPart[]
}

/**
 * How a system message after the first turn reaches the engine: as it is, as a user turn (where the template would
 * move, drop or refuse it), or joined to the user turn beside it (where the template wants roles to alternate).
 */
export const LATER_SYSTEM = ['system', 'user', 'joined'] as const
export type LaterSystem = (typeof LATER_SYSTEM)[number]

/** What a client's own tool search returns. The engine is sent every tool anyway, so naming the tool is enough. */
export const TOOL_REFERENCE = 'tool_reference'

/** The opening system messages as one, if there are any. */
export function systemMessage(parts: readonly Part[]): EngineMessage | undefined {
  const message = parts[0] && openMessage('system', parts[0])
  for (const part of parts) addPart(message as EngineMessage, part)
  return message
}

/**
 * The messages after the opening. They depend on the parts alone, never on their endpoint: an assistant turn is one
 * message however many items it was sent as.
 */
export function engineMessages(parts: readonly Part[], laterSystem: LaterSystem): EngineMessage[] {
  const messages: EngineMessage[] = []
  let current: EngineMessage | undefined
  for (const part of parts) {
    // A payload means something only to the provider that issued it.
    if (part.kind === 'reasoning' && part.text === '') continue
    const role = part.role === 'system' && laterSystem !== 'system' ? 'user' : part.role
    const joined = laterSystem === 'joined' && current?.role === role && current.last.role !== part.role
    if (!(current && (joined || continues(current, part)))) {
      current = openMessage(role, part)
      messages.push(current)
    }
    addPart(current, part)
  }
  return messages
}

function openMessage(role: Role, first: Part): EngineMessage {
  return { role, first, last: first, content: [], reasoning: [], calls: [] }
}

function continues({ last, calls, content }: EngineMessage, part: Part): boolean {
  if (part.role !== last.role || part.kind === 'tool_result') return false
  if (part.path[0] === last.path[0] && part.path[1] === last.path[1]) return true
  if (part.role !== 'assistant') return false
  // Nothing may come between calls and their results, so text after a call joins its message too.
  return part.kind === 'tool_call' || calls.length > 0 || content.length === 0
}

function addPart(message: EngineMessage, part: Part): void {
  message.last = part
  if (part.kind === 'tool_call') message.calls.push(part)
  else if (part.kind === 'reasoning') {
    if (part.text !== '') message.reasoning.push(part)
  } else if (part.kind === 'other' && part.type === TOOL_REFERENCE) message.content.push(referenceText(part))
  else if (part.kind !== 'tool' && !(isText(part) && part.text === '')) message.content.push(part)
}

function referenceText({ json, type: _, ...placed }: OtherPart): TextPart {
  return { ...placed, kind: 'text', text: `Tool available: ${stringify(JSON.parse(json).tool_name ?? '')}` }
}

export function isText(part: Part): part is TextPart | ToolResultPart {
  return part.kind === 'text' || part.kind === 'tool_result'
}

/** Joins text blocks as vLLM and llama.cpp do, so that one string and its blocks reach the template alike. */
export function textOf(blocks: readonly { readonly text: string }[]): string {
  return blocks.length === 1 ? (blocks[0] as TextPart).text : blocks.map(({ text }) => text).join('\n')
}

/** On Messages, a closing assistant turn is the start of the reply. */
export function isPrefill({ endpoint, messages }: Conversation): boolean {
  const last = messages.at(-1)
  return endpoint === 'messages' && last?.kind === 'text' && last.role === 'assistant' && last.text !== ''
}

/** The text that the reply is to continue, as the engine gets it, or nothing. */
export function prefillOf(conversation: Conversation): string {
  if (!isPrefill(conversation)) return ''
  return textOf(engineMessages(conversation.messages, 'user').at(-1)?.content.filter(isText) ?? [])
}
