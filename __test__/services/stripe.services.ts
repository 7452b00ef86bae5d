import test from 'ava'
import Stripe from 'stripe'
import { WEBHOOK_SECRET } from '../accounts/support.ts'
import { startExample } from '../examples/support.ts'
import { receipt } from '../ledger/support.ts'
import { openLimited } from '../limits/support.ts'
import { acceptsConnections, findProgram, freePort, LOOPBACK, startService, waitUntil } from './support/process.ts'

test('the Stripe example credits a payment once, and sends receipts and corrections that stripe-mock accepts', async (t) => {
  const [http, https, port] = [await freePort(), await freePort(), await freePort()]
  const mock = await startService({
    program: findProgram('stripe-mock'),
    args: ['-http-addr', `${LOOPBACK}:${http}`, '-https-addr', `${LOOPBACK}:${https}`],
    ready: () => acceptsConnections(http),
  })
  t.teardown(() => mock.stop())
  const webhooks = [{ url: `http://${LOOPBACK}:${port}/cachemeter`, secretEnv: 'TEST_WEBHOOK_SECRET' }]
  const { gateway, url, key, call, keyFor } = await openLimited(t, { webhooks })
  const example = await startExample('stripe.js', {
    ...{ PORT: String(port), CACHEMETER_URL: url, CACHEMETER_KEY: key, WEBHOOK_SECRET },
    ...{ STRIPE_URL: `http://${LOOPBACK}:${http}`, STRIPE_API_KEY: 'sk_test_123', STRIPE_WEBHOOK_SECRET: 'whsec_test' },
    STRIPE_CUSTOMERS: '{"postpaid": "cus_123"}',
  })
  t.teardown(() => example.service.stop())

  const stripe = new Stripe('sk_test_123', { host: LOOPBACK, port: http, protocol: 'http' })
  const session = await stripe.checkout.sessions.retrieve('cs_test_1')
  const deliver = async (fields, secret = 'whsec_test') => {
    const object = { ...session, client_reference_id: 'acme', currency: 'usd', amount_subtotal: 2050, ...fields }
    const payload = JSON.stringify({ object: 'event', type: 'checkout.session.completed', data: { object } })
    const headers = { 'stripe-signature': stripe.webhooks.generateTestHeaderString({ payload, secret }) }
    return (await fetch(`${example.url}/stripe`, { method: 'POST', headers, body: payload })).status
  }
  t.deepEqual(
    [await deliver({ payment_status: 'unpaid' }), await deliver({ payment_status: 'paid' }, 'whsec_other')],
    [204, 400],
  )
  t.is(await gateway.ledger.prepaidBalance('acme'), null)
  for (const _ of [1, 2]) t.is(await deliver({ payment_status: 'paid' }), 204)
  t.is(await gateway.ledger.prepaidBalance('acme'), '20.5')

  await call(await keyFor('acme'))
  const id = (await call(await keyFor('postpaid'))).headers.get('x-request-id')
  for (const status of ['recovered', 'completed']) {
    await gateway.ledger.append(receipt({ id: 'cut', tenant: 'postpaid', time: Date.now(), status }))
  }
  await waitUntil('the correction', () => example.service.output.includes('Cancelled'))
  t.deepEqual(example.service.output.match(/^(Metered|Cancelled|Stripe refused) .*/gm).sort(), [
    'Cancelled cut-recovered-7315',
    `Metered ${id}: 2065200`,
    'Metered cut-recovered-7315: 40429440',
    'Metered cut: 40429440',
  ])
})
