import { connect, type Socket } from 'node:net'
import type { Endpoint } from '../../index.ts'
import { MODEL } from '../gateway/engine.ts'
import type { Destination } from '../gateway/load.ts'
import { stamp } from './engine.ts'

const QUESTION = [{ role: 'user', content: 'Tell a long story.' }]
const REQUESTS = {
  chat: ['chat/completions', { messages: QUESTION, max_tokens: 50_000 }],
  responses: ['responses', { input: QUESTION, max_output_tokens: 50_000 }],
  messages: ['messages', { messages: QUESTION, max_tokens: 50_000 }],
} as const
const STAMP = /@(\d+);/g
const READ_BUFFER = Buffer.alloc(64 * 1024)

/** Open streams, whose clients note how long each token took from the engine. */
export class Listeners {
  /** In milliseconds, one for each token since it was last emptied. */
  delays: number[] = []
  /** How many have had a token. */
  begun = 0
  failure: string | undefined
  readonly #sockets: Socket[] = []

  open({ port, headers }: Destination, endpoint: Endpoint): void {
    const [path, fields] = REQUESTS[endpoint]
    const body = JSON.stringify({ model: MODEL, stream: true, ...fields })
    const lines = Object.entries({
      host: '127.0.0.1',
      'content-type': 'application/json',
      'content-length': body.length,
      ...headers,
    })
    let latest = 0
    const callback = (length: number): boolean => {
      const text = READ_BUFFER.toString('latin1', 0, length)
      if (latest === 0 && /^HTTP\/1.1 [^2]/.test(text)) this.failure = text
      const now = stamp()
      for (const [, sent] of text.matchAll(STAMP)) {
        // Chat has reasoning under two names.
        if (Number(sent) <= latest) continue
        if (latest === 0) this.begun++
        latest = Number(sent)
        this.delays.push((now - latest) / 10)
      }
      return true
    }
    const socket = connect({ host: '127.0.0.1', port, onread: { buffer: READ_BUFFER, callback } })
    socket.on('error', (error) => {
      this.failure = error.message
    })
    socket.write(
      `POST /v1/${path} HTTP/1.1\r\n${lines.map(([name, value]) => `${name}: ${value}\r\n`).join('')}\r\n${body}`,
    )
    this.#sockets.push(socket)
  }

  close(): void {
    for (const socket of this.#sockets) socket.destroy()
  }
}
