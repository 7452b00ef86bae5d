import Anthropic from '@anthropic-ai/sdk'
import test from 'ava'
import Big from 'big.js'
import OpenAI from 'openai'
import { periodAround } from '../../src/ledger/keys/limits.ts'
import { eventually, hello, MODELS } from '../gateway/support.ts'
import { scratchLedger } from '../ledger/support.ts'
import { openLimited, patiently, served, times, USAGE } from './support.ts'

test('200 calls at once over two gateways never pass a budget, and use nearly all of it', async (t) => {
  const ledger = scratchLedger(t)
  const one = await openLimited(t, { ledger })
  const other = await openLimited(t, { ledger })
  const key = await one.limitedKey({ spend: '0.10' })
  const replies = await Promise.all(
    times(200, (n) => patiently(() => (n % 2 ? one : other).call(key, { stream: n % 4 < 2 }))),
  )
  const { cost, calls } = await one.gateway.ledger.totals()
  t.true(Big(cost.total).lte('0.10') && Big(cost.total).gte('0.09'), cost.total)
  t.is(served(replies), calls)
  t.deepEqual(new Set(replies.map(({ status }) => status)), new Set([200, 402]))
  const { key: standing } = await other.json('/v1/limits', undefined, { key })
  t.like(standing, { spent: cost.total, remaining: Big('0.10').minus(cost.total).toFixed() })
})

test("a tenant's budget holds over its keys, outlasts a restart, and can be raised", async (t) => {
  const ledger = scratchLedger(t)
  const first = await openLimited(t, { ledger })
  await first.admin('PUT', 'tenants/acme', { limits: { spend: '0.01', period: 'month' } })
  const keys = [await first.keyFor('acme'), await first.limitedKey({ spend: '5' })]
  for (let n = 0; (await first.call(keys[n % 2])).status === 200; n++);
  await first.gateway.close()

  const second = await openLimited(t, { ledger })
  for (const key of keys) t.is((await second.call(key)).status, 402)
  t.is((await second.call(await second.keyFor('other'))).status, 200)
  await second.admin('PUT', 'tenants/acme', { limits: { spend: '0.02' } }, first.key)
  t.is((await second.call(keys[0])).status, 200)
})

test("yesterday's calls do not count toward today's budget", async (t) => {
  const { gateway, call, admin, keyFor, receipts } = await openLimited(t)
  const key = await keyFor('acme')
  await call(key)
  const [receipt] = await receipts()
  const cost = { ...receipt.cost, total: '9' }
  await gateway.ledger.append({ ...receipt, id: 'old', time: receipt.time - 86_400_000, cost } as any)
  await admin('PUT', 'tenants/acme', { limits: { spend: '1', period: 'day' } })
  t.is((await call(key)).status, 200)
  await admin('PUT', 'tenants/acme', { limits: { spend: '1', period: 'total' } })
  t.is((await call(key)).status, 402)
  t.deepEqual(periodAround('month', Date.UTC(2026, 11, 31, 23)), [Date.UTC(2026, 11), Date.UTC(2027, 0)])
})

test('output is capped to what is left, for each choice, also where none is named', async (t) => {
  const { engine, call, limitedKey } = await openLimited(t)
  for (const fields of [
    { max_tokens: 30_000 },
    { max_tokens: undefined },
    { max_tokens: -1 },
    { max_tokens: 900, n: 4 },
  ]) {
    await call(await limitedKey({ spend: '0.01' }), fields)
    const { max_tokens: cap, n = 1 } = engine.requests.at(-1)?.body ?? {}
    t.true(cap * n > 400 && cap * n * 19.12 < 10_000, `${cap}`)
  }
  await call(await limitedKey({ spend: '100' }), { max_tokens: 77 })
  t.is(engine.requests.at(-1)?.body.max_tokens, 77)
})

test('an engine that overruns its maximum is billed in full while the budget lasts, and never past it', async (t) => {
  const script = () => ({ content: 'On and on.', usage: { ...USAGE, completion_tokens: 4000 } })
  const { gateway, call, limitedKey, receipts } = await openLimited(t, { engine: { script } })
  const key = await limitedKey({ spend: '0.10' })
  t.is(served([await call(key), await call(key), await call(key)]), 2)
  const [whole, cut] = await receipts()
  t.like(whole, { tokens: { output: 4000 }, estimated: false })
  t.like(cut, { tokens: { input: 40, output: 1214 }, estimated: true })
  t.true(Big((await gateway.ledger.totals()).cost.total).lte('0.10'))
})

test('a spend limit on a model without a price is an error', async (t) => {
  const { call, limitedKey, engine } = await openLimited(t, { models: { ...MODELS, free: {} } })
  const refused = await call(await limitedKey({ spend: '1' }), { model: 'free' })
  t.is(refused.status, 403)
  t.regex(refused.text, /has no price/)
  t.is(engine.requests.length, 0)
})

