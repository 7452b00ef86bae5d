import test from 'ava'
import { createGateway } from '../../src/gateway/index.ts'
import { eventually, open, receipt, scratchLedger } from '../ledger/support.ts'
import { openLimited } from '../limits/support.ts'
import { startReceiver } from './support.ts'

test('of two gateways one sends each event once, signed, and warns before a budget or a balance is spent', async (t) => {
  const receiver = await startReceiver(t)
  const ledger = scratchLedger(t)
  const books = await open(t, ledger)
  await books.append(receipt({ tenant: 'earlier' }))
  await books.addCredit('acme', { amount: '0.0095' })
  await books.updateTenant('acme', { limits: { spend: '0.01', period: 'day' } })
  const key = await books.createKey({ tenant: 'acme', limits: { spend: '0.016' } })
  const nodes = [
    await openLimited(t, { ledger, webhooks: [receiver.setting] }),
    await openLimited(t, { ledger, webhooks: [receiver.setting] }),
  ]
  for (const n of [0, 1, 0, 1]) t.is((await nodes[n].call(key.secret, { user: 'ann' })).status, 200)
  await eventually(() => receiver.of('balance.low').length > 0 && receiver.events.size === 8)

  t.is(receiver.cost(), '0.0082608')
  const [first] = receiver.of('receipt')
  t.like(first, {
    specversion: '1.0',
    source: 'cachemeter',
    subject: 'acme',
    id: first.data.id,
    data: { labels: { user: 'ann' } },
  })
  const passed = receiver.of('budget.threshold').map(({ data }) => `${data.keyId ? 'key' : 'tenant'} ${data.percent}`)
  t.deepEqual(passed.sort(), ['key 50', 'tenant 50', 'tenant 80'])
  t.is(receiver.of('balance.low')[0].data.balance, '0.0012392')
  t.is(receiver.taken, 8)

  await nodes[0].gateway.close()
  const entry = await books.refund(first.id)
  await eventually(() => receiver.of('entry').length > 0)
  t.like(receiver.of('entry'), [{ id: entry.id, data: { kind: 'refund', reference: first.id } }])
  t.is(receiver.taken, 9)
})

test('events outlast a receiver that is down, a restart and retention, and corrections keep its sum right', async (t) => {
  const receiver = await startReceiver(t)
  const ledger = scratchLedger(t)
  const books = await open(t, ledger)
  const cut = (id, output, status = 'recovered') => books.append(receipt({ id, output, status }))
  await cut('before', 1)
  const first = await openLimited(t, { ledger, webhooks: [receiver.setting] })
  await cut('sent', 10)
  await eventually(() => receiver.events.size === 1)

  receiver.down = true
  await cut('unsent', 20)
  await cut('unsent', 30)
  for (const id of ['before', 'sent', 'unsent']) await cut(id, 500, 'completed')
  await eventually(() => first.logged.some(({ message }) => message === 'webhook not delivered'))
  await first.gateway.close()
  t.is(await books.prune(Date.now()), 0)

  receiver.down = false
  await openLimited(t, { ledger, webhooks: [receiver.setting] })
  await eventually(() => receiver.events.size === 9)
  t.is(receiver.cost(), (await books.totals()).cost.total)
  t.is(
    receiver.of('receipt').reduce((all, { data }) => all + data.tokens.output, 0),
    1500,
  )
  t.true(receiver.of('receipt').every(({ data }) => !data.corrects || receiver.events.has(data.corrects)))
  await eventually(async () => (await books.prune(Date.now())) === 3)
})

test('a webhook without its secret stops the start, and does not show what was pasted', async (t) => {
  const webhooks = [{ url: 'http://127.0.0.1:9/', secretEnv: 'whsec_pasted' }]
  const starting = createGateway({ ledger: ':memory:', webhooks })
  await t.throwsAsync(starting, { message: 'webhooks[0].secretEnv names an environment variable that is not set' })
})
