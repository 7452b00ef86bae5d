import { once } from 'node:events'
import { type AddressInfo, createServer, type Socket } from 'node:net'
import { chunk, onMessages } from './wire.ts'

/** Answer at once, whole or as a stream; or begin a stream and keep it open. */
export type Manner = 'plain' | 'stream' | 'hold'

export const MODEL = 'model'
const WORDS = 'Yes , you can change that booking for free until a day before you leave , and I can do it now .'.split(
  ' ',
)
const HEAD = { id: 'chatcmpl-1', created: 1_700_000_000, model: MODEL }
const USAGE = { prompt_tokens: 1000, completion_tokens: WORDS.length, total_tokens: 1000 + WORDS.length }
const HELD_WORD_MS = 500
/** So many of the held streams get a word each time, in turn. */
const HELD_WORDS = 1000

const event = (fields: object): string =>
  chunk(`data: ${JSON.stringify({ ...HEAD, object: 'chat.completion.chunk', ...fields })}\n\n`)
const delta = (delta: object, finish_reason: string | null = null): string =>
  event({ choices: [{ index: 0, delta, finish_reason }] })

const choice = { index: 0, message: { role: 'assistant', content: WORDS.join(' ') }, finish_reason: 'stop' }
const WHOLE = JSON.stringify({ ...HEAD, object: 'chat.completion', choices: [choice], usage: USAGE })
const OPENING = `HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\ntransfer-encoding: chunked\r\n\r\n${delta({ role: 'assistant', content: 'Well' })}`
const CLOSING = `${delta({}, 'stop')}${event({ choices: [], usage: USAGE })}${chunk('data: [DONE]\n\n')}0\r\n\r\n`
const whole = (status: string, json: string): Buffer =>
  Buffer.from(`HTTP/1.1 ${status}\r\ncontent-type: application/json\r\ncontent-length: ${json.length}\r\n\r\n${json}`)
const MODELS = whole('200 OK', JSON.stringify({ object: 'list', data: [{ id: MODEL, object: 'model' }] }))
const NOT_FOUND = whole('404 Not Found', '{}')
const REPLIES: Record<Manner, Buffer> = {
  plain: whole('200 OK', WHOLE),
  stream: Buffer.from(OPENING + WORDS.map((word) => delta({ content: ` ${word}` })).join('') + CLOSING),
  hold: Buffer.from(OPENING),
}

/** To any request but a call. */
export const otherReply = (head: string): Buffer => (/^GET \/(health|v1\/models) /.test(head) ? MODELS : NOT_FOUND)

/** An engine that takes no time, so that all that is measured is what stands before it. */
export class InstantEngine {
  manner: Manner = 'plain'
  readonly held: Set<Socket> = new Set()
  readonly #server = createServer({ noDelay: true }, (socket) => this.#accept(socket))

  /** Gives its base URL. */
  async listen(): Promise<string> {
    await once(this.#server.listen({ host: '127.0.0.1', port: 0, backlog: 4096 }).unref(), 'listening')
    const word = delta({ content: ' and' })
    setInterval(() => {
      for (const socket of [...this.held].slice(0, HELD_WORDS)) {
        socket.write(word)
        this.held.delete(socket)
        this.held.add(socket)
      }
    }, HELD_WORD_MS).unref()
    return `http://127.0.0.1:${(this.#server.address() as AddressInfo).port}/v1`
  }

  finishHeld(): void {
    for (const socket of this.held) socket.write(CLOSING)
    this.held.clear()
  }

  #accept(socket: Socket): void {
    const answer = (head: string): void => {
      const isCall = head.startsWith('POST /v1/chat/completions')
      socket.write(isCall ? REPLIES[this.manner] : otherReply(head))
      if (isCall && this.manner === 'hold') this.held.add(socket)
    }
    socket.unref().on('data', onMessages(answer))
    socket.on('error', () => this.held.delete(socket))
  }
}
