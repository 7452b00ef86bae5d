import type { Outline } from './outline.ts'

const PROBE_LENGTH = 48
const MIN_PROBE_LENGTH = 8
/** With less of its lines in common, a text is another one and not the same in another order. */
const MIN_SHARED = 0.8

/** What a text is cut at, in the order in which they are tried. Splitting by one keeps the delimiters as pieces. */
const LINES = /(\n)/
const PHRASES = /([\n"[\]{}]|[.!?] )/
/** How far back from a difference the start of its phrase is looked for. */
const MAX_PHRASE_LENGTH = 256

export interface Reordering {
  readonly delimiter: RegExp
  /** How many units of the later text are new. */
  readonly fresh: number
}

/**
 * Set if from `at` on, `after` mostly holds the lines of `before` in another order, or else its sentences and JSON
 * strings. A few searches usually show that it does not.
 */
export function findReordering(before: string, after: string, at: number): Reordering | undefined {
  const line = at === 0 ? 0 : after.lastIndexOf('\n', at - 1) + 1
  const byLines = reorderingFrom(before, after, line, LINES)
  if (byLines) return byLines
  const lead = after
    .slice(Math.max(line, at - MAX_PHRASE_LENGTH), at)
    .split(PHRASES)
    .at(-1) as string
  return reorderingFrom(before, after, at - lead.length, PHRASES)
}

function reorderingFrom(before: string, after: string, start: number, delimiter: RegExp): Reordering | undefined {
  if (!comesLater(after, before, start, delimiter) || !comesLater(before, after, start, delimiter)) return undefined
  const counts = new Map<string, number>()
  for (const piece of before.slice(start).split(delimiter)) counts.set(piece, (counts.get(piece) ?? 0) + 1)
  let fresh = 0
  for (const piece of after.slice(start).split(delimiter)) {
    const count = counts.get(piece)
    if (count) counts.set(piece, count - 1)
    else fresh += piece.length
  }
  // A phrase that is replaced by one from further on is an edit.
  const most = delimiter === LINES ? (1 - MIN_SHARED) * (after.length - start) : 0
  return fresh <= most ? { delimiter, fresh } : undefined
}

/** Whether the piece of `text` at `start` stands further on in `other`. */
function comesLater(text: string, other: string, start: number, delimiter: RegExp): boolean {
  const near = text.slice(start, start + PROBE_LENGTH)
  const end = near.search(delimiter)
  const piece = end < 0 ? near : near.slice(0, end)
  return piece.length >= MIN_PROBE_LENGTH && other.includes(piece, start + 1)
}

/** How many parts, from the start of two lists that differ there, are the same ones in another order. */
export function reorderedParts(before: Outline, a: readonly number[], after: Outline, b: readonly number[]): number {
  let [balance, count] = [0, 0]
  for (let at = 0; at < a.length && at < b.length; at++) {
    balance += before.plan.digestWord(a[at] as number) - after.plan.digestWord(b[at] as number)
    if (balance === 0) count = at + 1
  }
  return count
}
