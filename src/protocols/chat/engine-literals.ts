import type { RequestBody } from '../../prompt/body.ts'
import { type JsonObject, stringify } from '../../prompt/json.ts'
import type { Literal } from '../../prompt/messages.ts'

const MIN_BODY = 2048
const MIN_TEXT = 96
/** Texts are found by their length. This bounds the comparisons, whatever the body holds. */
const MAX_OF_A_LENGTH = 16
const BACKSLASH = 0x5c
/** The only escapes that `stringify` might spell otherwise. Half a surrogate pair is among them. */
const OTHER_SPELLING = /\\[u/]/g

interface Sent {
  readonly text: string
  readonly start: number
  readonly end: number
  readonly next: Sent | undefined
  readonly count: number
}

/**
 * Gives the JSON of a text by copying it from the body, where it stands escaped already. On 100 KB of history,
 * `JSON.stringify` took 300 µs, a scan by regular expression 90 µs, and the scan with `indexOf` here 15 to 60 µs.
 *
 * The invariant: without duplicate keys, the n-th string of the body's text is the n-th string of its value. A
 * duplicate drops at least its key from the value, so equal counts prove that there is none. Only single literals are
 * copied, never structure, and only for a text that equals the one parsed from them.
 */
export function literalsOf({ text, value }: RequestBody): Literal {
  if (text === undefined || text.length < MIN_BODY) return stringify
  const scan = new Scan(text)
  scan.visit(value, true)
  if (!scan.inStep) return stringify
  return (wanted) => {
    for (let sent = scan.byLength.get(wanted.length); sent; sent = sent.next) {
      if (sent.text === wanted) return text.slice(sent.start, sent.end)
    }
    return stringify(wanted)
  }
}

/** Walks a parsed value and the text that it came from, string by string. */
class Scan {
  readonly byLength = new Map<number, Sent>()
  readonly #json: string
  #start = 0
  #end = 0
  #otherSpellingAt = -1

  constructor(json: string) {
    this.#json = json
  }

  get inStep(): boolean {
    return !this.#json.includes('"', this.#end)
  }

  visit(value: unknown, ordered: boolean): void {
    if (typeof value === 'string') {
      this.#skipString()
      if (ordered && value.length >= MIN_TEXT) this.#keep(value)
    } else if (Array.isArray(value)) {
      for (let index = 0; index < value.length; index++) this.visit(value[index], ordered)
    } else if (typeof value === 'object' && value !== null) {
      let inOrder = ordered
      for (const key in value) {
        // `JSON.parse` moves integer-like keys to the front, so within this object the two orders differ.
        if (key.charCodeAt(0) <= 0x39 && key.charCodeAt(0) >= 0x30) inOrder = false
        this.#skipString()
        this.visit((value as JsonObject)[key], inOrder)
      }
    }
  }

  #skipString(): void {
    const json = this.#json
    this.#start = json.indexOf('"', this.#end)
    let quote = this.#start
    let before: number
    do {
      quote = json.indexOf('"', quote + 1)
      before = quote - 1
      while (json.charCodeAt(before) === BACKSLASH) before--
    } while ((quote - before) % 2 === 0)
    this.#end = quote + 1
  }

  #keep(text: string): void {
    const [start, end] = [this.#start, this.#end]
    if (this.#otherSpellingAt < start) {
      OTHER_SPELLING.lastIndex = start
      this.#otherSpellingAt = OTHER_SPELLING.test(this.#json) ? OTHER_SPELLING.lastIndex - 1 : this.#json.length
    }
    const next = this.byLength.get(text.length)
    const count = (next?.count ?? 0) + 1
    if (this.#otherSpellingAt >= end && count <= MAX_OF_A_LENGTH) {
      this.byLength.set(text.length, { text, start, end, next, count })
    }
  }
}
