import { once } from 'node:events'
import { type AddressInfo, createServer, type Socket } from 'node:net'
import { MODEL, otherReply } from '../gateway/engine.ts'
import { chunk, onMessages } from '../gateway/wire.ts'

export interface StreamForm {
  readonly engine: 'vLLM' | 'SGLang' | 'llama.cpp'
  readonly output: 'text' | 'reasoning' | 'arguments'
  readonly runningUsage: boolean
}

export const TOKENS_A_SECOND = 50
const SLOTS = 1000 / TOKENS_A_SECOND
const HEAD = 'HTTP/1.1 200 OK\r\ncontent-type: text/event-stream; charset=utf-8\r\ntransfer-encoding: chunked\r\n\r\n'
const WORDS = [' the', ' é', ' booking', '\\n', ' \\"so', ' 是', ' and', ',']
const PROMPT_TOKENS = 1000

/** Tenths of a millisecond. Each token holds the time at which it was sent. */
export const stamp = (): number => Math.round(performance.now() * 10)

function deltaOf({ engine, output }: StreamForm, text: string): string {
  if (output === 'arguments') return `"tool_calls":[{"index":0,"function":{"arguments":"${text}"}}]`
  if (engine !== 'SGLang') return `"${output === 'text' ? 'content' : 'reasoning_content'}":"${text}"`
  const [content, reasoning] = output === 'text' ? [`"${text}"`, null] : [null, `"${text}"`]
  return `"role":null,"content":${content},"reasoning_content":${reasoning},"tool_calls":null`
}

/** An event with each engine's own members, in its own order. */
function event({ engine, runningUsage }: StreamForm, id: number, made: number, delta: string, finish = 'null'): string {
  const counts = `{"prompt_tokens":${PROMPT_TOKENS},"total_tokens":${PROMPT_TOKENS + made},"completion_tokens":${made}}`
  const counted = runningUsage || finish !== 'null'
  const created = engine === 'vLLM' ? 1_700_000_000 : Math.floor(Date.now() / 1000)
  const names = `"id":"chatcmpl-${id.toString(16).padStart(32, '0')}","object":"chat.completion.chunk","created":${created},"model":"${MODEL}"`
  if (engine === 'llama.cpp') {
    const ms = made * 20.013 + 1
    const timings = `,"timings":{"cache_n":0,"prompt_n":${PROMPT_TOKENS},"prompt_ms":81.5,"predicted_n":${made},"predicted_ms":${ms},"predicted_per_token_ms":${ms / (made + 1)},"predicted_per_second":${(1000 * made) / ms}}`
    return chunk(
      `data: {"choices":[{"finish_reason":${finish},"index":0,"delta":{${delta}}}],${names},"system_fingerprint":"b10499-6d05498"${counted ? timings : ''}}\n\n`,
    )
  }
  const last = engine === 'vLLM' ? '"token_ids":null' : '"matched_stop":null'
  const usage = counted ? `,"usage":${counts}` : engine === 'SGLang' ? ',"usage":null' : ''
  return chunk(
    `data: {${names},"choices":[{"index":0,"delta":{${delta}},"logprobs":null,"finish_reason":${finish},${last}}]${usage}}\n\n`,
  )
}

/** An engine that gives each stream a token every 20 ms, at moments of the stream's own. */
export class PacedEngine {
  form: StreamForm = { engine: 'vLLM', output: 'text', runningUsage: true }
  /** A reply ends after this many tokens. */
  replyTokens = Infinity
  readonly #slots = Array.from({ length: SLOTS }, () => new Map<Socket, { id: number; made: number }>())
  #opened = 0

  /** Gives its base URL. */
  async listen(): Promise<string> {
    const server = createServer({ noDelay: true }, (socket) => this.#accept(socket))
    await once(server.listen({ host: '127.0.0.1', port: 0, backlog: 4096 }).unref(), 'listening')
    let done = Math.floor(performance.now())
    setInterval(() => {
      // An engine that falls behind skips, and so never sends a stream two tokens at once.
      const now = Math.floor(performance.now())
      for (done = Math.max(done, now - SLOTS); done < now; done++) this.#step(done % SLOTS)
    }, 1).unref()
    return `http://127.0.0.1:${(server.address() as AddressInfo).port}/v1`
  }

  #step(slot: number): void {
    const { form } = this
    const streams = this.#slots[slot]
    for (const [socket, stream] of streams ?? []) {
      const { id, made } = stream
      if (made < this.replyTokens && !socket.destroyed) {
        socket.write(event(form, id, ++stream.made, deltaOf(form, `${WORDS[made % WORDS.length]}@${stamp()};`)))
        continue
      }
      socket.write(`${event(form, id, made, '', '"stop"')}${chunk('data: [DONE]\n\n')}0\r\n\r\n`)
      streams?.delete(socket)
    }
  }

  #accept(socket: Socket): void {
    const answer = (head: string): void => {
      if (!head.startsWith('POST /v1/chat/completions')) return void socket.write(otherReply(head))
      const id = this.#opened++
      const call = ',"tool_calls":[{"index":0,"id":"call_1","type":"function","function":{"name":"f","arguments":"{"}}]'
      const opening = `"role":"assistant","content":""${this.form.output === 'arguments' ? call : ''}`
      socket.write(HEAD + event(this.form, id, 0, opening))
      this.#slots[id % SLOTS]?.set(socket, { id, made: 0 })
    }
    socket.unref().on('data', onMessages(answer))
    socket.on('error', () => {})
  }
}
