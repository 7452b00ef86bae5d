import { FairQueue } from './fair-queue.ts'
import { throwNative } from './index.ts'

/** Half of libuv's pool: files, DNS and zlib in the host program need the rest. */
const MAX_JOBS = Math.max(1, Math.floor((Number(process.env.UV_THREADPOOL_SIZE) || 4) / 2))

const pool = new FairQueue(MAX_JOBS)

/** Starts a native task once there is room for it. Tenants take turns. */
export function onThreadPool<T>(start: () => Promise<T>, tenant = ''): Promise<T> {
  return pool.run(tenant, start).catch(throwNative)
}

/** The result of a job that runs inline when it is short, and on the thread pool when it is long. */
export type MaybePromise<T> = T | Promise<T>

/** `then`, without a turn of the microtask queue for a result that is there already. */
export function andThen<T, U>(result: MaybePromise<T>, next: (value: T) => MaybePromise<U>): MaybePromise<U> {
  return result instanceof Promise ? result.then(next) : next(result)
}
