import test from 'ava'
import Big from 'big.js'
import { MARKUP } from '../dashboard/support.ts'
import { hello, MODELS, PATHS } from '../gateway/support.ts'
import { DAY, receipt } from '../ledger/support.ts'
import { openLimited, patiently, served, times } from '../limits/support.ts'
import { sum } from './support.ts'

test('200 calls at once use a balance up and never pass it, and a top-up or a refund lets calls in again', async (t) => {
  const { admin, call, keyFor, json, receipts } = await openLimited(t)
  const key = await keyFor('acme')
  t.deepEqual(await json('/v1/balance', undefined, { key }), { balance: null, entries: [] })
  t.like(await admin('POST', 'tenants/acme/credits', { amount: '0.1', reference: 'a' }), {
    status: 201,
    balance: '0.1',
  })
  const replies = await Promise.all(times(200, (n) => patiently(() => call(key, { stream: n % 2 === 0 }))))
  const billed = await receipts()
  const { balance } = await json('/v1/balance', undefined, { key })
  t.is(
    balance,
    Big('0.1')
      .minus(sum(billed.map(({ cost }) => cost.total)))
      .toFixed(),
  )
  t.true(Big(balance).gte(0) && Big(balance).lt('0.003'), balance)
  t.is(served(replies), billed.length)
  t.regex(replies.find(({ status }) => status === 402).text, /prepaid balance cannot pay.*the call needs/)

  t.like(await admin('POST', 'tenants/acme/credits', { amount: '0.1', reference: 'a' }), { status: 200, balance })
  t.is((await call(key)).status, 402)
  t.like(await admin('POST', `usage/${billed[0].id}/refund`, ''), { status: 201, amount: billed[0].cost.total })
  t.like(await admin('POST', `usage/${billed[0].id}/refund`, {}), { status: 200, repeated: true })
  t.is((await call(key)).status, 200)
  await admin('POST', 'tenants/acme/credits', { amount: 1 })
  t.is(served(await Promise.all(times(20, () => call(key)))), 20)
  t.is((await admin('POST', 'usage/nothing/refund', {})).status, 404)
})

test('bad input is a 400 that names the field, and changes nothing', async (t) => {
  const { admin, send, gateway } = await openLimited(t)
  const credit = (body) => ['POST', 'tenants/acme/credits', body]
  const terms = (body) => ['PATCH', 'tenants/acme', { weight: 2, ...body }]
  const price = { input: 1, output: 1 }
  const cases = [
    ...[undefined, 0, '-1', '1e3', '1,000', '', true, [5], 1e21].map((amount) => ['amount', credit({ amount })]),
    ...['', ' ', 7, 'x'.repeat(201), '\0'].map((reference) => ['reference', credit({ amount: 1, reference })]),
    ['note', credit({ amount: 1, note: {} })],
    ['amout', credit({ amout: 1 })],
    ...['15', '-0.1', '1.01', '15%', '', {}].map((discount) => ['discount', terms({ discount })]),
    ...['Berlin', '', 1].map((timeZone) => ['timeZone', terms({ timeZone })]),
    ...[0, '2', 1e9].map((weight) => ['weight', terms({ weight })]),
    ['prices', terms({ prices: [] })],
    ['prices.model.output', terms({ prices: { model: { input: 1 } } })],
    ['prices.model', terms({ prices: { model: [price, price] } })],
    ...['2027-02-30', '2027-02-01T00:00', '2027-13-01'].map((from) => [
      'prices.model[0].from',
      terms({ prices: { model: [{ ...price, from }] } }),
    ]),
    ['limits.spnd', terms({ limits: { spnd: null } })],
    ['expiresAt', ['POST', 'keys', { tenant: 'acme', expiresAt: '2020-01-01' }]],
    ['expiresAt', ['PATCH', `keys/${gateway.firstKey}`, { expiresAt: '2020-01-01' }]],
    ['expiresAt', ['PATCH', 'tenants/default', { expiresAt: '2020-01-01' }]],
  ] as any[]
  for (const [param, [method, path, body]] of cases) {
    t.like(await admin(method, path, body), { status: 400, error: { param } }, JSON.stringify(body))
  }
  for (const [param, query] of [
    ['month', 'month=2027-1'],
    ['month', 'month='],
    ['format', 'format=pdf'],
    ['tenant', 'tenant=x'],
  ]) {
    t.like(await (await send(`/v1/statement?${query}`)).json(), { error: { param } })
  }
  t.is((await gateway.ledger.audit()).length, 1)
})

