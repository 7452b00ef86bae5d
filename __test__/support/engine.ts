// A Chat Completions upstream on loopback that answers as a test tells it to.

import { once } from 'node:events'
import { createServer, type IncomingHttpHeaders, type ServerResponse } from 'node:http'
import type { AddressInfo } from 'node:net'
import { text } from 'node:stream/consumers'

export interface EngineRequest {
  method: string
  path: string
  headers: IncomingHttpHeaders
  /** The body as it arrived, and parsed. */
  text: string
  body: any
  /** Resolves when the reply ends: true if the caller left before it was complete. */
  left: Promise<boolean>
}

export interface EngineReply {
  content?: string
  reasoning?: string
  toolCalls?: { id: string; name: string; arguments: string }[]
  finishReason?: string
  /** If omitted, a token for every four characters. Null: none is reported. */
  usage?: object | null
}

/** Gives a reply, which is sent plain or streamed as asked; or writes to `response` itself and gives nothing. */
export type Script = (request: EngineRequest, response: ServerResponse) => unknown

export interface EngineOptions {
  script?: Script
  /** What `GET /v1/models` lists. */
  models?: string[]
  /** Handlers for other paths, such as `/tokenize`. What one returns is sent as JSON. */
  routes?: Record<string, Script>
  port?: number
}

const HEAD = { id: 'chatcmpl-engine', created: 1_700_000_000, model: 'engine-model' }

export function frame(data: object | string): string {
  return `data: ${typeof data === 'string' ? data : JSON.stringify(data)}\n\n`
}

export function deltaFrame(delta: object, finishReason: string | null = null): string {
  return frame({
    ...HEAD,
    object: 'chat.completion.chunk',
    choices: [{ index: 0, delta, finish_reason: finishReason }],
  })
}

export function startStream(response: ServerResponse): void {
  response.writeHead(200, { 'content-type': 'text/event-stream' }).flushHeaders()
}

export function sendJson(response: ServerResponse, status: number, value: unknown): void {
  response.writeHead(status, { 'content-type': 'application/json' }).end(JSON.stringify(value))
}

function usageOf({ usage, content = '' }: EngineReply, { messages, tools }: any) {
  if (usage !== undefined) return usage ?? undefined
  const input = Math.ceil(JSON.stringify([messages, tools]).length / 4)
  const output = Math.ceil(content.length / 4) + 1
  return { prompt_tokens: input, completion_tokens: output, total_tokens: input + output }
}

export function sendReply(response: ServerResponse, body: any, reply: EngineReply): void {
  const { content, reasoning, toolCalls, finishReason = toolCalls ? 'tool_calls' : 'stop' } = reply
  const calls = toolCalls?.map(({ id, ...called }) => ({ id, type: 'function', function: called }))
  const usage = usageOf(reply, body)
  if (!body.stream) {
    const message = { role: 'assistant', content: content ?? null, reasoning_content: reasoning, tool_calls: calls }
    const choices = [{ index: 0, message, finish_reason: finishReason }]
    sendJson(response, 200, { ...HEAD, object: 'chat.completion', choices, usage })
    return
  }
  const words = (all = '') => all.match(/\s*\S+|\s+/g) ?? []
  if (!response.headersSent) startStream(response)
  response.write(deltaFrame({ role: 'assistant', content: '' }))
  for (const word of words(reasoning)) response.write(deltaFrame({ reasoning_content: word }))
  for (const word of words(content)) response.write(deltaFrame({ content: word }))
  for (const [index, call] of (calls ?? []).entries()) response.write(deltaFrame({ tool_calls: [{ index, ...call }] }))
  response.write(deltaFrame({}, finishReason))
  if (usage && body.stream_options?.include_usage) {
    response.write(frame({ ...HEAD, object: 'chat.completion.chunk', choices: [], usage }))
  }
  response.end(frame('[DONE]'))
}

export async function startEngine({ script, models = ['model'], routes = {}, port = 0 }: EngineOptions = {}) {
  const server = createServer(async (incoming, response) => {
    const { method = '', url: path = '', headers } = incoming
    const left = once(response, 'close').then(() => !response.writableFinished)
    const sent = await text(incoming).catch(() => '')
    const request = { method, path, headers, text: sent, body: sent ? JSON.parse(sent) : undefined, left }
    const route = routes[path]
    if (route) {
      const value = await route(request, response)
      if (value !== undefined) sendJson(response, 200, value)
    } else if (path === '/v1/chat/completions' && request.body) {
      engine.requests.push(request)
      const reply = await engine.script(request, response)
      if (reply !== undefined && reply !== response) sendReply(response, request.body, reply as EngineReply)
    } else if (path === '/v1/models') {
      sendJson(response, 200, { object: 'list', data: engine.models.map((id) => ({ id, object: 'model' })) })
    } else if (path === '/health') sendJson(response, 200, { status: 'ok' })
    else sendJson(response, 404, { error: { message: 'no such route' } })
  })
  await once(server.listen(port, '127.0.0.1'), 'listening')
  const engine = {
    url: `http://127.0.0.1:${(server.address() as AddressInfo).port}/v1`,
    /** Every Chat Completions request so far. */
    requests: [] as EngineRequest[],
    /** A test may replace these between calls. */
    script: script ?? ((() => ({ content: 'Ask your manager first.' })) as Script),
    models,
    async close(): Promise<void> {
      if (!server.listening) return
      server.close().closeAllConnections()
      await once(server, 'close')
    },
  }
  return engine
}

export type Engine = Awaited<ReturnType<typeof startEngine>>
