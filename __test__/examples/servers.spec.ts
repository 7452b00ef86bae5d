import Anthropic from '@anthropic-ai/sdk'
import test from 'ava'
import OpenAI from 'openai'
import { waitUntil } from '../services/support/process.ts'
import { deltaFrame, startEngine, startStream } from '../support/engine.ts'
import { ask, handbook, toMessages, toResponses } from '../support/requests.ts'
import { cachedCounts, runExample, startExample } from './support.ts'

const apiKey = 'demo-key'
const ANSWER = 'Ask your manager first.'
const engine = await startEngine({
  script({ body }, response) {
    if (body.model !== 'endless') return { content: ANSWER }
    startStream(response)
    response.write(deltaFrame({ content: 'Well' }))
    return undefined
  },
})
const env = { ENGINE_URL: engine.url }
const [fastify, hono] = await Promise.all([startExample('fastify.js', env), startExample('hono.js', env)])
test.after.always(() => Promise.all([fastify.service.stop(), hono.service.stop(), engine.close()]))

for (const [name, url] of Object.entries({ Fastify: fastify.url, Hono: `${hono.url}/llm` })) {
  const openai = new OpenAI({ baseURL: `${url}/v1`, apiKey, maxRetries: 0 })
  const anthropic = new Anthropic({ baseURL: url, apiKey, maxRetries: 0 })

  test.serial(`${name}: a handbook sent to one endpoint is cached on the streams of the others`, async (t) => {
    const asking = (question): any => ask(handbook(4000), question)
    const first = await openai.chat.completions.create(asking('Who pays for a taxi?'))
    const second = await openai.responses.stream(toResponses(asking('And a hotel?'))).finalResponse()
    const third = await anthropic.messages.stream(toMessages(asking('And a train?'))).finalMessage()
    t.deepEqual([first.choices[0].message.content, third.content[0].text], [ANSWER, ANSWER])
    t.is(first.usage.prompt_tokens_details.cached_tokens, 0)
    t.true(second.usage.input_tokens_details.cached_tokens > 0)
    t.true(third.usage.cache_read_input_tokens > 0)
  })

  test.serial(`${name}: an unknown key and a malformed body are refused before the engine`, async (t) => {
    const before = engine.requests.length
    const post = (headers, body) => fetch(`${url}/v1/chat/completions`, { method: 'POST', headers, body })
    const json = { 'content-type': 'application/json' }
    t.is((await post(json, JSON.stringify(ask('Be brief.', 'Hello')))).status, 401)
    const malformed = await post({ ...json, 'x-api-key': apiKey }, '{"model":')
    t.deepEqual([malformed.status, (await malformed.json()).error.code], [400, 'invalid_json'])
    t.is(engine.requests.length, before)
  })

  test.serial(`${name}: a client that leaves a stream stops the engine`, async (t) => {
    const stream = await openai.chat.completions.create({ ...ask('Be brief.', 'Hello', 'endless'), stream: true })
    for await (const chunk of stream) if (chunk.choices[0]?.delta.content) break
    t.true(await engine.requests.at(-1).left)
  })
}

test.serial('Fastify: each call is billed once, the abandoned stream too', async (t) => {
  await waitUntil('the last bill', () => fastify.bills().length >= 4)
  const billed = fastify.bills().map(({ tenant, cost }) => [tenant, Number(cost.total) < Number(cost.withoutCache)])
  t.deepEqual(
    billed,
    [false, true, true, false].map((saved) => ['acme', saved]),
  )
})

test.serial("Fastify: the framework's own refusals keep their status", async (t) => {
  const request = { method: 'POST', headers: { 'content-type': 'image/png', 'x-api-key': apiKey }, body: 'x' }
  t.is((await fetch(`${fastify.url}/v1/messages`, request)).status, 415)
})

test.serial('Hono: the app keeps its own routes, and the usage log has every call', async (t) => {
  t.is(await (await fetch(hono.url)).text(), 'The rest of your app')
  const usage = async () => (await fetch(`${hono.url}/llm/v1/usage`, { headers: { 'x-api-key': apiKey } })).json()
  await t.notThrowsAsync(waitUntil('four receipts', async () => (await usage()).data.length === 4))
})

test.serial('the TypeScript handbook demonstration sees a miss and then a hit', async (t) => {
  const settings = { CACHEMETER_URL: fastify.url, CACHEMETER_KEY: apiKey }
  const lines = await runExample('handbook/ask.ts', settings, ['--import=@oxc-node/core/register'])
  const [first, second] = cachedCounts(lines.join('\n'))
  t.deepEqual([first, second > 0], [0, true])
})

test.serial('meterFetch reports a miss and then a cheaper hit through each official SDK', async (t) => {
  const lines = await runExample('meter-fetch.js', {
    OPENAI_BASE_URL: `${hono.url}/llm/v1`,
    ANTHROPIC_BASE_URL: `${hono.url}/llm`,
    OPENAI_API_KEY: apiKey,
    ANTHROPIC_API_KEY: apiKey,
  })
  t.log(lines.join('\n'))
  for (const model of ['gpt', 'claude']) {
    const [miss, hit] = lines.filter((line) => line.startsWith(model))
    t.regex(miss, /: 0 of \d+ tokens cached/)
    const [cached, paid, uncached] = /: (\d+) of .* \$([\d.]+) against \$([\d.]+)/.exec(hit).slice(1).map(Number)
    t.true(cached > 0 && paid < uncached, hit)
  }
})

test.serial('under node:cluster, workers without a shared store refuse to start', async (t) => {
  const starting = runExample('cluster.js', { ...env, WORKERS: '1', PORT: '0', CACHEMETER_STORE: undefined })
  await t.throwsAsync(starting, { code: 1, message: /must be given in a node:cluster worker/ })
})
