import { once } from 'node:events'
import { connect } from 'node:net'
import { setTimeout as sleep } from 'node:timers/promises'
import test from 'ava'
import OpenAI from 'openai'
import { openLimited, served, times } from '../limits/support.ts'
import { deltaFrame, frame, startStream } from '../support/engine.ts'
import { ENDPOINTS } from '../support/requests.ts'
import { eventually, hello, openGateway, PATHS, readRest, readUntil } from './support.ts'

const speakAndWait = (_, response) => {
  startStream(response)
  response.write(deltaFrame({ content: 'So far' }))
}
const openCalls = async (send) => Number(/open_calls (\d+)/.exec(await (await send('/metrics')).text())?.[1])

function rawRequest(key, body, length = body.length) {
  return `POST ${PATHS.chat} HTTP/1.1\r\nhost: test\r\nx-api-key: ${key}\r\ncontent-length: ${length}\r\n\r\n${body}`
}

function socketTo(t, url) {
  const socket = connect(Number(new URL(url).port), '127.0.0.1')
  t.teardown(() => socket.destroy())
  return socket
}

test('an SDK that times out and retries pays nothing, though the engine has opened its stream', async (t) => {
  const script = (_, response) => {
    startStream(response)
    response.write(deltaFrame({ role: 'assistant', content: '' }))
  }
  const { url, key, engine, send, receipts } = await openGateway(t, { engine: { script } })
  const sdk = new OpenAI({ apiKey: key, baseURL: `${url}/v1`, timeout: 300, maxRetries: 1 })
  const asking = [false, true].map((stream) => sdk.chat.completions.create(hello('chat', { stream })))
  await Promise.all(asking.map((reply) => t.throwsAsync(reply, { message: /timed out/ })))
  await eventually(async () => (await openCalls(send)) === 0)
  t.true(engine.requests.length > 0)
  t.deepEqual(await receipts(), [])
})

test('a stream that breaks is billed as failed, and the filters find it', async (t) => {
  const { send, json, engine } = await openGateway(t)
  await json(PATHS.chat, hello())
  for (const endpoint of ENDPOINTS) {
    let open
    engine.script = (_, response) => {
      open = response
      speakAndWait(_, response)
    }
    const reader = await readUntil(await send(PATHS[endpoint], hello(endpoint, { stream: true })), 'So far')
    open.destroy()
    t.regex(await readRest(reader), /error/)
  }
  t.like(await json('/v1/usage?status=failed'), { data: times(3, () => ({ status: 'failed', tokens: { output: 2 } })) })
  t.like((await json('/v1/usage/totals?by=status')).data, [{ status: 'completed' }, { status: 'failed', calls: 3 }])
  t.is((await send('/v1/usage?status=lost')).status, 400)
})

test('pipelined streams both end when the client leaves, and only the one that it heard is billed', async (t) => {
  const { url, engine, receipts, limitedKey, call } = await openLimited(t, { engine: { script: speakAndWait } })
  const key = await limitedKey({ concurrency: 2 })
  const socket = socketTo(t, url)
  socket.write(rawRequest(key, JSON.stringify(hello('chat', { stream: true }))).repeat(2))
  await Promise.all([once(socket, 'data'), eventually(() => engine.requests[1])])
  socket.destroy()
  t.deepEqual(await Promise.all(engine.requests.map(({ left }) => left)), [true, true])
  await eventually(async () => (await receipts())[0])
  engine.script = () => sleep(20, { content: 'Yes.' })
  await eventually(async () => served(await Promise.all([call(key), call(key)])) === 2)
  t.is((await receipts()).filter(({ status }) => status !== 'completed').length, 1)
})

test('what needs no tokens is refused before the body has come', async (t) => {
  const { url, limitedKey, call } = await openLimited(t)
  for (const [limits, status] of [
    [{ spend: '0' }, 402],
    [{ requestsPerMinute: 1 }, 429],
  ]) {
    const key = await limitedKey(limits)
    await call(key)
    const socket = socketTo(t, url)
    socket.write(rawRequest(key, '{', 1000))
    t.regex(String(await once(socket, 'data')), new RegExp(`^HTTP/1.1 ${status}`))
  }
})

