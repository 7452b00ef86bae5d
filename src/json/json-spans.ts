// Finds where values stand in a JSON object's bytes, without reading them. It validates nothing: a span counts only
// once a parser has accepted the text around it.
import { native } from '../native/index.ts'
import { MAX_PARTS } from './limits.ts'

export interface Member {
  readonly key: string
  /** The offset of its value. */
  readonly start: number
}

export const OPEN_OBJECT = 0x7b
export const CLOSE_OBJECT = 0x7d
export const OPEN_ARRAY = 0x5b
export const CLOSE_ARRAY = 0x5d
export const QUOTE = 0x22
const BACKSLASH = 0x5c
export const COMMA = 0x2c
export const COLON = 0x3a
const MAX_KEY_BYTES = 128
/** An object with more is left to the parser. */
export const MAX_MEMBERS = 256

let ends: Uint32Array | undefined

export function skipSpace(json: Buffer, from: number): number {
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

/** The bytes of each item of an array, or of each member of an object, that is known to be valid JSON. Undefined on any doubt. */
export function childrenOf(json: Buffer): Map<string, Buffer> | undefined {
  const children = new Map<string, Buffer>()
  const open = skipSpace(json, 0)
  if (json[open] === OPEN_ARRAY) {
    const ends = itemEnds(json, open + 1)
    for (let item = 0; ends && item < ends.length - 1; item++) {
      const separator = item === 0 ? open : skipSpace(json, ends[item - 1] as number)
      children.set(String(item), json.subarray(separator + 1, ends[item]))
    }
    return ends && children
  }
  let member = nextMember(json, 0)
  for (let count = 0; member && count < MAX_MEMBERS; count++) {
    const end = native.valueEnd(json, member.start) ?? json.length
    children.set(member.key, json.subarray(member.start, end))
    member = nextMember(json, end)
  }
  return member === null ? children : undefined
}
