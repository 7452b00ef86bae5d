import { once } from 'node:events'
import { setTimeout as sleep } from 'node:timers/promises'
import { setFlagsFromString } from 'node:v8'
import { runInNewContext } from 'node:vm'
import Anthropic from '@anthropic-ai/sdk'
import test from 'ava'
import OpenAI from 'openai'
import { meterFetch } from '../../index.ts'
import { FIVE, RULES, text, user } from './marked.ts'
import { CLAUDE, frame, framesFor, startProvider, WORDS } from './provider.ts'

const GPT = { model: 'gpt-5', messages: [user(text(RULES))] } as any
const MESSAGES_URL = 'http://127.0.0.1/v1/messages'
const post = (body = CLAUDE) => ({ method: 'POST', body: JSON.stringify(body) })

function watching(t, options = {}) {
  const [receipts, details, errors] = [[], [], []]
  const onReceipt = (receipt, more) => receipts.push(receipt) && details.push(more)
  const fetch = meterFetch({ onReceipt, onError: (error) => errors.push(error), ...options })
  t.teardown(() => fetch.close())
  return { fetch, receipts, details, errors }
}

/** A `fetch` that opens no socket: its reply gives one piece for each read, and then ends or hangs. */
function scripted(pieces, { hangs = false } = {}) {
  const seen = { pulls: 0, cancelled: undefined }
  const fetch = async () => {
    const left = [...pieces]
    const pull = (controller) => {
      seen.pulls++
      if (left.length > 0) controller.enqueue(Buffer.from(left.shift()))
      else if (!hangs) controller.close()
    }
    const cancel = (reason) => void Object.assign(seen, { cancelled: reason ?? true })
    return new Response(new ReadableStream({ pull, cancel }, { highWaterMark: 0 }))
  }
  return { fetch, seen }
}

test(`Anthropic's SDK: plain and streamed calls are billed from the provider's usage at the list price`, async (t) => {
  const { url, requests } = await startProvider(t)
  const { fetch, receipts, details, errors } = watching(t)
  const client = new Anthropic({ baseURL: url, apiKey: 'key', fetch })
  const plain = await client.messages.create(CLAUDE)
  const streamed = await client.messages.stream(CLAUDE).finalMessage()
  await client.beta.messages.create(CLAUDE)
  await client.messages.countTokens(CLAUDE)
  await new Anthropic({ baseURL: url, apiKey: 'key' }).messages.create(CLAUDE)
  await fetch.flush()

  t.deepEqual(requests[0], requests.at(-1))
  t.is(plain._request_id, 'req_1')
  t.like(streamed.content, [{ text: WORDS }])
  t.deepEqual([receipts.length, errors], [3, []])
  for (const receipt of receipts) {
    t.like(receipt, {
      estimated: false,
      tokens: { input: 3000, cacheRead: 2048, cacheWriteByTtl: { '5m': 200, '1h': 300 }, output: 40 },
      cost: { total: '0.0051204' },
    })
  }
  t.deepEqual(
    details.map(({ reason }) => reason),
    ['first_seen', 'upstream_miss', 'upstream_miss'],
  )
  t.is(details[0].assumed.pricedAs, 'anthropic/claude-sonnet-4-6')
})

test(`OpenAI's SDK: both endpoints, plain and streamed`, async (t) => {
  const { url } = await startProvider(t)
  const { fetch, receipts } = watching(t)
  const client = new OpenAI({ baseURL: `${url}/v1`, apiKey: 'key', fetch })
  const said = [(await client.chat.completions.create(GPT)).choices[0].message.content]
  said.push((await client.responses.create({ model: 'gpt-5', input: RULES })).output_text)
  for await (const event of await client.responses.create({ model: 'gpt-5', input: RULES, stream: true })) {
    if (event.type === 'response.output_text.delta') said.push(event.delta)
  }
  for (const stream_options of [{ include_usage: true }, undefined]) {
    const chunks: any = await client.chat.completions.create({ ...GPT, stream: true, stream_options })
    for await (const chunk of chunks) said.push(...chunk.choices.map((choice) => choice.delta.content))
  }
  await client.models.list()
  await fetch.flush()

  t.deepEqual(said, Array(5).fill(WORDS))
  t.deepEqual(
    receipts.map(({ endpoint }) => endpoint),
    ['chat', 'responses', 'responses', 'chat', 'chat'],
  )
  for (const receipt of receipts.slice(0, 4)) t.like(receipt, { estimated: false, cost: { total: '0.001846' } })
  const unreported = receipts[4]
  t.like(unreported, { estimated: true, reported: { input: null } })
  t.true(unreported.tokens.output > 2 && unreported.tokens.cacheRead > 1024)
})

test('a stream cut anywhere, even within a character, passes whole and gives the same receipt', async (t) => {
  const whole = Buffer.from(framesFor('messages').join('').replaceAll('\n', '\r\n'))
  const { fetch, receipts } = watching(t, { fetch: scripted([...whole].flatMap((byte) => [[byte], []])).fetch })
  t.deepEqual(Buffer.from(await (await fetch(MESSAGES_URL, post())).arrayBuffer()), whole)
  await fetch.flush()
  t.like(receipts, [{ estimated: false, cost: { total: '0.0051204' } }])
})

