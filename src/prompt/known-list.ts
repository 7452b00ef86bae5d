import { follow, MISMATCH, trace } from '../cache/conversations/outline.ts'
import { Survey } from './check-limits.ts'
import { isMedia, type Part } from './conversation.ts'
import type { JsonObject } from './json.ts'

// What `totals` holds for each number of items.
const STEPS = 0
const PARTS = 1
const SIZE = 2
const BYTES = 3
const TOTALS = 4

const BYTES_PER_LIST = 600
/** An item's totals. Like the next two, it counts the room that an array has to spare. */
const BYTES_PER_ITEM = 48
/** A place in the outline, and the header of a string or a number. */
const BYTES_PER_STEP = 36
const BYTES_PER_PART = 240

/**
 * The first items of a list of messages or tools, and the parts that were read from them. It is a few flat arrays,
 * because an object for each item made a comparison wait on memory for longer than reading the item takes.
 * Touching all the strings first, so that those waits overlap, gained nothing.
 *
 * Invariant: an item's parts depend only on its value, its place and the endpoint.
 */
export class KnownList {
  readonly #outline: unknown[]
  readonly #parts: Part[]
  readonly #totals: number[]

  constructor(outline: unknown[] = [], parts: Part[] = [], totals: number[] = [0, 0, 0, BYTES_PER_LIST]) {
    this.#outline = outline
    this.#parts = parts
    this.#totals = totals
  }

  get length(): number {
    return this.#totals.length / TOTALS - 1
  }

  get bytes(): number {
    return this.#total(this.length, BYTES)
  }

  /** How many of the first items of `sent` are the ones that it holds. */
  countShared(sent: readonly unknown[]): number {
    const most = Math.min(sent.length, this.length)
    const outline = this.#outline
    for (let index = 0, at = 0; index < most; index++) {
      at = follow(sent[index], outline, at)
      if (at === MISMATCH) return index
    }
    return most
  }

  /** The size of the first `items`, as a `Survey` counts it. */
  sizeOf(items: number): number {
    return this.#total(items, SIZE)
  }

  partsOf(items: number): Part[] {
    return this.#parts.slice(0, this.#total(items, PARTS))
  }

  copyOf(items: number): KnownList {
    const outline = this.#outline.slice(0, this.#total(items, STEPS))
    return new KnownList(outline, this.partsOf(items), this.#totals.slice(0, (items + 1) * TOTALS))
  }

  cutTo(items: number): this {
    if (items === this.length) return this
    this.#outline.length = this.#total(items, STEPS)
    this.#parts.length = this.#total(items, PARTS)
    this.#totals.length = (items + 1) * TOTALS
    return this
  }

  /**
   * Adds the next item, whose parts are those from `start` on. It refuses one that parsing may have changed, and parts
   * that hold an object of the caller's or that a prompt leaves out.
   */
  add(item: JsonObject, parts: readonly Part[], start: number): boolean {
    const items = this.length
    let bytes = this.bytes + BYTES_PER_ITEM
    for (let index = start; index < parts.length; index++) {
      const part = parts[index] as Part
      if (part.marker !== undefined || isMedia(part) || (part.kind === 'text' && part.text === '')) return false
      bytes += BYTES_PER_PART + 2 * writtenLength(part)
    }
    const { size, lossy } = new Survey(item)
    const steps = this.#outline.length
    if (lossy || !trace(item, this.#outline)) {
      this.#outline.length = steps
      return false
    }
    for (let index = start; index < parts.length; index++) this.#parts.push(parts[index] as Part)
    bytes += 2 * size + BYTES_PER_STEP * (this.#outline.length - steps)
    this.#totals.push(this.#outline.length, this.#parts.length, this.sizeOf(items) + size, bytes)
    return true
  }

  #total(items: number, which: number): number {
    return this.#totals[items * TOTALS + which] as number
  }
}

/** The length of the part's strings that reading it may have made, beside those that were sent. */
function writtenLength(part: Part): number {
  if (part.kind === 'tool') return part.name.length + part.description.length + part.schema.length
  if (part.kind === 'tool_call') return part.name.length + part.arguments.length
  return part.kind === 'other' ? part.json.length : 0
}
