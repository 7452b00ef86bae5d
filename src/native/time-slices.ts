// Time slicing, so that one large request does not hold up the event loop for all others.
import { setTimeout as sleep } from 'node:timers/promises'
import type { MaybePromise } from './thread-pool.ts'

/** Work that yields wherever it may be paused. */
export type Sliced<T> = Generator<void, T, void>

/** About as many bytes or characters as are parsed, written or hashed in a millisecond. */
export const SLICE_LENGTH: number = 256 * 1024

const SLICE_MS = 2

export function runSync<T>(work: Sliced<T>): T {
  for (;;) {
    const step = work.next()
    if (step.done) return step.value
  }
}

/** Resolves once the last slice of any work has been followed by its pause. */
let paused: Promise<unknown> = Promise.resolve()

/** Takes at most half of the event loop's time, with all other such work. What is done in one slice takes no wait. */
export function inSlices<T>(work: Sliced<MaybePromise<T>>): MaybePromise<T> {
  const first = runSlice(work)
  return first.done ? first.value : resume(work, first.ms)
}

async function resume<T>(work: Sliced<MaybePromise<T>>, firstMs: number): Promise<T> {
  // One turn of the event loop would not do: a call that has waited needs several to finish.
  paused = paused.then(() => sleep(firstMs))
  for (;;) {
    const running = paused.then(() => runSlice(work))
    paused = running.then(
      (slice) => sleep(slice.ms),
      () => {},
    )
    const slice = await running
    if (slice.done) return slice.value
  }
}

function runSlice<T>(work: Sliced<T>): { ms: number } & ({ done: true; value: T } | { done: false }) {
  const started = performance.now()
  for (;;) {
    const step = work.next()
    const ms = performance.now() - started
    if (step.done) return { ms, done: true, value: step.value }
    if (ms > SLICE_MS) return { ms, done: false }
  }
}

/** Bytes in pieces of at most `SLICE_LENGTH`. */
export function* byteSlicesOf(bytes: Uint8Array): Generator<Uint8Array> {
  for (let start = 0; start < bytes.length; start += SLICE_LENGTH) yield bytes.subarray(start, start + SLICE_LENGTH)
}

/** A text in pieces of about `SLICE_LENGTH`, none of which ends within a surrogate pair. */
export function* slicesOf(text: string): Generator<string> {
  for (let start = 0, end = 0; start < text.length; start = end) {
    end = start + SLICE_LENGTH
    if ((text.codePointAt(end - 1) ?? 0) > 0xffff) end++
    yield text.slice(start, end)
  }
}