test('nothing is read ahead, a cancel reaches the provider, and the output so far is billed', async (t) => {
  const upstream = scripted(framesFor('messages'))
  const { fetch, receipts } = watching(t, { fetch: upstream.fetch })
  const reader = (await fetch(MESSAGES_URL, post())).body.getReader()
  for (let read = 0; read < 3; read++) await reader.read()
  await fetch.flush()
  t.deepEqual([upstream.seen.pulls, receipts.length], [3, 0])
  await reader.cancel('enough')
  await fetch.flush()
  t.is(upstream.seen.cancelled, 'enough')
  t.like(receipts, [{ estimated: true, tokens: { input: 3000, cacheRead: 2048 } }])
  t.true(receipts[0].tokens.output > 2 && receipts[0].tokens.output < 10)
})

test(`an SDK's abort closes the connection and still gives one receipt`, async (t) => {
  let closed
  const { url } = await startProvider(t, (_request, response) => {
    closed = once(response, 'close')
    response.writeHead(200, { 'content-type': 'text/event-stream' }).write(framesFor('messages').slice(0, 3).join(''))
  })
  const { fetch, receipts } = watching(t)
  const stream = new Anthropic({ baseURL: url, apiKey: 'key', fetch }).messages.stream(CLAUDE)
  stream.on('text', () => stream.abort())
  await t.throwsAsync(stream.done(), { instanceOf: Anthropic.APIUserAbortError })
  await closed
  await fetch.flush()
  t.like(receipts, [{ estimated: true, tokens: { input: 3000 } }])
  t.is(receipts.length, 1)
})

test('a reply that is dropped unread is cancelled and settled', async (t) => {
  setFlagsFromString('--expose-gc')
  const upstream = scripted([], { hangs: true })
  const { fetch, receipts } = watching(t, { fetch: upstream.fetch })
  await fetch(MESSAGES_URL, post()).then(() => {})
  for (let round = 0; round < 50 && !upstream.seen.cancelled; round++) await sleep(10).then(runInNewContext('gc'))
  await fetch.flush()
  t.like(receipts, [{ estimated: true }])
})

test('the response is like the original: address, status, headers, clone and a reader of bytes', async (t) => {
  const { url } = await startProvider(t, (request, response) => {
    if (request.url.startsWith('/old')) response.writeHead(307, { location: '/v1/messages' }).end()
    else response.writeHead(201, 'Made', { 'set-cookie': ['a=1', 'b=2'] }).end('{}')
  })
  const response = await watching(t).fetch(`${url}/old/messages`, post())
  const copy = response.clone()
  for (const one of [response, copy]) {
    t.deepEqual(
      [one.url, one.status, one.statusText, one.redirected, one.ok],
      [`${url}/v1/messages`, 201, 'Made', true, true],
    )
    t.deepEqual(one.headers.getSetCookie(), ['a=1', 'b=2'])
  }
  const reader = response.body.getReader({ mode: 'byob' })
  t.is(Buffer.from((await reader.read(new Uint8Array(8))).value).toString(), '{}')
  t.true((await reader.read(new Uint8Array(8))).done)
  t.deepEqual(await copy.json(), {})
})

test('a body may be bytes, a blob, a stream or part of a Request', async (t) => {
  const { url, requests } = await startProvider(t)
  const { fetch, receipts, errors } = watching(t, { tenant: ({ headers }) => headers.get('x-team') })
  const [address, json] = [`${url}/v1/messages`, JSON.stringify(CLAUDE)]
  const init = (body) => ({ method: 'post', headers: { 'x-team': 'red' }, body, duplex: 'half' as const })
  const bodies = [Buffer.from(json), new TextEncoder().encode(json).buffer, new Blob([json]), new Blob([json]).stream()]
  for (const body of bodies) await (await fetch(new URL(address), init(body))).text()
  await (await fetch(new Request(address, init(json)))).text()
  await fetch.flush()
  t.deepEqual(
    requests.map(({ body }) => body),
    Array(5).fill(json),
  )
  t.deepEqual([receipts.map(({ tenant }) => tenant), errors], [Array(5).fill('red'), []])
})

test('a refusal, a network failure and an error event are passed on, and neither billed nor stored', async (t) => {
  const refusal = new Response('{"error":{}}', { status: 429 })
  const failure = new TypeError('fetch failed')
  const replies = [refusal, failure, new Response(frame({ type: 'error', error: {} }))]
  const { fetch, receipts, details, errors } = watching(t, {
    fetch: async () => {
      const reply = replies.shift() ?? new Response('{}')
      return reply instanceof Error ? Promise.reject(reply) : reply
    },
  })
  t.is(await fetch(MESSAGES_URL, post()), refusal)
  await t.throwsAsync(fetch(MESSAGES_URL, post()), { is: failure })
  await (await fetch(MESSAGES_URL, post({ ...CLAUDE, system: 'Other.' }))).text()
  await (await fetch(MESSAGES_URL, post())).text()
  await fetch.flush()
  t.deepEqual([receipts.length, receipts[0].predicted.cacheRead, details.length, errors], [1, 0, 1, []])
})

