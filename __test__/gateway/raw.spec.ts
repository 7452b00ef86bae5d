import { setTimeout as sleep } from 'node:timers/promises'
import test from 'ava'
import Big from 'big.js'
import OpenAI from 'openai'
import { patiently, times } from '../limits/support.ts'
import { frame, startStream } from '../support/engine.ts'
import { handbook } from '../support/requests.ts'
import { eventually, hello, MODELS, openGateway, PATHS, readUntil } from './support.ts'

const VECTOR = [0.5, -0.25]
const TIMINGS = { timings: { prompt_ms: 1 }, tokens_cached: 9 }

/** It says that it has reused all but one token of any completion's prompt. */
async function openRaw(t, options: any = {}) {
  const sent: any[] = []
  const usage = { prompt_tokens: 4000, completion_tokens: 2, prompt_tokens_details: { cached_tokens: 3999 } }
  const choice = (text, finish_reason = null) => [
    { index: 0, text, finish_reason, logprobs: text ? { tokens: [text] } : null },
  ]
  const routes = {
    '/v1/embeddings': async ({ body }) => {
      sent.push(body)
      await sleep(2)
      const embedding =
        body.encoding_format === 'base64' ? Buffer.from(new Float32Array(VECTOR).buffer).toString('base64') : VECTOR
      return { data: [0, 1].map((index) => ({ index, embedding })), usage: { prompt_tokens: 11 }, ...TIMINGS }
    },
    '/v1/rerank': ({ body }) =>
      body.query === 'as a list'
        ? [3, 4].map((prompt_tokens, index) => ({ index, score: 0.5, document: 'd', meta_info: { prompt_tokens } }))
        : { results: [{ index: 1, relevance_score: 0.9 }], usage: { total_tokens: 21 } },
    '/v1/completions': ({ body }, response) => {
      sent.push(body)
      if (!body.stream) return { choices: choice('Yes please', 'length'), usage, ...TIMINGS }
      startStream(response)
      for (const text of ['Yes', ' please']) response.write(frame({ choices: choice(text), ...TIMINGS }))
      if (body.prompt !== 'hang') response.end(frame({ choices: choice('', 'length'), usage }) + frame('[DONE]'))
    },
  }
  const site = await openGateway(t, { engine: { routes }, upstream: { cacheSalt: true }, ...options })
  return { ...site, sent, openai: new OpenAI({ baseURL: `${site.url}/v1`, apiKey: site.key, maxRetries: 0 }) }
}

test('embeddings and ranks are billed as the engine counted, and show nothing else of it', async (t) => {
  const { openai, json, sent, receipts } = await openRaw(t)
  const { data, usage } = await openai.embeddings.create({ model: 'model', input: ['a', 'b'], user: 'ann' })
  t.deepEqual([data[1].embedding, usage], [VECTOR, { prompt_tokens: 11, total_tokens: 11 }])
  const floats = await json('/v1/embeddings', { model: 'model', input: [[1, 2], [3]], truncate: true })
  t.deepEqual(Object.keys(floats), ['object', 'data', 'model', 'usage'])
  t.deepEqual(Object.keys(sent[1]), ['model', 'cache_salt', 'input'])
  const rank = (query) => json('/v1/rerank', { model: 'model', query, documents: ['a', { text: 'b' }] })
  t.deepEqual((await rank('q')).results, [{ index: 1, relevance_score: 0.9 }])
  t.deepEqual((await rank('as a list')).results[0], { index: 0, relevance_score: 0.5, document: { text: 'd' } })
  const billed = await receipts()
  t.deepEqual(
    billed.map(({ endpoint, tokens }) => [endpoint, tokens.input, tokens.billed]),
    [
      ['embeddings', 11, 11],
      ['embeddings', 11, 11],
      ['rerank', 21, 21],
      ['rerank', 7, 7],
    ],
  )
  t.like(billed[0], {
    status: 'completed',
    estimated: false,
    missReason: 'none',
    labels: { user: 'ann' },
    cost: { total: '0.00004213' },
  })
})

