import { crc32 } from 'node:zlib'
import type { PickedLines } from '#binding'
import { CachemeterError, messageOf } from '../../errors.ts'
import type { JsonObject } from '../../json/values.ts'
import type { FileBlock } from './blocks.ts'
import type { ImportContext } from './context.ts'
import { isOwnLine, OWN_PICKS, wrapsRequest } from './entry.ts'
import type { LogFile } from './file.ts'
import type { Format, FormatReader, ImportedCall } from './formats/format.ts'
import { FORMAT_NAMES, IMPORTED, OWN_FORMAT } from './formats/index.ts'
import { type FoundCall, importedCall, ownCall } from './found-call.ts'
import type { PickedLine, Picker, Picks } from './picker.ts'
import type { LogOptions } from './read.ts'
import { type RawRecord, RecordSplitter, TOO_LARGE } from './records.ts'

interface Problem {
  readonly line: number
  readonly problem: string
  /** Set where the record's only fault is to be of no known format. */
  readonly stranger?: boolean
}
export type Scanned = FoundCall | Problem

const FORMATS = Object.values(IMPORTED)
/** After so many records of no known format, with none of one, the rest of a file is not read. */
const MAX_UNKNOWN = 1000
const LINES_SNIFFED = 16
const KEYS_NAMED = 8
const CALLS_AT_ONCE = 1000
const LF = 0x0a
/** The first byte of a UTF-16 byte order mark, which Windows PowerShell writes for `>`. */
const UTF_16 = [0xff, 0xfe]
const utf8 = new TextDecoder('utf-8', { fatal: true })

/** Undefined for a record of no format that the options allow. */
function formatOf(record: JsonObject, options: LogOptions): Format | typeof OWN_FORMAT | undefined {
  const named = options.format
  if (named !== undefined && named !== OWN_FORMAT) return IMPORTED[named].matches(record) ? IMPORTED[named] : undefined
  // Our own lines may have any other keys, such as a logger's `type` and `sessionId`.
  const other = named || wrapsRequest(record) ? undefined : FORMATS.find((format) => format.matches(record))
  return other ?? (isOwnLine(record, options) ? OWN_FORMAT : undefined)
}

/** The format of a file that starts with these bytes. Undefined unless it is JSON Lines. */
function sniff(bytes: Buffer, options: LogOptions): ReturnType<typeof formatOf> {
  for (let [line, start] = [0, 0]; line < LINES_SNIFFED; line++) {
    const end = bytes.indexOf(LF, start)
    if (end < 0) return undefined
    const text = bytes.toString('utf8', start, end).trim()
    start = end + 1
    try {
      const format = text === '' ? undefined : formatOf(JSON.parse(text), options)
      if (format) return format
    } catch {
      return undefined
    }
  }
  return undefined
}

/** Finds the calls of one file, a block at a time. */
export class FileScanner {
  readonly file: LogFile
  /** Set at the end for a file in no known format. `isJson` tells another program's file from a damaged one. */
  unknown: { message: string; isJson: boolean } | undefined
  readonly #options: LogOptions
  readonly #context: ImportContext
  readonly #readers = new Map<Format, FormatReader>()
  /** That of the first record which has one. */
  #format: Format | typeof OWN_FORMAT | undefined
  #hasOwnLines = false
  /** The picked records whose shape has turned out to be that of our own lines. */
  readonly #ownShapes = new WeakSet<JsonObject>()
  #splitter: RecordSplitter | undefined
  #found: Scanned[] = []
  #inPlace = false
  #endsInLineFeed = false
  #damaged = false
  /** The line on which the next block starts. */
  #line = 1

  constructor(file: LogFile, options: LogOptions, context: ImportContext) {
    this.file = file
    this.#options = options
    this.#context = context
  }

