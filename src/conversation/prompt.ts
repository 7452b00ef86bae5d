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

const isWebTool = (part: Part): boolean => part.kind === 'other' && /^web_(search|fetch)/.test(part.type)

export function toPrompt(conversation: Conversation, rules: PromptRules): Prompt {
  const lists: Record<Section, readonly Part[]> = {
    system: conversation.system,
    tools: conversation.tools,
    messages: rules.keepsReasoning ? conversation.messages : withoutEarlierReasoning(conversation.messages),
  }
  // Anthropic describes its web tools in the system prompt, so turning them on keeps the other tools cached.
  if (rules.settings.system?.includes('webSearch') && conversation.tools.some(isWebTool)) {
    lists.system = [...conversation.tools.filter(isWebTool), ...conversation.system]
    lists.tools = conversation.tools.filter((tool) => !isWebTool(tool))
  }

  const parts: PromptPart[] = conversation.history.slice()
  const sections: Record<Section, [number, number]> = { system: [0, 0], tools: [0, 0], messages: [0, 0] }
  addSettings(parts, conversation, rules.settings.start)
  for (const section of rules.order) {
    sections[section][0] = parts.length
    addSettings(parts, conversation, rules.settings[section])
    for (const part of lists[section]) if (part.kind !== 'text' || part.text !== '') parts.push(part)
    sections[section][1] = parts.length
  }
  return { parts, sections }
}

function addSettings(parts: PromptPart[], conversation: Conversation, names: readonly SettingName[] = []): void {
  for (const name of names) {
    const setting = conversation.settings[name]
    if (setting) parts.push({ kind: 'setting', role: 'system', name, json: setting.json, path: setting.path })
  }
}

function withoutEarlierReasoning(messages: readonly Part[]): readonly Part[] {
  const newestUserTurn = messages.findLastIndex((part) => part.role === 'user')
  return messages.filter((part, index) => part.kind !== 'reasoning' || index > newestUserTurn)
}
