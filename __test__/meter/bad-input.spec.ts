import { Readable } from 'node:stream'
import test from 'ava'
import { createMeter } from '../../index.ts'
import { chat, exactMeter, refusal } from '../support/meters.ts'
import { ask } from '../support/requests.ts'

const meter = await exactMeter()
const good = ask('Rules', 'Hi')
const then = (message) => ({ ...good, messages: [...good.messages, message] })
const nested = (depth) => '['.repeat(depth) + ']'.repeat(depth)
const withExtra = (json) => `${JSON.stringify(good).slice(0, -1)},"metadata":${json}}`
const circular: any = { ...good }
circular.metadata = circular
const responses = (input) => ({ endpoint: 'responses', body: { model: 'model', input } })
const messages = (content) => ({
  endpoint: 'messages',
  body: { model: 'model', messages: [{ role: 'user', content }] },
})

const REQUESTS: [param: string, code: string, request: object][] = [
  ['tenant', 'invalid_request', { tenant: undefined }],
  ['tenant', 'invalid_request', { tenant: '\ud800' }],
  ['endpoint', 'invalid_request', { endpoint: 'completions' }],
  ['at', 'invalid_request', { at: Number.NaN }],
  ['labels.team', 'invalid_request', { labels: { team: 7 } }],
  ['body', 'invalid_request', { body: null }],
  ['body', 'invalid_request', { body: '[]' }],
  ['body', 'invalid_json', { body: '{"model":' }],
  ['body', 'invalid_json', { body: Buffer.from([0x7b, 0xff, 0x7d]) }],
  ['model', 'invalid_request', { body: { messages: good.messages } }],
  ['messages', 'invalid_request', { body: { model: 'model', messages: 'Hi' } }],
  ['messages', 'invalid_request', { body: { model: 'model', messages: [] } }],
  ['messages[2]', 'invalid_request', { body: then(null) }],
  ['messages[2].role', 'invalid_request', { body: then({ role: 'robot', content: 'Hi' }) }],
  ['messages[2].content', 'invalid_request', { body: then({ role: 'user', content: 7 }) }],
  [
    'messages[2].content[0].text',
    'invalid_request',
    { body: then({ role: 'user', content: [{ type: 'text', text: {} }] }) },
  ],
  ['messages[2].tool_call_id', 'invalid_request', { body: then({ role: 'tool', content: 'ok' }) }],
  [
    'messages[2].tool_calls[0].function',
    'invalid_request',
    { body: then({ role: 'assistant', tool_calls: [{ id: 'a' }] }) },
  ],
  ['tools[0].function.name', 'invalid_request', { body: { ...good, tools: [{ type: 'function', function: {} }] } }],
  ['seed', 'invalid_request', { body: { ...good, seed: 1n } }],
  ['input', 'invalid_request', responses(7)],
  ['input[0].call_id', 'invalid_request', responses([{ type: 'function_call_output', output: '' }])],
  ['messages[0].content[0].source', 'invalid_request', messages([{ type: 'image' }])],
  ['usage', 'invalid_usage', { usage: 7 }],
  ['usage.prompt_tokens', 'invalid_usage', { usage: { prompt_tokens: -1 } }],
  ['usage.output_tokens', 'invalid_usage', { usage: { output_tokens: 'seven' } }],
  [
    'usage.prompt_tokens_details.cached_tokens',
    'invalid_usage',
    { usage: { prompt_tokens_details: { cached_tokens: 1.5 } } },
  ],
  ['metadata', 'limit_exceeded', { body: withExtra(nested(128)) }],
  ['metadata', 'limit_exceeded', { body: circular }],
  ['body', 'limit_exceeded', { body: '['.repeat(30_000_000) }],
  ['messages', 'limit_exceeded', { body: { ...good, messages: Array(100_001).fill(good.messages[1]) } }],
  ['body', 'body_too_large', { body: new Uint8Array(32 * 1024 * 1024 + 1) }],
  ['body', 'body_too_large', { body: then({ role: 'user', content: '字'.repeat(12_000_000) }) }],
]

REQUESTS.forEach(([param, code, request], index) => {
  test(`bad request ${index} names ${param} and leaves the cache as it was`, async (t) => {
    const tenant = `tenant ${index}`
    const error = await refusal(t, meter.record(chat(good, { tenant, ...request })))
    t.like(error, { param, code, status: code === 'body_too_large' ? 413 : 400 })
    t.true(error.message.startsWith(param))
    t.is((await meter.begin(chat(good, { tenant }))).matchedTokens, 0)
  })
})

