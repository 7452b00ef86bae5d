import { hash } from 'node:crypto'
import type { MediaKind, MediaSource, Role } from '../conversation/conversation.ts'
import type { PromptPart, PromptRules } from '../conversation/prompt.ts'

/** How many tokens an image, a sound or a file counts as. */
export type MediaTokens = Readonly<Record<MediaKind, number>>

// A field's descriptor, as `record.rs` reads it: encoding, then a flag on a part's last field, its tag, its weight.
const TEXT = 0
const JSON_VALUE = 1
const OPAQUE_JSON = 2
const DIGEST = 3
const SALT = 4
const LAST = 1 << 3
const TAG_SHIFT = 4
const WEIGHT_SHIFT = 12

const ROLE_TAGS: Record<Role, number> = { system: 0, user: 1, assistant: 2, tool: 3 }
const KIND_TAGS: Record<PromptPart['kind'], number> = {
  text: 0,
  reasoning: 1,
  tool: 2,
  tool_call: 3,
  tool_result: 4,
  image: 5,
  audio: 6,
  file: 7,
  other: 8,
  setting: 9,
}

/** Hidden reasoning has no known length, so it weighs what its digest needs. */
const HIDDEN_REASONING_TOKENS = 8

/** A prompt as the strings that Rust reads, each with its descriptor. */
export interface Fields {
  readonly texts: string[]
  readonly descriptors: readonly number[]
  /** The number of each part's first field, and after them the number of fields. */
  readonly starts: readonly number[]
}

/** Hands over each string as it is: joining any two would copy them on every turn. */
export function toFields(parts: readonly PromptPart[], rules: PromptRules, mediaTokens: MediaTokens): Fields {
  const descriptors: number[] = []
  const starts = [0]
  const texts: string[] = []
  const add = (text: string, descriptor: number): void => {
    descriptors.push(descriptor)
    texts.push(text)
  }

  for (const part of parts) {
    const last = LAST | (((KIND_TAGS[part.kind] << 2) | ROLE_TAGS[part.role]) << TAG_SHIFT)
    switch (part.kind) {
      case 'text':
        add(part.text, last | TEXT)
        break
      case 'reasoning':
        if (part.text) add(part.text, last | TEXT)
        else add(part.payload, last | DIGEST | (HIDDEN_REASONING_TOKENS << WEIGHT_SHIFT))
        break
      case 'tool':
        add(part.name, TEXT)
        add(part.description, TEXT)
        add(part.schema, last | TEXT)
        break
      case 'tool_call':
        add(part.id, TEXT)
        add(part.name, TEXT)
        add(part.arguments, last | (rules.arguments === 'value' ? JSON_VALUE : TEXT))
        break
      case 'tool_result':
        add(part.callId, TEXT)
        add(part.text, last | TEXT)
        break
      case 'other':
        add(part.json, last | OPAQUE_JSON)
        break
      case 'setting':
        add(`{"${part.name}":${part.json}}`, last | SALT)
        break
      default:
        add(identify(part.source), last | DIGEST | (mediaTokens[part.kind] << WEIGHT_SHIFT))
    }
    starts.push(texts.length)
  }
  return { texts, descriptors, starts }
}

/** Megabytes of media are hashed here, so that they never enter the store of tokenized text. */
function identify({ type, data }: MediaSource): string {
  if (type !== 'base64') return `${type} ${hash('sha256', data)}`
  const unwrapped = data.includes('\n') ? data.replace(/\s+/g, '') : data
  const padding = unwrapped.endsWith('==') ? 2 : unwrapped.endsWith('=') ? 1 : 0
  return hash('sha256', unwrapped.slice(0, unwrapped.length - padding))
}
