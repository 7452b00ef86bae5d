import test from 'ava'
import { createMeter } from '../../index.ts'
import { chat, meterWith, PRICE, refusal } from '../support/meters.ts'
import { ask, handbook } from '../support/requests.ts'

const BOOK = handbook(6000)
const first = ask(BOOK, 'May I fly first class?')
const second = ask(BOOK, 'Who signs a hotel bill?')
const matched = async (meter, rest = {}, body = second) => (await meter.begin(chat(body, rest))).matchedTokens

test('a second question on one system prompt reads floor(input x matched / prompt)', async (t) => {
  const meter = await meterWith({ price: PRICE })
  const cold = await meter.record(chat(first, { usage: { prompt_tokens: 7001, completion_tokens: 9 } }))
  const warm = await meter.record(chat(second, { usage: { prompt_tokens: 7003, completion_tokens: 9 } }))
  const shared = 4 + (await meter.tokenize({ text: BOOK })).length

  t.is(cold.tokens.cacheRead, 0)
  t.is(warm.matchedTokens, shared - (shared % 1568))
  t.is(warm.tokens.cacheRead, Math.floor((7003 * warm.matchedTokens) / warm.promptTokens))
  t.is(warm.usage.prompt_tokens_details.cached_tokens, warm.tokens.cacheRead)
  t.deepEqual(JSON.parse(JSON.stringify(warm)), warm)
})

test('a prompt under one block never hits', async (t) => {
  const meter = await meterWith()
  const short = ask(handbook(1200), 'Hello')
  await meter.record(chat(short))
  t.is((await meter.record(chat(short))).tokens.cacheRead, 0)
})

test('another tenant or model never hits', async (t) => {
  const meter = await meterWith()
  await meter.record(chat(first))
  t.is(await matched(meter, { tenant: 'other' }), 0)
  t.is(await matched(meter, {}, { ...second, model: 'other' }), 0)
  t.true((await matched(meter)) > 0)
})

test('a prefix is readable from the commit on, and an aborted call stores and bills nothing', async (t) => {
  const receipts = []
  const meter = await meterWith({}, { onReceipt: (receipt) => receipts.push(receipt) })
  const failed = await meter.begin(chat(first))
  failed.abort()
  t.like(await refusal(t, failed.commit()), { code: 'call_closed' })
  t.like(await refusal(t, failed.settle()), { code: 'call_closed' })
  await meter.countTokens(chat(first))

  const open = await meter.begin(chat(first))
  t.is(await matched(meter), 0)
  await open.commit()
  t.true((await matched(meter)) > 0)
  open.abort()
  t.deepEqual(receipts, [])
})

test('settling twice gives one receipt, seen once', async (t) => {
  const seen = []
  const meter = await meterWith({}, { onReceipt: (receipt) => seen.push(receipt) })
  const call = await meter.begin(chat(first, { id: 'call-1', at: 5, labels: { team: 'red' } }))
  const [one, two] = await Promise.all([call.settle({ completion_tokens: 3 }), call.settle({ completion_tokens: 99 })])
  call.abort()

  t.is(one, two)
  t.is(await call.settle(), one)
  t.deepEqual(seen, [one])
  t.like(one, { id: 'call-1', time: 5, labels: { team: 'red' }, tokens: { output: 3 } })
  t.deepEqual(call.usage(), one.usage)
})

test('a receipt that onReceipt drops is an error, and can still be had', async (t) => {
  const meter = await meterWith({}, { onReceipt: () => Promise.reject(new Error('disk full')) })
  const call = await meter.begin(chat(first))
  t.like(await refusal(t, call.settle({ completion_tokens: 3 })), { code: 'receipt_not_delivered' })
  t.is((await call.settle()).tokens.output, 3)
})

test('a lifetime runs from the start of the request, and a hit renews it', async (t) => {
  const meter = await meterWith()
  await meter.record(chat(first, { at: 0 }))
  t.true((await matched(meter, { at: 599_999 })) > 0)
  t.is(await matched(meter, { at: 600_000 }), 0)
  await meter.record(chat(second, { at: 500_000 }))
  t.true((await matched(meter, { at: 1_099_999 })) > 0)
})

test('a new price keeps every hit, and an open call keeps its rates', async (t) => {
  const meter = await meterWith({ price: PRICE })
  await meter.record(chat(first))
  const open = await meter.begin(chat(second))
  await meter.configure({ models: { '*': { price: { input: 1, output: 2 }, cache: { readMultiple: 0.5 } } } })
  const later = await meter.record(chat(second))

  t.is(later.matchedTokens, open.matchedTokens)
  t.true(later.matchedTokens > 0)
  t.like(later.rates, { input: '1', cachedInput: '0.5' })
  t.like((await open.settle()).rates, { input: '3.83', cachedInput: '0.958' })
})

