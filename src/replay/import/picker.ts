import type { LinePicker, PickedLines } from '#binding'
import type { JsonObject } from '../../json/values.ts'
import { native } from '../../native/index.ts'

/**
 * The members to keep of an object, or of each object in an array. `true` keeps a value whole, `'size'` gives the
 * length of its JSON, and `'time'` gives a time in UTC as epoch milliseconds.
 */
export interface PickedFields {
  readonly [key: string]: true | 'size' | 'time' | PickedFields
}

/** What a format needs of each line. */
export interface Picks {
  readonly fields: PickedFields
  /** A line with none of these holds no call, and is not parsed. If omitted, every line is. */
  readonly keywords?: readonly string[]
  readonly checksums?: boolean
}

/** One line of a block. The object is reused for the next, and so is `record` for the next of its shape. */
export interface PickedLine {
  /** From 0. */
  number: number
  start: number
  end: number
  checksum: number
  /** Undefined for a line that is not one JSON object. */
  record: JsonObject | undefined
}

/** The record of every line of one shape, and where its numbers and strings go. */
interface Template {
  readonly record: JsonObject
  readonly slots: readonly Slot[]
}

interface Slot {
  readonly owner: JsonObject
  readonly key: string
  readonly isString: boolean
  value: unknown
}

const MAX_TEMPLATES = 4096
const HEADER_LENGTH = 5
// biome-ignore lint/suspicious/noControlCharactersInRegex: they mark a shape's numbers and strings
const SLOT_MARK = /[\x01\x02]/g

/** Picks fields from JSON Lines on the thread pool. crates/core/src/log/pick.rs describes the batches. */
export class Picker {
  readonly #native: LinePicker
  readonly #templates = new Map<string, Template>()

  constructor({ fields, keywords = [], checksums = false }: Picks) {
    this.#native = new native.LinePicker(JSON.stringify(fields), [...keywords], checksums)
  }

  pick(block: Buffer): Promise<PickedLines> {
    return this.#native.pick(block)
  }

  forEach({ rows, strings: json, shapes }: PickedLines, visit: (line: PickedLine) => void): void {
    const strings: string[] = JSON.parse(json)
    const templates = shapes.map((shape) => this.#templateOf(shape))
    const line: PickedLine = { number: 0, start: 0, end: 0, checksum: 0, record: undefined }
    for (let at = 0; at < rows.length; ) {
      line.number = rows[at] as number
      line.start = rows[at + 1] as number
      line.end = rows[at + 2] as number
      line.checksum = rows[at + 3] as number
      const shape = rows[at + 4] as number
      at += HEADER_LENGTH
      const template = shape < 0 ? undefined : templates[shape]
      line.record = template?.record
      if (template) at = fill(template, rows, at, strings)
      visit(line)
    }
  }

  #templateOf(shape: string): Template {
    let template = this.#templates.get(shape)
    if (!template) {
      if (this.#templates.size >= MAX_TEMPLATES) this.#templates.clear()
      template = templateOf(shape)
      this.#templates.set(shape, template)
    }
    return template
  }
}

function fill({ slots }: Template, rows: Float64Array, from: number, strings: readonly string[]): number {
  for (let index = 0; index < slots.length; index++) {
    const slot = slots[index] as Slot
    const number = rows[from + index] as number
    const value = slot.isString ? strings[number] : number
    // Most values are those of the line before, and a store by a key that varies is slow.
    if (value !== slot.value) slot.owner[slot.key] = slot.value = value
  }
  return from + slots.length
}

/** Each slot first holds its own number, since an object's keys need not stay in the order of its text. */
function templateOf(shape: string): Template {
  // That of a key which stands twice stays nowhere.
  const slots: Slot[] = []
  const numbered = shape.replace(SLOT_MARK, (mark) => {
    const isString = mark === '\x02'
    const index = slots.push({ owner: {}, key: '', isString, value: undefined }) - 1
    return isString ? `"${index}"` : `${index}`
  })
  const record: JsonObject = JSON.parse(numbered)
  const find = (owner: JsonObject): void => {
    for (const [key, value] of Object.entries(owner)) {
      if (typeof value === 'object' && value !== null) find(value as JsonObject)
      else if (typeof value === 'string' || typeof value === 'number') {
        slots[Number(value)] = { owner, key, isString: typeof value === 'string', value: undefined }
      }
    }
  }
  find(record)
  return { record, slots }
}

/** The length of a value's JSON, for a field that is picked by its `'size'`, whichever way its line was parsed. */
export function sizeOf(value: unknown): number {
  return typeof value === 'number' ? value : value == null ? 0 : Buffer.byteLength(JSON.stringify(value))
}
