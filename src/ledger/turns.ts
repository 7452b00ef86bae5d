import { setImmediate as nextTurn } from 'node:timers/promises'

/** About a millisecond of work on a report. */
const ROWS_A_TURN = 250

/** `items` in slices, with a turn of the event loop between them, so that a long report holds up no call. */
export async function* inTurns<T>(items: readonly T[], size: number = ROWS_A_TURN): AsyncGenerator<T[], void> {
  for (let start = 0; start < items.length; start += size) {
    if (start > 0) await nextTurn()
    yield items.slice(start, start + size)
  }
}

export async function mapInTurns<T, U>(items: readonly T[], map: (item: T) => U, size?: number): Promise<U[]> {
  const mapped: U[] = []
  for await (const slice of inTurns(items, size)) for (const item of slice) mapped.push(map(item))
  return mapped
}
