import test from 'ava'
import Big from 'big.js'
import fc from 'fast-check'
import { cases } from '../support/cases.ts'
import { chat, meterWith, PRICE } from '../support/meters.ts'
import { ask, ENDPOINTS, handbook, moveTo } from '../support/requests.ts'

const body = ask('Rules', 'Hi')
const DOLLAR_A_TOKEN = { input: 1_000_000, output: 0 }
const upstream = await meterWith({ cache: 'explicit', cachedFrom: 'upstream', price: DOLLAR_A_TOKEN })
const billed = (usage, meter = upstream) => meter.record(chat(body, { usage }))

const USAGE = {
  chat: {
    prompt_tokens: 20000,
    completion_tokens: 812,
    total_tokens: 20812,
    prompt_tokens_details: { cached_tokens: 18000 },
    completion_tokens_details: { reasoning_tokens: 604 },
  },
  responses: {
    input_tokens: 20000,
    input_tokens_details: { cached_tokens: 18000 },
    output_tokens: 812,
    output_tokens_details: { reasoning_tokens: 604 },
    total_tokens: 20812,
  },
  messages: {
    input_tokens: 2000,
    cache_read_input_tokens: 18000,
    cache_creation_input_tokens: 0,
    output_tokens: 812,
    output_tokens_details: { thinking_tokens: 604 },
  },
}

test("usage in any shape gives one bill, and comes back in the request's shape", async (t) => {
  const meter = await meterWith({ cachedFrom: 'upstream', price: PRICE })
  for (const endpoint of ENDPOINTS) {
    for (const usage of Object.values(USAGE)) {
      const receipt = await meter.record({ ...moveTo(endpoint, body), tenant: 'acme', usage })
      t.like(receipt.usage, USAGE[endpoint])
      t.like(receipt.cost, { total: '0.04042944', withoutCache: '0.09212544', cacheRead: '0.017244' })
      t.like(receipt, { estimated: false, tokens: { billed: 2000 + 4503 + 812 } })
    }
  }
})

test('the cached rate is rounded half up under automatic alone', async (t) => {
  const cachedRate = async (model) => (await meterWith(model)).models()[0].rates.cachedInput
  t.is(await cachedRate({ price: PRICE }), '0.958')
  t.is(await cachedRate({ price: { input: 0.002, output: 0 } }), '0.001')
  t.is(await cachedRate({ price: { input: 0.075, output: 0 }, cache: 'explicit' }), '0.0075')
  t.is(await cachedRate({ price: { ...PRICE, cachedInput: '0.12345' } }), '0.12345')
})

test('cached tokens pay one rate, whether read or written', async (t) => {
  const both = await billed({ prompt_tokens: 869, prompt_tokens_details: { cached_tokens: 11, cache_write_tokens: 5 } })
  t.like(both.cost, { input: '853', cacheRead: '1.1', cacheWrite: '6.25' })
  const written = await billed({
    input_tokens: 1000,
    input_tokens_details: { cached_tokens: 0, cache_write_tokens: 900 },
  })
  t.like(written.cost, { input: '100', cacheWrite: '1125' })
  t.like((await billed({ prompt_tokens: 1816, prompt_tokens_details: { cached_tokens: 1792 } })).cost, { input: '24' })
})

test('each lifetime has its own write rate', async (t) => {
  const cache_creation = { ephemeral_1h_input_tokens: 1000, ephemeral_5m_input_tokens: 500 }
  const receipt = await billed({ input_tokens: 0, cache_creation_input_tokens: 1500, cache_creation })
  t.like(receipt, { tokens: { billed: 2625, cacheWriteByTtl: { '5m': 500, '1h': 1000 } }, cost: { total: '2625' } })
})

test('under automatic a write is ordinary input', async (t) => {
  const meter = await meterWith({ cachedFrom: 'upstream', price: DOLLAR_A_TOKEN })
  const receipt = await billed({ prompt_tokens: 100, prompt_tokens_details: { created_cache_tokens: 96 } }, meter)
  t.like(receipt, { tokens: { cacheWrite: 0 }, reported: { cacheWrite: 96 }, cost: { total: '100' } })
})

test('counts that exceed the input are held to it', async (t) => {
  const receipt = await billed({
    prompt_tokens: 10,
    prompt_tokens_details: { cached_tokens: 8, cache_write_tokens: 50 },
  })
  t.like(receipt, { tokens: { cacheRead: 8, cacheWrite: 2 }, cost: { input: '0' } })
})

test("engines' own spellings are read", async (t) => {
  t.is((await billed({ prompt_tokens: 10, prompt_cache_hit_tokens: 6 })).tokens.cacheRead, 6)
  t.like((await billed({ completion_tokens: 9, reasoning_tokens: 4 })).tokens, { output: 9, reasoning: 4 })
  const apart = {
    prompt_tokens: 10,
    completion_tokens: 2,
    total_tokens: 17,
    completion_tokens_details: { reasoning_tokens: 5 },
  }
  t.like((await billed(apart)).tokens, { output: 7, reasoning: 5 })
  t.is((await billed({ prompt_tokens: 10, cache_read_input_tokens: 6 })).tokens.input, 10)
})

