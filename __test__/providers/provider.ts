// A scripted provider on loopback that speaks all three endpoints.
import { once } from 'node:events'
import { readFileSync } from 'node:fs'
import { createServer } from 'node:http'
import { buffer } from 'node:stream/consumers'
import { FIVE, RULES, text, user } from './marked.ts'

export const CLAUDE = {
  model: 'claude-sonnet-4-6',
  max_tokens: 64,
  system: [text(RULES, FIVE)],
  messages: [user(text('Hi'))],
} as any

const CHAT = {
  prompt_tokens: 3000,
  completion_tokens: 40,
  total_tokens: 3040,
  prompt_tokens_details: { cached_tokens: 2048 },
}
const RESPONSES = {
  input_tokens: 3000,
  output_tokens: 40,
  total_tokens: 3040,
  input_tokens_details: { cached_tokens: 2048 },
}
export const MESSAGES = {
  input_tokens: 452,
  cache_read_input_tokens: 2048,
  cache_creation_input_tokens: 500,
  cache_creation: { ephemeral_5m_input_tokens: 200, ephemeral_1h_input_tokens: 300 },
  output_tokens: 40,
}
export const WORDS = 'Grüße aus Köln'

const chatReply = { id: 'c', choices: [{ index: 0, message: { role: 'assistant', content: WORDS } }], usage: CHAT }
const output = [{ type: 'message', role: 'assistant', content: [{ type: 'output_text', text: WORDS }] }]
const responsesReply = { id: 'r', object: 'response', status: 'completed', output, usage: RESPONSES }
const messagesReply = {
  id: 'm',
  type: 'message',
  role: 'assistant',
  content: [{ type: 'text', text: WORDS }],
  usage: MESSAGES,
}

export const frame = (event) => `${event.type ? `event: ${event.type}\n` : ''}data: ${JSON.stringify(event)}\n\n`

export function framesFor(endpoint, withUsage = true) {
  if (endpoint === 'completions') {
    const usage = withUsage ? [{ choices: [], usage: CHAT }] : []
    const chunks = [{ choices: [{ index: 0, delta: { content: WORDS } }], usage: null }, ...usage]
    return [...chunks.map(frame), 'data: [DONE]\n\n']
  }
  const events = {
    responses: [
      { type: 'response.created', response: { ...responsesReply, output: [], usage: null } },
      { type: 'response.output_text.delta', delta: WORDS },
      { type: 'response.completed', response: responsesReply },
    ],
    messages: [
      { type: 'message_start', message: { ...messagesReply, content: [], usage: { ...MESSAGES, output_tokens: 1 } } },
      { type: 'content_block_start', index: 0, content_block: { type: 'text', text: '' } },
      { type: 'content_block_delta', index: 0, delta: { type: 'text_delta', text: WORDS } },
      { type: 'content_block_stop', index: 0 },
      {
        type: 'message_delta',
        delta: { stop_reason: 'end_turn' },
        usage: { output_tokens: 40, cache_read_input_tokens: null },
      },
      { type: 'message_stop' },
    ],
  }
  return events[endpoint].map(frame)
}

function answerNormally({ url, body }, response) {
  const endpoint = url.split('?')[0].split('/').at(-1)
  const plain = { completions: chatReply, responses: responsesReply, messages: messagesReply }[endpoint]
  const { stream, stream_options } = plain ? JSON.parse(body) : ({} as any)
  response.writeHead(200, { 'content-type': stream ? 'text/event-stream' : 'application/json', 'request-id': 'req_1' })
  response.end(stream ? framesFor(endpoint, Boolean(stream_options)).join('') : JSON.stringify(plain ?? { data: [] }))
}

export async function startProvider(t, answer = answerNormally) {
  const requests = []
  const server = createServer(async (request, response) => {
    const { method, url, headers } = request
    const seen = { method, url, headers, body: `${await buffer(request).catch(() => '')}` }
    requests.push(seen)
    answer(seen, response)
  })
  await once(server.listen(0, '127.0.0.1'), 'listening')
  const close = () => server.close().closeAllConnections()
  t.teardown(close)
  return { url: `http://127.0.0.1:${(server.address() as any).port}`, requests, close }
}

export const linesOf = (path) =>
  readFileSync(path, 'utf8')
    .trimEnd()
    .split('\n')
    .map((line) => JSON.parse(line))
