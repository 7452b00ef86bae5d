// Finds where values stand in a JSON object's bytes, without reading them. It validates nothing: a span counts only
// once a parser has accepted the text around it.
import { native } from '../native/index.ts'
import { MAX_PARTS } from './limits.ts'

export interface Member {
  readonly key: string
  /** The offset of its value. */
  readonly start: number
}

const [OPEN_OBJECT, CLOSE_OBJECT, QUOTE, BACKSLASH, COMMA, COLON] = Buffer.from('{}"\\,:')
export const OPEN_ARRAY = 0x5b
const MAX_KEY_BYTES = 128

let ends: Uint32Array | undefined

function skipSpace(json: Buffer, from: number): number {
  let at = from
  while (json[at] === 0x20 || json[at] === 0x0a || json[at] === 0x0d || json[at] === 0x09) at++
  return at
}

/**
 * The member after the value that ends at `after`, or for 0 the first. Null after the last. Undefined on any doubt,
 * such as a key with an escape, which could spell another key.
 */
export function nextMember(json: Buffer, after: number): Member | null | undefined {
  const separator = skipSpace(json, after)
  if (after > 0 && json[separator] === CLOSE_OBJECT) return null
  const quote = skipSpace(json, separator + 1)
  if (json[separator] !== (after === 0 ? OPEN_OBJECT : COMMA) || json[quote] !== QUOTE) return undefined
  let end = quote + 1
  for (; json[end] !== QUOTE; end++) if (json[end] === BACKSLASH || end - quote > MAX_KEY_BYTES) return undefined
  const colon = skipSpace(json, end + 1)
  return json[colon] === COLON
    ? { key: json.toString('latin1', quote + 1, end), start: skipSpace(json, colon + 1) }
    : undefined
}

/**
 * Reads an array on from just after its `[` or one of its items: the offset after each further item, and then that after
 * the `]`. The next call overwrites the result.
 */
export function itemEnds(json: Buffer, from: number): Uint32Array | undefined {
  ends ??= new Uint32Array(MAX_PARTS + 1)
  const count = native.itemEnds(json, from, ends)
  return count === null ? undefined : ends.subarray(0, count + 1)
}

/** The text of each item in the array `key` of an object that is known to be valid JSON. Undefined on any doubt. */
export function itemTexts(json: Buffer, key: string): string[] | undefined {
  let texts: string[] | undefined
  let member = nextMember(json, 0)
  while (member) {
    const { start } = member
    if (member.key === key) {
      const ends = json[start] === OPEN_ARRAY ? itemEnds(json, start + 1) : undefined
      if (!ends) return undefined
      const startOf = (item: number): number => (item === 0 ? start : json.indexOf(',', ends[item - 1])) + 1
      texts = Array.from(ends.subarray(0, -1), (end, item) => json.toString('utf8', startOf(item), end))
    }
    member = nextMember(json, native.valueEnd(json, start) ?? json.length)
  }
  return member === null ? texts : undefined
}
