import test from 'ava'
import { createMeter, loadListPrices, meterFetch, placeMarkers } from '../../index.ts'
import { presetFor } from '../../src/cache/presets.ts'
import { replay } from '../../src/replay/replay.ts'
import { scratchFile } from '../support/cli.ts'
import { ask, handbook } from '../support/requests.ts'
import { frame } from './provider.ts'

const prices = await loadListPrices()
const meter = await createMeter({ termsFor: prices.termsFor })
const RULES = handbook(4000)
const bill = (model, usage, extra = {}) =>
  meter.record({
    endpoint: 'chat',
    body: { ...ask(RULES, 'Hi', model), ...extra },
    tenant: 'acme',
    usage,
    at: Date.UTC(2026, 8, 1),
  })
const costOf = async (...args: [string, object, object?]) => (await bill(...args)).cost?.total
const PLAIN = { input_tokens: 1000, output_tokens: 400 }

test('a cache count that a provider leaves out is 0, and a prediction is never exact', async (t) => {
  for (const model of ['gpt-4o', 'kimi-k3']) {
    await bill(model, { prompt_tokens: 4000 })
    const second = await bill(model, { prompt_tokens: 4000 })
    t.like(second, { tokens: { cacheRead: 0 }, cachedFrom: 'upstream', estimated: false })
    t.true(second.predicted.cacheRead > 3000)
    t.like(await bill(model, { completion_tokens: 5 }), { cachedFrom: 'index', estimated: true })
  }
  await bill('our-own', { prompt_tokens: 4000 })
  t.like(await bill('our-own', { prompt_tokens: 4000 }), { cachedFrom: 'index', estimated: true })
})

test('the model in the reply sets the price', async (t) => {
  t.like(await bill('claude-fable-5', { model: 'claude-opus-4-8', usage: PLAIN }), {
    servedModel: 'claude-opus-4-8',
    cost: { total: '0.015' },
  })
  t.is(await costOf('my-deployment', { model: 'gpt-4o-2024-08-06', usage: PLAIN }), '0.0065')
  // Bedrock's regional price, though the reply has Anthropic's name.
  t.is(
    await costOf('us.anthropic.claude-sonnet-4-5-20250929-v1:0', { model: 'claude-sonnet-4-5-20250929', usage: PLAIN }),
    '0.0099',
  )
  const unknown = await bill('claude-opus-4-8', { model: 'claude-opus-9', usage: PLAIN })
  t.is(unknown.cost, null)
  t.regex(unknown.notes[0], /claude-opus-9/)
})

test('so does its tier, over the one that was asked for', async (t) => {
  t.is(await costOf('claude-sonnet-4-6', { ...PLAIN, service_tier: 'batch' }), '0.0045')
  const downgraded = await bill('gpt-5.4', { service_tier: 'default', usage: PLAIN }, { service_tier: 'priority' })
  t.deepEqual([downgraded.cost.total, downgraded.notes], ['0.0085', undefined])
  t.regex(
    (await bill('claude-sonnet-4-6', { ...PLAIN, service_tier: 'priority' })).notes[0],
    /no rates for the priority tier/,
  )
  t.regex((await bill('claude-opus-4-8', { ...PLAIN, speed: 'fast' })).notes[0], /fast mode/)
})

test("each iteration is priced at its own model's rates", async (t) => {
  const iterations = [
    { type: 'compaction', input_tokens: 150_000, output_tokens: 3000 },
    { type: 'advisor_message', model: 'claude-opus-4-8', ...PLAIN },
    { type: 'message', ...PLAIN },
  ]
  t.like(await bill('claude-sonnet-4-6', { ...PLAIN, iterations }), {
    tokens: { input: 152_000, output: 3800 },
    cost: { total: '0.519' },
  })
})

test('audio, images and searches have rates of their own', async (t) => {
  const audio = {
    prompt_tokens: 1100,
    prompt_tokens_details: { audio_tokens: 1000 },
    completion_tokens: 550,
    completion_tokens_details: { audio_tokens: 500 },
  }
  t.is(await costOf('gpt-audio-mini', audio), '0.02018')
  t.regex((await bill('gpt-4o', audio)).notes[0], /no audio rate/)
  const image = {
    promptTokenCount: 100,
    candidatesTokenCount: 1290,
    candidatesTokensDetails: [{ modality: 'IMAGE', tokenCount: 1290 }],
  }
  t.is(await costOf('gemini-2.5-flash-image', image), '0.03873')
  t.like(await bill('claude-sonnet-4-6', { ...PLAIN, server_tool_use: { web_search_requests: 2 } }), {
    cost: { total: '0.029', other: '0.02' },
  })
})

