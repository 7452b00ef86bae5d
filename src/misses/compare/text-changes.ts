import { canonicalJson } from '../../json/values.ts'
import type { Range } from '../miss.ts'
import { objectSpans, type Span, volatileSpans } from './volatile.ts'

export interface TextChange {
  readonly kind: Span['kind'] | 'other'
  /** The first differing unit in each text. */
  readonly at: readonly [before: number, after: number]
  /** All that belongs to the change, such as the whole of a date. */
  readonly before: Range
  readonly after: Range
}

/** Past this many, what is left counts as one change, so that the work stays linear. */
const MAX_CHANGES = 16
const MAX_FINE_CHANGES = 10
const MAX_CROWDED = 5
const ANCHOR_LENGTH = 32
const SHORT_EDIT = 4 * ANCHOR_LENGTH
const FAR_ANCHOR_LENGTH = 128
const MAX_STEP = 4096

/** The changes from one text to another, first to last. */
export function textChanges(before: string, after: string): TextChange[] {
  const changes: TextChange[] = []
  let [i, j, crowded] = [0, 0, 0]
  for (let count = 1; ; count++) {
    const same = commonLength(before, i, after, j)
    i += same
    j += same
    if (i === before.length && j === after.length) return changes
    crowded = same < ANCHOR_LENGTH ? crowded + 1 : 0
    // Many changes in a row are two texts that differ, so only a long stretch that they share ends them.
    const fine = crowded <= MAX_CROWDED && count <= MAX_FINE_CHANGES
    const named = fine ? (volatileChange(before, i, after, j) ?? reordering(before, i, after, j)) : undefined
    const change =
      named ?? edit(before, i, after, j, count >= MAX_CHANGES ? Infinity : fine ? ANCHOR_LENGTH : 2 * SHORT_EDIT)
    changes.push(change)
    i = change.before[1]
    j = change.after[1]
  }
}

/** Comparing slices runs at the speed of memory, which comparing units one by one does not. */
function commonLength(a: string, i: number, b: string, j: number): number {
  const most = Math.min(a.length - i, b.length - j)
  let length = 0
  for (let step = MAX_STEP; step >= 1; step /= 8) {
    while (length + step <= most && a.slice(i + length, i + length + step) === b.slice(j + length, j + length + step)) {
      length += step
    }
  }
  return length
}

/** How far the texts agree backward from two ends, up to `most`. */
function commonTail(a: string, i: number, b: string, j: number, most: number): number {
  let length = 0
  for (let step = MAX_STEP; step >= 1; step /= 8) {
    while (length + step <= most && a.slice(i - length - step, i - length) === b.slice(j - length - step, j - length)) {
      length += step
    }
  }
  return length
}

function between(a: Span, i: number, b: Span, j: number): TextChange {
  return { kind: b.kind, at: [i, j], before: [a.start, a.end], after: [b.start, b.end] }
}

function volatileChange(before: string, i: number, after: string, j: number): TextChange | undefined {
  const b = volatileSpans(after, j, j).at(-1)
  const a = b && volatileSpans(before, i, i).at(-1)
  if (!a || !b || a.kind !== b.kind) return undefined
  // A change right after a date is no change of the date, and nor is a text that was cut off within one.
  return (a.end > i || b.end > j) && before[a.end] === after[b.end] ? between(a, i, b, j) : undefined
}

function reordering(before: string, i: number, after: string, j: number): TextChange | undefined {
  const b = j > 0 ? objectAround(after, j) : undefined
  const a = b && objectAround(before, i)
  if (!a || !b) return undefined
  const value = canonicalJson(after.slice(b.start, b.end))
  return value !== null && value === canonicalJson(before.slice(a.start, a.end)) ? between(a, i, b, j) : undefined
}

function objectAround(text: string, offset: number): Span | undefined {
  for (const span of objectSpans(text)) if (span.end > offset) return span.start < offset ? span : undefined
  return undefined
}

/** Finds shared text that is at least a third as long as what stands before it. */
function nextSkip(skip: number): number {
  return skip < 1024 ? 2 * skip : Math.floor(1.3 * skip)
}

/** Ends where the texts agree again: at a stretch that both hold, from `firstSkip` on, and else at their common end. */
function edit(before: string, i: number, after: string, j: number, firstSkip: number): TextChange {
  const upTo = (endA: number, endB: number): TextChange => {
    const tail = commonTail(before, endA, after, endB, Math.min(endA - i, endB - j))
    return { kind: 'other', at: [i, j], before: [i, endA - tail], after: [j, endB - tail] }
  }
  const whole = upTo(before.length, after.length)
  const [endA, endB] = [whole.before[1], whole.after[1]]
  if (Math.min(endA - i, endB - j) < SHORT_EDIT) return whole
  const middle = after.slice(j, endB)
  for (let skip = firstSkip; i + skip + ANCHOR_LENGTH <= endA; skip = nextSkip(skip)) {
    // Far from the change, a short stretch that both hold is chance, and may lead past the text that they share.
    const length = skip > SHORT_EDIT ? FAR_ANCHOR_LENGTH : ANCHOR_LENGTH
    if (i + skip + length > endA) break
    const found = middle.indexOf(before.slice(i + skip, i + skip + length))
    if (found >= 0) return upTo(i + skip, j + found)
  }
  return whole
}