  get gaveUp(): boolean {
    if (this.#format) return false
    const first = this.#found[0] as Problem | undefined
    const isHugeDocument = first?.problem === TOO_LARGE && !/\.(?:jsonl|ndjson)/i.test(this.file.name)
    return this.#found.length > MAX_UNKNOWN || first?.line === 0 || isHugeDocument
  }

  /** What to pick from a file that starts with this block, if its format says. */
  picksFor({ bytes }: FileBlock): Picks | undefined {
    this.#format = sniff(bytes, this.#options)
    return this.#format === OWN_FORMAT ? OWN_PICKS : this.#format?.picks
  }

  /** The plain way, for any JSON. */
  read(block: FileBlock): Scanned[] {
    this.#inPlace = block.inPlace
    if (block.offset === 0 && UTF_16.includes(block.bytes[0] as number)) {
      this.#found.push({ line: 0, problem: 'this is UTF-16 text; save it as UTF-8' })
    } else this.#line = this.#split(block.bytes, this.#line, block.offset)
    return this.#afterBlock(block)
  }

  readPicked(block: FileBlock, picker: Picker, picked: PickedLines): Scanned[] {
    const { bytes, offset } = block
    this.#inPlace = block.inPlace
    picker.forEach(picked, (line) => {
      const number = this.#line + line.number
      if (line.record) this.#endSplit()
      if (line.record && this.#readPicked(line.record, line, number, block)) return
      this.#split(bytes.subarray(line.start, bytes.indexOf(LF, line.end) + 1 || undefined), number, offset + line.start)
    })
    this.#line += picked.lineFeeds
    this.#context.leftOut.add('no_call', picked.skipped)
    return this.#afterBlock(block)
  }

  *end(): Generator<Scanned[]> {
    this.#endSplit(!this.#endsInLineFeed && !this.#damaged)
    for (const reader of this.#readers.values()) {
      for (const call of reader.end?.() ?? []) {
        this.#import(call, 0)
        if (this.#found.length >= CALLS_AT_ONCE) yield this.#take()
      }
    }
    if (this.#format) yield this.#take()
    else if (this.#found.length > 0) this.unknown = this.#describe(this.#found as Problem[])
  }

  #afterBlock({ bytes, damage }: FileBlock): Scanned[] {
    if (bytes.length > 0) this.#endsInLineFeed = bytes.at(-1) === LF
    if (damage !== undefined) {
      this.#damaged = true
      this.#found.push({ line: 0, problem: damage })
    }
    return this.#format ? this.#take() : []
  }

  /** False for a line that must be parsed whole. */
  #readPicked(record: JsonObject, { start, end, checksum }: PickedLine, line: number, block: FileBlock): boolean {
    const format = this.#format
    try {
      if (format === OWN_FORMAT) {
        const bytes = (): Buffer => block.bytes.subarray(start, end)
        if (!this.#ownShapes.has(record)) {
          if (formatOf(parse(bytes()), this.#options) !== OWN_FORMAT) return false
          this.#ownShapes.add(record)
          this.#hasOwnLines = true
        }
        const offset = block.inPlace ? block.offset + start : undefined
        this.#found.push(ownCall(record, line, checksum, bytes, offset, this.#options))
      } else if (format?.picks && format.matches(record)) this.#readWith(format, record, line)
      else return false
    } catch (error) {
      this.#found.push({ line, problem: problemOf(error) })
    }
    return true
  }

  /** Gives the line that the splitter has reached. */
  #split(bytes: Buffer, line: number, offset: number): number {
    // Lines that were picked or skipped since its last bytes have cut short whatever it holds.
    if (this.#splitter?.line !== line) this.#endSplit()
    this.#splitter ??= new RecordSplitter(
      this.#format !== undefined || !/\.(json|har)(\.gz|\.zst)?$/i.test(this.file.name),
      line,
    )
    // It keeps what it is given, and a block's memory is reused.
    for (const record of this.#splitter.push(Buffer.from(bytes), offset)) this.#readRaw(record)
    return this.#splitter.line
  }

  /** `midLine` says that the file ends there, as one does while it is being written. */
  #endSplit(midLine = false): void {
    const splitter = this.#splitter
    if (!splitter) return
    this.#splitter = undefined
    const mayBeUnfinished = midLine && splitter.isInRecordOfOneLine
    for (const record of splitter.end()) {
      if (mayBeUnfinished && (this.#format || this.file.inFolder) && !isJson(record))
        this.#context.leftOut.add('unfinished')
      else this.#readRaw(record)
    }
  }

  #readRaw(raw: RawRecord): void {
    if ('problem' in raw) {
      this.#found.push(raw)
      return
    }
    const { line, bytes } = raw
    try {
      const record = parse(bytes)
      const format = formatOf(record, this.#options) ?? (this.#hasOwnLines ? OWN_FORMAT : undefined)
      this.#format ??= format
      if (format === OWN_FORMAT) {
        this.#hasOwnLines = true
        const offset = this.#inPlace ? raw.offset : undefined
        this.#found.push(ownCall(record, line, crc32(withoutTrailingSpace(bytes)), () => bytes, offset, this.#options))
      } else if (format) this.#readWith(format, record, line)
      else this.#found.push({ line, problem: describeStranger(record), stranger: true })
    } catch (error) {
      this.#found.push({ line, problem: problemOf(error) })
    }
  }

  #readWith(format: Format, record: JsonObject, line: number): void {
    let reader = this.#readers.get(format)
    if (!reader) {
      reader = format.open(this.#context, this.file.path)
      this.#readers.set(format, reader)
      this.#context.formats.add(format.title)
    }
    for (const call of reader.read(record, line)) this.#import(call, line)
  }

  #import(call: ImportedCall | Error, at: number): void {
    const line = ('line' in call && call.line) || at
    try {
      if (call instanceof Error) throw call
      const found = importedCall(call, line, this.#options.model)
      if (found) this.#found.push(found)
      else this.#context.leftOut.add('no_usage')
    } catch (error) {
      this.#found.push({ line, problem: problemOf(error) })
    }
  }

  #take(): Scanned[] {
    const found = this.#found
    this.#found = []
    if (typeof this.#format !== 'object' || !this.#format.openEnded) return found
    const kept = found.filter((one) => !('stranger' in one))
    this.#context.leftOut.add('no_call', found.length - kept.length)
    return kept
  }

  #describe(problems: readonly Problem[]): FileScanner['unknown'] {
    const { line, problem, stranger = false } = problems.find((one) => one.line === 0) ?? (problems[0] as Problem)
    if (line === 0 || problem === TOO_LARGE) return { message: problem, isJson: false }
    const { format } = this.#options
    const wanted = format ? `this is not in the ${format} format` : 'this is in no known format'
    const message = `${wanted} (line ${line}: ${problem}). The formats are ${FORMAT_NAMES.join(', ')}, each as JSON or JSON Lines`
    return { message, isJson: stranger }
  }
}

function describeStranger(record: JsonObject): string {
  const keys = Object.keys(record)
    .slice(0, KEYS_NAMED)
    .map((key) => JSON.stringify(key.slice(0, 40)))
  return `an object that holds no call was found, with ${keys.length > 0 ? `the keys ${keys.join(', ')}` : 'no keys'}`
}

/** A record that nests too deep overflows the stack of whatever walks it. */
function problemOf(error: unknown): string {
  if (error instanceof CachemeterError || error instanceof RangeError) return error.message
  throw error
}

function parse(bytes: Buffer): JsonObject {
  try {
    return JSON.parse(utf8.decode(bytes))
  } catch (cause) {
    throw new CachemeterError('invalid_json', `this is not valid JSON: ${messageOf(cause)}`, { cause })
  }
}

function isJson(record: RawRecord): boolean {
  try {
    return 'bytes' in record && Boolean(parse(record.bytes))
  } catch {
    return false
  }
}

function withoutTrailingSpace(json: Buffer): Buffer {
  return json.subarray(0, json.lastIndexOf('}') + 1)
}
