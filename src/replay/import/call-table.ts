import { native } from '../../native/index.ts'
import type { ReportedCounts } from '../../prompt/counts.ts'

const PAGE_BITS = 14
const PAGE_ROWS = 1 << PAGE_BITS
const MAX_COUNT = 2 ** 32 - 1
const [MINUTES, HOUR] = ['5m', '1h']

/** A number for each row, outside the heap. A page of zeros takes no memory, so a log pays only for what it has. */
export class Column {
  readonly #pages: (Uint32Array | Float64Array | undefined)[] = []
  readonly #Page: Uint32ArrayConstructor | Float64ArrayConstructor

  constructor(Page: Uint32ArrayConstructor | Float64ArrayConstructor = Uint32Array) {
    this.#Page = Page
  }

  get(row: number): number {
    const page = row >>> PAGE_BITS < this.#pages.length ? this.#pages[row >>> PAGE_BITS] : undefined
    return page === undefined ? 0 : (page[row & (PAGE_ROWS - 1)] as number)
  }

  set(row: number, value: number): void {
    const number = row >>> PAGE_BITS
    if (value === 0 && number >= this.#pages.length) return
    while (this.#pages.length <= number) this.#pages.push(undefined)
    this.#pages[number] ??= new this.#Page(PAGE_ROWS)
    this.#pages[number][row & (PAGE_ROWS - 1)] = value
  }
}

export const Flag = {
  /** It has a time of its own. */
  timed: 1,
  problem: 2,
  /** It is kept as a line of our own format, and not as counts. */
  line: 4,
  /** That line is in the spool, and not in its own file. */
  spooled: 8,
  imported: 16,
  hasId: 32,
  /** Its reply was logged to its end. */
  final: 64,
  dropped: 128,
  readUnknown: 256,
  /** Its usage splits its writes by lifetime. */
  split: 512,
} as const

/** Whether a row's counts and its origin say all that this usage does. */
export function fitsInRow(reported: Readonly<ReportedCounts>): boolean {
  const { input, cacheRead, cacheWrite, cacheWriteByTtl: split, output, reasoning, served } = reported
  if (input === null || Math.max(input, cacheRead ?? 0, cacheWrite ?? 0, output ?? reasoning ?? 0) > MAX_COUNT)
    return false
  if (split && (split[MINUTES] ?? 0) + (split[HOUR] ?? 0) !== cacheWrite) return false
  if (!served) return true
  const { iterations, media, webSearches, statedCost, cacheUnknown, unknownCount } = served
  return !(iterations || media || webSearches || statedCost !== undefined || cacheUnknown || unknownCount)
}

/** A log's calls and problems, at some 40 bytes each, since it may have millions. */
export class CallTable {
  count = 0
  readonly flags: Column = new Column()
  readonly line: Column = new Column()
  readonly origin: Column = new Column()
  /** From 1, with 0 for none. */
  readonly conversation: Column = new Column()
  readonly input: Column = new Column()
  readonly cacheRead: Column = new Column()
  readonly cacheWrite: Column = new Column()
  readonly hourWrite: Column = new Column()
  readonly output: Column = new Column()
  readonly estimatedOutput: Column = new Column()
  /** Of a line of our own, or of what tells an imported call from another with its id. */
  readonly checksum: Column = new Column()
  readonly replyTime: Column = new Column(Float64Array)
  readonly loggedCost: Column = new Column(Float64Array)
  readonly offset: Column = new Column(Float64Array)
  readonly length: Column = new Column()
  /** Its own time, or else one just after that of the row before. */
  readonly at: Column = new Column(Float64Array)

  has(row: number, flag: number): boolean {
    return (this.flags.get(row) & flag) !== 0
  }

  drop(row: number): void {
    this.flags.set(row, this.flags.get(row) | Flag.dropped)
  }

  /** Gives the flags that go with them. */
  setCounts(row: number, reported: Readonly<ReportedCounts>): number {
    const { input, cacheRead, cacheWrite, cacheWriteByTtl: split, output, reasoning } = reported
    this.input.set(row, input ?? 0)
    this.cacheRead.set(row, cacheRead ?? 0)
    this.cacheWrite.set(row, cacheWrite ?? 0)
    this.hourWrite.set(row, split?.[HOUR] ?? 0)
    this.output.set(row, output ?? reasoning ?? 0)
    return (cacheRead === null ? Flag.readUnknown : 0) | (split ? Flag.split : 0)
  }

  counts(row: number, served: NonNullable<ReportedCounts['served']>): ReportedCounts {
    const flags = this.flags.get(row)
    const cacheWrite = this.cacheWrite.get(row)
    const hour = this.hourWrite.get(row)
    return {
      input: this.input.get(row),
      cacheRead: flags & Flag.readUnknown ? null : this.cacheRead.get(row),
      cacheWrite,
      cacheWriteByTtl: flags & Flag.split ? { '5m': cacheWrite - hour, '1h': hour } : null,
      output: this.output.get(row),
      reasoning: null,
      served,
    }
  }

  /** Every row, by time. Rows of one time keep their order. */
  inOrder(): Uint32Array {
    const times = new Float64Array(this.count)
    for (let row = 0; row < times.length; row++) times[row] = this.at.get(row)
    return native.sortOrder(times)
  }
}
