import { once } from 'node:events'
import { createServer } from 'node:http'
import { setImmediate, setTimeout } from 'node:timers/promises'
import test from 'ava'
import { Client } from 'undici'
import { meterWith } from '../support/meters.ts'
import { ENDPOINTS, moveTo } from '../support/requests.ts'
import { begin, clients, QUESTION } from './support/clients.ts'
import { ending, eventsOf, liveEngine, SSE, sse, text, USAGE } from './support/engine.ts'

const meter = await meterWith()
async function open(endpoint, reply, options?) {
  const { body } = await (await begin(meter, endpoint, { stream: true })).relay(reply, options)
  const reader = body.getReader()
  const read = async () => Buffer.from((await reader.read()).value ?? '').toString()
  const rest = async (text = '') => {
    for (let next = await read(); next; next = await read()) text += next
    return text
  }
  return { read, rest, cancel: () => reader.cancel() }
}

async function engineOnLoopback(t, answer) {
  const server = createServer(answer).listen(0, '127.0.0.1')
  await once(server, 'listening')
  const client = new Client(`http://127.0.0.1:${(server.address() as any).port}`)
  t.teardown(() => client.destroy().then(() => server.close().closeAllConnections()))
  return { server, request: () => client.request({ path: '/', method: 'POST' }) }
}

for (const endpoint of ENDPOINTS) {
  test(`${endpoint}: each chunk is passed on before the next exists`, async (t) => {
    const engine = liveEngine()
    engine.send(text('first'))
    const stream = await open(endpoint, engine.reply)
    t.regex(await stream.read(), /first/)
    engine.send(text('second'))
    t.regex(await stream.read(), /second/)
    stream.cancel()
  })

  test(`${endpoint}: silence is filled with pings, even before the engine’s headers`, async (t) => {
    let answer
    const stream = await open(endpoint, new Promise((resolve) => (answer = resolve)), { pingMs: 2 })
    t.regex(await stream.read(), /ping/)
    t.regex(await stream.read(), /ping/)
    answer(Response.json({ error: 'gone' }, { status: 500 }))
    const rest = await stream.rest()
    t.regex(JSON.stringify(eventsOf(rest).at(-1)), /gone/)
  })
}

test('the SDKs skip pings before and within a reply', async (t) => {
  const slow = () => {
    const engine = liveEngine()
    setTimeout(10)
      .then(() => engine.send(text('Hi')))
      .then(() => setTimeout(10))
      .then(() => engine.send(...ending()))
    return engine.reply
  }
  const { openai, anthropic } = clients(meter, slow, { pingMs: 1 })
  t.is(await openai.chat.completions.stream(QUESTION as any).finalContent(), 'Hi')
  t.is((await openai.responses.stream(moveTo('responses', QUESTION).body).finalResponse()).output_text, 'Hi')
  t.is(await anthropic.messages.stream(moveTo('messages', QUESTION).body).finalText(), 'Hi')
})

test('a client that does not read holds the engine back, and gets everything later', async (t) => {
  let produced = 0
  async function* engine() {
    while (produced++ < 5000) yield Buffer.from(sse(text('word')))
    yield Buffer.from(sse(...ending()))
  }
  const stream = await open(
    'chat',
    { statusCode: 200, headers: SSE, body: Object.assign(engine(), { destroy() {} }) },
    { pingMs: 1 },
  )
  await setTimeout(20)
  // It is read ahead by 64 KB at most.
  t.true(produced * sse(text('word')).length < 140_000)
  const body = await stream.rest()
  t.is(body.match(/word/g)?.length, 5000)
  t.true(body.endsWith('[DONE]\n\n'))
})

test('undici: a connection is used again after a stream and after a plain reply', async (t) => {
  let requests = 0
  const { server, request } = await engineOnLoopback(t, async (_request, response) => {
    if (requests++ === 1)
      return response.end(JSON.stringify({ choices: [{ message: { content: 'Hi' } }], usage: USAGE }))
    response.writeHead(200, SSE).write(sse(text('Hi'), ...ending()))
    await setImmediate()
    response.end()
  })
  let connections = 0
  server.on('connection', () => connections++)
  for (const stream of [true, false, true]) {
    t.regex(await (await (await begin(meter, 'chat', { stream })).relay(request())).text(), /"Hi".*"prompt_tokens":50/s)
  }
  t.is(connections, 1)
})

test('undici: a client that leaves hangs up on the engine', async (t) => {
  let hungUp
  const { request } = await engineOnLoopback(t, (_request, response) => {
    hungUp = once(response, 'close')
    response.writeHead(200, SSE).write(sse(text('Hi')))
  })
  let onEnd
  const ended = new Promise((resolve) => (onEnd = resolve))
  const stream = await open('messages', request(), { onEnd })
  await stream.cancel()
  await hungUp
  t.like(await ended, { left: true, receipt: { tokens: { output: 1 } } })
})
