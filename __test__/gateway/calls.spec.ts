import { once } from 'node:events'
import { type AddressInfo, createServer } from 'node:net'
import { setTimeout as sleep } from 'node:timers/promises'
import test from 'ava'
import { deltaFrame, sendJson, startEngine, startStream } from '../support/engine.ts'
import { ask, ENDPOINTS, handbook, moveTo } from '../support/requests.ts'
import { DOORS, eventually, hello, MODELS, openGateway, PATHS, readRest, readUntil } from './support.ts'

const LONG = ask(handbook(4000), 'Who pays?')
const never = () => new Promise(() => {})

function beginAndWait(_request, response) {
  startStream(response)
  response.write(deltaFrame({ role: 'assistant', content: 'So far so good' }))
}

test("one conversation reaches the engine alike from every endpoint, with its tenant's salt and no key of the caller", async (t) => {
  process.env.TEST_ENGINE_KEY = 'engine-key\n'
  const upstream = { model: 'engine-name', apiKeyEnv: 'TEST_ENGINE_KEY' }
  const { json, engine, key, keyFor, receipts } = await openGateway(t, { upstream })
  for (const endpoint of ENDPOINTS) {
    const body = { ...moveTo(endpoint, LONG).body, cache_salt: 'mine' }
    t.is((await json(PATHS[endpoint], body, { headers: { 'x-api-key': key, cookie: key } })).model, 'model')
  }
  await json(PATHS.chat, LONG, { key: await keyFor('other') })

  for (const { body, headers } of engine.requests) {
    t.is(body.model, 'engine-name')
    t.deepEqual(body.messages.slice(1), LONG.messages.slice(1))
    t.is(body.messages[0].content.replace(/^\w+\n/, ''), LONG.messages[0].content)
    t.is(headers.authorization, 'Bearer engine-key')
    t.false(JSON.stringify([body, headers]).includes(key))
  }
  const salts = engine.requests.map(({ body }) => body.cache_salt)
  t.deepEqual(
    salts.map((salt) => salt === salts[0]),
    [true, true, true, false],
  )
  t.false(salts.includes('mine'))
  t.deepEqual(
    (await receipts()).map(({ tokens }) => tokens.cacheRead > 0),
    [false, true, true, false],
  )
})

test('a streamed and a plain call cost the same, and each reply names its receipt', async (t) => {
  const { send, keyFor, engine, receipts } = await openGateway(t, { upstream: { cacheSalt: false } })
  const ids = []
  for (const stream of [false, true]) {
    const key = await keyFor(`streams: ${stream}`)
    for (const endpoint of ENDPOINTS) {
      const response = await send(PATHS[endpoint], { ...moveTo(endpoint, LONG).body, stream }, { key })
      await response.text()
      ids.push(response.headers.get('x-request-id'))
    }
  }
  const all = await receipts()
  const costs = ids.map((id) => all.find((receipt) => receipt.id === id).cost.total)
  t.deepEqual(costs.slice(3), costs.slice(0, 3))
  t.true(Number(costs[1]) < Number(costs[0]))
  t.false(engine.requests.some(({ body }) => 'cache_salt' in body))
})

for (const door of DOORS) {
  test(`a client that leaves stops the engine and is billed once, and only after some output, by ${door}`, async (t) => {
    const { send, engine, receipts } = await openGateway(t, { engine: { script: beginAndWait } })
    const billed = (count) => eventually(async () => (await receipts()).length >= count)
    for (const [index, endpoint] of ENDPOINTS.entries()) {
      const reader = await readUntil(await send(PATHS[endpoint], hello(endpoint, { stream: true }), { door }), 'So far')
      await reader.cancel()
      t.true(await engine.requests[index].left)
      await billed(index + 1)
    }

    engine.script = never
    const leaving = new AbortController()
    const waiting = send(PATHS.chat, hello(), { door, signal: leaving.signal })
    await eventually(() => engine.requests[3])
    leaving.abort()
    t.is(await waiting.catch((error) => error.name), 'AbortError')
    t.true(await engine.requests[3].left)
    await eventually(async () => /open_calls 0/.test(await (await send('/metrics')).text()))
    t.deepEqual(
      (await receipts()).map(({ status, tokens }) => [status, tokens.input > 0, tokens.output]),
      [
        ['cancelled', true, 4],
        ['cancelled', true, 4],
        ['cancelled', true, 4],
      ],
    )
  })
}

