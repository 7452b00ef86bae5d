import { textChanges } from '../../misses/compare/text-changes.ts'
import type { Range } from '../../misses/miss.ts'
import { SEPARATOR } from './request-edit.ts'

/** How far from a change the start and the end of its line, or else of its sentence, are looked for. */
const REACH = 160
/** Shorter text between two things that vary goes with them. */
const MIN_RUN = 48
const MAX_CUTS = 64
const NOTHING = ['']
const LABEL_LINE = /(?<=^|[\n\uffff])(?:[^\n\uffff]{1,40}:|<[\w -]{1,40}>|#{1,6} [^\n\uffff]{1,40}) *\n+$/
const CLOSING_TAG = /^\s*<\/[\w-]{1,40}>\n?/

/** A range, widened to whole lines or sentences with their heading, so that what is moved still reads as text. */
export function wholeLines(text: string, [start, end]: Range): Range {
  const before = text.slice(Math.max(0, start - REACH), start)
  const lineStart = Math.max(before.lastIndexOf('\n'), before.lastIndexOf(SEPARATOR)) + 1
  const opens = lineStart > 0 || start <= REACH
  const lead = opens ? lineStart : (/^.*[.!?] /s.exec(before) ?? /^.*\s/s.exec(before) ?? [before])[0].length
  const from = start - before.length + lead
  const label = LABEL_LINE.exec(text.slice(Math.max(0, from - REACH), from))?.[0] ?? ''

  const after = text.slice(end, end + REACH)
  const closed = end === from || text[end - 1] === '\n'
  const line = /^[^\n\uffff]*(?:\n|(?=\uffff))/.exec(after) ?? (end + REACH >= text.length ? [after] : null)
  const to = end + (closed ? 0 : (line ?? /^.*?[.!?] /s.exec(after) ?? /^\S*\s?/.exec(after) ?? [''])[0].length)
  const closing = label.startsWith('<') ? (CLOSING_TAG.exec(text.slice(to, to + REACH))?.[0] ?? '') : ''
  return [from - label.length, to + closing.length]
}

/** `indexOf`, which would first build tables for all of a long run. */
function indexOfLong(text: string, run: string, from: number): number {
  const likely = text.indexOf(run.slice(0, MIN_RUN), from)
  return likely < 0 || text.slice(likely, likely + run.length) === run ? likely : text.indexOf(run, likely + 1)
}

/** The stretches of text that all of a cluster's requests hold, in order. Whatever stands between them varies. */
export class FixedText {
  readonly #reference: string
  /** What varies in the reference, in order. An empty range is a place where other texts have more. */
  #cuts: Range[] = []
  #runs: string[]
  /** How many more texts held the fixed text than lacked most of it. */
  #majority = 0

  constructor(reference: string) {
    this.#reference = reference
    this.#runs = [reference]
  }

  learn(text: string): void {
    const reference = this.#reference
    if (text === reference) return
    this.#majority++
    if (this.split(text)) return
    const found = textChanges(reference, text).map(({ before }) => wholeLines(reference, before))
    const cuts: Range[] = []
    for (const [start, end] of [...this.#cuts, ...found].sort(([a], [b]) => a - b)) {
      const last = cuts.at(-1)
      if (last && start - last[1] < MIN_RUN) last[1] = Math.max(last[1], end)
      else cuts.push([start, end])
    }
    const runs = [0, ...cuts.map(([, end]) => end)]
      .map((start, at) => reference.slice(start, cuts[at]?.[0]))
      .filter(Boolean)
    const size = (texts: string[]): number => texts.reduce((sum, { length }) => sum + length, 0)
    if (cuts.length > MAX_CUTS) return
    // A few requests of another kind must not make all of the text count as varying.
    if (this.#cuts.length > 0 && size(runs) < size(this.#runs) / 2) {
      this.#majority -= 2
      if (this.#majority >= 0) return
    }
    this.#cuts = cuts
    this.#runs = runs
  }

  /** A text without what varies, and the pieces that were taken out. Undefined if it lacks some of the fixed text. */
  split(text: string): { fixed: string; varying: string[] } | undefined {
    const varying: string[] = []
    let [fixed, done] = ['', 0]
    for (const run of [...this.#runs, '']) {
      const start = run ? indexOfLong(text, run, done) : text.length
      if (start < 0) return undefined
      const pieces = start === done ? NOTHING : text.slice(done, start).split(SEPARATOR)
      for (const piece of pieces) if (piece.trim()) varying.push(piece.replace(/^\n+|\n$/g, ''))
      fixed += SEPARATOR.repeat(pieces.length - 1) + run
      done = start + run.length
    }
    return { fixed, varying }
  }
}
