import type { IncomingMessage, ServerResponse } from 'node:http'
import type { PlainReply } from '../protocols/errors.ts'
import type { Downstream, DownstreamListener } from '../relay/downstream.ts'

/** A client of `node:http`. `beforeHead` may add to a reply's headers. */
export class NodeDownstream implements Downstream {
  turn: Promise<void> | undefined
  readonly #request: IncomingMessage
  readonly #response: ServerResponse
  readonly #beforeHead: (status: number, headers: Record<string, string>) => void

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
    return this.#response.write(events)
  }

  end(events: string): void {
    this.#response.end(events)
  }

  #head(status: number, headers: Record<string, string>): ServerResponse {
    this.#beforeHead(status, headers)
    // A host's own middleware, such as a timeout, may have answered already.
    return this.#response.headersSent ? this.#response.destroy() : this.#response.writeHead(status, headers)
  }
}
