/** One JSON object of a file, not yet parsed, or the reason why there is none where one should be. */
export type RawRecord = { line: number; offset: number; bytes: Buffer } | { line: number; problem: string }

const [LF, CR, SPACE, QUOTE, COMMA, BACKSLASH] = [0x0a, 0x0d, 0x20, 0x22, 0x2c, 0x5c]
const [OPEN_LIST, CLOSE_LIST, OPEN, CLOSE] = [0x5b, 0x5d, 0x7b, 0x7d]
/** Files that were joined with `cat` have one in the middle too. */
const BYTE_ORDER_MARK = [0xef, 0xbb, 0xbf]
/** A HAR file or a trace is one object, and takes some four times its size to parse. */
const MAX_RECORD_BYTES = 128 * 1024 * 1024
export const TOO_LARGE = 'this JSON object is larger than the limit of 128 MiB; split it, or write one call a line'
const QUOTED_BYTES = 20
const CUT_SHORT = 'the JSON ends before its object closes'

/**
 * Cuts bytes into JSON objects, whether they stand one a line, over many lines, or in an array. It holds one object
 * at a time and, unlike a streaming parser, finds the next good one after one that is broken.
 */
export class RecordSplitter {
  readonly #oneALine: boolean
  #found: RawRecord[] = []
  #line: number
  /** The offset of the current line's start from the current chunk's. */
  #lineStart = 0
  /** The offset of the current chunk in the file. */
  #chunkStart = 0
  #listLine = 0
  #skipsLine = false
  /** Set once the file has shown itself to be JSON Lines. Finding a line's end is many times quicker than scanning. */
  #byLines = false
  #takesLine = false
  /** Set after a broken object of many lines: the column in which the next one opens. */
  #awaitedColumn: number | undefined

  #depth = 0
  #inString = false
  #escaped = false
  #pieces: Buffer[] = []
  #size = 0
  #firstLine = 0
  #firstColumn = 0
  #firstOffset = 0
  /** Whether the open object's first line holds more than its brace, as a line of JSON Lines does. */
  #compact = false

  /** With `oneALine`, a brace at the start of a line opens a new object even if the last was left open. */
  constructor(oneALine: boolean, firstLine = 1) {
    this.#oneALine = oneALine
    this.#line = firstLine
  }

  get line(): number {
    return this.#line
  }

  /** Whether an object is open that began on the current line, outside any array. */
  get isInRecordOfOneLine(): boolean {
    return this.#depth > 0 && this.#line === this.#firstLine && !this.#listLine && this.#oneALine
  }

