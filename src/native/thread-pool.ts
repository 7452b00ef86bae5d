import { throwNative } from './index.ts'

/** Half of libuv's pool: files, DNS and zlib in the host program need the rest. */
const MAX_JOBS = Math.max(1, Math.floor((Number(process.env.UV_THREADPOOL_SIZE) || 4) / 2))

let running = 0
const waiting: (() => void)[] = []

/** Starts a native task once there is room for it. */
export async function onThreadPool<T>(start: () => Promise<T>): Promise<T> {
  if (running < MAX_JOBS) running++
  else await new Promise<void>((resolve) => waiting.push(resolve))
  try {
    return await start()
  } catch (error) {
    return throwNative(error)
  } finally {
    const next = waiting.shift()
    if (next) next()
    else running--
  }
}

/** The result of a job that runs inline when it is short, and on the thread pool when it is long. */
export type Soon<T> = T | Promise<T>

/** `then`, without a turn of the microtask queue for a result that is there already. */
export function andThen<T, U>(result: Soon<T>, next: (value: T) => Soon<U>): Soon<U> {
  return result instanceof Promise ? result.then(next) : next(result)
}
