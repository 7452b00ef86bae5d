// The official SDKs over a gateway of three lines, with their results in one shape.
import Anthropic from '@anthropic-ai/sdk'
import OpenAI from 'openai'
import type { Endpoint, Meter } from '../../../index.ts'
import { moveTo } from '../../support/requests.ts'

export const QUESTION = { model: 'model', messages: [{ role: 'user', content: 'Hello?' }] }

export interface Answer {
  reasoning: string
  text: string
  calls: { id: string; name: string; input: unknown }[]
  finish: string
  usage: { input: number; cacheRead: number; cacheWrite: number; output: number }
}

export const begin = (meter: Meter, endpoint: Endpoint, fields = {}, chat: any = QUESTION) =>
  meter.begin({ endpoint, tenant: 'default', body: JSON.stringify({ ...moveTo(endpoint, chat).body, ...fields }) })

export function clients(meter: Meter, engine: (request: any) => Response, options = {}) {
  const fetch = async (url, init) => {
    const endpoint = (/(responses|messages)$/.exec(String(url))?.[1] ?? 'chat') as Endpoint
    const call = await meter.begin({ endpoint, body: init.body, tenant: 'default' })
    return call.relay(engine(JSON.parse(Buffer.from(call.engineBody()).toString())), options)
  }
  const settings = { apiKey: 'unused', baseURL: 'http://127.0.0.1', fetch, maxRetries: 0 }
  return { openai: new OpenAI(settings), anthropic: new Anthropic(settings) }
}

type Clients = ReturnType<typeof clients>

async function askChat({ openai }: Clients, body, stream: boolean): Promise<Answer> {
  let reasoning = ''
  const completion = stream
    ? await openai.chat.completions
        .stream(body)
        .on('chunk', (chunk: any) => {
          reasoning += chunk.choices[0].delta.reasoning_content ?? ''
        })
        .finalChatCompletion()
    : await openai.chat.completions.create(body)
  const { choices, usage } = completion as any
  const { message, finish_reason } = choices[0]
  return {
    reasoning: stream ? reasoning : (message.reasoning_content ?? ''),
    text: message.content ?? '',
    calls: (message.tool_calls ?? []).map(({ id, function: { name, arguments: sent } }) => ({
      id,
      name,
      input: JSON.parse(sent) ?? {},
    })),
    finish: finish_reason,
    usage: {
      input: usage.prompt_tokens,
      cacheRead: usage.prompt_tokens_details.cached_tokens,
      cacheWrite: usage.prompt_tokens_details.cache_write_tokens,
      output: usage.completion_tokens,
    },
  }
}

async function streamResponse(openai: OpenAI, body) {
  const deltas: string[] = []
  let sequence = 0
  const stream = openai.responses.stream(body)
  for await (const event of stream as AsyncIterable<any>) {
    if (event.sequence_number !== sequence++) throw new Error(`${event.type} is out of sequence`)
    if (event.type.endsWith('.delta')) deltas[event.output_index] = (deltas[event.output_index] ?? '') + event.delta
  }
  const response = await stream.finalResponse()
  response.output.forEach((item: any, index) => {
    const whole = item.arguments ?? item.input ?? (item.content ?? item.summary)[0].text
    if ((deltas[index] ?? '') !== whole) throw new Error(`the deltas of item ${index} do not add up to it`)
  })
  return response
}

async function askResponses({ openai }: Clients, body, stream: boolean): Promise<Answer> {
  const response: any = stream ? await streamResponse(openai, body) : await openai.responses.create(body)
  if (response.error) throw new Error(response.error.message)
  const of = (type) => response.output.filter((item) => item.type === type)
  const textOf = (type) => of(type).reduce((all, item) => all + item.content[0].text, '')
  const calls = of('function_call').map((item) => ({
    id: item.call_id,
    name: item.name,
    input: JSON.parse(item.arguments) ?? {},
  }))
  const { input_tokens: input, input_tokens_details: details, output_tokens: output } = response.usage
  const cut = { max_output_tokens: 'length', content_filter: 'content_filter' }[response.incomplete_details?.reason]
  return {
    reasoning: textOf('reasoning'),
    text: textOf('message'),
    calls,
    finish: response.status === 'incomplete' ? cut : calls.length > 0 ? 'tool_calls' : 'stop',
    usage: { input, cacheRead: details.cached_tokens, cacheWrite: details.cache_write_tokens, output },
  }
}

const FINISHES = { end_turn: 'stop', max_tokens: 'length', tool_use: 'tool_calls', refusal: 'content_filter' }

async function askMessages({ anthropic }: Clients, body, stream: boolean): Promise<Answer> {
  const message: any = await (stream ? anthropic.messages.stream(body).finalMessage() : anthropic.messages.create(body))
  const of = (type) => message.content.filter((block) => block.type === type)
  const textOf = (type) => of(type).reduce((all, block) => all + block[type], '')
  const { cache_read_input_tokens: cacheRead, cache_creation_input_tokens: cacheWrite, ...usage } = message.usage
  return {
    reasoning: textOf('thinking'),
    text: textOf('text'),
    calls: of('tool_use').map(({ id, name, input }) => ({ id, name, input })),
    finish: FINISHES[message.stop_reason],
    usage: { input: usage.input_tokens + cacheRead + cacheWrite, cacheRead, cacheWrite, output: usage.output_tokens },
  }
}

const ASK = { chat: askChat, responses: askResponses, messages: askMessages }

/** What the endpoint's SDK makes of the engine's reply to a conversation. */
export function answerOf(
  meter: Meter,
  endpoint: Endpoint,
  stream: boolean,
  reply: () => Response,
  chat: any = QUESTION,
) {
  return ASK[endpoint](clients(meter, reply), moveTo(endpoint, chat).body, stream)
}
