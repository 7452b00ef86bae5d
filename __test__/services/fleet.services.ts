import { join } from 'node:path'
import test from 'ava'
import { startEngine } from '../support/engine.ts'
import { ask, ENDPOINTS, handbook, moveTo } from '../support/requests.ts'
import { openAccount, startGatewayProcess } from './support/fleet.ts'
import { startPostgres } from './support/postgres.ts'
import { tempFolder, waitUntil } from './support/process.ts'
import { startValkey } from './support/valkey.ts'

const price = { input: 3.83, output: 19.12 }
const models = { automatic: { price }, explicit: { price, cache: 'explicit' } }

let valkey
let postgres
let engines
let database
let gateways
test.before(async () => {
  ;[valkey, postgres, ...engines] = await Promise.all([startValkey(), startPostgres(), startEngine(), startEngine()])
  database = await postgres.createDatabase()
  // The deadline has tests of its own, and a busy machine must not trip it here.
  const settings = {
    models,
    upstream: { urls: engines.map(({ url }) => url) },
    store: `${valkey.url}?timeoutMs=5000`,
    ledger: database,
  }
  gateways = await Promise.all([startGatewayProcess(settings), startGatewayProcess(settings)])
})
test.after.always(async () => {
  await Promise.all((gateways ?? []).map(({ service }) => service.stop()))
  await Promise.all([valkey?.service.stop(), postgres?.stop(), ...(engines ?? []).map((engine) => engine.close())])
})

/** Each turn moves to another endpoint, and some are streamed. */
function* conversation(model, topic) {
  const chat = ask(handbook(2500, topic), 'Where do I start?', model)
  for (let turn = 0; turn < 10; turn++) {
    const { endpoint, body } = moveTo(ENDPOINTS[turn % 3], chat)
    yield { endpoint, body: { ...body, stream: turn % 4 === 1, cache_control: { type: 'ephemeral' } } }
    chat.messages.push(
      { role: 'assistant', content: handbook(600, `step ${turn}`) },
      { role: 'user', content: 'And then?' },
    )
  }
}

test.serial('a conversation that alternates between two gateways is billed as on one', async (t) => {
  const ledger = join(tempFolder('ledger'), 'alone.db')
  const [fleet, single] = [await openAccount(t, database), await openAccount(t, ledger)]
  const alone = await startGatewayProcess({ models, upstream: { urls: [engines[0].url] }, ledger })
  t.teardown(() => alone.service.stop())

  async function bills(account, nodes, model) {
    const ids = []
    for (const turn of conversation(model, 'travel')) {
      const { status, id, text } = await account.post(nodes[ids.length % nodes.length], turn)
      t.is(status, 200, text)
      ids.push(id)
    }
    const receipts = await account.receipts()
    return ids
      .map((id) => receipts.find((receipt) => receipt.id === id))
      .map(({ tokens, cost, usage, degraded }) => ({ tokens, cost, usage, degraded }))
  }
  for (const model of Object.keys(models)) {
    const expected = await bills(single, [alone], model)
    t.true(expected.slice(1).every(({ tokens }) => tokens.cacheRead > 0))
    t.deepEqual(await bills(fleet, gateways, model), expected)
  }
})

test.serial('both gateways send a conversation to the same replica', async (t) => {
  const { post } = await openAccount(t, database)
  const topics = ['leave', 'pay', 'visas', 'meals']
  const conversations = topics.map((topic) => conversation('automatic', topic))
  for (let turn = 0; turn < 6; turn++) {
    for (const turns of conversations) t.is((await post(gateways[turn % 2], turns.next().value)).status, 200)
  }
  const served = engines.map(({ requests }) =>
    topics.map((topic) => requests.filter(({ text }) => text.includes(`any ${topic} costs`)).length),
  )
  for (const counts of served) t.deepEqual([...new Set(counts)].sort(), [0, 6])
})

test.serial('a response made on one gateway is continued on the other', async (t) => {
  const { post } = await openAccount(t, database)
  const respond = (gateway, body) => post(gateway, { endpoint: 'responses', body: { model: 'automatic', ...body } })
  const first = JSON.parse((await respond(gateways[0], { input: handbook(2000, 'parking') })).text)
  const second = JSON.parse(
    (await respond(gateways[1], { input: 'Is parking free?', previous_response_id: first.id })).text,
  )
  t.true(second.usage.input_tokens_details.cached_tokens > 0)
  const { body } = engines.flatMap(({ requests }) => requests).find(({ text }) => text.includes('Is parking free?'))
  t.deepEqual(
    body.messages.map(({ role }) => role),
    ['user', 'assistant', 'user'],
  )
})

test.serial('a revoked key stops on both gateways within seconds', async (t) => {
  const { post, ledger, key } = await openAccount(t, database)
  const statuses = () =>
    Promise.all(
      gateways.map(
        async (gateway) => (await post(gateway, moveTo('chat', ask('Be brief.', 'Why?', 'automatic')))).status,
      ),
    )
  t.deepEqual(await statuses(), [200, 200])
  await ledger.revokeKey(key.id)
  await waitUntil('both to refuse the key', async () => (await statuses()).every((status) => status === 401), 10_000)
})

test.serial('calls go on without a replica and without Valkey, and the metrics say so', async (t) => {
  const { post, metric } = await openAccount(t, database)
  const [gateway] = gateways
  await Promise.all([engines[0].close(), valkey.service.kill()])
  for (const turn of conversation('explicit', 'outage')) {
    const { status, text } = await post(gateway, turn)
    t.is(status, 200, text)
    t.notRegex(text, /response\.failed|event: error/)
  }
  t.is(await metric(gateway, 'degraded_calls_total'), 10)
  t.is(await metric(gateway, 'store_up'), 0)
  await waitUntil('the replica to be marked', async () => (await metric(gateway, 'replica_up')) === 1)
  const respond = (to, body) =>
    post(to, { endpoint: 'responses', body: { model: 'automatic', input: 'Why?', ...body } })
  t.is((await respond(gateway, { previous_response_id: 'resp_1' })).status, 503)
  await valkey.service.start()
  await waitUntil('the store to recover', () => metric(gateway, 'store_up'))
  await waitUntil('history to be shared again', async () => {
    const { id } = JSON.parse((await respond(gateway, {})).text)
    return (await respond(gateways[1], { previous_response_id: id })).status === 200
  })
})