test('a client that leaves before any engine has its prompt owes nothing', async (t) => {
  // It never answers the TLS handshake, so the request is never written.
  const mute = createServer((socket) => t.teardown(() => socket.destroy()))
    .listen(0, '127.0.0.1')
    .unref()
  await once(mute, 'listening')
  const urls = [`https://127.0.0.1:${(mute.address() as AddressInfo).port}/v1`]
  const { send, receipts, logged } = await openGateway(t, { upstream: { urls } })
  const leaving = new AbortController()
  mute.on('connection', () => setTimeout(() => leaving.abort(), 100))
  await send(PATHS.chat, hello(), { signal: leaving.signal }).catch(() => {})
  t.like(await eventually(() => logged.find(({ status }) => status)), { status: 499 })
  t.deepEqual(await receipts(), [])
})

test('a long body reaches the next replica whole when the first is busy', async (t) => {
  const other = await startEngine()
  t.teardown(other.close)
  const { gateway, engine, send } = await openGateway(t)
  await gateway.configure({ models: MODELS, upstream: { urls: [engine.url, other.url] } })
  const seen = []
  engine.script = other.script = (request, response) =>
    seen.push(request) === 1 ? sendJson(response, 503, {}) : { content: 'Here.' }
  const chat = ask(handbook(20_000), 'Wer zahlt für 北京?')
  t.is((await send(PATHS.chat, chat)).status, 200)
  t.like(seen, Array(2).fill({ body: chat, headers: { 'content-length': String(Buffer.byteLength(seen[0].text)) } }))
})

test('a client that does not read holds the engine back', async (t) => {
  const piece = deltaFrame({ content: 'word '.repeat(20_000) })
  const MAX_PIECES = 1000
  let stalledAt: number
  const script = async (_request, response) => {
    startStream(response)
    let written = 0
    const drains = () => Promise.race([once(response, 'drain'), sleep(500)])
    while (++written < MAX_PIECES && (response.write(piece) || (await drains())));
    stalledAt = written
  }
  const { send } = await openGateway(t, { engine: { script } })
  const response = await send(PATHS.chat, hello('chat', { stream: true }))
  t.true((await eventually(() => stalledAt)) < MAX_PIECES)
  await response.body.cancel()
})

test('an engine that fails or is silent before its reply bills and caches nothing', async (t) => {
  const { send, json, engine, receipts, logged } = await openGateway(t, { upstream: { timeoutSeconds: 1 } })
  const answer = engine.script
  const failures = [
    [(_request, response) => sendJson(response, 500, { error: { message: 'failed on: Who pays?' } }), 502],
    [(_request, response) => sendJson(response, 400, { error: { message: 'cannot read: Who pays?' } }), 400],
    [(_request, response) => void response.destroy(), 502],
    [never, 504],
  ]
  for (const [script, status] of failures) {
    engine.script = script
    t.is((await send(PATHS.chat, { ...LONG, stream: true })).status, status)
  }
  t.true(await engine.requests[3].left)
  t.deepEqual(await receipts(), [])
  engine.script = answer
  t.is((await json(PATHS.chat, LONG)).usage.prompt_tokens_details.cached_tokens, 0)

  await send(PATHS.chat, 'Who pays?')
  t.like(
    logged.find(({ status }) => status),
    { level: 'warn', status: 502, engineStatus: 500, url: engine.url },
  )
  t.notRegex(JSON.stringify(logged), /Who pays|Rule 1/)
})