test('PATCH merges limits and prices, and null removes one', async (t) => {
  const { admin } = await openLimited(t)
  const [a, b] = [1, 2].map((input) => ({ input, output: 1 }))
  await admin('PATCH', 'tenants/acme', { limits: { spend: '5', period: 'day' }, prices: { a }, discount: 0.1 })
  const merged = await admin('PATCH', 'tenants/acme', { limits: { concurrency: 2 }, prices: { b }, weight: 3 })
  t.like(merged, {
    limits: { spend: '5', period: 'day', concurrency: 2 },
    prices: { a, b },
    discount: '0.1',
    weight: 3,
  })
  const { limits, prices, discount } = await admin('PATCH', 'tenants/acme', {
    limits: { spend: null },
    prices: { a: null },
    discount: null,
  })
  t.deepEqual([limits, prices, discount], [{ concurrency: 2 }, { b }, null])
})

test("a receipt, its reservation and the model list all have the tenant's rates of that day", async (t) => {
  const from = (days) => new Date(Date.now() + days * DAY).toISOString()
  const list = [
    { from: from(1), input: 9, output: 9 },
    { input: 1, output: 1 },
    { from: from(-1), input: 3.83, output: 1000 },
  ]
  const upstream = { cacheSalt: true, model: 'behind' }
  const { admin, call, keyFor, json, receipts } = await openLimited(t, {
    models: { model: { price: list }, '*': {} },
    upstream,
  })
  await admin('PATCH', 'tenants/off', { discount: '0.15' })
  await admin('PATCH', 'tenants/own', {
    discount: '0.15',
    prices: { model: { input: 2, output: 4 } },
    limits: { spend: '0.005' },
  })
  const expected = { list: ['3.83', '0.958', '1000'], off: ['3.2555', '0.8143', '850'], own: ['2', '0.5', '4'] }
  for (const [tenant, rates] of Object.entries(expected)) {
    const key = await keyFor(tenant)
    for (const model of ['model', 'another-name']) {
      t.is((await call(key, { model })).status, 200)
      const paid = (await receipts()).at(-1)
      t.deepEqual([paid.rates.input, paid.rates.cachedInput, paid.rates.output], rates, `${tenant}, ${model}`)
      t.is(paid.cost.total, Big(rates[0]).times(40).plus(Big(rates[2]).times(100)).div(1e6).toFixed())
      const { pricing } = await json(`/v1/models/${model}`, undefined, { key })
      t.deepEqual([pricing.input_per_million_usd, pricing.cached_input_per_million_usd, String(pricing.output)], rates)
    }
  }
})

