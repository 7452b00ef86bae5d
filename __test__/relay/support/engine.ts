// What an engine sends, built piece by piece.

export const USAGE = { prompt_tokens: 50, completion_tokens: 7, total_tokens: 57 }
export const SSE = { 'content-type': 'text/event-stream' }

export const chunk = (delta, rest = {}, top = {}) => ({
  id: 'engine-id',
  model: '/models/engine.gguf',
  choices: [{ index: 0, delta, finish_reason: null, ...rest }],
  ...top,
})
export const text = (content) => chunk({ content })
export const calls = (...fragments) => chunk({ tool_calls: fragments })
export const called = (index, id, name, sent) => ({ index, id, function: { name, arguments: sent } })
export const finish = (reason = 'stop', top = {}) => chunk({}, { finish_reason: reason }, top)
export const usage = (counts: object = USAGE, top = {}) => ({ choices: [], usage: counts, ...top })
export const DONE = 'data: [DONE]\n\n'
export const ending = (reason = 'stop', counts: object = USAGE) => [finish(reason), usage(counts), DONE]

/** Strings go as they are, and objects as events. */
export const sse = (...events) =>
  events.map((event) => (typeof event === 'string' ? event : `data: ${JSON.stringify(event)}\n\n`)).join('')

export const whole = (message, rest = {}, top: object = { usage: USAGE }) =>
  Response.json({ choices: [{ index: 0, message, finish_reason: 'stop', ...rest }], ...top })

/** A reply whose bytes arrive in pieces of these sizes, over and over. */
export function streamed(body: string | Uint8Array, sizes: readonly number[] = [Number.MAX_SAFE_INTEGER]) {
  const bytes = Buffer.from(body)
  let [at, turn] = [0, 0]
  const pull = (controller) => {
    if (at >= bytes.length) return controller.close()
    const size = sizes[turn++ % sizes.length]
    controller.enqueue(bytes.subarray(at, at + size))
    at += size
  }
  return new Response(new ReadableStream({ pull }), { headers: SSE })
}

/** An engine that a test drives by hand. */
export function liveEngine() {
  let controller
  const engine = {
    cancelled: false,
    send: (...events) => controller.enqueue(Buffer.from(sse(...events))),
    close: () => controller.close(),
    break: () => controller.error(new Error('connect ECONNRESET engine.internal')),
    reply: undefined as unknown as Response,
  }
  const start = (given) => {
    controller = given
  }
  const cancel = () => {
    engine.cancelled = true
  }
  engine.reply = new Response(new ReadableStream({ start, cancel }), { headers: SSE })
  return engine
}

/** The JSON of each event that a client got. */
export const eventsOf = (body: string) =>
  [...body.matchAll(/^data: (\{.*)$/gm)].map((match) => JSON.parse(match[1] as string))
