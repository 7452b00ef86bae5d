import { setTimeout as sleep } from 'node:timers/promises'
import test from 'ava'
import { eventually, hello, PATHS } from '../gateway/support.ts'
import { seeded } from '../simulation/time.ts'
import { deltaFrame, startEngine, startStream } from '../support/engine.ts'
import { ask, handbook } from '../support/requests.ts'
import { failWith, openFleet, startEngines } from './support.ts'

const streamed = (text) => ({ ...ask(text, 'Why?'), stream: true })
const hang = ({ body }, response) => void (body.stream && startStream(response))
const isProbe = ({ body }) => body.max_tokens === 1

test('one URL is not tried again after an error, and has its own replica_up', async (t) => {
  const { engines, status, asked, isUp } = await openFleet(t, 1)
  engines[0].script = failWith(503)
  t.is(await status(), 503)
  t.deepEqual(asked(), [1])
  t.true(await isUp(engines[0]))
  await engines[0].close()
  await eventually(async () => !(await isUp(engines[0])))
})

test('a call that meets a socket as the engine closes it is sent again, and billed once', async (t) => {
  const { engines, status, asked, receipts } = await openFleet(t, 1)
  const answer = engines[0].script
  await status()
  engines[0].script = (_, response) => {
    engines[0].script = answer
    response.destroy()
  }
  t.is(await status(), 200)
  t.deepEqual(asked(), [3])
  t.is((await receipts()).length, 2)
})

test('a call that a replica fails goes elsewhere, and its follow-up too', async (t) => {
  const { engines, status } = await openFleet(t, 2)
  const answer = engines[0].script
  const dropped = (_request, response) => void response.destroy()
  const droppedAfterHeaders = (_request, response) => {
    startStream(response)
    response.socket.end()
  }
  for (const [index, failure] of [
    failWith(404),
    failWith(429),
    failWith(500),
    failWith(503),
    dropped,
    droppedAfterHeaders,
  ].entries()) {
    let failing
    for (const engine of engines) {
      engine.requests.length = 0
      engine.script = (request, response) => {
        failing ??= engine
        return (engine === failing ? failure : answer)(request, response)
      }
    }
    t.is(await status(streamed(`Topic ${index}`)), 200)
    const failures = failing.requests.length
    t.is(await status(streamed(`Topic ${index}`)), 200)
    t.is(failing.requests.length, failures)
  }
})

test("a call's own fault is not tried again, and one that fails everywhere takes no replica out", async (t) => {
  const { engines, status, asked, isUp } = await openFleet(t, 4)
  for (const engine of engines) engine.script = failWith(400)
  t.is(await status(), 400)
  t.deepEqual(asked(), [1, 0, 0, 0])
  for (const engine of engines) engine.script = failWith(502)
  t.is(await status(), 502)
  t.deepEqual(asked(), [1, 1, 1, 1])
  for (const engine of engines) t.true(await isUp(engine))
})

test('a call is not tried again once its client has left or its time is up', async (t) => {
  const { engines, status, asked } = await openFleet(t, 2, { upstream: { timeoutSeconds: 1 } })
  const leaving = new AbortController()
  for (const engine of engines) engine.script = () => leaving.abort()
  await t.throwsAsync(status(undefined, { signal: leaving.signal }), { any: true })
  t.is(await status(), 504)
  t.deepEqual(asked(), [1, 1])
})

test('a replica that stops is taken out, and put back when it answers again', async (t) => {
  const { engines, status, asked, isUp } = await openFleet(t, 2)
  await engines[0].close()
  await eventually(async () => !(await isUp(engines[0])))
  t.is(await status(), 200)
  t.deepEqual(asked(), [0, 1])
  engines[0] = await startEngine({ port: Number(new URL(engines[0].url).port) })
  await eventually(() => isUp(engines[0]))
})

test('when every health check fails, calls are still tried', async (t) => {
  const { engines, status, isUp } = await openFleet(t, 2, { engine: { routes: { '/v1/models': failWith(500) } } })
  await eventually(async () => !(await isUp(engines[0])) && !(await isUp(engines[1])))
  t.is(await status(), 200)
})

for (const stream of [true, false]) {
  test(`a hung replica's ${stream ? 'streams' : 'plain calls'} move and are billed once, until a probe brings it back`, async (t) => {
    t.timeout(60_000)
    const { engines, status, isUp, receipts } = await openFleet(t, 2)
    const [hung] = engines
    const answer = hung.script
    const call = (topic) => status({ ...ask(`Topic ${topic}`, 'Why?'), stream })
    for (let topic = 0; topic < 8; topic++) await call(topic)
    hung.script = hang
    hung.requests.length = 0
    t.deepEqual(await Promise.all([0, 1, 2, 3].map(call)), [200, 200, 200, 200])
    t.false(await isUp(hung))
    const held = hung.requests.filter((request) => !isProbe(request))
    t.deepEqual(await Promise.all(held.map(({ left }) => left)), [true, true])

    for (let topic = 4; topic < 12; topic++) t.is(await call(topic), 200)
    t.is(hung.requests.filter((request) => !isProbe(request)).length, 2)
    t.is((await receipts()).length, 20)
    hung.script = answer
    await eventually(() => isUp(hung))
  })
}

