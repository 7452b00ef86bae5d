import test from 'ava'
import { copyLedger } from '../../src/ledger/index.ts'
import { eventually, hello, PATHS } from '../gateway/support.ts'
import { appendAll, DAY, MARCH, open, receipt, scratchLedger } from '../ledger/support.ts'
import { runCli } from '../support/cli.ts'
import { openLimited, times } from './support.ts'

test('keys are made, changed and revoked, and each change leaves an audit row', async (t) => {
  const { admin, call } = await openLimited(t)
  const { key, id, ...made } = await admin('POST', 'keys', { tenant: 'acme', name: 'bot', limits: { spend: '25.00' } })
  t.like(made, { status: 201, tenant: 'acme', name: 'bot', admin: false, limits: { spend: '25.00' }, expiresAt: null })
  t.is((await call(key)).status, 200)
  t.like(await admin('PATCH', `keys/${id}`, { limits: { spend: 0 } }), {
    name: 'bot',
    spent: '0.0020652',
    remaining: '0',
  })
  t.is((await call(key)).status, 402)
  t.truthy((await admin('DELETE', `keys/${id}`)).revoked)
  t.is((await call(key)).status, 401)
  t.is((await admin('PATCH', 'keys/key_none', {})).status, 404)

  const { data: keys } = await admin('GET', 'keys')
  t.false(JSON.stringify(keys).includes(key))
  const { data: changes } = await admin('GET', 'audit?tenant=acme')
  t.deepEqual(
    changes.map(({ action, actor }) => [action, actor]),
    ['key.revoked', 'key.updated', 'key.created'].map((action) => [action, keys[0].id]),
  )
  t.like(await admin('GET', `audit?tenant=acme&limit=1&after=${changes[0].id}`), { data: [changes[1]] })
  t.like(await admin('GET', 'usage/totals?tenant=acme&by=key'), { totals: { calls: 1 }, data: [{ keyId: id }] })
  t.like(await admin('GET', 'usage?tenant=default'), { data: [] })
})

test("a tenant's key gets nothing from /admin, and a malformed limit changes nothing", async (t) => {
  const { admin, keyFor } = await openLimited(t)
  const key = await keyFor('acme')
  for (const route of [
    'GET keys',
    'POST keys',
    'DELETE keys/x',
    'GET tenants/acme',
    'PUT tenants/acme',
    'DELETE tenants/acme',
    'GET usage',
    'GET usage/totals',
    'GET audit',
    'GET none',
  ]) {
    const [method, path] = route.split(' ')
    t.is((await admin(method, path, method === 'GET' ? undefined : {}, key)).status, 403, route)
  }
  const before = await admin('GET', 'audit')
  const malformed = {
    'limits.spend': [{ spend: '-1' }, { spend: '1e3' }, { spend: '1,5' }, { spend: null }, { period: 'day' }],
    'limits.period': [{ spend: '1', period: 'week' }],
    'limits.concurrency': [{ concurrency: 1.5 }, { concurrency: '3' }, { concurrency: 0 }],
    'limits.models': [{ models: 'model' }],
    'limits.rpm': [{ rpm: 5 }],
    limits: ['25', []],
  }
  for (const [param, examples] of Object.entries(malformed)) {
    for (const limits of examples) {
      t.like(await admin('POST', 'keys', { tenant: 'a', limits }), { status: 400, error: { param } })
      t.like(await admin('PUT', 'tenants/a', { limits }), { status: 400, error: { param } })
    }
  }
  for (const [param, value] of Object.entries({ expiresAt: 'soon', admin: 'no', limit: {}, tenant: '' })) {
    t.like(await admin('POST', 'keys', { tenant: 'a', [param]: value }), { status: 400, error: { param } })
  }
  t.deepEqual(await admin('GET', 'audit'), before)
})

