import test from 'ava'
import { createMeter, createRouter } from '../../index.ts'
import { ask, ENDPOINTS, handbook, moveTo } from '../support/requests.ts'

const REPLICAS = ['a', 'b', 'c', 'd']

async function setUp(cache = 'automatic') {
  const meter = await createMeter({ models: { '*': { cache } } })
  const router = createRouter(meter, { replicas: REPLICAS })
  const begin = (chat, { endpoint = 'chat', tenant = 'acme' } = {}) =>
    meter.begin({ ...moveTo(endpoint, chat), tenant })
  async function send(chat, { via = router, exclude, ...options } = {}) {
    const route = await via.route(await begin(chat, options), { exclude })
    await route.commit()
    route.release()
    return route
  }
  return { meter, router, begin, send }
}

function conversation(system, user, turns) {
  const body = ask(system, `I am user ${user}.`)
  for (let turn = 1; turn < turns; turn++) {
    body.messages.push({ role: 'assistant', content: `Answer ${turn}.` }, { role: 'user', content: 'And then?' })
  }
  return body
}

for (const cache of ['automatic', 'explicit', 'anthropic', 'openai', 'none']) {
  test(`${cache}: short conversations on one system prompt spread out, and each stays put`, async (t) => {
    const { send } = await setUp(cache)
    const homes = []
    for (let turn = 1; turn <= 12; turn++) {
      for (let user = 0; user < 12; user++) {
        const { replica } = await send(conversation('Be brief.', user, turn), { endpoint: ENDPOINTS[turn % 3] })
        homes[user] ??= replica
        t.is(replica, homes[user])
      }
    }
    for (const replica of REPLICAS) t.is(homes.filter((home) => home === replica).length, 3)
  })

  test(`${cache}: a second question in one part with its document follows the first`, async (t) => {
    const { send } = await setUp(cache)
    const about = (topic, question) => ({
      model: 'model',
      messages: [{ role: 'user', content: `${handbook(6000, topic)} ${question}` }],
    })
    const first = await send(about('travel', 'Why?'))
    t.like(await send(about('leave', 'Why?')), { reason: 'load', matchedTokens: 0 })
    const second = await send(about('travel', 'Who?'))
    t.like(second, { replica: first.replica, reason: 'prefix' })
    t.true(second.matchedTokens > 4000)
  })
}

test('a lone conversation stays put, though all requests share its prefix', async (t) => {
  const { send } = await setUp()
  for (let turn = 1; turn <= 80; turn++) {
    for (let repeat = 0; repeat < 3; repeat++) t.is((await send(conversation(handbook(2000), 0, turn))).replica, 'a')
  }
})

test('a prefix that few requests share keeps drawing them', async (t) => {
  const { send } = await setUp()
  const homes = new Set()
  for (let user = 0; user < 100; user++) {
    const { replica } = await send(conversation(user % 10 === 9 ? 'Rare.' : 'Common.', user, 1))
    if (user % 10 === 9) homes.add(replica)
  }
  t.is(homes.size, 1)
})

test('an overloaded replica sheds calls, and takes them again once it is free', async (t) => {
  const { router, begin, send } = await setUp()
  const body = ask(handbook(2000), 'Why?')
  const { replica: home } = await send(body)
  const calls = await Promise.all(Array.from({ length: 40 }, () => begin(body)))
  const routes = await Promise.all(calls.map((call) => router.route(call)))
  t.like(routes[0], { replica: home, reason: 'prefix' })
  t.true(routes.some(({ reason }) => reason === 'overflow'))
  t.true(routes.filter(({ replica }) => replica === home).length <= 15)
  for (const route of [...routes, ...routes]) route.release()
  t.is((await send(body)).replica, home)
})

test('routers on one store agree, whatever the order of their replicas', async (t) => {
  const { meter, send } = await setUp()
  const other = createRouter(meter, { replicas: REPLICAS.toReversed() })
  for (let user = 0; user < 8; user++) {
    const { replica } = await send(conversation('Be brief.', user, 1))
    t.like(await send(conversation('Be brief.', user, 2), { via: other }), { replica, reason: 'prefix' })
  }
})

test('a replica holds a prefix for one tenant, from commit until clear', async (t) => {
  const { meter, router, begin, send } = await setUp('explicit')
  const body = { model: 'model', messages: [{ role: 'user', content: handbook(2000) }] }
  const uncommitted = await router.route(await begin(body))
  uncommitted.release()
  t.is((await send(body)).reason, 'load')
  t.is((await send(body)).reason, 'prefix')
  t.is((await send(body, { tenant: 'globex' })).reason, 'load')
  await meter.clear({ model: 'model' })
  t.is((await send(body)).reason, 'load')
})

test('routing changes no bill', async (t) => {
  const { meter, send } = await setUp()
  const body = ask(handbook(4000), 'Why?')
  await send(body)
  t.is((await meter.record({ endpoint: 'chat', body, tenant: 'acme' })).matchedTokens, 0)
})

test('a conversation that had to move stays where it moved to', async (t) => {
  const { send } = await setUp()
  const { replica: home } = await send(conversation('Be brief.', 0, 1))
  const { replica: moved } = await send(conversation('Be brief.', 0, 2), { exclude: [home] })
  t.not(moved, home)
  t.is((await send(conversation('Be brief.', 0, 3))).replica, moved)
})

test('bad arguments are named', async (t) => {
  const { meter, router, begin } = await setUp()
  for (const replicas of [[], ['a', 'a'], [''], 'a', undefined]) {
    t.throws(() => createRouter(meter, { replicas }), { code: 'invalid_config', message: /^replicas/ })
  }
  t.throws(() => createRouter({}, { replicas: REPLICAS }), { message: /^meter/ })
  await t.throwsAsync(router.route({}), { code: 'invalid_request', message: /^call/ })
  const call = await begin(ask('Be brief.', 'Why?'))
  await t.throwsAsync(router.route(call, { exclude: 'a' }), { message: /^exclude/ })
  await t.throwsAsync(router.route(call, { exclude: REPLICAS }), { code: 'unavailable' })
})

test('`queue` holds a call until a replica has room, and a signal or the limit takes it out', async (t) => {
  const { meter, begin } = await setUp()
  const router = createRouter(meter, { replicas: ['a'], maxQueueSeconds: 0.2 })
  const queue = async (options?) => router.queue(await begin({ ...ask('Be brief.', 'Why?'), stream: true }), options)
  const [first] = await Promise.all([0, 1, 2, 3].map(() => queue()))
  await t.throwsAsync(queue({ signal: AbortSignal.timeout(20) }), { any: true, name: 'TimeoutError' })
  await t.throwsAsync(queue(), { code: 'rate_limited' })
  const waiting = queue()
  setTimeout(first.release, 50)
  t.true((await waiting).queueMs > 0)
  await t.throwsAsync(queue({ weight: 0 }), { message: /^weight/ })
})