test('a completion gets the cached discount, plain and streamed, under its own tenant only', async (t) => {
  const models = { model: { ...MODELS.model, endpoints: ['completions'] } }
  const { openai, json, keyFor, sent, receipts } = await openRaw(t, { models, upstream: {} })
  const request = { model: 'model', prompt: handbook(4000), logprobs: 1, n_predict: -1 }
  const first = await openai.completions.create(request)
  t.like(first, {
    object: 'text_completion',
    choices: [{ text: 'Yes please', finish_reason: 'length', logprobs: { tokens: ['Yes please'] } }],
  })
  t.deepEqual(Object.keys(first), ['id', 'object', 'created', 'model', 'choices', 'usage'])
  t.deepEqual([sent[0].max_tokens, sent[0].n_predict, sent[0].prompt], [16, undefined, request.prompt])
  const chunks = []
  for await (const chunk of await openai.completions.create({
    ...request,
    stream: true,
    stream_options: { include_usage: true },
  }))
    chunks.push(chunk)
  t.deepEqual(
    chunks.map(({ choices: [choice] }) => choice?.finish_reason ?? choice?.text),
    ['Yes', ' please', 'length', undefined],
  )
  const other = await json('/v1/completions', request, { key: await keyFor('other') })
  const cached = [first, chunks.at(-1), other].map(({ usage }) => usage.prompt_tokens_details.cached_tokens)
  t.true(cached[0] === 0 && cached[1] > 3000 && cached[2] === 0, String(cached))
  t.deepEqual(
    (await receipts()).map(({ endpoint, tokens }) => [endpoint, tokens.cacheRead]),
    cached.map((count) => ['completions', count]),
  )
  t.regex((await json(PATHS.chat, hello())).error.message, /not served on chat, only on completions/)
})

test('without a salt completions are off, and with one each tenant sends its own', async (t) => {
  const request = { model: 'model', prompt: 'Hello' }
  const unsalted = await openRaw(t, { upstream: {} })
  t.regex((await unsalted.json('/v1/completions', request)).error.message, /name it in the model's endpoints/)
  t.deepEqual(unsalted.sent, [])
  const { json, keyFor, sent } = await openRaw(t)
  for (const tenant of ['a', 'b'])
    await json('/v1/completions', { ...request, cache_salt: 'x' }, { key: await keyFor(tenant) })
  t.is(new Set(['x', undefined, ...sent.map(({ cache_salt }) => cache_salt)]).size, 4)
})

test('a completion that its client leaves is billed so far, and embeddings never pass a balance', async (t) => {
  const { send, gateway, keyFor, receipts } = await openRaw(t)
  const reader = await readUntil(
    await send('/v1/completions', { model: 'model', prompt: 'hang', stream: true }),
    'please',
  )
  await reader.cancel()
  t.like(await eventually(async () => (await receipts())[0]), {
    endpoint: 'completions',
    status: 'cancelled',
    tokens: { output: 2 },
  })

  const key = await keyFor('acme')
  await gateway.ledger.addCredit('acme', { amount: '0.001' })
  const replies = await Promise.all(
    times(40, () => patiently(() => send('/v1/embeddings', { model: 'model', input: 'Hello' }, { key }))),
  )
  t.deepEqual([...new Set(replies.map(({ status }) => status))].sort(), [200, 402])
  const balance = await gateway.ledger.prepaidBalance('acme')
  t.true(Big(balance).gte(0) && Big(balance).lt('0.0002'), balance)
})

test('bad input is a 400 that names the field, and reaches no engine', async (t) => {
  const { json, sent, receipts } = await openRaw(t)
  const cases = {
    embeddings: [
      ['input', {}],
      ['input', { input: '' }],
      ['input[1]', { input: ['a', 5] }],
      ['input', { input: times(2049, String) }],
      ['encoding_format', { input: 'a', encoding_format: 'x' }],
      ['model', { model: 5 }],
    ],
    rerank: [
      ['query', { documents: ['a'] }],
      ['documents', { query: 'q', documents: [] }],
      ['documents[0]', { query: 'q', documents: [1] }],
      ['top_n', { top_n: 0 }],
    ],
    completions: [
      ['prompt', { prompt: ['a', 'b'] }],
      ['prompt', { prompt: [1.5] }],
      ['max_tokens', { prompt: 'a', max_tokens: -1 }],
      ['best_of', { prompt: 'a', best_of: 9 }],
      ['echo', { prompt: 'a', echo: true, stream: true }],
    ],
  }
  for (const [path, bodies] of Object.entries(cases)) {
    for (const [param, body] of bodies as any) {
      t.like(await json(`/v1/${path}`, { model: 'model', ...body }), {
        error: { type: 'invalid_request_error', param },
      })
    }
  }
  t.deepEqual([sent, await receipts()], [[], []])
})