test("erasing a tenant removes all of it on every gateway, and nothing of another's", async (t) => {
  const ledger = scratchLedger(t)
  const here = await openLimited(t, { ledger })
  const there = await openLimited(t, { ledger, engine: { script: () => ({ content: 'Yes.', usage: null }) } })
  const body = hello('responses', { input: 'word '.repeat(4000) })
  const ask = (key) => there.json(PATHS.responses, body, { key })
  const [gone, kept] = [await here.keyFor('gone'), await here.keyFor('kept')]
  const ids = [(await ask(gone)).id, (await ask(kept)).id]
  t.like(await here.admin('DELETE', 'tenants/gone'), { status: 200, keys: 1, receipts: 1 })
  await eventually(async () => (await there.send('/v1/limits', undefined, { key: gone })).status === 401)

  const again = await here.keyFor('gone')
  t.deepEqual(
    (await here.gateway.ledger.totalsBy(['tenant'])).map(({ tenant }) => tenant),
    ['kept'],
  )
  t.is((await there.send(`/v1/responses/${ids[0]}`, undefined, { key: again })).status, 404)
  t.is((await there.send(`/v1/responses/${ids[1]}`, undefined, { key: kept })).status, 200)
  t.is((await ask(again)).usage.input_tokens_details.cached_tokens, 0)
  t.true((await ask(kept)).usage.input_tokens_details.cached_tokens > 3000)
})

test('pruning keeps the totals, and so does a copy made before or after it', async (t) => {
  const [path, early, late] = times(3, () => scratchLedger(t))
  const ledger = await open(t, path)
  await appendAll(
    ledger,
    times(10, (day) => receipt({ time: MARCH + day * DAY + 5 })),
  )
  await ledger.updateTenant('acme', { limits: { spend: '5' } })
  const days = await ledger.totalsBy(['day'])
  await copyLedger(path, early)
  t.is(await ledger.prune(MARCH + 6.5 * DAY), 6)
  t.is((await ledger.list()).entries.length, 4)
  for (const copy of [early, late, late]) await copyLedger(path, copy)
  for (const one of [ledger, await open(t, early), await open(t, late)]) {
    t.deepEqual(await one.totalsBy(['day']), days)
    t.like(await one.getTenant('acme'), { limits: { spend: '5' } })
  }
  await open(t, path, { retentionDays: 1 })
  await eventually(async () => (await ledger.list()).entries.length === 0)
  t.deepEqual(await ledger.totalsBy(['day']), days)
})

test('CORS is off unless the origin is listed', async (t) => {
  const origin = 'https://app.example.com'
  const [closed, listed] = [await openLimited(t), await openLimited(t, { corsOrigins: [origin] })]
  const allowed = async ({ send }, from, path, body?, method?) =>
    (await send(path, body, { headers: { origin: from }, ...(method && { method }) })).headers.get(
      'access-control-allow-origin',
    )
  for (const request of [[PATHS.chat, hello()], [PATHS.chat, undefined, 'OPTIONS'], ['/v1/models'], ['/v1/none']] as [
    string,
  ][]) {
    t.is(await allowed(listed, origin, ...request), origin)
    t.is(await allowed(listed, 'https://other.example.com', ...request), null)
    t.is(await allowed(closed, origin, ...request), null)
  }
  t.is(await allowed(listed, origin, '/dashboard'), null)
})

test('the command line does what the API does', async (t) => {
  const path = scratchLedger(t)
  const run = (...args) => runCli([...args, '--ledger', path, '--json'])
  const { id } = (
    await run('keys', 'create', '--tenant', 'acme', '--spend', '25', '--period', 'day', '--concurrency', '2')
  ).json
  const [updated, set, malformed, unconfirmed] = await Promise.all([
    run('keys', 'update', id, '--concurrency', 'none', '--models', 'a, b'),
    run('tenants', 'set', 'acme', '--requests-per-minute', '60'),
    run('tenants', 'set', 'acme', '--spend', 'lots'),
    run('tenants', 'erase', 'acme'),
  ])
  t.deepEqual(updated.json.limits, { spend: '25', period: 'day', models: ['a', 'b'] })
  t.deepEqual(set.json.limits, { requestsPerMinute: 60 })
  t.regex(malformed.stderr, /limits\.spend must be dollars/)
  t.regex(unconfirmed.stderr, /--yes/)
  t.like((await run('tenants', 'erase', 'acme', '--yes')).json, { keys: 1 })
  t.deepEqual(
    (await run('audit')).json.map(({ actor }) => actor),
    times(4, () => 'cli'),
  )
})
