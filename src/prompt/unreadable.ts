// Media that a model cannot read. A client sends its history again on every turn, so a refusal would end the conversation.
import { type Conversation, isMedia, type MediaKind, type MediaPart } from './conversation.ts'
import type { EngineRules } from './engine-rules.ts'

export const NOTICES: Readonly<Record<MediaKind, string>> = {
  image: '[An image was left out here: this model cannot read it.]',
  audio: '[Audio was left out here: this model cannot read it.]',
  file: '[A PDF or other file was left out here: this model cannot read it. Use a tool that extracts its text.]',
}

export function canRead({ kind, source }: MediaPart, modalities: EngineRules['modalities']): boolean {
  return kind !== 'file' && source.type !== 'id' && (modalities?.includes(kind) ?? true)
}

/** What the user has just attached. Agents also put a tool's media in a user message, right after its result. */
export function newAttachments({ messages }: Conversation): MediaPart[] {
  const start = messages.findLastIndex(({ role }) => role !== 'user') + 1
  const before = messages.findLast(({ role }) => role !== 'user' && role !== 'system')
  if (before?.role === 'tool') return []
  const item = messages.at(-1)?.path[1]
  return messages.slice(start).filter((part): part is MediaPart => isMedia(part) && part.path[1] === item)
}