test("a router's stated cost is the bill, unless the settings have a price", async (t) => {
  const usage = { prompt_tokens: 1000, completion_tokens: 400, cost: 0.0123 }
  t.is(await costOf('openrouter/auto', usage), '0.0123')
  t.is(
    await costOf('openai/gpt-4o', { ...usage, is_byok: true, cost_details: { upstream_inference_cost: 1 } }),
    '1.0123',
  )
  const own = await createMeter({ models: { m: { price: { input: 1, output: 1 }, cachedFrom: 'upstream' } } })
  t.is((await own.record({ endpoint: 'chat', body: ask('a', 'b', 'm'), tenant: 'acme', usage })).cost.total, '0.0014')
})

test("a variant of a name does not inherit another's price", (t) => {
  const variants = [
    'claude-opus-4-6-fast',
    'claude-opus-5-9',
    'claude-sonnet-4-5:free',
    'gemini-2.5-pro-deep-think',
    'deepseek-chat-v9',
    'ollama/gemma-3',
  ]
  for (const name of variants) t.is(prices.assumption(name).pricedAs, null, name)
  const spellings = [
    'claude-sonnet-4@20250514',
    'claude-opus-4-6[1m]',
    'claude-3-5-haiku-20241022',
    'gemini-2.5-pro-preview-05-06',
    'gemini-2.0-flash-001',
    'eu.amazon.nova-lite-v1:0',
    'arn:aws:bedrock:us-east-1:1:inference-profile/us.anthropic.claude-sonnet-4-6',
  ]
  for (const name of spellings) t.not(prices.assumption(name).pricedAs, null, name)
})

test('gpt-5.5 keeps a prefix for a day', (t) => {
  t.like(presetFor('openai', 'gpt-5.5-pro'), { ttlSeconds: 86_400 })
  t.like(presetFor('openai', 'gpt-5.4'), { ttlSeconds: 600 })
})

/** Sends each `[path, body, reply]` through meterFetch. Nothing leaves the process. */
async function metered(t, calls, options = {}) {
  const [receipts, errors] = [[], []]
  const replies = calls.map(([, , reply]) =>
    typeof reply === 'string' || reply instanceof ReadableStream ? reply : JSON.stringify(reply),
  )
  const fetch = meterFetch({
    ...options,
    fetch: async () => new Response(replies.shift()),
    onReceipt: (receipt) => receipts.push(receipt),
    onError: (error) => errors.push(error.message),
  })
  for (const [path, body] of calls) {
    await (await fetch(`http://127.0.0.1${path}`, body && { method: 'POST', body: JSON.stringify(body) })).arrayBuffer()
  }
  await fetch.close()
  t.is(replies.length, 0)
  return { receipts, errors, costs: receipts.map(({ cost }) => cost?.total) }
}

test('a background response is billed once, when it is seen to finish', async (t) => {
  const base = { id: 'resp_1', object: 'response', background: true, usage: null }
  const start = [
    '/v1/responses',
    { model: 'gpt-5.4', background: true, input: 'Research.' },
    { ...base, status: 'queued' },
  ]
  const poll = (rest) => ['/v1/responses/resp_1', undefined, { ...base, ...rest }]
  const done = poll({ status: 'completed', usage: PLAIN })
  t.like(await metered(t, [start, poll({ status: 'in_progress' }), done, done]), {
    costs: ['0.0085', undefined],
    errors: [undefined],
  })
  const unfinished = await metered(t, [start])
  t.deepEqual(unfinished.costs, [])
  t.regex(unfinished.errors[0], /resp_1 was not seen to finish/)
})