test('cachedFrom chooses the count, and a missing one is unknown', async (t) => {
  const long = ask(handbook(4000), 'Hi')
  const reads = async (cachedFrom) => {
    const meter = await meterWith({ cachedFrom })
    const { promptTokens } = await meter.record(chat(long))
    const receipts = []
    for (const details of [null, { cached_tokens: 0 }, { cached_tokens: 4000 }]) {
      receipts.push(
        await meter.record(chat(long, { usage: { prompt_tokens: promptTokens, prompt_tokens_details: details } })),
      )
    }
    t.deepEqual(
      receipts.map((receipt) => receipt.reported.cacheRead),
      [null, 0, 4000],
    )
    return receipts.map((receipt) => receipt.tokens.cacheRead)
  }
  t.deepEqual(await reads('index'), [3136, 3136, 3136])
  t.deepEqual(await reads('upstream'), [3136, 0, 4000])
  t.deepEqual(await reads('confirmed'), [3136, 0, 3136])
})

test("without an input rate, billed tokens follow the policy's multiples", async (t) => {
  for (const price of [undefined, { input: 0, output: 1 }]) {
    const usage = { prompt_tokens: 100, completion_tokens: 5, prompt_tokens_details: { cached_tokens: 41 } }
    t.is((await billed(usage, await meterWith({ cachedFrom: 'upstream', price }))).tokens.billed, 59 + 11 + 5)
  }
})

test('a scaled count is exact where a double is not', async (t) => {
  const meter = await meterWith()
  const long = ask(handbook(4000), 'Hi')
  await meter.record(chat(long))
  for (let input = 2 ** 48 - 300; input < 2 ** 48; input++) {
    const { tokens, matchedTokens, promptTokens } = await meter.record(chat(long, { usage: { prompt_tokens: input } }))
    t.is(BigInt(tokens.cacheRead), (BigInt(input) * BigInt(matchedTokens)) / BigInt(promptTokens))
  }
})

test('money agrees with decimal arithmetic', async (t) => {
  const Exact = Big()
  Exact.DP = 100
  const rate = fc
    .tuple(fc.bigInt(1n, 10n ** 11n), fc.nat(12))
    .map(([units, scale]) => new Exact(`${units}e-${scale}`).toFixed())
  const count = fc.oneof(fc.nat(5000), fc.integer({ min: 0, max: 2 ** 32 }))
  const counts = fc.record({ fresh: count, read: count, short: count, long: count, output: count })
  const meter = await meterWith()
  const property = fc.asyncProperty(fc.record({ input: rate, output: rate }), counts, async (price, tokens) => {
    await meter.configure({ models: { '*': { price, cache: 'explicit', cachedFrom: 'upstream' } } })
    const { fresh, read, short, long, output } = tokens
    const cache_creation = { ephemeral_5m_input_tokens: short, ephemeral_1h_input_tokens: long }
    const receipt = await billed(
      { input_tokens: fresh, cache_read_input_tokens: read, cache_creation, output_tokens: output },
      meter,
    )

    const weighted = new Exact(read)
      .times('0.1')
      .plus(new Exact(short).times('1.25'))
      .plus(2 * long + fresh)
    const dollars = (input) => input.times(price.input).plus(new Exact(output).times(price.output)).div(1e6).toFixed()
    const { total, withoutCache, ...parts } = receipt.cost
    t.is(total, dollars(weighted))
    t.is(withoutCache, dollars(new Exact(fresh + read + short + long)))
    t.is(
      Object.values(parts)
        .reduce((sum: Big, part: string) => sum.plus(part), new Exact(0))
        .toFixed(),
      total,
    )
    t.is(receipt.tokens.billed, weighted.round(0, Big.roundUp).toNumber() + output)
  })
  await fc.assert(property, { seed: 7, numRuns: cases(300) })
})

test('a call whose price fails or is malformed stays open, and is billed once by a later settle', async (t) => {
  const answers = [
    () => {
      throw new Error('no price list')
    },
    () => undefined,
    () => ({ input: -1, output: 1 }),
    () => DOLLAR_A_TOKEN,
  ]
  const receipts = []
  const termsFor = () => ({ priceFor: () => answers.shift()() })
  const call = await (await meterWith({}, { termsFor, onReceipt: (one) => receipts.push(one) })).begin(chat(body))
  for (const message of [/priceFor failed: no price list/, /priceFor must be an object/, /priceFor.input must be/]) {
    await t.throwsAsync(call.settle({ prompt_tokens: 7 }), { code: 'invalid_config', message })
  }
  t.is((await call.settle({ prompt_tokens: 7 })).cost.total, '7')
  t.deepEqual(receipts, [await call.settle()])
})
