import { native } from '../../native/index.ts'
import { NumberColumn } from './column.ts'
import type { ImportedCall } from './formats/format.ts'

type Id = Pick<ImportedCall, 'id' | 'idCounts'>

const COUNTS_PER_ID = 3

/** The row of each imported call, by its id. */
export class CallIds {
  readonly #table = new native.IdTable()
  /** By an id's number: its row, plus one. */
  readonly #rows = new NumberColumn()

  /** Many at once, since a call into the binding takes longer than a look-up. */
  numbersOf(ids: readonly Id[]): Uint32Array {
    if (ids.length === 0) return new Uint32Array(0)
    const counts = new Float64Array(ids.length * COUNTS_PER_ID)
    const names = ids.map(({ id, idCounts }, index) => {
      for (let at = 0; idCounts && at < COUNTS_PER_ID; at++) counts[index * COUNTS_PER_ID + at] = idCounts[at] as number
      return id
    })
    const ofLines = (lines: string[]): Uint32Array | null => this.#table.numbersOf(lines.join('\n'), counts, ids.length)
    return ofLines(names) ?? (ofLines(names.map((name) => name.replaceAll('\n', '\\n'))) as Uint32Array)
  }

  /** The row that this id was first given with. */
  rowOf(number: number, next: number): number {
    const known = this.#rows.get(number)
    if (known === 0) this.#rows.set(number, next + 1)
    return known === 0 ? next : known - 1
  }

  clear(): void {
    this.#table.clear()
  }
}
