import type { Socket } from 'node:net'

const DEFAULT_READ_SECONDS = 120
const CHECK_MS = 1000

interface Handle {
  readonly writeQueueSize?: number
  /** Under TLS, the TCP handle. */
  readonly _parent?: Handle
}

/** `writableLength` falls only once a write is wholly out. This falls as it goes, and Node's own timeout reads it too. */
function unsentOf(socket: Socket): number {
  const handle = (socket as { _handle?: Handle })._handle
  return (handle?._parent ?? handle)?.writeQueueSize ?? 0
}

/** Drops a connection whose client has stopped taking its reply. A socket's own timeout can take twice its time. */
export class StalledReaders {
  readonly #timeoutMs: number
  /** How much of each connection's output has left the process, and since when some has been waiting. */
  readonly #sockets = new Map<Socket, { sent: number; since: number }>()
  #timer: NodeJS.Timeout | undefined

  constructor(timeoutSeconds: number = DEFAULT_READ_SECONDS) {
    this.#timeoutMs = timeoutSeconds * 1000
  }

  watch(socket: Socket): void {
    if (this.#sockets.has(socket) || socket.destroyed) return
    this.#sockets.set(socket, { sent: 0, since: performance.now() })
    this.#timer ??= setInterval(() => this.#check(), CHECK_MS).unref()
    socket.once('close', () => this.#sockets.delete(socket))
  }

  #check(): void {
    const now = performance.now()
    for (const [socket, progress] of this.#sockets) {
      const sent = socket.bytesWritten - socket.writableLength - unsentOf(socket)
      if (!socket.writableLength || sent !== progress.sent) Object.assign(progress, { sent, since: now })
      else if (now - progress.since >= this.#timeoutMs) socket.destroy()
    }
    if (this.#sockets.size > 0) return
    clearInterval(this.#timer)
    this.#timer = undefined
  }
}