test('the end user and the header label a call on each endpoint, within bounds, and stay text', async (t) => {
  const { send, json, receipts } = await openLimited(t)
  const labelled = (header, fields = {}, endpoint = 'chat') =>
    send(PATHS[endpoint], hello(endpoint, fields), { headers: { 'x-cachemeter-labels': header } })
  await labelled('project=a%2Cb, team = x', { user: '=1+1' })
  await labelled(JSON.stringify({ project: MARKUP }), { safety_identifier: 'bob' }, 'responses')
  await labelled(Buffer.from('project=zoë').toString('latin1'), { metadata: { user_id: 'u'.repeat(5000) } }, 'messages')
  const [first, second, third] = (await receipts()).map(({ labels }) => labels)
  t.deepEqual(
    [first, second],
    [
      { user: '=1+1', project: 'a,b', team: 'x' },
      { user: 'bob', project: MARKUP },
    ],
  )
  t.deepEqual([third.project, third.user.length], ['zoë', 144])
  const { data } = await json('/v1/usage/totals?by=label:team')
  t.deepEqual(
    data.map((group) => [group['label:team'], group.calls]),
    [
      [null, 2],
      ['x', 1],
    ],
  )
  t.regex(await (await send('/v1/usage/totals?by=label:user&format=csv')).text(), /^label:user,.*\r\n'=1\+1,1,/)

  const long = 'v'.repeat(200)
  const bad = [
    'a',
    '{"a":1}',
    '{',
    '__proto__=x',
    'a=%',
    `a=${long}v`,
    times(11, (n) => `a${n}=x`).join(),
    times(6, (n) => `a${n}=${long}`).join(),
  ]
  for (const header of bad)
    t.like(await (await labelled(header)).json(), { error: { param: 'x-cachemeter-labels' } }, header)
  t.is((await receipts()).length, 3)
})

test('a statement comes as JSON, CSV and a page, and names stay text in each', async (t) => {
  const { send, json, gateway, keyFor } = await openLimited(t)
  const key = await keyFor(MARKUP)
  await gateway.ledger.append(receipt({ tenant: MARKUP, model: `=${MARKUP}`, output: 1e6 }))
  await gateway.ledger.append(receipt({ tenant: 'rival' }))
  const get = async (format) => (await send(`/v1/statement?month=2026-03&format=${format}`, undefined, { key })).text()
  const statement = JSON.parse(await get('json'))
  t.deepEqual(
    [statement.lines.map(({ amount }) => amount), statement.total, statement.saved],
    [['0.01', '0.01', '19.12'], '19.14', '0.05'],
  )
  t.deepEqual(await json(`/admin/tenants/${encodeURIComponent(MARKUP)}/statement?month=2026-03`), statement)
  t.regex(await get('csv'), /,"'=.*,output,1000000,19\.12,19\.12\r\n$/)
  t.regex(await get('html'), /Statement for March 2026.*\$19\.14.*The cache saved \$0\.05/s)
  t.notRegex(await get('html'), /<img/)
})

test("OpenRouter's list has the cached price, and Hugging Face is told each call's cost once it is certain", async (t) => {
  const models = { model: { ...MODELS.model, contextTokens: 8192, openRouter: { quantization: 'fp8' } }, unpriced: {} }
  const { json, call, keyFor, gateway } = await openLimited(t, { models })
  const key = await keyFor('acme')
  const { data } = await json('/v1/openrouter/models', undefined, { key })
  t.like(data, [{ schema_version: '2.4', id: 'model', quantization: 'fp8' }])
  t.is(data.length, 1)
  t.deepEqual(data[0].input_modalities[0].pricing, [
    { type: 'prompt', unit: 'token', cost_usd: '0.00000383' },
    { type: 'cached_prompt', unit: 'token', cost_usd: '0.000000958', implicit: true, ttl_seconds: 600 },
  ])

  const id = (await call(key, { stream: true })).headers.get('x-request-id')
  const tiny = { price: { input: 0.0001, output: 0 }, input: 1, cacheRead: 0, status: 'recovered' }
  const stored = [
    receipt({ ...tiny, id: 'old' }),
    receipt({ ...tiny, id: 'new', time: Date.now() }),
    receipt({ id: 'theirs', tenant: 'rival' }),
  ]
  for (const one of stored) await gateway.ledger.append(one)
  const { requests } = await json('/v1/usage/costs', { requestIds: [id, 'old', 'new', 'theirs', 'unknown\0'] }, { key })
  t.deepEqual(Object.fromEntries(requests.map(Object.values)), { [id]: 2_065_200, old: 1 })
  t.like(await json('/v1/usage/costs', { requestIds: times(10_001, String) }, { key }), {
    error: { param: 'requestIds' },
  })
})
