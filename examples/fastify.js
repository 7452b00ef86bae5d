// The meter inside a Fastify gateway: all three endpoints, plain and streamed, over one engine.
import { CachemeterError, createMeter, errorReply } from 'cachemeter'
import Fastify from 'fastify'

const { ENGINE_URL = 'http://127.0.0.1:8000/v1', PORT = 8787, CACHEMETER_STORE } = process.env
const ENDPOINTS = { '/v1/chat/completions': 'chat', '/v1/responses': 'responses', '/v1/messages': 'messages' }
// Your own keys and billing take the place of these two.
const TENANTS = new Map([['demo-key', 'acme']])
const bill = ({ tenant, tokens, cost }) => console.log(JSON.stringify({ tenant, tokens, cost, pid: process.pid }))

const meter = await createMeter({
  models: { '*': { price: { input: 3.83, output: 19.12 } } },
  store: CACHEMETER_STORE,
  onReceipt: bill,
})
await meter.warmUp()

const app = Fastify({ bodyLimit: 32 * 1024 * 1024 })
// The meter takes the bytes, so that no 64-bit number in a tool call is rounded.
app.addContentTypeParser('application/json', { parseAs: 'buffer' }, async (_request, bytes) => bytes)

for (const [path, endpoint] of Object.entries(ENDPOINTS)) {
  // Each SDK gets its errors in the shape that it expects.
  const errorHandler = (error) => {
    const { body, ...head } = errorReply(endpoint, error)
    return error instanceof CachemeterError ? new Response(body, head) : error
  }

  app.post(path, { errorHandler }, async ({ headers, body }, reply) => {
    const tenant = TENANTS.get(headers['x-api-key'] ?? headers.authorization?.replace('Bearer ', ''))
    if (!tenant) throw new CachemeterError('unauthorized', 'unknown key')

    // A client that leaves stops the engine, and pays for what was served.
    const left = new AbortController()
    reply.raw.on('close', () => reply.raw.writableFinished || left.abort())
    const { signal } = left

    const call = await meter.begin({ endpoint, body, tenant })
    const request = { method: 'POST', headers: { 'content-type': 'application/json' }, body: call.engineBody(), signal }
    return call.relay(fetch(`${ENGINE_URL}/chat/completions`, request), { signal })
  })
}

console.log(`Listening on ${await app.listen({ host: '127.0.0.1', port: Number(PORT) })}`)
