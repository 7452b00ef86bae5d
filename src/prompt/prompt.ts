import type { Conversation, Part, SettingName } from './conversation.ts'
import type { Path } from './path.ts'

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

export function toPrompt(conversation: Conversation, rules: PromptRules): Prompt {
  let { system, tools, messages }: Record<Section, readonly Part[]> = conversation
  if (!rules.keepsReasoning) messages = withoutEarlierReasoning(messages)
  if (conversation.hasEmptyText) [system, messages] = [system.filter(isNotEmpty), messages.filter(isNotEmpty)]
  // Anthropic describes its web tools in the system prompt, so turning them on keeps the other tools cached.
  if (rules.settings.system?.includes('webSearch') && tools.some(isWebTool)) {
    system = [...tools.filter(isWebTool), ...system]
    tools = tools.filter((tool) => !isWebTool(tool))
  }

  let parts = withSettings(conversation.history, conversation, rules.settings.start)
  const sections = { system: NOWHERE, tools: NOWHERE, messages: NOWHERE }
  for (const section of rules.order) {
    const start = parts.length
    parts = withSettings(parts, conversation, rules.settings[section])
    const list = section === 'system' ? system : section === 'tools' ? tools : messages
    if (list.length > 0) parts = parts.concat(list)
    sections[section] = [start, parts.length]
  }
  return { parts, sections }
}

function withSettings(
  parts: readonly PromptPart[],
  conversation: Conversation,
  names: readonly SettingName[] | undefined,
): readonly PromptPart[] {
  if (names === undefined) return parts
  let all = parts
  for (const name of names) {
    const setting = conversation.settings[name]
    if (setting) all = [...all, { kind: 'setting', role: 'system', name, json: setting.json, path: setting.path }]
  }
  return all
}

function withoutEarlierReasoning(messages: readonly Part[]): readonly Part[] {
  const newestUserTurn = messages.findLastIndex((part) => part.role === 'user')
  return messages.filter((part, index) => part.kind !== 'reasoning' || index > newestUserTurn)
}
