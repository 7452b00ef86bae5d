import test from 'ava'
import { MODELS, openGateway } from '../gateway/support.ts'
import { appendAll, DAY, receipt } from '../ledger/support.ts'
import { times } from '../limits/support.ts'
import { plain, post, signIn } from './support.ts'

const missing = (cause, fields = {}) => {
  const miss = { cause, path: null, offset: null, lostTokens: 100 }
  return receipt({ time: Date.now(), tenant: 'default', model: 'model', missReason: 'system_changed', miss, ...fields })
}

test("what is spent and left leads a tenant's page, and stands in the operator's lists", async (t) => {
  const site = await openGateway(t)
  const { ledger } = site.gateway
  const key = await ledger.createKey({ tenant: 'acme' })
  await ledger.updateTenant('acme', { limits: { spend: '25', period: 'month' } })
  await ledger.addCredit('acme', { amount: 50, note: 'Welcome' })
  await ledger.append(receipt({ time: Date.now(), input: 0, cacheRead: 0, output: 1e6 }), key.id)
  const tenant = await signIn(site, key.secret)
  t.regex(
    plain(await tenant.text()),
    /Sign out Credit left \$30\.88 .* Budget left \$5\.88 \$19\.12 spent of \$25\.00 \. It starts again on \d{4}-\d\d-01/,
  )
  t.regex(plain(await tenant.text('view=billing')), /Statements \w+ \d{4} .* Credit Welcome \$50\.00/)
  t.regex(plain(await tenant.text('view=statement')), /Closing balance \$30\.88 .* Total \$19\.12/)
  const admin = await signIn(site, site.key)
  t.regex(
    plain(await admin.text('view=keys&section=tenants')),
    /acme \$25 a month \$19\.12 \$5\.88 \d{4}-\d\d-01 \$30\.88/,
  )
  t.regex(plain(await admin.text('view=keys')), /None of its own Tenant: \$25 a month/)
  await ledger.updateTenant('acme', { expiresAt: '2020-01-01' })
  t.regex(plain(await admin.text('view=keys')), /Expired · Revoke acme/)
})

test('one miss reason filters the list, the figures and the export, and can be cleared', async (t) => {
  const site = await openGateway(t)
  await appendAll(site.gateway.ledger, [...times(3, () => missing('timestamp')), missing('system_changed')])
  const { text } = await signIn(site, site.key)
  for (const stage of ['receipts', 'totals']) {
    for (const [filter, count] of [
      ['cause=timestamp', 3],
      ['reason=timestamp', 3],
      ['reason=system_changed', 1],
    ]) {
      t.regex(await text(`view=calls&${filter}`), RegExp(`1 to ${count} of ${count} `), stage)
      t.regex(await text(`view=overview&${filter}`), RegExp(`<dt>Calls</dt><dd><b>${count}<`))
      t.is((await text(`view=export&${filter}`)).trim().split('\n').length - 1, count as number)
    }
    await site.gateway.ledger.prune(0)
  }
  const page = await text('view=calls&cause=timestamp')
  t.regex(page, /<option value="timestamp" selected>/)
  t.notRegex(page, /name="cause"|cause=/)
})

test('a mistyped tenant is asked about, a double click credits once, and refusals are in the words of the form', async (t) => {
  const site = await openGateway(t)
  const { ledger } = site.gateway
  const { cookie, text } = await signIn(site, site.key)
  const send = async (action, form) => plain(await (await post(site, action, form, { cookie })).text())
  t.regex(plain(await text('view=keys&account=acne')), /There is no tenant acne .* Create this tenant/)
  t.regex(await send('update-tenant', { tenant: 'acne', spend: '5' }), /There is no tenant acne/)
  t.false(await ledger.hasTenant('acne'))
  await send('update-tenant', { tenant: 'acme', create: 'yes', spend: '1,000', discount: '15 %' })
  t.like(await ledger.getTenant('acme'), { limits: { spend: '1000' }, discount: '0.15' })
  t.regex(await send('update-tenant', { tenant: 'acme', spend: '1,5' }), /The budget must be dollars, such as 25\.00\./)
  t.regex(await send('create-key', { tenant: 'acme', expiresAt: '2020-01-01' }), /The expiry is in the past/)
  await Promise.all(times(2, () => send('add-credit', { tenant: 'acme', amount: '$20', nonce: 'n'.repeat(36) })))
  t.is(await ledger.prepaidBalance('acme'), '20')
})

test('a key sees only its own models and prices, and advice follows the model that was called', async (t) => {
  const models = { marked: { ...MODELS.model, cache: 'explicit' }, ...MODELS }
  const site = await openGateway(t, { models })
  const { ledger } = site.gateway
  await ledger.updateTenant('acme', { discount: '0.5' })
  const limited = await signIn(site, (await ledger.createKey({ tenant: 'acme', limits: { models: ['model'] } })).secret)
  t.regex(
    plain(await limited.text('view=models')),
    /Kept for model \$1\.915 \$0\.479 \$9\.56 Automatic, in blocks of 1,568 10m $/,
  )
  t.regex(await limited.text(), /&quot;model&quot;:&quot;model&quot;/)

  const short = missing('below_minimum')
  await appendAll(ledger, [missing('timestamp'), short])
  const { text } = await signIn(site, site.key)
  for (const view of ['overview', `call&id=${short.id}`]) {
    t.regex(await text(`view=${view}`), /The shortest prefix that is cached is 1,568 tokens\./)
    t.notRegex(await text(`view=${view}`), /cache_control|at markers/)
  }
})

test('after retention the list counts what it can show, and the pages say why the totals are more', async (t) => {
  const site = await openGateway(t)
  await appendAll(site.gateway.ledger, [receipt({ time: Date.now() }), receipt({ time: Date.now() - 9 * DAY })])
  await site.gateway.ledger.prune(Date.now() - 5 * DAY)
  const { text } = await signIn(site, site.key)
  t.regex(plain(await text('view=calls')), /retention setting has deleted the calls from before .* 1 to 1 of 1 call /)
  t.regex(await text(), /totals still count them.*<dt>Calls<\/dt><dd><b>2</s)
  t.notRegex(await text('range=24h'), /retention setting/)
})
