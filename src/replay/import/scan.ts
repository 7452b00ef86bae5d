import { CachemeterError, messageOf } from '../../errors.ts'
import { nextMember } from '../../json/json-spans.ts'
import type { JsonObject } from '../../json/values.ts'
import { native } from '../../native/index.ts'
import { recordsOf } from './chunks.ts'
import { isOwnLine, wrapsRequest } from './entry.ts'
import type { LogFile } from './file.ts'
import type { Format, FormatReader, ImportedCall } from './formats/format.ts'
import { FORMAT_NAMES, IMPORTED, OWN_FORMAT } from './formats/index.ts'
import { type OwnLine, toOwnLine } from './import.ts'
import type { LogOptions } from './read.ts'
import { type RawRecord, TOO_LARGE } from './records.ts'
import { SpanTree } from './span-tree.ts'
import { TIME_KEYS, timeOfLine } from './time.ts'

/** `offset` is set where the file itself holds the line's bytes there. */
export type Scanned = { readonly line: number } & (
  | (OwnLine & { readonly offset?: number | undefined })
  | { readonly problem: string }
)

const FORMATS = Object.values(IMPORTED)
/** After so many records of no known format, with none of one, the rest of a file is not read. */
const MAX_UNKNOWN = 1000
const KEYS_NAMED = 8
const CALLS_AT_ONCE = 1000
const utf8 = new TextDecoder('utf-8', { fatal: true })

/** Reads one file in its own order, and gives each call as a line of our own format. */
export class Scanner {
  /** The other programs' formats that it held. */
  readonly readers: Map<Format, FormatReader> = new Map()
  /** Set at the end for a file in no known format: what it holds, and what it should. */
  unknown: string | undefined
  readonly #file: LogFile
  readonly #options: LogOptions
  readonly #spans: SpanTree
  #inPlace: boolean
  #known = false
  /** The keys of the last line of our own format. A line with the same keys needs no parsing yet. */
  #ownKeys: string | undefined
  #found: Scanned[] = []
  /** The lines whose only fault is to be of no known format. */
  #strangers = new Set<Scanned>()

  constructor(file: LogFile, options: LogOptions, spans: SpanTree = new SpanTree()) {
    this.#spans = spans
    this.#file = file
    this.#options = options
    this.#inPlace = file.seekable
  }

  async *scan(): AsyncGenerator<Scanned[]> {
    const onZipped = (): void => {
      this.#inPlace = false
    }
    for await (const records of recordsOf(this.#file, this.#options.onBytes, onZipped)) {
      for (const record of records) this.#read(record)
      if (this.#known) yield this.#take()
      else if (this.#found.length > MAX_UNKNOWN || this.#isHugeDocument()) break
    }
    for (const reader of this.readers.values()) {
      for (const call of reader.end?.() ?? []) {
        this.#import(call, 0)
        if (this.#found.length >= CALLS_AT_ONCE) yield this.#take()
      }
    }
    if (this.#known) yield this.#take()
    else if (this.#found.length > 0) this.unknown = this.#describe()
  }

  #isHugeDocument(): boolean {
    const first = this.#found[0]
    return (
      first !== undefined &&
      'problem' in first &&
      first.problem === TOO_LARGE &&
      !/\.(?:jsonl|ndjson)/i.test(this.#file.name)
    )
  }

  #take(): Scanned[] {
    const [found, strangers] = [this.#found, this.#strangers]
    this.#found = []
    this.#strangers = new Set()
    const openEnded = strangers.size > 0 && [...this.readers.keys()].some((format) => format.openEnded)
    return openEnded ? found.filter((one) => !strangers.has(one)) : found
  }

  #describe(): string {
    const { line, problem } = this.#found[0] as { line: number; problem: string }
    if (line === 0 || problem === TOO_LARGE) return problem
    const { format } = this.#options
    const wanted = format ? `this is not in the ${format} format` : 'this is in no known format'
    return `${wanted} (line ${line}: ${problem}). The formats are ${FORMAT_NAMES.join(', ')}, each as JSON or JSON Lines`
  }

  #read(record: RawRecord): void {
    const { line } = record
    if ('problem' in record) {
      this.#found.push(record)
      return
    }
    try {
      const outline = this.#ownKeys === undefined ? undefined : outlineOf(record.bytes)
      if (outline && outline.keys === this.#ownKeys) this.#own(record, outline.times)
      else this.#readParsed(record, parse(record.bytes))
    } catch (error) {
      this.#found.push({ line, problem: problemOf(error) })
    }
  }

  #readParsed(record: Extract<RawRecord, { bytes: Buffer }>, value: JsonObject): void {
    const { line } = record
    const named = this.#options.format
    const candidates = named === undefined ? FORMATS : named === OWN_FORMAT ? [] : [IMPORTED[named]]
    // Our own lines may have any other keys, such as a logger's `type` and `sessionId`.
    const isOurs = named === undefined && wrapsRequest(value)
    const format = isOurs ? undefined : candidates.find((one) => one.matches(value))
    if (format) {
      const reader = this.readers.get(format) ?? format.open(this.#spans)
      this.readers.set(format, reader)
      this.#known = true
      for (const call of reader.read(value, line)) this.#import(call, line)
    } else if ((named ?? OWN_FORMAT) === OWN_FORMAT && (this.#ownKeys !== undefined || isOwnLine(value))) {
      this.#known = true
      this.#ownKeys = Object.keys(value).join()
      this.#own(record, value)
    } else {
      const keys = Object.keys(value)
        .slice(0, KEYS_NAMED)
        .map((key) => JSON.stringify(key.slice(0, 40)))
      const stranger = {
        line,
        problem: `an object that holds no call was found, with ${keys.length > 0 ? `the keys ${keys.join(', ')}` : 'no keys'}`,
      }
      this.#found.push(stranger)
      this.#strangers.add(stranger)
    }
  }

  #own({ line, bytes, offset }: Extract<RawRecord, { bytes: Buffer }>, times: JsonObject): void {
    this.#found.push({ line, bytes, offset: this.#inPlace ? offset : undefined, time: timeOfLine(times) })
  }

  #import(call: ImportedCall | Error, at: number): void {
    const line = ('line' in call && call.line) || at
    try {
      if (call instanceof Error) throw call
      const { bytes, time, id, rank } = toOwnLine(call, this.#options.model, this.#spans)
      this.#found.push({ line, bytes, time, id, rank })
    } catch (error) {
      this.#found.push({ line, problem: problemOf(error) })
    }
  }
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

/** A line's keys and its time, without parsing its prompt. Undefined on any doubt. */
function outlineOf(json: Buffer): { keys: string; times: JsonObject } | undefined {
  const keys: string[] = []
  const times: JsonObject = {}
  let member = nextMember(json, 0)
  while (member) {
    const end = native.valueEnd(json, member.start)
    if (end === null) return undefined
    keys.push(member.key)
    if (TIME_KEYS.includes(member.key)) times[member.key] = parse(json.subarray(member.start, end))
    member = nextMember(json, end)
  }
  return member === null ? { keys: keys.join(), times } : undefined
}
