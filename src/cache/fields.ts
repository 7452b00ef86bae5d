import { createHash, hash } from 'node:crypto'
import { runSync, SLICE_LENGTH, type Sliced, slicesOf } from '../native/time-slices.ts'
import type { MediaKind, MediaSource, Role } from '../prompt/conversation.ts'
import type { PromptPart, PromptRules } from '../prompt/prompt.ts'

/** How many tokens an image, a sound or a file counts as. */
export type MediaTokens = Readonly<Record<MediaKind, number>>

export const DEFAULT_MEDIA_TOKENS: MediaTokens = { image: 1024, audio: 512, file: 2048 }

// A field's descriptor, as `record.rs` reads it: encoding, then a flag on a part's last field, its tag, its weight.
const TEXT = 0
const JSON_VALUE = 1
const OPAQUE_JSON = 2
const DIGEST = 3
const SALT = 4
const LAST = 1 << 3
const TAG_SHIFT = 4
const CONTINUES = 1 << 6
const WEIGHT_SHIFT = 12

/** Hidden reasoning has no known length, so it weighs what its digest needs. */
const HIDDEN_REASONING_TOKENS = 8
const NO_LABELS: readonly string[] = []

/** A part as the strings that Rust reads. Each is handed over as it is: joining any two would copy them. */
export interface Fields {
  /** The fields before the last, such as a call's id and name. They are plain text. */
  readonly labels: readonly string[]
  readonly text: string
  readonly descriptor: number
}

export const LABEL_DESCRIPTOR: number = TEXT
/** For each piece of a long field but its last. */
export const PIECE_DESCRIPTOR = 7

export function toFields(part: PromptPart, rules: PromptRules, mediaTokens: MediaTokens): Fields {
  switch (part.kind) {
    case 'text':
      return fields(NO_LABELS, part.text, 0, part, TEXT)
    case 'reasoning':
      if (part.text) return fields(NO_LABELS, part.text, 1, part, TEXT)
      return fields(NO_LABELS, part.payload, 1, part, digestOf(HIDDEN_REASONING_TOKENS))
    case 'tool':
      return fields([part.name, part.description], part.schema, part.strict ? 10 : 2, part, TEXT)
    case 'tool_call':
      return fields([part.id, part.name], part.arguments, 3, part, rules.arguments === 'value' ? JSON_VALUE : TEXT)
    case 'tool_result':
      return fields([part.callId], part.text, 4, part, TEXT)
    case 'image':
      return fields(NO_LABELS, identify(part.source) + (part.detail ?? ''), 5, part, digestOf(mediaTokens.image))
    case 'audio':
      return fields(NO_LABELS, identify(part.source), 6, part, digestOf(mediaTokens.audio))
    case 'file':
      return fields(NO_LABELS, identify(part.source), 7, part, digestOf(mediaTokens.file))
    case 'other':
      return fields(NO_LABELS, part.json, 8, part, OPAQUE_JSON)
    case 'setting':
      return fields(NO_LABELS, `{"${part.name}":${part.json}}`, 9, part, SALT)
  }
}

export function sameFields(a: Fields, b: Fields): boolean {
  // The descriptor holds the kind, which sets the number of labels.
  return a.descriptor === b.descriptor && a.text === b.text && a.labels.every((label, at) => label === b.labels[at])
}

type Placed = { readonly role: Role; readonly continues?: true }

/** The tags of kinds and roles are part of every key, so none may change. */
function fields(
  labels: readonly string[],
  text: string,
  kindTag: number,
  { role, continues }: Placed,
  encoding: number,
): Fields {
  const roleTag = role === 'system' ? 0 : role === 'user' ? 1 : role === 'assistant' ? 2 : 3
  return {
    labels,
    text,
    descriptor: LAST | (((continues ? CONTINUES : 0) | (kindTag << 2) | roleTag) << TAG_SHIFT) | encoding,
  }
}

function digestOf(weight: number): number {
  return DIGEST | (weight << WEIGHT_SHIFT)
}

/** The digests of long media, which are made ahead with pauses. */
const digests = new WeakMap<MediaSource, string>()

/** Megabytes of media are hashed here, so that they never enter the store of tokenized text. */
function identify(source: MediaSource): string {
  if (source.data.length > SLICE_LENGTH) return runSync(identifyLong(source))
  return `${source.type} ${hash('sha256', significant(source.type, source.data))}`
}

export function* identifyLong(source: MediaSource): Sliced<string> {
  const known = digests.get(source)
  if (known) return known
  const digest = createHash('sha256')
  for (const slice of slicesOf(source.data)) {
    digest.update(significant(source.type, slice))
    yield
  }
  const identity = `${source.type} ${digest.digest('hex')}`
  digests.set(source, identity)
  return identity
}

/** Base64 means the same with line breaks and padding as without. */
function significant(type: MediaSource['type'], data: string): string {
  if (type !== 'base64') return data
  const unwrapped = data.includes('\n') || data.endsWith('\r') ? data.replace(/\s+/g, '') : data
  return unwrapped.slice(0, unwrapped.endsWith('==') ? -2 : unwrapped.endsWith('=') ? -1 : undefined)
}
