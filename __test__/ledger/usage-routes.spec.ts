import test from 'ava'
import { ENGINE_COUNT, gatewayWithCalls } from '../dashboard/support.ts'
import { hello, openGateway } from '../gateway/support.ts'
import { expectedTotals } from './support.ts'

test("a call's receipt is in /v1/usage as soon as its reply has ended", async (t) => {
  const { json, gateway } = await openGateway(t)
  const { usage } = await json('/v1/chat/completions', hello())
  const [key] = await gateway.ledger.listKeys()
  t.like(await json('/v1/usage'), { data: [{ usage, keyId: key?.id, tenant: 'default' }], has_more: false })
})

test("pages, filters and totals cover the caller's tenant alone", async (t) => {
  const { json, acme, rival, ours } = await gatewayWithCalls(t)
  const get = (query) => json(`/v1/usage${query}`, undefined, { key: acme.secret })
  const first = await get('?limit=40')
  const second = await get(`?limit=40&after=${first.last_id}`)
  t.deepEqual([first.has_more, second.has_more], [true, false])
  t.deepEqual(
    [...first.data, ...second.data].map(({ id }) => id),
    ours.map(({ id }) => id),
  )
  const counts = {
    'from=1d': 60,
    'to=1d': 1,
    'model=kimi-k3': 60,
    'reason=system_changed': 1,
    [`key=${acme.id}`]: 61,
    [`key=${rival.id}`]: 0,
  }
  for (const [query, count] of Object.entries(counts)) {
    t.is((await get(`?${query}`)).data.length, count, query)
    t.is((await get(`/totals?${query}`)).totals.calls, count, query)
  }
  const { unconfirmed: _, ...visible } = expectedTotals(ours)
  const { totals, data } = await get('/totals?by=reason')
  t.deepEqual(totals, visible)
  t.like(data, [
    { missReason: 'none', calls: 60 },
    { missReason: 'system_changed', calls: 1 },
  ])
  t.deepEqual((await json('/v1/usage')).data, [], 'an admin key too')
})

test("no form of it shows the engine's counts", async (t) => {
  const { send, acme } = await gatewayWithCalls(t)
  for (const query of ['', '?format=csv', '?format=csv&limit=5', '/totals?by=day', '/totals?by=model&format=csv']) {
    const response = await send(`/v1/usage${query}`, undefined, { key: acme.secret })
    t.is(response.status, 200)
    t.notRegex(await response.text(), new RegExp(`\\b${ENGINE_COUNT}\\b|reported|predicted|unconfirmed`), query)
  }
})

test('a parameter that cannot be honoured is refused by name', async (t) => {
  const { send, acme, theirs } = await gatewayWithCalls(t)
  const queries = [
    'tenant=x',
    'limit=0',
    'limit=ten',
    'from=03/01/2026',
    'format=xml',
    'model=a&model=b',
    'reason=x',
    `after=${theirs[0].id}`,
  ]
  for (const query of queries) {
    const response = await send(`/v1/usage?${query}`, undefined, { key: acme.secret })
    t.is(response.status, 400, query)
    t.like(await response.json(), { error: { param: query.split('=')[0] } })
  }
  for (const path of ['/v1/usage', '/v1/usage/totals']) t.is((await send(path, undefined, { key: null })).status, 401)
})
