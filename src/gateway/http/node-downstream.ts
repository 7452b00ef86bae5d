import { type IncomingMessage, ServerResponse } from 'node:http'
import type { Socket } from 'node:net'
import type { PlainReply } from '../../protocols/errors.ts'
import type { Downstream, DownstreamListener } from '../../relay/downstream.ts'

import { WriteGatherer } from './write-gatherer.ts'

/** The event loop is shared by all gateways of a process. */
const gatherer = new WriteGatherer()
const MAX_GATHERED = 16_384

/** A client of `node:http`. `beforeHead` may add to a reply's headers. */
export class NodeDownstream implements Downstream {
  turn: Promise<void> | undefined
  readonly #request: IncomingMessage
  readonly #response: ServerResponse
  readonly #beforeHead: (status: number, headers: Record<string, string>) => void
  /** Set once the head is out, if chunks can be written straight to it. */
  #socket: Socket | undefined
  #gathered = ''

  constructor(
    request: IncomingMessage,
    response: ServerResponse,
    beforeHead: (status: number, headers: Record<string, string>) => void,
  ) {
    this.#request = request
    this.#response = response
    this.#beforeHead = beforeHead
  }

  watch(listener: DownstreamListener): void {
    const [response, { socket }] = [this.#response, this.#request]
    const leave = (): void => listener.leave()
    if (socket.destroyed) return void leave()
    response.on('close', leave).on('drain', () => listener.drained())
    if (response.socket !== null) return
    // A pipelined request's response has no socket yet, and would never hear that the connection has closed.
    socket.setMaxListeners(0).on('close', leave)
    this.turn = new Promise((resolve) => {
      response.once('socket', () => {
        socket.off('close', leave)
        this.turn = undefined
        resolve()
      })
    })
  }

  reply({ status, headers, body }: PlainReply): void {
    headers['content-length'] = String(Buffer.byteLength(body))
    this.#head(status, headers).end(body)
  }

  open(headers: Record<string, string>): void {
    this.#head(200, headers)
  }

  write(events: string): boolean {
    if (!this.#socket || !gatherer.shouldWait() || this.#gathered.length > MAX_GATHERED) return this.#send(events)
    if (this.#gathered === '') gatherer.flushLater(this)
    this.#gathered += events
    return !this.#response.writableNeedDrain
  }

  flush(): void {
    if (this.#gathered !== '') this.#send('')
  }

  end(events: string): void {
    this.#response.end(this.#gathered + events)
    this.#gathered = ''
  }

  /** `response.write` makes four pieces of a chunk and sends them a tick later, which doubles a token's cost. */
  #send(more: string): boolean {
    const events = this.#gathered + more
    const [response, socket] = [this.#response, this.#socket]
    this.#gathered = ''
    if (socket?.writable && socket.writableLength === 0) {
      socket.write(`${Buffer.byteLength(events).toString(16)}\r\n${events}\r\n`)
      return true
    }
    const keepsUp = response.write(events)
    // Middleware such as compression replaces `write`, and must see every byte.
    if (response.chunkedEncoding && response.write === ServerResponse.prototype.write)
      this.#socket = response.socket ?? undefined
    return keepsUp
  }

  #head(status: number, headers: Record<string, string>): ServerResponse {
    this.#beforeHead(status, headers)
    // A host's own middleware, such as a timeout, may have answered already.
    return this.#response.headersSent ? this.#response.destroy() : this.#response.writeHead(status, headers)
  }
}
