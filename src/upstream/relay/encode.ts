import type { Literal } from '../../prompt/messages.ts'

/** JSON never holds this character unescaped. */
const MARK = '\0'
const MIN_SET_ASIDE = 1024
const MAX_BYTES_A_UNIT = 3
const SCRATCH_BYTES = 1 << 20

let scratch: Buffer | undefined

/**
 * The UTF-8 of the JSON that `write` gives. Long literals are set aside and encoded where they lie, because joining
 * them first makes one more copy of the whole body: for 120 KB beyond Latin-1, 820 µs against 510.
 */
export function encodeJson(literal: Literal, write: (literal: Literal) => string): Buffer<ArrayBuffer> {
  const aside: string[] = []
  const frame = write((text) => {
    const json = literal(text)
    return json.length < MIN_SET_ASIDE ? json : `${MARK}${aside.push(json) - 1}${MARK}`
  })
  if (aside.length === 0) return Buffer.from(frame)

  const pieces = frame.split(MARK).map((piece, place) => (place % 2 === 0 ? piece : (aside[Number(piece)] as string)))
  const units = pieces.reduce((sum, piece) => sum + piece.length, 0)
  if (units * MAX_BYTES_A_UNIT > SCRATCH_BYTES) return Buffer.concat(pieces.map((piece) => Buffer.from(piece)))
  // Measuring the text first would take as long as encoding it.
  scratch ??= Buffer.allocUnsafeSlow(SCRATCH_BYTES)
  let length = 0
  for (const piece of pieces) length += scratch.write(piece, length)
  return Buffer.from(scratch.subarray(0, length))
}
