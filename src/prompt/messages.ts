import {
  type Conversation,
  isMedia,
  type MediaPart,
  type OtherPart,
  type Part,
  type ReasoningPart,
  type Role,
  type TextPart,
  type ToolCallPart,
  type ToolResultPart,
} from './conversation.ts'
import type { EngineRules, LaterSystem } from './engine-rules.ts'
import { definitionsText } from './engine-tools.ts'
import { canRead, NOTICES } from './unreadable.ts'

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
  /** Set from a tool's result with media to the user message that takes the media, which further results would push back. */
  unsettled?: true
}

export type { LaterSystem }
export const LATER_SYSTEM: readonly LaterSystem[] = ['system', 'user', 'joined']

const ANY_ENGINE: EngineRules = { laterSystem: 'user' }
const MOVED = '[Attached to the next user message.]'

/** The opening system messages as one, if there are any. The tools that they define are among the request's. */
export function systemMessage(parts: readonly Part[]): EngineMessage | undefined {
  let message: EngineMessage | undefined
  for (const sent of parts) {
    const part = asForwarded(sent, ANY_ENGINE)
    if (!part) continue
    message ??= openMessage('system', sent)
    addPart(message, sent, part)
  }
  return message
}

/**
 * The messages after the opening. They depend on the parts alone, never on their endpoint: an assistant turn is one
 * message however many items it was sent as.
 */
export function engineMessages(parts: readonly Part[], rules: EngineRules): EngineMessage[] {
  const { laterSystem } = rules
  const messages: EngineMessage[] = []
  let current: EngineMessage | undefined
  // Engines read media only in a user message, and nothing may come between the results of one turn's calls.
  let attached: EngineMessage | undefined
  for (const sent of parts) {
    const part = asForwarded(sent, rules)
    if (!part) continue
    const role = part.role === 'system' && laterSystem !== 'system' ? 'user' : part.role
    if (attached && role !== 'tool') {
      current = attached
      messages.push(attached)
      attached = undefined
    }
    const joined = laterSystem === 'joined' && current?.role === role && current.last.role !== part.role
    if (!(current && (joined || continues(current, part)))) {
      current = openMessage(role, sent)
      messages.push(current)
    }
    if (role === 'tool' && isMedia(part)) {
      attached ??= { ...openMessage('user', sent), unsettled: true }
      addPart(attached, sent, part)
      addPart(current, sent, { kind: 'text', role, text: MOVED, path: part.path, nested: true })
    } else addPart(current, sent, part)
    if (attached) current.unsettled = true
  }
  if (attached) messages.push(attached)
  return messages
}

/** A part as the engine gets it: itself, text in its place, or nothing. */
function asForwarded(part: Part, { modalities, loadedTools }: EngineRules): Part | undefined {
  // A payload means something only to the provider that issued it.
  if (part.kind === 'reasoning') return part.text === '' ? undefined : part
  if (isMedia(part)) return canRead(part, modalities) ? part : textInPlaceOf(part, NOTICES[part.kind])
  if (part.kind !== 'other' || part.standIn === undefined) return part
  const text = (loadedTools === 'history' && part.tools && definitionsText(part.tools)) || part.standIn
  return text === '' ? undefined : textInPlaceOf(part, text)
}

function textInPlaceOf({ role, path, marker, nested }: Part, text: string): TextPart {
  return { kind: 'text', role, text, path, ...(marker && { marker }), ...(nested && { nested }) }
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

function addPart(message: EngineMessage, sent: Part, part: Part): void {
  message.last = sent
  if (part.kind === 'tool_call') message.calls.push(part)
  else if (part.kind === 'reasoning') message.reasoning.push(part)
  else if (part.kind !== 'tool' && !(isText(part) && part.text === '')) message.content.push(part)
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
  return textOf(engineMessages(conversation.messages, ANY_ENGINE).at(-1)?.content.filter(isText) ?? [])
}
