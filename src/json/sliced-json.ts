// `JSON.parse`, a slice at a time. Only brackets and commas are looked for here: the parser still reads all else.
import { messageOf } from '../errors.ts'
import { native } from '../native/index.ts'
import { SLICE_LENGTH, type Sliced } from '../native/time-slices.ts'
import { CLOSE_ARRAY, CLOSE_OBJECT, COLON, COMMA, OPEN_ARRAY, OPEN_OBJECT, QUOTE, skipSpace } from './json-spans.ts'
import type { JsonObject } from './values.ts'

const BYTE_ORDER_MARK = Buffer.from('\ufeff')

const utf8 = new TextDecoder('utf-8', { fatal: true, ignoreBOM: true })

/** Takes and refuses what `JSON.parse` does. The text must be known not to nest too deep. */
export function* parseInSlices(json: Buffer, sliceBytes: number = SLICE_LENGTH): Sliced<unknown> {
  const parser = new SlicedParser(json, sliceBytes)
  const value = yield* parser.value()
  parser.expect(undefined)
  return value
}

class SlicedParser {
  readonly #json: Buffer
  readonly #sliceBytes: number
  #at: number

  constructor(json: Buffer, sliceBytes: number) {
    this.#json = json
    this.#sliceBytes = sliceBytes
    this.#at = BYTE_ORDER_MARK.equals(json.subarray(0, BYTE_ORDER_MARK.length)) ? BYTE_ORDER_MARK.length : 0
  }

  *value(): Sliced<unknown> {
    const first = this.#peek()
    if (first === OPEN_ARRAY) return yield* this.#array()
    if (first === OPEN_OBJECT) return yield* this.#object()
    if (first === QUOTE) return yield* this.#string()
    return this.#parse('', native.valueEnd(this.#json, this.#at) ?? this.#json.length, '')
  }

  /** Passes over one byte. Undefined stands for the end of the text. */
  expect(byte: number | undefined): void {
    if (this.#peek() !== byte) throw this.#unexpected()
    this.#at++
  }

  *#array(): Sliced<unknown[]> {
    const items: unknown[] = []
    for (let more = this.#open(CLOSE_ARRAY); more; more = this.#next(CLOSE_ARRAY)) {
      const end = this.#runEnd()
      if (end === null) items.push(yield* this.value())
      else for (const item of this.#parse('[', end, ']') as unknown[]) items.push(item)
      yield
    }
    return items
  }

  *#object(): Sliced<JsonObject> {
    const object: JsonObject = {}
    // Assigning would let a key named `__proto__` set the prototype.
    const set = (key: string, value: unknown): unknown =>
      Object.defineProperty(object, key, { value, writable: true, enumerable: true, configurable: true })
    for (let more = this.#open(CLOSE_OBJECT); more; more = this.#next(CLOSE_OBJECT)) {
      const end = this.#runEnd()
      if (end === null) {
        const key = yield* this.#string()
        this.expect(COLON)
        set(key, yield* this.value())
      } else for (const [key, value] of Object.entries(this.#parse('{', end, '}') as JsonObject)) set(key, value)
      yield
    }
    return object
  }

  *#string(): Sliced<string> {
    this.expect(QUOTE)
    const pieces: string[] = []
    while (this.#json[this.#at] !== QUOTE) {
      if (this.#at >= this.#json.length) throw this.#unexpected()
      yield
      pieces.push(this.#parse('"', native.stringSliceEnd(this.#json, this.#at, this.#sliceBytes), '"') as string)
    }
    this.#at++
    return pieces.join('')
  }

  /** Passes over the opening bracket, and says whether anything stands within. */
  #open(closing: number): boolean {
    this.#at++
    return this.#peek() !== closing || this.#next(closing)
  }

  /** Passes over a comma or the closing bracket, and says whether it was a comma. */
  #next(closing: number): boolean {
    const more = this.#peek() === COMMA
    this.expect(more ? COMMA : closing)
    return more
  }

  /** An empty run would parse, and so hide a comma too many. */
  #runEnd(): number | null {
    this.#peek()
    const end = native.runEnd(this.#json, this.#at, this.#sliceBytes)
    if (end === this.#at) throw this.#unexpected()
    return end
  }

  #peek(): number | undefined {
    this.#at = skipSpace(this.#json, this.#at)
    return this.#json[this.#at]
  }

  #parse(opening: string, end: number, closing: string): unknown {
    const start = this.#at
    this.#at = end
    try {
      return JSON.parse(opening + utf8.decode(this.#json.subarray(start, end)) + closing)
    } catch (cause) {
      throw new SyntaxError(`${messageOf(cause)}, in the text from byte ${start} on`, { cause })
    }
  }

  #unexpected(): SyntaxError {
    return new SyntaxError(`Unexpected ${this.#at < this.#json.length ? 'character' : 'end'} at byte ${this.#at}`)
  }
}