test('a lowered rate holds at once', async (t) => {
  const { admin, call } = await openLimited(t)
  const { id, key } = await admin('POST', 'keys', { tenant: 'acme', limits: { requestsPerMinute: 6000 } })
  t.is(served(await Promise.all(times(10, () => call(key)))), 10)
  await admin('PATCH', `keys/${id}`, { limits: { requestsPerMinute: 1 } })
  t.true(served(await Promise.all(times(10, () => call(key)))) <= 1)
})

test('a refusal for want of money says what the call needed', async (t) => {
  const { limitedKey, call } = await openLimited(t)
  const { status, text } = await call(await limitedKey({ spend: '0.01' }), {
    messages: [{ role: 'user', content: 'word '.repeat(1000) }],
  })
  t.is(status, 402)
  t.regex(
    text,
    /\$0\.01 is left of \$0\.01, and the call needs \$0\.0[12]\d+ reserved, for up to 5\d{3} tokens of input and 16/,
  )
})

test('erasing a tenant reaches its calls in every phase, and nothing of it remains', async (t) => {
  const { gateway, url, send, admin, engine, limitedKey } = await openLimited(t, { engine: { script: speakAndWait } })
  const key = await limitedKey({ spend: '0.02' })
  const stream = await readUntil(await send(PATHS.responses, hello('responses', { stream: true }), { key }), 'So far')
  const waiting = send(PATHS.chat, hello(), { key })
  const uploading = socketTo(t, url)
  uploading.write(rawRequest(key, '{', 1000))
  await eventually(async () => (await openCalls(send)) === 3)
  t.is((await admin('DELETE', 'tenants/acme')).status, 200)
  t.regex(await readRest(stream), /response\.failed.*erased/s)
  t.is((await waiting).status, 401)
  t.regex(String(await once(uploading, 'data')), /^HTTP\/1.1 401/)
  t.deepEqual([engine.requests.length, (await gateway.ledger.totals()).calls], [1, 0])
})

test('hundreds of budgets that are first used together all admit their calls', async (t) => {
  const authenticate = (keyId) => ({ tenant: keyId.split(' ')[0], keyId, limits: { spend: '1' } })
  const { gateway, send } = await openLimited(t, { authenticate })
  const ask = (key) => send(PATHS.chat, hello(), { headers: { 'x-api-key': key }, door: 'fetch' })
  t.is(served(await Promise.all([...times(450, (n) => ask(`many ${n}`)), ask('other 0')])), 451)
  t.is((await gateway.ledger.totals()).calls, 451)
})

test('a long reply that is read slowly and steadily is delivered', async (t) => {
  const content = 'x'.repeat(24e6)
  const { url, key } = await openGateway(t, { readTimeoutSeconds: 1, engine: { script: () => ({ content }) } })
  const socket = socketTo(t, url)
  socket.write(rawRequest(key, JSON.stringify(hello())))
  let [received, pausedAt] = [0, 0]
  for await (const chunk of socket) {
    received += chunk.length
    if (received > content.length) break
    if (received - pausedAt < 600_000) continue
    pausedAt = received
    await sleep(100)
  }
  t.true(received > content.length)
})

test("a Responses stream's closing events repeat log probabilities only while they are few", async (t) => {
  const entry = { token: 'x', logprob: -1, top_logprobs: times(20, () => ({ token: 'y'.repeat(50), logprob: -2 })) }
  const { send, engine } = await openGateway(t)
  for (const [tokens, repeated] of [
    [10, 10],
    [1000, 0],
  ]) {
    engine.script = (_, response) => {
      startStream(response)
      response.write(frame({ choices: [{ delta: { content: 'x' }, logprobs: { content: [entry] } }] }).repeat(tokens))
      return {}
    }
    const text = await (await send(PATHS.responses, hello('responses', { stream: true }))).text()
    const events = text.match(/^data: .*/gm).map((line) => JSON.parse(line.slice(6)))
    t.is(events.filter(({ type, logprobs }) => type.endsWith('text.delta') && logprobs[0]).length, tokens)
    t.is(events.at(-1).response.output[0].content[0].logprobs.length, repeated)
  }
})
