// Joins a gateway to Stripe. A paid Checkout Session becomes prepaid credit, and a postpaid tenant's calls go to a meter.
import { serve } from '@hono/node-server'
import Big from 'big.js'
import { Hono } from 'hono'
import { Webhook } from 'standardwebhooks'
import Stripe from 'stripe'

const { env } = process
const { hostname: host, port, protocol } = new URL(env.STRIPE_URL ?? 'https://api.stripe.com')
const stripe = new Stripe(env.STRIPE_API_KEY, { host, port: port || undefined, protocol: protocol.slice(0, -1) })
const fromGateway = new Webhook(env.WEBHOOK_SECRET)
/** Stripe's customer for each postpaid tenant. Leave prepaid tenants out, or they pay twice. */
const customers = new Map(Object.entries(JSON.parse(env.STRIPE_CUSTOMERS ?? '{}')))
const PAID = ['checkout.session.completed', 'checkout.session.async_payment_succeeded']

const app = new Hono()

// Create each Checkout Session with the tenant's name as its client_reference_id.
app.post('/stripe', async (c) => {
  const [body, signature] = [await c.req.text(), c.req.header('stripe-signature')]
  const event = await stripe.webhooks.constructEventAsync(body, signature, env.STRIPE_WEBHOOK_SECRET).catch(() => {})
  if (!event) return c.text('wrong signature', 400)
  const session = event.data.object
  if (!PAID.includes(event.type) || session.payment_status !== 'paid' || !session.client_reference_id)
    return c.body(null, 204)
  if (session.currency !== 'usd') return c.text('credit is in US dollars', 400)

  const tenant = encodeURIComponent(session.client_reference_id)
  const credited = await fetch(`${env.CACHEMETER_URL ?? 'http://127.0.0.1:8787'}/admin/tenants/${tenant}/credits`, {
    method: 'POST',
    headers: { authorization: `Bearer ${env.CACHEMETER_KEY}` },
    // The subtotal is before tax. With the session as its reference, an event that Stripe repeats adds nothing.
    body: JSON.stringify({ amount: Big(session.amount_subtotal).div(100).toFixed(), reference: session.id }),
  })
  return credited.ok ? c.body(null, 204) : c.text(await credited.text(), 502)
})

/** Stripe takes one meter event at a time for a customer. */
const lastSent = new Map()

app.post('/cachemeter', async (c) => {
  let event
  try {
    event = fromGateway.verify(await c.req.text(), c.req.header())
  } catch {
    return c.text('wrong signature', 400)
  }
  const customer = customers.get(event.subject)
  if (event.type !== 'receipt' || !customer || !event.data.cost) return c.body(null, 204)
  const sending = Promise.allSettled([lastSent.get(customer)]).then(() => sendToMeter(event, customer))
  lastSent.set(customer, sending)
  try {
    await sending
  } catch (error) {
    // Any other failure is a 500, so the gateway sends the event again. This one would fail again, and hold up the rest.
    if (error.statusCode !== 400) throw error
    if (!error.message.includes('already exists with identifier'))
      console.error(`Stripe refused ${event.id}: ${error.message}`)
  }
  return c.body(null, 204)
})

/** The meter sums whole billionths of a dollar, so price its unit at 0.0000001 cents. */
async function sendToMeter({ id, data }, customer) {
  const event_name = env.STRIPE_METER ?? 'inference'
  if (data.corrects) {
    await stripe.billing.meterEventAdjustments.create({
      event_name,
      type: 'cancel',
      cancel: { identifier: data.corrects },
    })
    return console.log(`Cancelled ${data.corrects}`)
  }
  const payload = { stripe_customer_id: customer, value: Big(data.cost.total).times(1e9).toFixed(0) }
  await stripe.billing.meterEvents.create({
    event_name,
    identifier: id,
    timestamp: Math.floor(data.time / 1000),
    payload,
  })
  console.log(`Metered ${id}: ${payload.value}`)
}

serve({ fetch: app.fetch, hostname: '127.0.0.1', port: Number(env.PORT ?? 8788) }, (address) =>
  console.log(`Listening on http://127.0.0.1:${address.port}`),
)
