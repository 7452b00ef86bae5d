import type { Path } from '../json/path.ts'
import type { Conversation, Part, SettingName } from './conversation.ts'
import { engineParts } from './engine-parts.ts'
import { definitionsText, engineTools, isDeferred, withoutTools } from './engine-tools.ts'
import { engineMessages, type LaterSystem, systemMessage } from './messages.ts'

export const SECTIONS = ['system', 'tools', 'messages'] as const
export type Section = (typeof SECTIONS)[number]

/** Takes no tokens, but everything after it belongs to another prefix when it changes. */
export interface SettingPart {
  readonly kind: 'setting'
  readonly role: 'system'
  readonly name: SettingName
  readonly json: string
  readonly path: Path
}

export type PromptPart = Part | SettingPart

/** What a policy says about turning a conversation into a prompt. */
export interface PromptRules {
  /** An engine's prompt is what is forwarded to it. A provider's is what it was sent. */
  readonly servedBy: 'engine' | 'provider'
  readonly stores: 'blocks' | 'markers' | 'nothing'
  readonly order: readonly Section[]
  /** The settings that count as a change at the very start, or from a section on. */
  readonly settings: Readonly<Partial<Record<'start' | Section, readonly SettingName[]>>>
  /** Whether tool arguments compare by value or as sent. */
  readonly arguments: 'value' | 'sent'
  /** Whether reasoning from before the newest user turn stays in the prompt. */
  readonly keepsReasoning: boolean
}

/** A conversation as the cache sees it: one flat list of parts. */
export interface Prompt {
  readonly parts: readonly PromptPart[]
  /** Where each section begins and ends among the parts. */
  readonly sections: Readonly<Record<Section, readonly [start: number, end: number]>>
}

const NOWHERE: Prompt['sections'][Section] = [0, 0]

const isNotEmpty = (part: Part): boolean => part.kind !== 'text' || part.text !== ''
const isWebTool = (part: Part): boolean => part.kind === 'other' && /^web_(search|fetch)/.test(part.type)

export function toPrompt(conversation: Conversation, rules: PromptRules, laterSystem: LaterSystem): Prompt {
  const engine = { laterSystem }
  const messages =
    rules.servedBy === 'engine'
      ? engineParts(engineMessages(conversation.messages, engine), rules.stores !== 'markers')
      : providerParts(conversation.messages, rules)
  const system = systemParts(conversation.system, rules)
  return assemblePrompt(conversation, rules, system, engineTools(conversation, engine), messages)
}

export function systemParts(sent: readonly Part[], rules: PromptRules): readonly Part[] {
  if (rules.servedBy === 'provider') return sent.filter(isNotEmpty)
  const message = systemMessage(sent)
  return message ? engineParts([message], rules.stores !== 'markers') : []
}

/** The messages' parts that a provider keeps. */
export function providerParts(sent: readonly Part[], rules: PromptRules): Part[] {
  const newestUserTurn = rules.keepsReasoning ? -1 : sent.findLastIndex((part) => part.role === 'user')
  return sent
    .filter((part, index) => isNotEmpty(part) && (part.kind !== 'reasoning' || index > newestUserTurn))
    .map(withDefinition)
}

/** A provider keeps a deferred tool out of the prefix, and writes its definition where a search refers to it. */
function withDefinition(part: Part): Part {
  if (part.kind !== 'other' || part.type !== 'tool_reference' || !part.tools) return part
  return { ...part, json: JSON.stringify(definitionsText(part.tools)) }
}

/** Puts the sections in the policy's order, with the settings where they take effect. */
export function assemblePrompt(
  conversation: Conversation,
  rules: PromptRules,
  system: readonly Part[],
  forwardedTools: readonly Part[],
  messages: readonly Part[],
): Prompt {
  let tools = rules.servedBy === 'engine' ? forwardedTools : withoutTools(conversation.tools, isDeferred)
  // Anthropic describes its web tools in the system prompt, so turning them on keeps the other tools cached.
  if (rules.settings.system?.includes('webSearch') && tools.some(isWebTool)) {
    system = [...tools.filter(isWebTool), ...system]
    tools = tools.filter((tool) => !isWebTool(tool))
  }

  const parts: PromptPart[] = conversation.history.slice()
  addSettings(parts, conversation, rules.settings.start)
  const sections = { system: NOWHERE, tools: NOWHERE, messages: NOWHERE }
  for (const section of rules.order) {
    const start = parts.length
    addSettings(parts, conversation, rules.settings[section])
    const list = section === 'system' ? system : section === 'tools' ? tools : messages
    for (const part of list) parts.push(part)
    sections[section] = [start, parts.length]
  }
  return { parts, sections }
}

function addSettings(parts: PromptPart[], { settings }: Conversation, names: readonly SettingName[] | undefined): void {
  // Most requests have none, and looking each name up takes longer than seeing that.
  if (names === undefined || Object.keys(settings).length === 0) return
  for (const name of names) {
    const setting = settings[name]
    if (setting) parts.push({ kind: 'setting', role: 'system', name, json: setting.json, path: setting.path })
  }
}