test('calls sent together both miss, and a hit that the provider withheld is named', async (t) => {
  const reply = JSON.stringify({ usage: { input_tokens: 3000, cache_read_input_tokens: 0, output_tokens: 1 } })
  const { fetch, receipts, details } = watching(t, { fetch: scripted([reply]).fetch })
  const call = async () => (await fetch(MESSAGES_URL, post())).text()
  await Promise.all([call(), call()])
  await call()
  await fetch.flush()
  t.deepEqual(
    receipts.map(({ predicted }) => predicted.cacheRead > 0),
    [false, false, true],
  )
  t.is(details[2].reason, 'provider_miss')
})

test('a date in the system prompt is named with its place, and a healthy follow-up has no miss', async (t) => {
  const { fetch, details } = watching(t, { fetch: scripted(['{}']).fetch })
  for (const time of ['14:32', '14:33', '14:33']) {
    const system = [text(`It is 2026-07-18 ${time}.\n${RULES}`, FIVE)]
    await (await fetch(MESSAGES_URL, post({ ...CLAUDE, system }))).text()
  }
  await fetch.flush()
  t.deepEqual([details[0].misses, details[2].misses], [[], []])
  t.like(details[1], { reason: 'system_changed', misses: [{ cause: 'timestamp', path: 'system[0].text' }] })
  t.true(Number(details[1].misses[0].lostCost) > 0)
})

test('no fault of its own fails the call', async (t) => {
  const fail = () => {
    throw new Error('broken')
  }
  const cases = [
    [{ onReceipt: fail }, post(), /onReceipt failed: broken/],
    [{ onReceipt: async () => fail() }, post(), /onReceipt failed: broken/],
    [{ tenant: fail }, post(), /broken/],
    [{ tenant: () => null }, post(), /tenant must be/],
    [{ log: import.meta.dirname }, post(), /cannot write the log/],
    [{ models: { '*': { tokenizer: import.meta.dirname } } }, post(), /tokenizer/],
    [{ maxMemoryBytes: 1 << 20 }, post({ ...CLAUDE, system: 'x'.repeat(500_000) }), /maxMemoryBytes/],
    [{}, { method: 'POST', body: '{"authorization_token": secret' }, /^a request body is not JSON, or is compressed$/],
    [{}, { method: 'POST', body: new URLSearchParams('a=1') }, /cannot be read/],
    [{}, post({ ...CLAUDE, messages: [{ role: 'narrator' }] }), /role/],
    [{}, post(), /usage.input_tokens/, '{"usage":{"input_tokens":-1}}'],
  ] as any
  for (const [options, init, message, reply = '{}'] of cases) {
    const { fetch, errors } = watching(t, { ...options, fetch: scripted([reply]).fetch })
    t.is(await (await fetch(MESSAGES_URL, init)).text(), reply)
    await fetch.flush()
    t.is(errors.length, 1, `${message}`)
    t.regex(errors[0].message, message)
  }
})

test('a callback that hangs delays no call and no other receipt', async (t) => {
  const waiting = []
  const fetch = meterFetch({
    fetch: scripted(['{}']).fetch,
    onReceipt: () => new Promise((resolve) => waiting.push(resolve)),
  })
  for (let call = 0; call < 3; call++) await (await fetch(MESSAGES_URL, post())).text()
  while (waiting.length < 3) await sleep(5)
  for (const resolve of waiting) resolve()
  await t.notThrowsAsync(fetch.close())
})

test('memory is given back after each call, and a long stream is not kept', async (t) => {
  const delta = frame({ type: 'content_block_delta', delta: { text: 'word '.repeat(2000) } })
  const { fetch, receipts, errors } = watching(t, {
    maxMemoryBytes: 1 << 20,
    fetch: scripted(Array(60).fill(delta)).fetch,
  })
  for (let call = 0; call < 20; call++) {
    await (await fetch(MESSAGES_URL, post())).text()
    await fetch.flush()
  }
  t.deepEqual([receipts.length, errors], [20, []])
  t.true(Math.abs(receipts[0].tokens.output - 120_000) < 1200)
})

test(`a model with a price of its own is still billed from the provider's usage`, async (t) => {
  const models = { 'claude-sonnet-4-6': { price: { input: 1, output: 0 } } }
  const { fetch, receipts, details } = watching(t, { models, fetch: scripted(framesFor('messages')).fetch })
  await (await fetch(MESSAGES_URL, post())).text()
  await fetch.flush()
  t.deepEqual([receipts[0].cost.total, details[0].assumed], ['0.0015068', null])
})

test('a mistyped option is refused at once', (t) => {
  t.throws(() => meterFetch({ logs: 'calls.jsonl' } as any), { code: 'invalid_config', message: /logs/ })
})