test('calls at once are limited, and a failed call gives its place back', async (t) => {
  const finishes: ((reply: object) => void)[] = []
  const { call, limitedKey, engine } = await openLimited(t, {
    engine: { script: () => new Promise((end) => finishes.push(end)) },
  })
  const key = await limitedKey({ concurrency: 3 })
  const open = times(3, () => call(key))
  await eventually(() => finishes.length === 3)
  const refused = await call(key, {}, 'messages')
  t.is(refused.headers.get('retry-after'), '1')
  t.is(JSON.parse(refused.text).error.type, 'rate_limit_error')
  engine.script = (_, response) => response.writeHead(500).end()
  for (const finish of finishes) finish({ content: 'Done.' })
  t.is(served(await Promise.all(open)), 3)
  for (let n = 0; n < 5; n++) t.is((await call(key)).status, 502)
})

test('one call at a time can move between gateways, and a rate is shared by them', async (t) => {
  const ledger = scratchLedger(t)
  const nodes = [await openLimited(t, { ledger }), await openLimited(t, { ledger })]
  const serial = await nodes[0].limitedKey({ concurrency: 1 })
  for (let n = 0; n < 6; n++) t.is((await nodes[n % 2].call(serial)).status, 200)
  const rated = await nodes[0].limitedKey({ requestsPerMinute: 5 })
  const replies = await Promise.all(times(20, (n) => nodes[n % 2].call(rated)))
  t.is(served(replies), 5)
  const { headers } = replies.find(({ status }) => status === 429) as any
  t.is(headers.get('x-ratelimit-limit-requests'), '5')
  t.is(headers.get('anthropic-ratelimit-requests-remaining'), '0')
  t.true(headers.get('retry-after') >= 1 && headers.get('retry-after') <= 12)
})

test('cached tokens count toward a rate at their discount', async (t) => {
  const { call, limitedKey, receipts } = await openLimited(t, {
    engine: { script: () => ({ content: 'Yes.', usage: null }) },
  })
  const key = await limitedKey({ tokensPerMinute: 10_000 })
  const messages = (words) => [{ role: 'user', content: 'word '.repeat(words) }]
  let status = 200
  while (status === 200) ({ status } = await call(key, { messages: messages(4800), max_tokens: 10 }))
  const billed = (await receipts()).map(({ tokens }) => tokens.billed)
  t.is(status, 429)
  t.true(billed.length >= 4 && billed.reduce((a, b) => a + b) < 11_000, `${billed}`)
  const never = await call(key, { messages: messages(40_000) })
  t.deepEqual([never.status, never.headers.get('x-should-retry')], [429, 'false'])
})

test('the official SDKs wait out a 429, and do not retry a 402', async (t) => {
  const { url, limitedKey, call } = await openLimited(t)
  for (const sdk of ['openai', 'anthropic']) {
    const statuses: number[] = []
    const counting: typeof fetch = async (...request) => {
      const response = await fetch(...request)
      statuses.push(response.status)
      return response
    }
    const ask = (apiKey) =>
      sdk === 'openai'
        ? new OpenAI({ apiKey, baseURL: `${url}/v1`, fetch: counting }).chat.completions.create(
            hello('chat', { max_tokens: 100 }),
          )
        : new Anthropic({ apiKey, baseURL: url, fetch: counting }).messages.create(
            hello('messages', { max_tokens: 100 }),
          )
    await t.throwsAsync(ask(await limitedKey({ spend: '0' })), { message: /402.*budget/ })
    t.deepEqual(statuses.splice(0), [402])
    const key = await limitedKey({ requestsPerMinute: 30 })
    // On a slow machine the allowance can refill before the SDK's first try.
    for (let tries = 0; tries < 10 && statuses[0] !== 429; tries++) {
      statuses.length = 0
      while (served(await Promise.all(times(31, () => call(key)))) === 31);
      await ask(key)
    }
    t.is(statuses.at(0), 429)
    t.is(statuses.at(-1), 200)
  }
})

test('a model that is not allowed is a 404, and an expired key or tenant a 401', async (t) => {
  const { call, limitedKey, admin, keyFor } = await openLimited(t, { models: { ...MODELS, large: {} } })
  const key = await limitedKey({ models: ['mod*'] })
  t.deepEqual([(await call(key)).status, (await call(key, { model: 'large' })).status], [200, 404])
  const expired = await admin('POST', 'keys', { tenant: 'a' })
  await admin('PATCH', `keys/${expired.id}`, { expiresAt: '2020-01-01' })
  t.is((await call(expired.key)).status, 401)
  t.is((await call((await admin('POST', 'keys', { tenant: 'a', expiresAt: '1h' })).key)).status, 200)
  await admin('PUT', 'tenants/b', { expiresAt: Date.now() })
  t.is((await call(await keyFor('b'))).status, 401)
})

test("an embedding program's own keys can carry limits", async (t) => {
  const authenticate = (keyId) => ({ tenant: 'acme', keyId, limits: { spend: '0.02' } })
  const { gateway, call } = await openLimited(t, { authenticate })
  t.true(served(await Promise.all(times(50, () => call('theirs')))) >= 8)
  t.true(Big((await gateway.ledger.totals({ keyId: 'theirs' })).cost.total).lte('0.02'))
})
