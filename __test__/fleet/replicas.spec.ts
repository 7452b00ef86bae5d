import { setTimeout as sleep } from 'node:timers/promises'
import test from 'ava'
import { request } from 'undici'
import { createMeter, createRouter } from '../../index.ts'
import { Replicas } from '../../src/scheduler/replicas.ts'
import { sendJson, startEngine } from '../support/engine.ts'
import { ask } from '../support/requests.ts'

const failWith = (status) => (_request, response) => sendJson(response, status, { error: { message: 'no' } })

async function setUp(t, count) {
  const engines = await Promise.all(Array.from({ length: count }, () => startEngine()))
  const meter = await createMeter()
  const [probed, changes] = [[], []]
  const replicas = new Replicas(
    (replicas) => createRouter(meter, { replicas }),
    engines.map(({ url }) => url),
    {
      intervalMs: 20,
      async probe(url, signal) {
        probed.push(url)
        const { statusCode, body } = await request(`${url}/models`, { signal })
        await body.dump()
        return statusCode
      },
      onChange: (url, healthy) => changes.push([url, healthy]),
    },
  )
  t.teardown(() => {
    replicas.close()
    return Promise.all(engines.map((engine) => engine.close()))
  })
  async function send(options = {}) {
    const body = JSON.stringify(ask('Be brief.', 'Why?'))
    const call = await meter.begin({ endpoint: 'chat', body, tenant: 'acme' })
    const attempt = (url) =>
      request(`${url}/chat/completions`, { method: 'POST', body, ...options }).then((reply) => {
        reply.body.on('error', () => {})
        return reply
      })
    const sent = await replicas.send(call, attempt, options.signal)
    await sent.reply.body.dump()
    sent.release()
    return sent
  }
  const asked = () => engines.map(({ requests }) => requests.length)
  return { engines, replicas, probed, changes, send, asked }
}

test('one URL is not retried', async (t) => {
  const { engines, send, asked } = await setUp(t, 1)
  engines[0].script = failWith(503)
  t.like(await send(), { reply: { statusCode: 503 }, reason: undefined })
  t.deepEqual(asked(), [1])
})

for (const [name, script] of Object.entries({
  'a 429': failWith(429),
  'a 500': failWith(500),
  'a 503': failWith(503),
  'a dropped connection': (_request, response) => void response.destroy(),
})) {
  test(`after ${name} the call goes elsewhere, and its follow-up too`, async (t) => {
    const { engines, send, asked } = await setUp(t, 2)
    engines[0].script = script
    t.like(await send(), { url: engines[1].url, reply: { statusCode: 200 } })
    t.like(await send(), { url: engines[1].url, reason: 'prefix' })
    t.deepEqual(asked(), [1, 2])
  })
}

test("a call's own fault is not retried", async (t) => {
  const { engines, send, asked } = await setUp(t, 2)
  engines[0].script = failWith(400)
  t.is((await send()).reply.statusCode, 400)
  t.deepEqual(asked(), [1, 0])
})

test('a call that fails everywhere is tried three times and takes no replica out', async (t) => {
  const { engines, replicas, send, asked } = await setUp(t, 4)
  for (const engine of engines) engine.script = failWith(502)
  t.is((await send()).reply.statusCode, 502)
  t.deepEqual(asked(), [1, 1, 1, 0])
  t.is(replicas.usable().length, 4)
})

test('a call is not retried once its client has left or its time is up', async (t) => {
  const { engines, send, asked } = await setUp(t, 2)
  const leaving = new AbortController()
  for (const engine of engines) engine.script = () => leaving.abort()
  await t.throwsAsync(send({ signal: leaving.signal }), { any: true })
  await t.throwsAsync(send({ headersTimeout: 50 }), { code: 'UND_ERR_HEADERS_TIMEOUT' })
  t.deepEqual(asked(), [1, 1])
})

test('a replica that stops is taken out, and put back when it answers again', async (t) => {
  const { engines, replicas, changes, send } = await setUp(t, 2)
  const [{ url }, other] = engines
  await engines[0].close()
  while (replicas.isHealthy(url)) await sleep(5)
  t.deepEqual(replicas.usable(), [other.url])
  t.is((await send()).url, other.url)

  engines[0] = await startEngine({ port: Number(new URL(url).port) })
  while (!replicas.isHealthy(url)) await sleep(5)
  t.deepEqual(changes, [
    [url, 'down'],
    [url, 'up'],
  ])
})

test('when every health check fails, calls are still tried', async (t) => {
  const engines = await Promise.all([0, 1].map(() => startEngine()))
  t.teardown(() => Promise.all(engines.map((engine) => engine.close())))
  const meter = await createMeter()
  const replicas = new Replicas(
    (replicas) => createRouter(meter, { replicas }),
    engines.map(({ url }) => url),
    { probe: async () => 500 },
  )
  t.teardown(() => replicas.close())
  const call = await meter.begin({ endpoint: 'chat', body: ask('Be brief.', 'Why?'), tenant: 'acme' })
  while (engines.some(({ url }) => replicas.isHealthy(url))) await sleep(5)
  t.is((await replicas.send(call, (url) => request(`${url}/models`))).reply.statusCode, 200)
})
