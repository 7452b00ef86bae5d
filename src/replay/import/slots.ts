import type { Extent } from './lines.ts'

/** One line, or the problem in its place. */
export interface Slot extends Extent {
  readonly line: number
  /** Its own time, or else one just after that of the line before. */
  readonly at: number
  readonly timed: boolean
  /** Negative for a line in our own format, which has no id. */
  readonly rank: number
  readonly problem: string | undefined
}

// A slot's numbers: three of 64 bits, and then four of 32.
const [AT, OFFSET, RANK] = [0, 1, 2]
const [LENGTH, LINE, FILE, FLAGS] = [6, 7, 8, 9]
const WIDE_PER_SLOT = 5
const [TIMED, SPOOLED] = [1, 2]
const PAGE_SLOTS = 4096

/** Slots by number, at 40 bytes each and outside the heap, since a log may have millions of lines. */
export class Slots {
  count = 0
  readonly #wide: Float64Array[] = []
  readonly #narrow: Uint32Array[] = []
  readonly #files: string[] = []
  readonly #problems = new Map<number, string>()

  /** With `count` as its number, it is added. */
  set(number: number, slot: Slot): void {
    if (number === this.count && this.count++ % PAGE_SLOTS === 0) {
      const page = new Float64Array(PAGE_SLOTS * WIDE_PER_SLOT)
      this.#wide.push(page)
      this.#narrow.push(new Uint32Array(page.buffer))
    }
    if (this.#files.at(-1) !== slot.file) this.#files.push(slot.file)
    if (slot.problem !== undefined) this.#problems.set(number, slot.problem)
    const page = Math.floor(number / PAGE_SLOTS)
    const start = (number % PAGE_SLOTS) * WIDE_PER_SLOT
    const wide = this.#wide[page] as Float64Array
    const narrow = this.#narrow[page] as Uint32Array
    wide[start + AT] = slot.at
    wide[start + OFFSET] = slot.offset
    wide[start + RANK] = slot.rank
    narrow[2 * start + LENGTH] = slot.length
    narrow[2 * start + LINE] = slot.line
    narrow[2 * start + FILE] = this.#files.length - 1
    narrow[2 * start + FLAGS] = (slot.timed ? TIMED : 0) | (slot.spooled ? SPOOLED : 0)
  }

  get(number: number): Slot {
    return {
      file: this.#files[this.#narrowAt(number, FILE)] as string,
      spooled: (this.#narrowAt(number, FLAGS) & SPOOLED) !== 0,
      offset: this.#wideAt(number, OFFSET),
      length: this.#narrowAt(number, LENGTH),
      line: this.#narrowAt(number, LINE),
      at: this.#wideAt(number, AT),
      timed: this.isTimed(number),
      rank: this.#wideAt(number, RANK),
      problem: this.#problems.get(number),
    }
  }

  setTime(number: number, at: number): void {
    const page = this.#wide[Math.floor(number / PAGE_SLOTS)] as Float64Array
    page[(number % PAGE_SLOTS) * WIDE_PER_SLOT + AT] = at
  }

  isTimed(number: number): boolean {
    return (this.#narrowAt(number, FLAGS) & TIMED) !== 0
  }

  /** By time, and lines with one of their own then by length. Zero for two lines without, which keep their order. */
  readonly compare = (a: number, b: number): number =>
    this.#wideAt(a, AT) - this.#wideAt(b, AT) ||
    Number(this.isTimed(b)) - Number(this.isTimed(a)) ||
    (this.isTimed(a) ? this.#narrowAt(a, LENGTH) - this.#narrowAt(b, LENGTH) : 0)

  #wideAt(number: number, field: number): number {
    return this.#wide[Math.floor(number / PAGE_SLOTS)]?.[(number % PAGE_SLOTS) * WIDE_PER_SLOT + field] as number
  }

  #narrowAt(number: number, field: number): number {
    return this.#narrow[Math.floor(number / PAGE_SLOTS)]?.[2 * (number % PAGE_SLOTS) * WIDE_PER_SLOT + field] as number
  }
}
