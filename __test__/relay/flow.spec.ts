import { once } from 'node:events'
import { createServer } from 'node:http'
import { Writable } from 'node:stream'
import { setImmediate, setTimeout } from 'node:timers/promises'
import test from 'ava'
import { Client } from 'undici'
import { relayRaw } from '../../src/relay/index.ts'
import { meterWith } from '../support/meters.ts'
import { ENDPOINTS, moveTo } from '../support/requests.ts'
import { begin, clients, QUESTION } from './support/clients.ts'
import { ending, eventsOf, liveEngine, SSE, sse, text, USAGE } from './support/engine.ts'

const meter = await meterWith()
const open = async (endpoint, reply, options?, fields = { stream: true }): Promise<any> =>
  (await relayRaw((await begin(meter, endpoint, fields)) as any, reply, options)).body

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
    let rest = ''
    for await (const events of stream) rest += events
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
    while (produced++ < 200) yield Buffer.from(sse(text('word')))
    yield Buffer.from(sse(...ending()))
  }
  const stream = await open(
    'chat',
    { statusCode: 200, headers: SSE, body: Object.assign(engine(), { destroy() {} }) },
    { pingMs: 1 },
  )
  let [body, stalled, resume] = ['', true, () => {}]
  const write = (bytes, _encoding, done) => {
    body += bytes
    if (stalled) resume = done
    else done()
  }
  const piping = stream.pipeTo(new Writable({ highWaterMark: 1, write }))
  await setTimeout(20)
  t.true(produced <= 3)
  stalled = false
  resume()
  await piping
  t.is(body.match(/word/g)?.length, 200)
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

test('undici: a destination that closes hangs up on the engine', async (t) => {
  let hungUp
  const { request } = await engineOnLoopback(t, (_request, response) => {
    hungUp = once(response, 'close')
    response.writeHead(200, SSE).write(sse(text('Hi')))
  })
  let onEnd
  const ended = new Promise((resolve) => (onEnd = resolve))
  const stream = await open('messages', request(), { onEnd })
  const client = new Writable({ write: () => client.destroy() })
  await stream.pipeTo(client)
  await hungUp
  t.like(await ended, { left: true, receipt: { tokens: { output: 1 } } })
})
