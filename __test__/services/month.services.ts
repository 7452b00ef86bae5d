// One month of a seller, on two gateways whose clocks the test sets.
import { renameSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { setTimeout as sleep } from 'node:timers/promises'
import test from 'ava'
import Big from 'big.js'
import { startReceiver, sum } from '../accounts/support.ts'
import { hello, PATHS } from '../gateway/support.ts'
import { open, scratchLedger } from '../ledger/support.ts'
import { obedient, patiently, served, times } from '../limits/support.ts'
import { runCli } from '../support/cli.ts'
import { startEngine } from '../support/engine.ts'
import { ask, handbook } from '../support/requests.ts'
import { startGatewayProcess } from './support/fleet.ts'
import { startPostgres } from './support/postgres.ts'
import { tempFolder, waitUntil } from './support/process.ts'
import { endless, openStream } from './support/streams.ts'
import { startValkey } from './support/valkey.ts'

const PRICE_CHANGE = '2026-01-16T00:00+01:00'
const FEBRUARY = Date.parse('2026-02-01T00:00+01:00')
const price = [
  { input: 383, output: 1912 },
  { from: PRICE_CHANGE, input: 300, output: 1500 },
]

/** The test's own arithmetic, in dollars, with 15% off. */
function costOf({ time, input, cached, output }) {
  const rates = time < Date.parse(PRICE_CHANGE) ? ['383', '95.75', '1912'] : ['300', '75', '1500']
  return Big(sum([input - cached, cached, output].map((tokens, at) => Big(rates[at]).times(tokens)))).times('0.85e-6')
}

async function startFleet(t, settings) {
  const [postgres, valkey, engine] = await Promise.all([startPostgres(), startValkey(), startEngine()])
  t.teardown(() => Promise.all([postgres.stop(), valkey.service.stop(), engine.close()]))
  const location = await postgres.createDatabase()
  const ledger = await open(t, location)
  const admin = (await ledger.createKey({ tenant: 'operator', admin: true })).secret
  const offsetFile = join(tempFolder('clock'), 'offset')
  let offset = 0
  const setClocks = async (time) => {
    offset = Date.parse(time) - Date.now()
    writeFileSync(`${offsetFile}.new`, String(offset))
    renameSync(`${offsetFile}.new`, offsetFile)
    await sleep(200)
  }
  await setClocks('2026-01-03T09:00Z')
  const shifted = `import { readFileSync } from 'node:fs'
    const [real, read] = [Date.now, () => Number(readFileSync(${JSON.stringify(offsetFile)}))]
    let offset = read()
    setInterval(() => { offset = read() }, 20).unref()
    Date.now = () => real() + offset`
  const all = {
    models: { model: { price } },
    upstream: { urls: [engine.url], cacheSalt: true },
    store: valkey.url,
    ledger: location,
    ...settings,
  }
  const nodes = await Promise.all(
    times(2, () => startGatewayProcess(all, [`--import=data:text/javascript,${encodeURIComponent(shifted)}`])),
  )
  t.teardown(() => Promise.all(nodes.map(({ service }) => service.stop())))
  const send = async (node, key, path, body?, method = body ? 'POST' : 'GET') => {
    const response = await fetch(nodes[node % 2].url + path, {
      method,
      headers: { 'x-api-key': key },
      body: JSON.stringify(body),
    })
    const text = await response.text()
    return {
      status: response.status,
      id: response.headers.get('x-request-id'),
      ...(text.startsWith('{') && { json: JSON.parse(text) }),
    } as any
  }
  return { location, ledger, admin, engine, nodes, send, setClocks, now: () => Date.now() + offset }
}

test.serial(
  "a month's balance, statements, usage, webhooks and backup agree with a sum of the test's own",
  async (t) => {
    const receiver = await startReceiver(t)
    const { location, ledger, admin, engine, nodes, send, setClocks, now } = await startFleet(t, {
      retentionDays: 7,
      webhooks: [receiver.setting],
    })
    const key = (await send(0, admin, '/admin/keys', { tenant: 'acme' })).json.key
    await send(1, admin, '/admin/tenants/acme', { discount: '0.15', timeZone: 'Europe/Berlin' }, 'PATCH')
    const topUp = (node, amount, reference) => send(node, admin, '/admin/tenants/acme/credits', { amount, reference })
    t.deepEqual(
      (await Promise.all(times(3, (n) => topUp(n, '60', 'first')))).map(({ status }) => status).sort(),
      [200, 200, 201],
    )

    const made: any[] = []
    const talk = async (time) => {
      await setClocks(time)
      const system = handbook(4000, time)
      for (let turn = 0; turn < 6; turn++) {
        const [input, output] = [4100 + 7 * made.length, 50 + made.length]
        engine.script = () => ({
          content: 'Yes.',
          usage: {
            prompt_tokens: input,
            completion_tokens: output,
            prompt_tokens_details: { cached_tokens: turn && 2000 },
          },
        })
        const began = now()
        const { status, id } = await patiently(() =>
          send(turn, key, PATHS.chat, { ...ask(system, `Why ${turn}?`), max_tokens: 200, user: `user ${turn % 2}` }),
        )
        t.is(status, 200)
        made.push({ id, time: began, input, cached: turn && 2000, output })
      }
    }
    await talk('2026-01-03T10:00Z')
    await talk('2026-01-15T23:59:00+01:00')
    await talk('2026-01-16T00:00:00+01:00')
    const refunded = made[7]
    t.is((await send(0, admin, `/admin/usage/${refunded.id}/refund`, { note: 'Too slow' })).status, 201)
    t.is((await topUp(1, '45.55', 'second')).status, 201)
    await waitUntil('the webhooks so far', () => receiver.of('entry').length === 3)
    receiver.down = true
    await talk('2026-01-31T23:50+01:00')

    engine.script = endless
    const streams = await Promise.all(times(4, (n) => openStream(nodes[n % 2].url, key)))
    await waitUntil('some output', () => streams.every(({ tokens }) => tokens > 30))
    for (const { service } of nodes) {
      await service.kill()
      await service.start()
    }
    for (const { id, tokens } of streams) {
      const { status, time, tokens: billed } = await waitUntil('a recovered receipt', () => ledger.find(id))
      t.true(status === 'recovered' && billed.output > 0 && billed.output <= tokens)
      made.push({ id, time, input: billed.input, cached: 0, output: billed.output })
    }
    receiver.down = false
    await talk('2026-02-01T00:00:01+01:00')
    await waitUntil('retention', async () => !(await ledger.find(refunded.id)))
    await waitUntil(
      'the webhooks',
      () => receiver.of('receipt').length >= made.length && receiver.of('entry').length === 3,
      60_000,
    )

    const [january, february] = [true, false].map((early) =>
      sum(made.filter(({ time }) => time < FEBRUARY === early).map(costOf)),
    )
    const balance = Big('105.55').plus(costOf(refunded)).minus(january).minus(february).toFixed()
    const total = Big(january).minus(costOf(refunded)).toFixed(2)
    t.log(`${made.length} calls: January $${total}, February $${february}, balance $${balance}`)
    t.is(receiver.cost(), sum([january, february]))
    t.is(
      Big(sum(receiver.of('entry').map(({ data }) => data.amount)))
        .minus(receiver.cost())
        .toFixed(),
      balance,
    )
    for (const node of [0, 1]) {
      t.is((await send(node, key, '/v1/balance')).json.balance, balance)
      const statement = (await send(node, key, '/v1/statement?month=2026-01')).json
      t.like(statement, { total, balance: { opening: '0', closing: sum([balance, february]) } })
      t.deepEqual(
        statement.lines.map(({ rate }) => rate),
        ['325.55', '255', '81.3875', '63.75', '1625.2', '1275', null],
      )
      t.is(Big(sum(statement.lines.map(({ amount }) => amount))).toFixed(2), total)
    }
    const backup = scratchLedger(t)
    t.is((await runCli(['usage', 'copy', location, '--ledger', backup])).status, 0)
    for (const books of [location, backup]) {
      const run = async (...args) => (await runCli([...args, '--ledger', books, '--json'])).json
      t.is((await run('credits', 'list', 'acme')).balance, balance)
      t.is((await run('statement', 'acme', '--month', '2026-01')).total, total)
      t.is((await run('statement', 'acme', '--month', '2026-02')).total, Big(february).toFixed(2))
      const months = await run('usage', '--by', 'month', '--tz', 'Europe/Berlin')
      t.deepEqual(
        months.data.map(({ cost }) => cost.total),
        [january, february],
      )
      const users = await run('usage', '--by', 'label:user')
      t.deepEqual(
        [users.data.map(({ calls }) => calls), users.totals.cost.total],
        [[4, 15, 15], sum([january, february])],
      )
    }
  },
)

test.serial(
  '200 calls at once on two gateways, straight after a first credit, never take the balance below zero',
  async (t) => {
    const { ledger, admin, engine, send } = await startFleet(t, {})
    engine.script = obedient
    const key = (await send(0, admin, '/admin/keys', { tenant: 'acme' })).json.key
    const call = (node) =>
      patiently(() => send(node, key, PATHS.chat, hello('chat', { max_tokens: 200, stream: node % 4 < 2 })))
    t.is(served([await call(0), await call(1)]), 2)
    await send(0, admin, '/admin/tenants/acme/credits', { amount: '10' })
    const replies = await Promise.all(times(200, call))
    const balance = await ledger.prepaidBalance('acme')
    t.log(`${served(replies)} calls were served, and $${balance} is left`)
    t.is(
      balance,
      Big(10)
        .minus(Big('0.20652').times(served(replies)))
        .toFixed(),
    )
    t.true(Big(balance).gte(0) && Big(balance).lt('0.5'))
    t.deepEqual([...new Set(replies.map(({ status }) => status))].sort(), [200, 402])
  },
)