/** AWS's event stream, seven bytes at a time. */
function eventStream(events) {
  const bytes = Buffer.concat(
    events.map((event) => {
      const framed = Buffer.concat([
        Buffer.alloc(12),
        Buffer.from('headers'),
        Buffer.from(JSON.stringify(event)),
        Buffer.alloc(4),
      ])
      framed.writeUInt32BE(framed.length, 0)
      framed.writeUInt32BE('headers'.length, 4)
      return framed
    }),
  )
  return (ReadableStream as any).from(
    Array.from({ length: Math.ceil(bytes.length / 7) }, (_, at) => bytes.subarray(at * 7, at * 7 + 7)),
  )
}

test("Bedrock's, Vertex's and Gemini's own routes are metered, and their log replays to the same bill", async (t) => {
  const bedrock = `/model/${encodeURIComponent('global.anthropic.claude-sonnet-4-5-20250929-v1:0')}`
  const converse = {
    system: [{ text: RULES }, { cachePoint: { type: 'default' } }],
    messages: [{ role: 'user', content: [{ text: 'Hi' }] }],
  }
  const usage = { inputTokens: 100, cacheReadInputTokens: 4000, outputTokens: 100 }
  const claude = { anthropic_version: 'v', messages: [{ role: 'user', content: 'Hi' }] }
  const message = { usage: { input_tokens: 100, cache_read_input_tokens: 4000, output_tokens: 100 } }
  const events = [
    { type: 'message_start', message: { usage: { ...message.usage, output_tokens: 1 } } },
    { type: 'message_delta', usage: { output_tokens: 100 } },
  ]
  const contents = { contents: [{ parts: [{ text: 'Hi' }] }] }
  const gemini = {
    candidates: [{ finishReason: 'STOP' }],
    usageMetadata: { promptTokenCount: 1000, candidatesTokenCount: 100, thoughtsTokenCount: 300 },
  }
  const early = { candidates: [{ content: { parts: [{ text: 'He' }] } }], usageMetadata: { promptTokenCount: 1000 } }
  const log = scratchFile(t, 'log.jsonl', '')
  const { costs, errors, receipts } = await metered(
    t,
    [
      [`${bedrock}/converse`, converse, { usage }],
      [`${bedrock}/converse-stream`, converse, eventStream([{ delta: { text: 'Hi' } }, { usage }])],
      [`${bedrock}/invoke`, claude, message],
      [
        `${bedrock}/invoke-with-response-stream`,
        claude,
        eventStream(events.map((event) => ({ bytes: btoa(JSON.stringify(event)) }))),
      ],
      [
        '/v1/projects/p/locations/global/publishers/anthropic/models/claude-sonnet-4-5@20250929:streamRawPredict',
        claude,
        events.map(frame).join(''),
      ],
      ['/v1beta/models/gemini-2.5-pro:generateContent', contents, gemini],
      ['/v1beta/models/gemini-2.5-pro:streamGenerateContent', contents, [early, gemini]],
      ['/v1beta/models/gemini-2.5-pro:streamGenerateContent?alt=sse', contents, [early, gemini].map(frame).join('')],
    ],
    { log },
  )
  t.deepEqual(errors, [])
  t.deepEqual(costs, [...Array(5).fill('0.003'), ...Array(3).fill('0.00525')])
  t.false(receipts.some(({ estimated }) => estimated))
  t.true(receipts[1].predicted.cacheRead > 3900)
  t.like(await replay([log]), { summary: { requests: 8, cost: '0.03075' }, badLines: { count: 0 } })
})

test('placeMarkers marks the last tool that is not deferred', (t) => {
  const tools = [{}, { defer_loading: true }].map((more, n) => ({ name: `tool${n}`, input_schema: {}, ...more }))
  const request = { model: 'claude-sonnet-4-6', tools, messages: [{ role: 'user', content: 'Hi' }] }
  t.deepEqual(
    placeMarkers(request, 'system').tools.map((tool) => 'cache_control' in tool),
    [true, false],
  )
})

test('a compaction through meterFetch has a receipt', async (t) => {
  const receipts = []
  const fetch = meterFetch({
    fetch: async () => Response.json({ id: 'c', object: 'response.compaction', output: [], usage: PLAIN }),
    onReceipt: (receipt) => receipts.push(receipt),
  })
  const body = JSON.stringify({ model: 'gpt-5.4', input: RULES })
  await (await fetch('https://api.openai.com/v1/responses/compact', { method: 'POST', body })).text()
  await fetch.close()
  t.like(receipts, [{ endpoint: 'responses', cost: { total: '0.0085' } }, undefined])
})
