// The whole gateway, with its usage log, mounted under /llm in a Hono app that has users of its own.
import { serve } from '@hono/node-server'
import { createGateway } from 'cachemeter/gateway'
import { Hono } from 'hono'

const { ENGINE_URL = 'http://127.0.0.1:8000/v1', PORT = 8787 } = process.env
const USERS = new Map([['demo-key', { tenant: 'acme' }]])

const gateway = await createGateway({
  upstream: { urls: [ENGINE_URL] },
  models: { '*': { price: { input: 3.83, output: 19.12 } } },
  ledger: 'cachemeter.db',
  authenticate: (key) => USERS.get(key),
})

const app = new Hono()
app.get('/', (c) => c.text('The rest of your app'))
app.mount('/llm', gateway.fetch)

const server = serve({ fetch: app.fetch, hostname: '127.0.0.1', port: Number(PORT) }, ({ port }) =>
  console.log(`Listening on http://127.0.0.1:${port}`),
)
// Open calls finish and are billed before the process ends.
for (const signal of ['SIGINT', 'SIGTERM']) process.once(signal, () => gateway.close().then(() => server.close()))