test('a request at each limit is metered', async (t) => {
  await t.notThrowsAsync(meter.begin(chat(withExtra(nested(127)))))
  const call = await meter.begin(chat({ ...good, messages: Array(100_000).fill(good.messages[1]) }))
  t.is(call.promptTokens, 500_000)
})

test('bad usage leaves the call open', async (t) => {
  const call = await meter.begin(chat(good))
  t.like(await refusal(t, call.settle({ prompt_tokens: 'many' })), { code: 'invalid_usage' })
  t.is((await call.settle({ prompt_tokens: 20 })).tokens.input, 20)
})

test('a model that is not configured is not found', async (t) => {
  const named = await createMeter({ models: { known: {} } })
  for (const model of ['other', 'constructor', '__proto__']) {
    t.like(await refusal(t, named.begin(chat({ ...good, model }))), {
      code: 'model_not_found',
      status: 404,
      param: 'model',
    })
  }
})

test('a body that is not yet JSON is named for what it is', async (t) => {
  const json = JSON.stringify(good)
  const bodies: [object, RegExp][] = [
    [Promise.resolve(good), /^body is a promise: await it/],
    [new Request('http://gateway.test', { method: 'POST', body: json }), /^body is a Request: pass await request\./],
    [new Blob([json]), /^body is a Blob: pass await blob\./],
    [new Blob([json]).stream(), /^body is a stream/],
    [Readable.from([json]), /^body is a stream/],
    [new Map(Object.entries(good)), /got Map/],
    [new DataView(new ArrayBuffer(8)), /got DataView/],
  ]
  for (const [body, message] of bodies) {
    for (const endpoint of ['chat', 'responses', 'messages'] as const) {
      await t.throwsAsync(meter.begin({ endpoint, body, tenant: 'acme' }), { message })
      await t.throwsAsync(meter.countTokens({ endpoint, body }), { message })
    }
  }
  await t.notThrowsAsync(meter.begin(chat(Object.assign(new (class Question {})(), good))))
})

const priced = (rates) => ({ price: { input: 1, output: 1, ...rates } })
const SETTINGS: [message: string, model: object][] = [
  ['models.m.prices is not a known setting', { prices: {} }],
  ['models.m.price.cacheRead is not a known setting: did you mean cachedInput?', priced({ cacheRead: 1 })],
  ['models.m.price.cached_input is not a known setting: did you mean cachedInput?', priced({ cached_input: 1 })],
  ['models.m.price.cacheCreation is not a known setting: did you mean cacheWrite?', priced({ cacheCreation: 1 })],
  ['models.m.price.prompt is not a known setting: did you mean input?', { price: { prompt: 1, completion: 1 } }],
  [
    'models.m.price[0].completion is not a known setting: did you mean output?',
    { price: [{ input: 1, completion: 1 }] },
  ],
  ['models.m.price.cacheWrite must be an object of rates by lifetime', priced({ cacheWrite: 1 })],
  ['models.m.price.output is required', { price: { input: 1 } }],
  ['models.m.price.input must be dollars per million tokens', { price: { input: '3,83', output: 1 } }],
  ['models.m.price.input must be dollars per million tokens', { price: { input: -1, output: 1 } }],
  ['models.m.cache must be one of automatic', { cache: 'always' }],
  ['models.m.cache.blockTokens must be a whole number', { cache: { blockTokens: 0 } }],
  ['models.m.cache.ttl is not a known setting', { cache: { ttl: 60 } }],
  ['models.m.cache.order must list', { cache: { order: ['tools', 'tools', 'messages'] } }],
  [
    'models.m.cache.ttlSeconds does not apply to the explicit policy',
    { cache: { preset: 'explicit', ttlSeconds: 60 } },
  ],
  ['models.m.price.cacheWrite.1h is not a lifetime', { price: { input: 1, output: 1, cacheWrite: { '1h': 2 } } }],
  ['models.m.chatTemplate: ', { chatTemplate: '{% if %}' }],
]

SETTINGS.forEach(([message, model], index) => {
  test(`bad setting ${index}: ${message}`, async (t) => {
    t.is((await refusal(t, createMeter({ models: { m: model } }))).message.slice(0, message.length), message)
  })
})
