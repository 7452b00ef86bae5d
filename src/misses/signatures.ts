import { OPENING_PARTS } from './outline.ts'
import { type Seen, textsOf } from './seen.ts'

// A signature only proposes a request to compare with, so a collision costs a comparison and never a wrong finding.

const SAMPLE = 48
const MAX_SKETCHED = 64 * 1024
const MIN_SKETCHED = 256
const MIN_LINE = 24
const MIN_LINES = 4
const MAX_UNLINED = 8192
const BUCKET_BITS = 2
const NO_HASH = 0x3fffffff

/** Small enough for V8 to keep unboxed as a key. */
export function mix(hash: number, value: number): number {
  const mixed = Math.imul(hash ^ value, 0x9e3779b1)
  return (mixed ^ (mixed >>> 15)) & 0x3fffffff
}

export function hashText(seed: number, text: string, from = 0, to: number = text.length): number {
  let hash = seed
  for (let at = Math.max(0, from); at < Math.min(to, text.length); at++) hash = mix(hash, text.charCodeAt(at))
  return hash
}

/** Of the prefix that ends with a part. It covers the tenant, the model and the settings. */
export function prefixSignature(seen: Seen, part: number): number {
  return mix(mix(0, seen.plan.prefixWord(part, 0)), seen.plan.prefixWord(part, 1))
}

/** Of the tenant, the model, the tools, the system prompt and the settings. */
export function headSignature(seen: Seen): number {
  let hash = hashText(1, seen.model.name)
  for (let part = 0; part < seen.opening; part++) hash = mix(hash, seen.plan.digestWord(part, 0))
  return hash
}

/** From the text, so that it holds across tokenizers. Arguments are left out, since their keys may have moved. */
function sample(hash: number, seen: Seen, part: number): number {
  const found = seen.part(part)
  return textsOf(found)
    .slice(0, found.kind === 'tool_call' ? 2 : undefined)
    .reduce((sum, text) => hashText(hashText(mix(sum, text.length), text, 0, SAMPLE), text, text.length - SAMPLE), hash)
}

/** Of the model, the tools and the system prompt, whoever the tenant is. */
export function applicationSignature(seen: Seen): number {
  const parts = [...seen.partsOf('tools'), ...seen.partsOf('system')]
  return parts.reduce((hash, part) => sample(hash, seen, part), hashText(8, seen.model.name))
}

/**
 * Of a request that ends with this part: of the model's last turn with the last words, of that turn alone, and of the
 * words on either side of it. Whichever message is edited, its follow-up still holds one of these.
 */
export function endingSignatures(seen: Seen, last: number): number[] {
  if (last < seen.opening) return []
  let turn = last
  while (turn >= seen.opening && seen.part(turn).role !== 'assistant') turn--
  if (turn < seen.opening) return [sample(2, seen, last)]
  let asked = turn
  while (asked > seen.opening && seen.part(asked).role === 'assistant') asked--
  const reply = sample(3, seen, turn)
  return [sample(reply, seen, last), reply, sample(sample(9, seen, asked), seen, last)]
}

/** The least hashes of a text's 32-unit windows. */
function sketch(text: string): number[] {
  return [...leastHashes(Buffer.from(text.slice(0, MAX_UNLINED), 'latin1'))].filter((hash) => hash !== NO_HASH)
}

/** The least in each bucket. */
function leastHashes(bytes: Uint8Array): Int32Array {
  const least = new Int32Array(1 << BUCKET_BITS).fill(NO_HASH)
  let window = 0
  for (let at = 0; at < bytes.length; at++) {
    window = ((window << 1) + Math.imul(bytes[at] as number, 0x85ebca6b | 0)) | 0
    const hash = Math.imul(window, 0x9e3779b1 | 0) >>> 2
    const bucket = hash >>> (30 - BUCKET_BITS)
    if (hash < (least[bucket] as number)) least[bucket] = hash
  }
  return least
}

/**
 * Texts that are mostly alike share some of these: the least hashes of their lines, and their two ends. It reads only a
 * few units of each line, unless there are few lines.
 */
export function lineSketch(texts: readonly string[], seed: number): number[] {
  const least = [NO_HASH, NO_HASH, NO_HASH]
  let [lines, longest] = [0, '']
  for (const text of texts) {
    if (text.length > longest.length) longest = text
    for (let start = 0; start < Math.min(text.length, MAX_SKETCHED); ) {
      const end = text.indexOf('\n', start) + 1 || text.length + 1
      const length = end - start
      if (length > MIN_LINE) {
        let hash = mix(seed, length)
        for (let at = start + 5; at < end - 1; at += length >> 2) hash = mix(hash, text.charCodeAt(at))
        const bucket = hash % least.length
        if (hash < (least[bucket] as number)) least[bucket] = hash
        lines++
      }
      start = end
    }
  }
  if (longest.length < MIN_SKETCHED) return []
  const ends = [hashText(seed, longest, 0, SAMPLE), hashText(seed + 1, longest, longest.length - SAMPLE)]
  const middle = lines < MIN_LINES ? sketch(longest).map((hash) => mix(seed, hash)) : []
  return [...least.filter((hash) => hash !== NO_HASH), ...ends, ...middle]
}

/** Of the system prompt, and of the tools' names in any order. */
export function headSketch(seen: Seen): number[] {
  const texts = seen.partsOf('system').map((part) => textsOf(seen.part(part)).at(-1) as string)
  const names = seen.partsOf('tools').map((part) => hashText(6, textsOf(seen.part(part))[0] as string))
  return [...lineSketch(texts, 11), ...(names.length > 0 ? [names.reduce((a, b) => a ^ b)] : [])]
}

export function openingSketch(seen: Seen): number[] {
  const texts = seen.prompt.parts
    .slice(seen.opening, seen.opening + OPENING_PARTS)
    .map((part) => textsOf(part).at(-1) as string)
  const found = lineSketch(texts, 10)
  return found.length > 0 ? [mix(7, seen.plan.digestWord(seen.opening, 0)), ...found] : []
}