test('a long prefill is not taken for a hang, nor is a full engine that streams', async (t) => {
  t.timeout(60_000)
  const { engines, status, chat, asked, logged } = await openFleet(t, 2)
  for (const engine of engines) engine.script = ({ text }) => sleep(text.length / 10, { content: 'Yes.' })
  for (const topic of ['one', 'two']) await status(streamed(handbook(300, topic)))
  t.is(await status(streamed(handbook(8000, 'three'))), 200)
  t.deepEqual(asked().toSorted(), [1, 2])

  let streaming = Promise.resolve()
  const oneSlot = async (_, response) => {
    const before = streaming
    streaming = before.then(async () => {
      startStream(response)
      for (let token = 0; token < 15; token++) await sleep(response.write(deltaFrame({ content: 'x' })) ? 200 : 0)
      response.end(deltaFrame({}, 'stop'))
    })
  }
  for (const engine of engines) engine.script = oneSlot
  const first = await chat(streamed(handbook(300, 'one')))
  t.is(await status(streamed(handbook(300, 'one'))), 200)
  await first.text()
  t.is(asked()[0] + asked()[1], 5)
  t.deepEqual(
    logged.filter(({ level }) => level === 'warn'),
    [],
  )
})

test('past maxQueueSeconds a call gets a 429 and no bill, and one that leaves frees its place', async (t) => {
  const { engines, chat, send, status, asked, receipts, metrics } = await openFleet(t, 1, {
    upstream: { maxQueueSeconds: 0.3 },
  })
  const [engine] = engines
  const answer = engine.script
  let release
  const released = new Promise((resolve) => (release = resolve))
  engine.script = (request, response) => released.then(() => answer(request, response))
  const held = [0, 1, 2, 3].map((topic) => status(streamed(`Topic ${topic}`)))
  await eventually(() => asked()[0] === 4)
  for (const endpoint of ['chat', 'responses', 'messages']) {
    const refused = await send(PATHS[endpoint], hello(endpoint, { stream: true }))
    t.deepEqual([refused.status, refused.headers.get('retry-after')], [429, '1'])
  }
  await t.throwsAsync(chat(streamed('Gone'), { signal: AbortSignal.timeout(100) }), { any: true })
  await eventually(async () => (await metrics()).includes('cachemeter_open_calls 4'))
  release()
  t.deepEqual(await Promise.all(held), [200, 200, 200, 200])
  t.deepEqual([asked()[0], (await receipts()).length], [4, 4])
})

test('calls overflow to the fallbacks in order, each with its own name and key, and tenants stay apart there', async (t) => {
  Object.assign(process.env, { OWN_KEY: 'own-secret', FIRST_KEY: 'first-secret' })
  const [first, second] = await startEngines(t, 2)
  const fallback = [{ urls: [first.url], model: 'hosted', apiKeyEnv: 'FIRST_KEY' }, { urls: [second.url] }]
  const upstream = { maxQueueSeconds: 0, apiKeyEnv: 'OWN_KEY', model: 'served', cacheSalt: true, fallback }
  const { engines, chat, status, asked, keyFor, receipts } = await openFleet(t, 1, { upstream })
  const key = await keyFor('acme')
  const leaving = new AbortController()
  engines[0].script = hang
  for (let topic = 0; topic < 4; topic++)
    chat(streamed(`Topic ${topic}`), { key, signal: leaving.signal }).catch(() => {})
  await eventually(() => asked()[0] === 4)

  t.regex(await (await chat(streamed('Be brief.'), { key })).text(), /"model":"model"/)
  t.like(first.requests, [
    { headers: { authorization: 'Bearer first-secret' }, body: { model: 'hosted', cache_salt: undefined } },
  ])
  t.regex(first.requests[0].body.messages[0].content, /^\w{14}\s+Be brief/)
  first.script = failWith(503)
  t.is(await status(streamed('Be brief.'), { key }), 200)
  t.like(second.requests, [{ headers: { authorization: undefined }, body: { model: 'model' } }])
  t.is(engines[0].requests[0].headers.authorization, 'Bearer own-secret')
  t.is((await receipts()).length, 2)
  leaving.abort()
})

test('a fallback serves while the upstream is down, with no maxQueueSeconds', async (t) => {
  const [other] = await startEngines(t, 1)
  const { engines, status, metrics } = await openFleet(t, 1, { upstream: { fallback: [{ urls: [other.url] }] } })
  t.is(await status(), 200)
  t.is(other.requests.length, 0)
  await engines[0].close()
  for (const _ of [1, 2]) t.is(await status(), 200)
  t.true((await metrics()).includes(`cachemeter_routed_total{url="${other.url}",reason="fallback"} 2`))
})

test('under seeded faults, each call that is served has one receipt, and no other has any', async (t) => {
  t.timeout(60_000)
  const { engines, chat, receipts, metrics } = await openFleet(t, 3)
  const random = seeded(22)
  const answer = engines[0].script
  const faults = [failWith(503), failWith(429), (_, response) => void response.destroy(), answer, answer, answer]
  for (const engine of engines) engine.script = (...both) => random.pick(faults)(...both)
  const call = async (_, index) => {
    const reply = await chat({ ...ask(`Topic ${index % 7}`, 'Why?'), stream: index % 2 === 0 })
    return (await reply.text()).includes('manager') ? [reply.headers.get('x-request-id')] : []
  }
  const served = (await Promise.all(Array.from({ length: 40 }, call))).flat()
  // It wakes at about the time that its calls are sent elsewhere, so that both replicas answer some.
  const wakesAt = Date.now() + 3000
  engines[0].script = (...both) => sleep(wakesAt - Date.now() + random.between(0, 600)).then(() => answer(...both))
  for (const engine of engines.slice(1))
    engine.script = (...both) => sleep(random.between(0, 600)).then(() => answer(...both))
  const late = (await Promise.all(Array.from({ length: 30 }, call))).flat()
  t.is(late.length, 30)
  t.deepEqual((await receipts()).map(({ id }) => id).sort(), [...served, ...late].sort())
  t.notRegex(await metrics(), /^cachemeter_(replica_)?(open|queued)_calls\S* [^0]/m)
})
