// The parts of a prompt that an engine serves. They are made from its messages, so that what is not forwarded weighs
// nothing, and equal engine requests are equal prompts.

import type { Part, ReasoningPart } from './conversation.ts'
import { extend } from './extend.ts'
import { type EngineMessage, isText, textOf } from './messages.ts'

/** With `joinsText`, a message's text blocks are the one string that the engine gets. Markers need them apart. */
export function engineParts(messages: readonly EngineMessage[], joinsText: boolean): Part[] {
  const parts: Part[] = []
  for (const message of messages) {
    const { role, first, reasoning, calls } = message
    const start = parts.length
    const add = (part: Part): void => {
      if (parts.length > start) parts.push(extend(part, { role, continues: true }))
      else parts.push(part.role === role ? part : { ...part, role })
    }
    if (reasoning.length > 1) add({ ...(reasoning[0] as ReasoningPart), text: textOf(reasoning) })
    else if (reasoning[0]) add(reasoning[0])
    for (const part of contentOf(message, joinsText)) add(part)
    for (const call of calls) add(call)
    // An empty message still has its frame.
    if (parts.length === start) add(first.kind === 'text' ? first : { kind: 'text', role, text: '', path: first.path })
  }
  return parts
}

function contentOf({ first, content }: EngineMessage, joinsText: boolean): readonly Part[] {
  // A result that opens with no text still names its call.
  const blocks = first.kind === 'tool_result' && content[0] !== first ? [first, ...content] : content
  const [opening] = blocks
  if (!joinsText || blocks.length < 2 || !opening || !isText(opening) || !content.every(isText)) return blocks
  return [extend(opening, { text: textOf(content), blocks })]
}
