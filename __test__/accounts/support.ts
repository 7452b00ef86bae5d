import { once } from 'node:events'
import { createServer } from 'node:http'
import type { AddressInfo } from 'node:net'
import { text } from 'node:stream/consumers'
import Big from 'big.js'
import { Webhook } from 'standardwebhooks'

export const WEBHOOK_SECRET = `whsec_${Buffer.from('a secret that is only for tests').toString('base64')}`
process.env.TEST_WEBHOOK_SECRET = WEBHOOK_SECRET

export const sum = (amounts) => amounts.reduce((all, amount) => all.plus(amount), Big(0)).toFixed()

/** A webhook's receiver on loopback. It checks each signature, and drops repeats by id as a real one must. */
export async function startReceiver(t) {
  const server = createServer(async (request, response) => {
    const body = await text(request).catch(() => '')
    receiver.requests++
    if (receiver.down || !body) return void response.writeHead(503).end()
    const event: any = new Webhook(WEBHOOK_SECRET).verify(body, request.headers as any)
    receiver.taken++
    receiver.events.set(request.headers['webhook-id'], event)
    response.writeHead(204).end()
  })
  await once(server.listen(0, '127.0.0.1'), 'listening')
  t.teardown(() => server.close().closeAllConnections())
  const url = `http://127.0.0.1:${(server.address() as AddressInfo).port}/events`
  const receiver = {
    setting: { url, secretEnv: 'TEST_WEBHOOK_SECRET' },
    events: new Map<unknown, any>(),
    down: false,
    requests: 0,
    taken: 0,
    of: (type) => [...receiver.events.values()].filter((event) => event.type === type),
    cost: (tenant = 'acme') =>
      sum(receiver.of('receipt').flatMap(({ subject, data }) => (subject === tenant ? data.cost.total : []))),
  }
  return receiver
}
