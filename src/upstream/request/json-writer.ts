import { WIDEST_UNIT } from '../../json/limits.ts'
import { stringify } from '../../json/values.ts'
import { SLICE_LENGTH, type Sliced, slicesOf } from '../../native/time-slices.ts'

/** Gives the JSON of `opening` and `text` as one string, or something that stands for it. */
export type Quote = (text: string, opening?: string) => string

export const quoteNow: Quote = (text, opening = '') => stringify(opening + text)

/** Stands for a string that has yet to be quoted. JSON holds no bare control character. */
const PLACEHOLDER = '\0'
const SCRATCH_BYTES = 1 << 20

let scratch: Buffer | undefined

/** Encodes JSON as UTF-8. Past a slice's worth in one text, strings are quoted only as they are written, with pauses. */
export class JsonWriter {
  length = 0
  /** Measuring the text first would take as long as encoding it, so there is always room for the worst case. */
  #buffer: Buffer
  readonly #deferred: { readonly opening: string; readonly text: string }[] = []
  #units = 0

  constructor() {
    this.#buffer = scratch ?? Buffer.allocUnsafeSlow(SCRATCH_BYTES)
    scratch = undefined
  }

  readonly quote: Quote = (text, opening = '') => {
    this.#units += text.length
    if (this.#units <= SLICE_LENGTH) return quoteNow(text, opening)
    // They are kept apart, since V8 would copy all of their sum to read any of it.
    this.#deferred.push({ opening, text })
    return PLACEHOLDER
  };

  /** Writes a text that was made with `quote`. */
  *write(json: string): Sliced<void> {
    // Escapes make a text a little longer.
    if (this.#deferred.length > 0) this.#reserve(json.length + 1.25 * this.#units + WIDEST_UNIT * SLICE_LENGTH)
    let start = 0
    for (const { opening, text } of this.#deferred.splice(0)) {
      const end = json.indexOf(PLACEHOLDER, start)
      this.#add(json.slice(start, end) + stringify(opening).slice(0, -1))
      for (const slice of slicesOf(text)) {
        this.#add(stringify(slice).slice(1, -1))
        yield
      }
      this.#add('"')
      start = end + 1
    }
    this.#add(json.slice(start))
    this.#units = 0
    if (this.length > SLICE_LENGTH) yield
  }

  /** Whether its bytes are in memory that the next writer will use again. */
  get borrowed(): boolean {
    return this.#buffer.length === SCRATCH_BYTES
  }

  end(): Buffer {
    if (this.borrowed) scratch = this.#buffer
    return this.#buffer.subarray(0, this.length)
  }

  #add(json: string): void {
    this.#reserve(WIDEST_UNIT * json.length)
    this.length += this.#buffer.write(json, this.length)
  }

  #reserve(bytes: number): void {
    if (this.length + bytes <= this.#buffer.length) return
    const written = this.end()
    this.#buffer = Buffer.allocUnsafeSlow(2 * this.length + Math.ceil(bytes))
    written.copy(this.#buffer)
  }
}
