import { setTimeout as sleep } from 'node:timers/promises'
import test from 'ava'
import Big from 'big.js'
import { openLedger } from '../../src/ledger/index.ts'
import { CacheMeter } from '../../src/meter/meter.ts'
import { hello, MODELS, PATHS } from '../gateway/support.ts'
import { obedient, patiently, served, times } from '../limits/support.ts'
import { startEngine } from '../support/engine.ts'
import { startGatewayProcess } from './support/fleet.ts'
import { startPostgres } from './support/postgres.ts'
import { waitUntil } from './support/process.ts'
import { endless, openStream, TOKENS_A_SECOND } from './support/streams.ts'
import { startValkey } from './support/valkey.ts'

let fleet: any

test.before(async () => {
  const [postgres, valkey, engine] = await Promise.all([startPostgres(), startValkey(), startEngine()])
  const location = await postgres.createDatabase()
  const settings = { models: MODELS, upstream: { urls: [engine.url] }, store: valkey.url, ledger: location }
  const nodes = await Promise.all(times(3, () => startGatewayProcess(settings)))
  fleet = { postgres, valkey, engine, nodes, ledger: await openLedger(location, { spool: false }) }
})

test.after.always(async () => {
  await Promise.all([...fleet.nodes.map(({ service }) => service.stop()), fleet.ledger.close(), fleet.engine.close()])
  await Promise.all([fleet.postgres.stop(), fleet.valkey.service.stop()])
})

async function call(node: number, key: string, fields = {}) {
  const body = JSON.stringify(hello('chat', { max_tokens: 200, ...fields }))
  const response = await fetch(fleet.nodes[node % 3].url + PATHS.chat, {
    method: 'POST',
    headers: { 'x-api-key': key },
    body,
  })
  return { status: response.status, text: await response.text() }
}

test.serial('200 calls at once over three gateways use a budget up, and never pass it', async (t) => {
  const { ledger, engine, nodes } = fleet
  engine.script = obedient
  const { secret, id } = await ledger.createKey({ tenant: 'acme', limits: { spend: '0.25' } })
  const replies = await Promise.all(times(200, (n) => patiently(() => call(n, secret, { stream: n % 2 === 0 }))))
  const { calls, cost } = await ledger.totals({ keyId: id })
  t.log(`spent $${cost.total} of $0.25 on ${calls} calls`)
  t.true(Big(cost.total).lte('0.25') && Big(cost.total).gte('0.225'), cost.total)
  t.is(served(replies), calls)
  const limits: any = await (await fetch(`${nodes[0].url}/v1/limits`, { headers: { 'x-api-key': secret } })).json()
  t.is(limits.key.remaining, Big('0.25').minus(cost.total).toFixed())

  const rated = await ledger.createKey({ tenant: 'acme', limits: { requestsPerMinute: 6 } })
  t.is(served(await Promise.all(times(60, (n) => call(n, rated.secret)))), 6)
})

test.serial("another gateway bills a killed one's streams, once, and frees what they held", async (t) => {
  const { ledger, engine, nodes } = fleet
  engine.script = endless
  const { secret, id } = await ledger.createKey({ tenant: 'acme', limits: { spend: '10', concurrency: 50 } })
  const streams = await Promise.all(times(50, () => openStream(nodes[0].url, secret)))
  await sleep(3000)
  await nodes[0].service.kill()
  await waitUntil('the receipts', async () => (await ledger.totals({ keyId: id })).calls === 50)
  for (const { id, tokens } of streams) {
    const { output } = (await ledger.find(id)).tokens
    t.true(output > 0 && output <= tokens && tokens - output <= 5 * TOKENS_A_SECOND, `${output} of ${tokens}`)
  }
  engine.script = obedient
  await nodes[0].service.start()
  t.is((await call(1, secret)).status, 200)
  t.is((await ledger.totals({ keyId: id })).calls, 51)
})

test.serial(
  'while PostgreSQL is down a budget admits nothing, and every served token is billed afterwards',
  async (t) => {
    const { ledger, engine, nodes, postgres } = fleet
    const [budgeted, rated] = await Promise.all(
      [{ spend: '10' }, { requestsPerMinute: 9 }].map((limits) => ledger.createKey({ tenant: 'other', limits })),
    )
    await call(1, budgeted.secret)
    engine.script = endless
    const before = await openStream(nodes[0].url, budgeted.secret)
    // Two heartbeats, so that every gateway has counted the one that the test before restarted.
    await sleep(4500)
    await postgres.kill()
    const during = await openStream(nodes[0].url, rated.secret)
    engine.script = obedient
    t.is((await call(1, budgeted.secret)).status, 503)
    t.is(served(await Promise.all(times(9, () => call(2, rated.secret)))), 3)
    before.leave()
    await sleep(2500)
    await nodes[0].service.kill()
    await postgres.start()
    await nodes[0].service.start()
    for (const { id, tokens } of [before, during]) {
      const { output } = (await waitUntil('the receipt', () => ledger.find(id))).tokens
      t.true(output > 0 && Math.abs(tokens - output) <= 3 * TOKENS_A_SECOND, `${output} of ${tokens}`)
    }
    await waitUntil('the budget to admit calls', async () => (await call(1, budgeted.secret)).status === 200)
  },
)

test.serial("a tenant that fills Redis loses its own prefixes, and not a quiet tenant's", async (t) => {
  const valkey = await startValkey({ args: ['--maxmemory', '8mb', '--maxmemory-policy', 'volatile-lru'] })
  t.teardown(() => valkey.service.stop())
  process.env.CACHEMETER_SECRET = 'for this test'
  const meter = await CacheMeter.open({
    store: `${valkey.url}?timeoutMs=5000`,
    models: { '*': { cache: { blockTokens: 4 } } },
  })
  t.teardown(() => meter.close())
  const record = (tenant, content) =>
    meter.record({ endpoint: 'chat', tenant, body: { model: 'model', messages: [{ role: 'user', content }] } })
  await record('quiet', 'quiet '.repeat(1000))
  for (let n = 0; n < 40; n++) await record('loud', `${n} ${'loud '.repeat(16_000)}`)
  const { matchedTokens, degraded } = await record('quiet', 'quiet '.repeat(1000))
  t.true(matchedTokens > 990 && !degraded)
  t.regex(await valkey.call('INFO', 'stats'), /evicted_keys:0\b/)
})
