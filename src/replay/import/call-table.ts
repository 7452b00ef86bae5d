import { native } from '../../native/index.ts'
import type { ReportedCounts } from '../../prompt/counts.ts'
import { NumberColumn } from './column.ts'

/** Memory that is never written to is only address space. */
const ROWS_RESERVED = 1 << 23
const [MINUTES, HOUR] = ['5m', '1h']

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
  const { input, cacheWrite, cacheWriteByTtl: split, served } = reported
  if (input === null) return false
  if (split && (split[MINUTES] ?? 0) + (split[HOUR] ?? 0) !== cacheWrite) return false
  if (!served) return true
  const { iterations, media, webSearches, statedCost, cacheUnknown, unknownCount } = served
  return !(iterations || media || webSearches || statedCost !== undefined || cacheUnknown || unknownCount)
}

/** A log's calls and problems, at some 35 bytes each, since it may have millions. */
export class CallTable {
  count = 0
  readonly flags: NumberColumn = new NumberColumn()
  readonly line: NumberColumn = new NumberColumn()
  readonly origin: NumberColumn = new NumberColumn()
  /** From 1, with 0 for none. */
  readonly conversation: NumberColumn = new NumberColumn()
  readonly input: NumberColumn = new NumberColumn()
  readonly cacheRead: NumberColumn = new NumberColumn()
  readonly cacheWrite: NumberColumn = new NumberColumn()
  readonly hourWrite: NumberColumn = new NumberColumn()
  readonly output: NumberColumn = new NumberColumn()
  readonly estimatedOutput: NumberColumn = new NumberColumn()
  /** Of a line of our own, or of what tells an imported call from another with its id. */
  readonly checksum: NumberColumn = new NumberColumn()
  readonly replyTime: NumberColumn = new NumberColumn()
  readonly loggedCost: NumberColumn = new NumberColumn()
  readonly offset: NumberColumn = new NumberColumn()
  readonly length: NumberColumn = new NumberColumn()
  /** Its own time, or else one just after that of the row before. It is in one piece, to be sorted without a copy. */
  at: Float64Array = new Float64Array(ROWS_RESERVED)

  /** Gives the new row. */
  add(at: number): number {
    if (this.count === this.at.length) {
      const full = this.at
      this.at = new Float64Array(2 * full.length)
      this.at.set(full)
    }
    this.at[this.count] = at
    return this.count++
  }

  timeOf(row: number): number {
    return this.at[row] as number
  }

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
    return native.sortOrder(this.at.subarray(0, this.count))
  }
}
