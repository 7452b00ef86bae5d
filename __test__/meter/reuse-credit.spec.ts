import test from 'ava'
import { createMeter } from '../../index.ts'
import { openGateway, PATHS } from '../gateway/support.ts'
import { eventually, scratchLedger } from '../ledger/support.ts'
import { ask, handbook } from '../support/requests.ts'

const MODELS = { '*': { price: { input: 3, output: 15 } } }
const usage = (cached_tokens) => ({
  prompt_tokens: 18_005,
  completion_tokens: 1,
  prompt_tokens_details: { cached_tokens },
})
const HOUR = 3_600_000

let asked = 0
/** A call whose prompt the index has never seen. */
async function forwarded(meter, tenant, options: any = { cacheSalt: true }, at?) {
  const call = await meter.begin({ endpoint: 'chat', tenant, at, body: ask(`${asked++} ${handbook(3000)}`, 'Why?') })
  if (options) call.engineBody(options)
  return call
}

test("a tenant that is kept apart gets the engine's reuse in whole blocks, and no other does", async (t) => {
  const meter = await createMeter({ models: MODELS })
  const read = async (tenant, options) =>
    (await (await forwarded(meter, tenant, options)).settle(usage(18_004))).tokens.cacheRead
  t.is(await read('acme', { cacheSalt: true }), 11 * 1568)
  t.is(await read('acme', {}), 11 * 1568)
  t.is(await read('acme', null), 0)
  // This tenant has no tag, and the engine may ignore its salt.
  t.is(await read('default', {}), 0)
  t.like(await (await forwarded(meter, 'acme')).settle(usage(18_004)), { cachedFrom: 'upstream', status: 'completed' })
})

test('a prefill that was left unpaid withholds that for an hour, from that tenant alone', async (t) => {
  const meter = await createMeter({ models: MODELS })
  const read = async (tenant, at?) =>
    (await (await forwarded(meter, tenant, undefined, at)).settle(usage(18_004))).tokens.cacheRead
  await (await forwarded(meter, 'acme')).relay(Response.json({}, { status: 503 }))
  t.true((await read('acme')) > 0)
  const client = new AbortController()
  const relaying = (await forwarded(meter, 'acme')).relay(new Promise(() => {}), { signal: client.signal })
  client.abort()
  t.is((await relaying).status, 499)
  ;(await forwarded(meter, 'aborter')).abort()
  t.deepEqual([await read('acme'), await read('aborter'), await read('acme', Date.now() + HOUR - 60_000)], [0, 0, 0])
  t.true((await read('other')) > 0 && (await read('acme', Date.now() + HOUR + 1)) > 0)
})

test('every gateway on a ledger withholds it, also one that starts later', async (t) => {
  const options = { ledger: scratchLedger(t), upstream: { cacheSalt: true } }
  const first = await openGateway(t, { ...options, engine: { script: () => new Promise(() => {}) } })
  const client = new AbortController()
  const sending = first.send(PATHS.chat, ask('Rules.', 'Why?'), { signal: client.signal }).catch(() => {})
  await eventually(() => first.engine.requests[0])
  client.abort()
  await Promise.all([sending, first.engine.requests[0].left])
  await first.gateway.close()

  const next = await openGateway(t, {
    ...options,
    engine: { script: () => ({ content: 'So.', usage: usage(18_004) }) },
  })
  const read = async (key) => (await next.json(PATHS.chat, ask('Rules.', 'Why?'), { key })).usage.prompt_tokens_details
  t.like(
    [await read(first.key), await read(await next.keyFor('other'))],
    [{ cached_tokens: 0 }, { cached_tokens: 17_248 }],
  )
})

test('usage that is still a promise, a Response or a stream is refused, and the call stays open', async (t) => {
  const call = await forwarded(await createMeter(), 'acme', null)
  const response = () => Response.json({ usage: usage(0) })
  for (const wrong of [response().json(), response(), response().body, { usage: response().json() }, new Map()]) {
    await t.throwsAsync(call.settle(wrong), { code: 'invalid_usage' })
  }
  t.is((await call.settle(await response().json())).tokens.input, 18_005)
})

test("a provider's cache counts are billed or refused, never dropped", async (t) => {
  const anthropic = {
    input_tokens: 10,
    cache_read_input_tokens: 9000,
    cache_creation_input_tokens: 500,
    output_tokens: 1,
  }
  const record = async (model, given, terms = {}) =>
    (await createMeter({ models: { '*': terms } })).record({
      ...{ endpoint: 'chat', tenant: 'acme', usage: given },
      body: { ...ask('Rules.', 'Why?'), model },
    } as any)
  for (const [model, given] of [
    ['claude-sonnet-4-6', anthropic],
    ['my-deployment', anthropic],
    ['gpt-5.4', usage(9000)],
  ]) {
    await t.throwsAsync(record(model, given), { code: 'invalid_usage', message: /cachedFrom/ })
  }
  t.like(await record('claude-sonnet-4-6', anthropic, { cache: 'anthropic' }), {
    tokens: { cacheRead: 9000, cacheWrite: 500 },
  })
  t.like(await record('gpt-5.4', usage(9000), { cachedFrom: 'confirmed' }), { tokens: { cacheRead: 0 } })
  t.like(await record('gpt-oss-120b', usage(9000)), { tokens: { cacheRead: 0 } })
})

test("an image's size is learned from the engine's count, and never from an estimate", async (t) => {
  const meter = await createMeter({ models: MODELS })
  const image = (name) => ({
    role: 'user',
    content: [{ type: 'image_url', image_url: { url: `data:image/png;base64,${name}` } }],
  })
  const first = [image('AAAA'), { role: 'user', content: handbook(3000) }]
  const begin = (messages) => meter.begin({ endpoint: 'chat', tenant: 'acme', body: { model: 'model', messages } })
  const whole = await (await begin(first)).settle({ prompt_tokens: 12_000, completion_tokens: 1 })
  await (await begin(first)).settle({ completion_tokens: 1 }, { estimated: true, status: 'cancelled' })
  const next = await (await begin([...first, image('BBBB')])).settle({ prompt_tokens: 20_000, completion_tokens: 1 })
  t.true(next.tokens.cacheRead > whole.tokens.input - 1600, `${next.tokens.cacheRead}`)
})
