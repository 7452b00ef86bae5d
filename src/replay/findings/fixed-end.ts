import { formatPath } from '../../json/path.ts'
import type { Conversation, Part } from '../../prompt/conversation.ts'
import type { PromptPart } from '../../prompt/prompt.ts'
import type { FixedEnd } from './clusters.ts'

/** Where a part's fixed text ends, if more follows it. */
export function cutOf(part: PromptPart, end: FixedEnd | undefined): number | undefined {
  if (!end?.split || part.kind !== 'text') return undefined
  const { offset, ending } = end.split
  const near = part.text.lastIndexOf(ending, offset - ending.length)
  const found = near < 0 ? part.text.indexOf(ending) : near
  return found >= 0 && found + ending.length < part.text.length ? found + ending.length : undefined
}

/** Gives the fixed text of a block a block of its own, which can take a marker. */
export function splitAt(conversation: Conversation, end: FixedEnd | undefined): Conversation {
  if (!end?.split) return conversation
  for (const section of ['system', 'messages'] as const) {
    const at = conversation[section].findIndex((part) => formatPath(part.path) === end.path)
    const part = conversation[section][at]
    const cut = part && cutOf(part, end)
    if (part?.kind !== 'text' || cut === undefined) continue
    const halves: Part[] = [
      { ...part, text: part.text.slice(0, cut), marker: undefined },
      { ...part, text: part.text.slice(cut), path: ['rest'] },
    ]
    return { ...conversation, [section]: conversation[section].toSpliced(at, 1, ...halves) }
  }
  return conversation
}
