import type { Outline } from './outline.ts'

const PROBE_LENGTH = 48
const MIN_PROBE_LENGTH = 8
/** With less of its lines in common, a text is another one and not the same in another order. */
const MIN_SHARED = 0.8

/**
 * How many units of `after` are new, if from `at` on it mostly holds the lines of `before` in another order. Undefined
 * if it does not, which two searches usually show.
 */
export function newUnitsIfReordered(before: string, after: string, at: number): number | undefined {
  const start = at === 0 ? 0 : after.lastIndexOf('\n', at - 1) + 1
  if (!comesLater(after, before, start) || !comesLater(before, after, start)) return undefined
  const counts = new Map<string, number>()
  for (const line of before.slice(start).split('\n')) counts.set(line, (counts.get(line) ?? 0) + 1)
  let fresh = 0
  for (const line of after.slice(start).split('\n')) {
    const count = counts.get(line)
    if (count) counts.set(line, count - 1)
    else fresh += line.length + 1
  }
  return fresh <= (1 - MIN_SHARED) * (after.length - start) ? fresh : undefined
}

/** Whether the line of `text` at `start` stands further on in `other`. */
function comesLater(text: string, other: string, start: number): boolean {
  const [line = ''] = text.slice(start, start + PROBE_LENGTH).split('\n')
  return line.length >= MIN_PROBE_LENGTH && other.includes(line, start + 1)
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
