// A conversation's history is kept as bytes. Of its parts, only what the rules for markers and media look at is kept.

import type { Path } from '../json/path.ts'
import { isMedia, type Part, type TextPart } from './conversation.ts'
import { extend } from './extend.ts'
import type { PromptPart } from './prompt.ts'

const NO_PATH: Path = []
/** A part's object, its path and its strings' headers. */
const BYTES_PER_PART = 240

/** Most parts are alike without their content, and share one object. */
const stubs: Part[] = []

export function elide(part: Part): Part {
  if (part.elided || part.kind === 'other') return part
  if (isMedia(part)) {
    // The gateway checks where a link leads on every turn. The start of other data shows that it is no link.
    const { type, data } = part.source
    const kept = type === 'url' ? data : structuredClone(data.slice(0, 16))
    return extend(part, { source: { type, mediaType: '', data: kept }, elided: true })
  }
  // A new call's id is compared with those of the history.
  if (part.kind === 'tool_call') return extend(part, { name: '', arguments: '', elided: true })
  const { kind, role, nested, marker } = part
  const text = 'text' in part && part.text === '' ? '' : '…'
  let stub = stubs.find(
    (stub) => stub.kind === kind && stub.role === role && stub.nested === nested && (stub as TextPart).text === text,
  )
  if (!stub) {
    stub = { kind, role, nested, text, path: NO_PATH, elided: true } as Part
    stubs.push(stub)
  }
  return marker ? extend(stub, { marker }) : stub
}

/** The most memory that these parts can hold. */
export function bytesOfParts(parts: readonly Part[]): number {
  let bytes = 8 * parts.length
  for (const part of parts) {
    if (part.path !== NO_PATH) bytes += BYTES_PER_PART + 2 * charactersOf(part)
    else if (part.marker) bytes += BYTES_PER_PART
  }
  return bytes
}

export function charactersOf(part: PromptPart): number {
  switch (part.kind) {
    case 'setting':
      return part.json.length
    case 'text':
      return part.text.length
    case 'reasoning':
      return part.text.length + part.payload.length
    case 'tool':
      return part.name.length + part.description.length + part.schema.length
    case 'tool_call':
      return part.id.length + part.name.length + part.arguments.length
    case 'tool_result':
      return part.callId.length + part.text.length
    case 'other':
      return part.json.length + (part.standIn?.length ?? 0) + (part.tools ? bytesOfParts(part.tools) : 0)
    default:
      return part.source.data.length
  }
}
