import type { UnderlyingByteSource } from 'node:stream/web'

/** Sees a stream's bytes as its reader takes them. Neither method may throw. */
export interface StreamWatcher {
  feed(bytes: Uint8Array): void
  /** May be called more than once. `whole` is false for a stream that failed, or was cancelled or dropped. */
  end(whole: boolean): void
}

type Cancellable = Pick<ReadableStreamDefaultReader, 'cancel'>

/** A stream that is dropped unread would otherwise hold its call open, and its connection too. */
const dropped = new FinalizationRegistry<Cancellable>((reader) => void reader.cancel().catch(() => {}))

/**
 * The same bytes, taken from `source` only when they are asked for. A `tee` would read ahead, and would keep the
 * connection open after a cancel.
 */
export function watchStream(source: ReadableStream<Uint8Array>, watcher: StreamWatcher): ReadableStream<Uint8Array> {
  const reader = source.getReader()
  const watched = new ReadableStream(passing(reader, watcher))
  // Made apart from `watched`, so that no closure of the source's keeps it alive.
  dropped.register(watched, endingOnCancel(reader, watcher))
  return watched
}

function endingOnCancel(reader: ReadableStreamDefaultReader, watcher: StreamWatcher): Cancellable {
  return {
    cancel: (reason) => {
      watcher.end(false)
      return reader.cancel(reason)
    },
  }
}

function passing(reader: ReadableStreamDefaultReader<Uint8Array>, watcher: StreamWatcher): UnderlyingByteSource {
  const { cancel } = endingOnCancel(reader, watcher)
  let cancelled = false
  // An abort fails the source even while nobody reads.
  reader.closed.catch(() => watcher.end(false))
  return {
    type: 'bytes',
    async pull(controller) {
      for (;;) {
        const { value } = await reader.read()
        if (cancelled) return
        if (!value) {
          watcher.end(true)
          controller.close()
          controller.byobRequest?.respond(0)
          return
        }
        if (value.byteLength === 0) continue
        watcher.feed(value)
        // A byte stream takes a chunk's whole buffer away, and the source may share it.
        controller.enqueue(new Uint8Array(value))
        return
      }
    },
    cancel(reason) {
      cancelled = true
      return cancel(reason)
    },
  }
}

/** A response like `original`, whose body is watched. If this throws, `original` can still be read. */
export function watchResponse(original: Response, watcher: StreamWatcher): Response {
  // The constructor refuses some of what a server can send, such as a status text outside Latin-1.
  const init = { headers: new Headers(original.headers) }
  return likened(new Response(watchStream(original.body as ReadableStream<Uint8Array>, watcher), init), original)
}

function likened(copy: Response, original: Response): Response {
  const { status, statusText, url, redirected, type, headers } = original
  const clone = (): Response => likened(Response.prototype.clone.call(copy), original)
  const kept = Object.entries({ status, statusText, url, redirected, type, headers, clone })
  return Object.defineProperties(
    copy,
    Object.fromEntries(kept.map(([name, value]) => [name, { value, configurable: true }])),
  )
}