test('a final event waits for its receipt, and a ledger that cannot be written refuses new calls', async (t) => {
  const { gateway, send, engine, logged } = await openGateway(t)
  const { ledger } = gateway
  let place
  ;(ledger as any).store = () => new Promise((resolve) => (place = resolve))
  engine.script = async (_, response) => {
    beginAndWait(_, response)
    await eventually(() => reader)
    return { content: ' and more.' }
  }
  let reader
  reader = await readUntil(await send(PATHS.messages, hello('messages', { stream: true })), 'So far')
  let rest
  const reading = readRest(reader).then((text) => (rest = text))
  await eventually(() => place)
  await send('/health')
  t.is(rest, undefined)
  // The client has had output, so it is billed once the disk has room, and must not be refused as well.
  place('memory')
  t.deepEqual((await reading).match(/^event: (error|message_stop)/gm), ['event: message_stop'])
  t.like(
    logged.find(({ message }) => message === 'receipt not stored'),
    { receipt: { tenant: 'default' } },
  )

  Object.defineProperty(ledger, 'healthy', { value: false })
  t.is((await send(PATHS.chat, hello())).status, 503)
  t.is((await send('/health')).status, 503)
  t.is(engine.requests.length, 1)
})

test('new settings keep the cache, spare open calls, and take effect whole or not at all', async (t) => {
  const { gateway, json, send, engine, receipts } = await openGateway(t)
  const second = await startEngine()
  t.teardown(second.close)
  let answer
  engine.script = () =>
    new Promise((resolve) => {
      answer = resolve
    })
  const open = json(PATHS.chat, LONG)
  await eventually(() => answer)

  const models = { model: { price: { input: 1, output: 2 }, upstream: { urls: [`${second.url}/`] } } }
  await gateway.configure({ models })
  const broken = { models: { ...MODELS, other: { tokenizer: './no/such/folder' } }, upstream: { urls: [engine.url] } }
  await t.throwsAsync(gateway.configure(broken), { message: /models\.other\.tokenizer/ })
  answer({ content: 'Late.' })
  await open
  await json(PATHS.chat, LONG)
  t.deepEqual(
    (await receipts()).map(({ rates, tokens }) => [rates.input, tokens.cacheRead > 0]),
    [
      ['3.83', false],
      ['1', true],
    ],
  )
  t.deepEqual([engine.requests.length, second.requests.length], [1, 1])
  t.is((await send(PATHS.chat, hello('chat', { model: 'other' }))).status, 404)
})

test('closing refuses new calls, lets open ones finish, then cuts and bills the rest', async (t) => {
  const billed = []
  const { gateway, send, json, engine } = await openGateway(t, {
    onReceipt: (receipt) => billed.push(receipt.tokens.output),
    engine: { script: beginAndWait },
  })
  const endless = await readUntil(await send(PATHS.responses, hello('responses', { stream: true })), 'So far')
  let answer
  engine.script = () =>
    new Promise((resolve) => {
      answer = resolve
    })
  const slow = json(PATHS.chat, hello())
  await eventually(() => answer)

  const closing = gateway.close()
  t.is((await send(PATHS.chat, hello())).status, 503)
  t.deepEqual(await json('/health'), { status: 'draining' })
  answer({ content: 'In time.', usage: { prompt_tokens: 10, completion_tokens: 3 } })
  t.is((await slow).choices[0].message.content, 'In time.')

  await Promise.all([gateway.close({ drainSeconds: 0 }), closing])
  t.regex(await readRest(endless), /event: response\.failed\n.*shutting down/)
  t.deepEqual(billed, [3, 4])
})

test('a call is counted by its template after the gateway has let go of its body', async (t) => {
  const chatTemplate = '{% for message in messages %}{{ message.content }}{% endfor %}{{ tools | tojson }}'
  const engine = { script: () => ({ content: 'Yes', usage: null }) }
  const { gateway, json, receipts } = await openGateway(t, { engine, models: { model: { chatTemplate } } })
  const tools = [{ type: 'function', function: { name: 'pay', parameters: { type: 'object', required: ['sum'] } } }]
  for (const endpoint of ENDPOINTS) {
    const request = moveTo(endpoint, { ...LONG, tools })
    await json(PATHS[endpoint], request.body)
    const { count } = await gateway.meter.countTokens(request)
    const { tokens, promptTokens } = (await receipts()).at(-1)
    t.deepEqual([tokens.input, promptTokens], [count, count])
  }
})
