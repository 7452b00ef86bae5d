import { readdirSync, readFileSync } from 'node:fs'
import test from 'ava'
import { gatewayWithCalls, post, signIn } from '../dashboard/support.ts'

async function withOwner(t, request = {}) {
  const site = await gatewayWithCalls(t)
  const owner = await site.ledger.createKey({ tenant: 'acme', owner: true, ...request })
  const ask = async (method, path, body?, key = owner.secret) => {
    const response = await site.send(path, body, { method, key })
    return { status: response.status, ...((await response.json()) as any) }
  }
  return { ...site, owner, ask }
}

test("an owner key makes, lists and revokes its tenant's keys, and other keys cannot", async (t) => {
  const { ask, acme, owner, ledger } = await withOwner(t)
  const made = await ask('POST', '/v1/keys', { name: 'bot', limits: { spend: '5' } })
  t.like(made, { status: 201, tenant: 'acme', admin: false, owner: false, limits: { spend: '5' } })
  t.deepEqual(
    (await ask('GET', '/v1/keys')).data.map(({ id }) => id),
    [acme.id, owner.id, made.id],
  )
  t.like(await ask('GET', `/v1/keys/${made.id}`), { remaining: '5' })
  for (const [method, path, body] of [
    ['POST', '', {}],
    ['GET', ''],
    ['DELETE', `/${acme.id}`],
  ]) {
    t.is((await ask(method, `/v1/keys${path}`, body, made.key)).status, 403)
  }
  await ask('DELETE', `/v1/keys/${made.id}`)
  t.is((await ask('GET', '/v1/balance', undefined, made.key)).status, 401)
  t.like(await ledger.audit(), [{ action: 'key.revoked', actor: owner.id }])
})

test("a new key is no wider than the owner's own", async (t) => {
  const limits = { spend: '10', period: 'month', models: ['small-*'] }
  const { ask, owner } = await withOwner(t, { limits, expiresAt: '30d' })
  t.like(await ask('POST', '/v1/keys', { limits: null, expiresAt: null }), { limits, expiresAt: owner.expiresAt })
  t.is((await ask('POST', '/v1/keys', { limits: { spend: '2', models: ['small-1'] }, expiresAt: '1d' })).status, 201)
  for (const wider of [{ spend: '11' }, { spend: '10', period: 'day' }, { models: ['*'] }]) {
    t.is((await ask('POST', '/v1/keys', { limits: wider })).status, 400)
  }
  t.is((await ask('POST', '/v1/keys', { expiresAt: '31d' })).status, 400)
})

test('on no route or form can an owner key read or change another tenant, change its own, or make an admin', async (t) => {
  const site = await withOwner(t)
  const { ledger, rival, theirs, ours, owner, acme } = site
  const operator = await ledger.createKey({ tenant: 'acme', admin: true, name: 'hidden-admin' })
  await ledger.updateTenant('acme', { limits: { spend: '9' } })
  await ledger.addCredit(rival.tenant, { amount: 1, note: 'hidden-note' })
  const before = await ledger.audit()
  const secrets = /rival-model|hidden-/

  // The routes are read from the source, so that a new one is tried too.
  const source = ['app.ts', ...readdirSync('src/gateway/routes').map((name) => `routes/${name}`)]
    .map((name) => readFileSync(`src/gateway/${name}`, 'utf8'))
    .join()
  const routes = [...source.matchAll(/\.(get|post|put|patch|delete)\('(\/[^']*)'/g)].map(([, method, path]) => [
    method.toUpperCase(),
    path,
  ])
  routes.push(...['/v1/usage', '/v1/usage/totals', '/admin/usage', '/admin/usage/totals'].map((path) => ['GET', path]))
  t.true(routes.length > 35)
  const bodies = [
    { tenant: rival.tenant },
    { admin: true },
    { owner: true },
    { amount: '5' },
    { discount: '1' },
    { requestIds: [theirs[0].id] },
  ]
  for (const [method, pattern] of routes) {
    for (const target of [rival.id, rival.secret, operator.id, rival.tenant, 'acme', theirs[0].id]) {
      const path = pattern.replace(/:\w+(\{.*\})?/, encodeURIComponent(target))
      for (const query of ['', `?tenant=${encodeURIComponent(rival.tenant)}`]) {
        for (const body of method === 'GET' ? [undefined] : bodies) {
          const response = await site.send(path + query, body, { method, key: owner.secret, door: 'fetch' })
          const text = await response.text()
          if (pattern.startsWith('/admin')) t.is(response.status, 403, pattern)
          t.false(secrets.test(text) || text.includes('costNanoUsd'), pattern)
        }
      }
      if (!pattern.includes(':')) break
    }
  }

  const { cookie, text } = await signIn(site, owner.secret)
  const tenant = encodeURIComponent(rival.tenant)
  for (const view of [
    'overview',
    'calls',
    `call&id=${theirs[0].id}`,
    'export',
    'billing',
    'statement',
    'statement&format=csv',
    'keys',
  ]) {
    for (const more of [
      '',
      `account=${tenant}`,
      `edit=${rival.id}`,
      `revoke=${operator.id}`,
      'section=audit',
      'section=tenants',
    ]) {
      t.notRegex(
        await text(`view=${view}&tenant=${tenant}&${more}`),
        /rival-model|hidden-|Add credit|<h1>(Audit log|Tenants)/,
      )
    }
  }
  for (const action of ['update-key', 'update-tenant', 'add-credit', 'refund', 'erase-tenant']) {
    for (const id of [acme.id, ours[0].id]) {
      const form = { id, tenant: 'acme', confirm: 'acme', amount: '5', spend: '99' }
      t.is((await post(site, action, form, { cookie })).status, 403, action)
    }
  }
  for (const id of [rival.id, operator.id]) t.is((await post(site, 'revoke-key', { id }, { cookie })).status, 404)
  t.deepEqual(await ledger.audit(), before)

  await post(site, 'create-key', { tenant: rival.tenant, role: 'admin' }, { cookie })
  t.like((await ledger.listKeys()).at(-1), { tenant: 'acme', admin: false, owner: false })
})
