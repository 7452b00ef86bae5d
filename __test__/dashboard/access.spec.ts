import test from 'ava'
import { openGateway } from '../gateway/support.ts'
import { scratchLedger } from '../ledger/support.ts'
import { gatewayWithCalls, post, signIn } from './support.ts'

const SIGN_IN = /<h1>Sign in/

test('a tenant sees no other tenant and none of the engine counts, whatever it asks for', async (t) => {
  const site = await gatewayWithCalls(t)
  const [tenant, admin] = [await signIn(site, site.acme.secret), await signIn(site, site.key)]
  const views = [
    'view=overview',
    'view=calls',
    'view=export',
    'view=export&by=tenant',
    `view=call&id=${site.ours[0].id}`,
  ]
  const hidden = /rival-model|rival&|rival"|17,?431|confirm|reported/
  for (const view of views) {
    t.regex(await admin.text(view), hidden, view)
    t.notRegex(await tenant.text(view), hidden, view)
    t.notRegex(await tenant.text(`${view}&${new URLSearchParams({ tenant: site.rival.tenant })}`), /rival-model/, view)
  }
  t.is((await tenant.get(`view=call&id=${site.theirs[0].id}`)).status, 404)
  t.is((await tenant.get('view=keys')).status, 403)
  t.is((await post(site, 'create-key', { tenant: 'acme', role: 'admin' }, { cookie: tenant.cookie })).status, 403)
  t.is((await post(site, 'revoke-key', { id: site.rival.id }, { cookie: tenant.cookie })).status, 403)
  t.deepEqual(
    (await site.ledger.listKeys()).map(({ revoked }) => revoked),
    [null, null, null],
  )
})

test('a session holds no readable key, works on every node, and ends with its key', async (t) => {
  const ledger = scratchLedger(t)
  const site = await gatewayWithCalls(t, { ledger })
  const { cookie, text } = await signIn(site, ` ${site.acme.secret}\n`)
  t.false(Buffer.from(cookie.split('=')[1], 'base64url').includes(site.acme.secret))
  t.regex(await text('', await openGateway(t, { ledger })), /Hit rate/)
  t.regex(await text('', await openGateway(t)), SIGN_IN)
  await site.ledger.revokeKey(site.acme.id)
  t.regex(await text('view=export'), SIGN_IN)
  for (const key of [site.acme.secret, '', 'ключ']) t.is((await post(site, 'sign-in', { key })).status, 401)
})

test.serial('a session expires', async (t) => {
  const site = await openGateway(t)
  const { text } = await signIn(site, site.key)
  t.notRegex(await text(), SIGN_IN)
  const { now } = Date
  Date.now = () => now() + 13 * 3_600_000
  t.teardown(() => Object.assign(Date, { now }))
  t.regex(await text(), SIGN_IN)
})

test('a form from another site, or an oversized one, is refused', async (t) => {
  const site = await openGateway(t)
  const { cookie } = await signIn(site, site.key)
  const elsewhere = { cookie, 'sec-fetch-site': 'same-site', origin: 'http://127.0.0.1:1' }
  t.is((await post(site, 'create-key', { tenant: 'x' }, elsewhere)).status, 403)
  t.is((await post(site, 'create-key', { tenant: 'x'.repeat(20_000) }, { cookie })).status, 413)
  t.regex(await (await post(site, 'create-key', { tenant: 'a\tb' }, { cookie })).text(), /no control characters/)
  t.is((await site.gateway.ledger.listKeys()).length, 1)
})

test("an embedding program's own keys sign in", async (t) => {
  const site = await openGateway(t, { authenticate: (key) => (key === 'theirs' ? { tenant: 'embedded' } : undefined) })
  t.regex(await (await signIn(site, 'theirs')).text(), /embedded.*No calls here/s)
})

test('every range and odd date gives a page, and the last day is included', async (t) => {
  const site = await gatewayWithCalls(t)
  const { get, text } = await signIn(site, site.acme.secret)
  const units = { '1h': 'minute', '24h': 'hour', '7d': 'day', all: 'day', constructor: 'day' }
  for (const [range, unit] of Object.entries(units))
    t.true((await text(`range=${range}`)).includes(`Hit rate by ${unit}`), range)
  t.regex(await text('first=0001-01-01&last=9999-12-31'), /Hit rate by month/)
  const day = new Date(site.ours.at(-1).time).toISOString().slice(0, 10)
  t.regex(await text(`first=${day}&last=${day}`), /<dt>Calls<\/dt><dd><b>1</)
  t.is((await get('first=2026-02-30')).status, 400)
})