  /** `offset` is the chunk's in its file. */
  push(chunk: Buffer, offset: number = this.#chunkStart): RawRecord[] {
    this.#chunkStart = offset
    for (let at = 0; at < chunk.length; ) {
      if (this.#depth === 0) at = this.#between(chunk, at)
      else at = this.#takesLine ? this.#restOfLine(chunk, at) : this.#within(chunk, at)
    }
    this.#lineStart -= chunk.length
    this.#chunkStart += chunk.length
    return this.#found.splice(0)
  }

  end(): RawRecord[] {
    if (this.#takesLine) this.#finish()
    else if (this.#depth > 0) this.#abandon()
    else if (this.#listLine) this.#found.push({ line: this.#line, problem: 'the JSON ends before its array closes' })
    return this.#found
  }

  #newLine(at: number): void {
    this.#line++
    this.#lineStart = at + 1
  }

  #between(chunk: Buffer, at: number): number {
    const byte = chunk[at] as number
    const column = at - this.#lineStart
    if (byte === LF) {
      this.#newLine(at)
      this.#skipsLine = false
    } else if (this.#skipsLine || byte <= SPACE || byte === COMMA) return at + 1
    else if (column === 0 && BYTE_ORDER_MARK.includes(byte)) this.#lineStart++
    else if (byte === OPEN && column === (this.#awaitedColumn ?? column)) this.#open(chunk, at, column)
    else if (this.#awaitedColumn !== undefined) this.#skipsLine = true
    else if (byte === OPEN_LIST && !this.#listLine) this.#listLine = this.#line
    else if (byte === CLOSE_LIST && this.#listLine) this.#listLine = 0
    else {
      const [start] = chunk.toString('utf8', at, at + QUOTED_BYTES).split(/[\r\n]/)
      this.#found.push({
        line: this.#line,
        problem: `a JSON object was expected, and ${JSON.stringify(start)} was found`,
      })
      this.#skipsLine = true
      if (this.#listLine === this.#line) this.#listLine = 0
    }
    return at + 1
  }

  #open(chunk: Buffer, at: number, column: number): void {
    this.#depth = 1
    this.#awaitedColumn = undefined
    this.#firstLine = this.#line
    this.#firstColumn = column
    this.#firstOffset = this.#chunkStart + at
    this.#compact = false
    this.#takesLine = this.#byLines && column === 0 && !this.#listLine
    this.#keep(chunk.subarray(at, at + 1))
  }

  #restOfLine(chunk: Buffer, from: number): number {
    // A brace alone on its line opens an object of many lines.
    if (this.#size === 1 && (chunk[from] === LF || chunk[from] === CR)) {
      this.#takesLine = false
      return from
    }
    const found = chunk.indexOf(LF, from)
    const end = found < 0 ? chunk.length : found
    this.#keep(chunk.subarray(from, end))
    if (found >= 0) this.#finish()
    return end
  }

  #within(chunk: Buffer, from: number): number {
    let at = from
    while (at < chunk.length) {
      if (this.#inString) at = this.#skipString(chunk, at)
      const byte = chunk[at]
      if (byte === LF) {
        if (this.#inString) return this.#abandon(at)
        this.#newLine(at)
      } else if (byte === QUOTE) {
        this.#inString = !this.#inString
        this.#compact ||= this.#line === this.#firstLine
      } else if (byte === OPEN) {
        if (at === this.#lineStart && this.#compact && this.#oneALine) return this.#abandon(at)
        this.#depth++
      } else if (byte === CLOSE && --this.#depth === 0) {
        this.#keep(chunk.subarray(from, at + 1))
        this.#byLines ||= this.#oneALine && this.#line === this.#firstLine && this.#firstColumn === 0
        this.#finish()
        return at + 1
      }
      at++
    }
    this.#keep(chunk.subarray(from))
    return chunk.length
  }

  /** Stops at the closing quote or a line's end. */
  #skipString(chunk: Buffer, from: number): number {
    const { length } = chunk
    let at = this.#escaped && chunk[from] !== LF ? from + 1 : from
    for (; at < length; at++) {
      const byte = chunk[at]
      if (byte === QUOTE || byte === LF) break
      if (byte === BACKSLASH && (at + 1 === length || chunk[at + 1] !== LF)) at++
    }
    this.#escaped = at > length
    return Math.min(at, length)
  }

  #keep(piece: Buffer): void {
    if (this.#size > MAX_RECORD_BYTES) return
    this.#size += piece.length
    this.#pieces.push(piece)
    if (this.#size <= MAX_RECORD_BYTES) return
    // Said at once, so that a reader need not wait for the end of a huge document.
    this.#found.push({ line: this.#firstLine, problem: TOO_LARGE })
    this.#pieces = []
  }

  #finish(problem?: string): void {
    const line = this.#firstLine
    if (this.#size <= MAX_RECORD_BYTES) {
      this.#found.push(problem ? { line, problem } : { line, offset: this.#firstOffset, bytes: this.#joined() })
    }
    this.#pieces = []
    this.#size = 0
    this.#depth = 0
    this.#takesLine = false
  }

  /** Most records lie within one chunk: their opening brace, and the rest right after it. */
  #joined(): Buffer {
    const [brace, rest] = this.#pieces
    const adjoins =
      this.#pieces.length === 2 &&
      brace?.buffer === rest?.buffer &&
      (brace as Buffer).byteOffset + 1 === rest?.byteOffset
    return brace && adjoins ? Buffer.from(brace.buffer, brace.byteOffset, this.#size) : Buffer.concat(this.#pieces)
  }

  #abandon(at = 0): number {
    const manyLines = this.#inString && this.#line > this.#firstLine
    this.#finish(manyLines ? `a string on line ${this.#line} does not close` : CUT_SHORT)
    if (manyLines) this.#awaitedColumn = this.#firstColumn
    this.#inString = false
    this.#escaped = false
    return at
  }
}