test('settings that fail to load leave the old ones in force', async (t) => {
  const meter = await meterWith({ price: PRICE })
  const error = await refusal(t, meter.configure({ models: { m: { tokenizer: './no/such/tokenizer.json' } } }))
  t.like(error, { code: 'invalid_tokenizer', param: 'models.m.tokenizer' })
  t.like(meter.models()[0], { id: '*', rates: { input: '3.83' }, policy: { preset: 'automatic', blockTokens: 1568 } })
})

test('clear forgets a model, a tenant, both together, or all', async (t) => {
  const meter = await meterWith()
  const scopes = ['a x', 'a y', 'b x', 'b y'].map((name) => name.split(' '))
  const heldAfter = async (scope) => {
    for (const [tenant, model] of scopes) await meter.record(chat({ ...first, model }, { tenant }))
    await meter.clear(scope)
    const hits = await Promise.all(scopes.map(([tenant, model]) => matched(meter, { tenant }, { ...first, model })))
    return hits.map(Boolean)
  }
  t.deepEqual(await heldAfter({ tenant: 'a', model: 'x' }), [false, true, true, true])
  t.deepEqual(await heldAfter({ tenant: 'a' }), [false, false, true, true])
  t.deepEqual(await heldAfter({ model: 'x' }), [false, true, false, true])
  t.deepEqual(await heldAfter(undefined), [false, false, false, false])
  t.like(await refusal(t, meter.clear({ tenants: 'a' } as never)), { param: 'tenants' })
})

test('the none policy stores nothing and bills one flat rate', async (t) => {
  const meter = await meterWith({ cache: 'none', cachedFrom: 'upstream', price: PRICE })
  await meter.record(chat(first))
  const usage = { prompt_tokens: 1000, prompt_tokens_details: { cached_tokens: 900 } }
  const receipt = await meter.record(chat(first, { usage }))
  t.like(receipt, { matchedTokens: 0, tokens: { cacheRead: 0, billed: 1000 }, rates: { cachedInput: null } })
  t.like(receipt.cost, { total: '0.00383', withoutCache: '0.00383' })
})

test('warming up changes no id', async (t) => {
  const meter = await createMeter()
  const before = await meter.tokenize({ text: BOOK })
  await meter.warmUp()
  t.deepEqual(await meter.tokenize({ text: BOOK }), before)
})

test('a closed meter takes no call, but settles the open ones', async (t) => {
  const meter = await createMeter()
  const open = await meter.begin(chat(first))
  await meter.close()
  t.like(await refusal(t, meter.begin(chat(first))), { code: 'meter_closed', status: 503 })
  t.like(await open.settle({ completion_tokens: 2 }), { cost: null, rates: null, tokens: { output: 2 } })
})

test('long prompts that run side by side on the thread pool get their own results', async (t) => {
  const meter = await meterWith()
  const books = ['tax', 'food', 'rent', 'fuel', 'post'].map((topic, index) => handbook(90_000 + index * 99, topic))
  const calls = await Promise.all(books.map((book) => meter.begin(chat(ask(book, '')))))
  const lengths = await Promise.all(books.map(async (text) => 8 + (await meter.tokenize({ text })).length))
  t.deepEqual(
    calls.map((call) => call.promptTokens),
    lengths,
  )
})

test('the index and the tokenized text stay within maxMemoryBytes', async (t) => {
  const maxMemoryBytes = 1 << 20
  const meter: any = await meterWith({ cache: { blockTokens: 4 } }, { maxMemoryBytes })
  const { messages } = ask(handbook(200), 'Hi')
  const body = { model: 'model', messages: [...messages, ...messages, ...messages] }
  for (let tenant = 0; tenant < 1500; tenant++) await meter.record(chat(body, { tenant: `${tenant}` }))
  const { store, planner, conversations } = meter.services
  const used = store.stats().bytes + planner.bytes + conversations.bytes
  t.true(used > maxMemoryBytes / 2 && used <= maxMemoryBytes)
  t.true((await matched(meter, { tenant: '1499' }, ask(handbook(200), 'Hi'))) > 0)
  t.is(await matched(meter, { tenant: '0' }, ask(handbook(200), 'Hi')), 0)
})
