// Hands a long prompt to Rust a slice at a time.
import type { LongBytes, OpenDraft } from '#binding'
import { LARGE_BODY_BYTES } from '../json/limits.ts'
import { callNative, native } from '../native/index.ts'
import type { MaybePromise } from '../native/thread-pool.ts'
import { byteSlicesOf, inSlices, SLICE_LENGTH, type Sliced, slicesOf } from '../native/time-slices.ts'
import { isMedia } from '../prompt/conversation.ts'
import { charactersOf } from '../prompt/elide.ts'
import type { PromptPart, PromptRules } from '../prompt/prompt.ts'
import { identifyLong, LABEL_DESCRIPTOR, type MediaTokens, PIECE_DESCRIPTOR, toFields } from './fields.ts'

/** A part takes as long to hand over as this many characters do. */
const PART_LENGTH = 512

/** Whether the parts from `start` on would hold the event loop for more than a few milliseconds. */
export function isLong(parts: readonly PromptPart[], start: number): boolean {
  let length = 0
  for (let index = start; index < parts.length; index++)
    length += PART_LENGTH + charactersOf(parts[index] as PromptPart)
  return length > LARGE_BODY_BYTES
}

export function* addParts(
  draft: OpenDraft,
  parts: readonly PromptPart[],
  { policy, mediaTokens }: { readonly policy: PromptRules; readonly mediaTokens: MediaTokens },
): Sliced<void> {
  const texts: string[] = []
  const descriptors: number[] = []
  let length = 0
  const flush = (): void => {
    callNative(() => draft.add(texts.splice(0), Uint32Array.from(descriptors.splice(0))))
    length = 0
  }
  function* add(field: string, descriptor: number): Sliced<void> {
    const pieces = field.length > SLICE_LENGTH ? [...slicesOf(field)] : [field]
    for (const [index, piece] of pieces.entries()) {
      texts.push(piece)
      descriptors.push(index === pieces.length - 1 ? descriptor : PIECE_DESCRIPTOR)
      length += PART_LENGTH + piece.length
      if (length > SLICE_LENGTH) yield flush()
    }
  }
  for (const part of parts) {
    if (isMedia(part) && part.source.data.length > SLICE_LENGTH) yield* identifyLong(part.source)
    else if (isMedia(part)) length += part.source.data.length
    const { labels, text, descriptor } = toFields(part, policy, mediaTokens)
    for (const label of labels) yield* add(label, LABEL_DESCRIPTOR)
    yield* add(text, descriptor)
  }
  flush()
}

/** Joins a template's request. */
export function joinChunks(chunks: readonly Uint8Array[]): MaybePromise<Uint8Array | LongBytes> {
  const length = chunks.reduce((sum, chunk) => sum + chunk.length, 0)
  return length > LARGE_BODY_BYTES ? inSlices(joinLong(chunks, length)) : Buffer.concat(chunks, length)
}

function* joinLong(chunks: readonly Uint8Array[], length: number): Sliced<LongBytes> {
  const joined = new native.LongBytes(length)
  for (const chunk of chunks) for (const slice of byteSlicesOf(chunk)) yield joined.add(slice)
  return joined
}
