import test from 'ava'
import Big from 'big.js'
import { startEngine } from '../support/engine.ts'
import { ask, ENDPOINTS, handbook, moveTo } from '../support/requests.ts'
import { openAccount, startGatewayProcess } from './support/fleet.ts'
import { startPostgres } from './support/postgres.ts'
import { waitUntil } from './support/process.ts'
import { startValkey } from './support/valkey.ts'

const CALLS = 20_000
const AT_ONCE = 32
const RATES = { input: '3.83', cachedInput: '0.958', output: '19.12' }
const LAST_EVENT = { chat: 'data: [DONE]', responses: 'event: response.completed', messages: 'event: message_stop' }

function numberedCall(number) {
  const { endpoint, body } = moveTo(
    ENDPOINTS[number % 3],
    ask(handbook(200, `topic ${number % 50}`), `Call ${number}.`),
  )
  return { endpoint, body: { ...body, stream: number % 2 === 0 } }
}

/** The engine reports the call's number as its output, which ties each receipt to a call whatever its id. */
function answer({ text }) {
  return { content: 'Yes.', usage: { prompt_tokens: 251, completion_tokens: Number(/Call (\d+)\./.exec(text)[1]) } }
}

/** What the client works out from the last usage that it was sent. */
function costSeen(text) {
  const last = (...names) => Number([...text.matchAll(new RegExp(`"(?:${names.join('|')})":(\\d+)`, 'g'))].at(-1)[1])
  const cached = last('cached_tokens', 'cache_read_input_tokens')
  const fresh = last('prompt_tokens', 'input_tokens') - (text.includes('cache_read_input_tokens') ? 0 : cached)
  const output = last('completion_tokens', 'output_tokens')
  return Big(RATES.input)
    .times(fresh)
    .plus(Big(RATES.cachedInput).times(cached))
    .plus(Big(RATES.output).times(output))
    .div(1e6)
}

const sum = (amounts) => amounts.reduce((total, amount) => total.plus(amount), Big(0)).toFixed()

test('20,000 calls through kills of a gateway, Valkey and PostgreSQL are each billed once', async (t) => {
  const [valkey, postgres, engine] = await Promise.all([
    startValkey(),
    startPostgres(),
    startEngine({ script: answer }),
  ])
  t.teardown(() => Promise.all([valkey.service.stop(), postgres.stop(), engine.close()]))
  const ledger = await postgres.createDatabase()
  const account = await openAccount(t, ledger)
  const models = { model: { price: RATES, cache: { blockTokens: 64 } } }
  const settings = { models, upstream: { urls: [engine.url] }, store: valkey.url, ledger }
  const gateways = await Promise.all([startGatewayProcess(settings), startGatewayProcess(settings)])
  t.teardown(() => Promise.all(gateways.map(({ service }) => service.stop())))
  const [first, second] = gateways

  const finished = new Map()
  const [cut, failed] = [new Set(), []]
  let numbers = 0
  /** As behind a load balancer: a call that a gateway did not finish is made anew on the other. */
  async function call(turn) {
    for (let attempt = 0; attempt < gateways.length; attempt++) {
      const number = ++numbers
      const request = numberedCall(number)
      try {
        const { status, id, text } = await account.post(gateways[(turn + attempt) % gateways.length], request)
        if (status === 503 && text.includes('"starting"')) continue
        const whole = status === 200 && (!request.body.stream || text.includes(LAST_EVENT[request.endpoint]))
        return whole ? finished.set(number, { id, text }) : failed.push(`${status} ${text}`)
      } catch (error) {
        if (error.code !== 'ECONNREFUSED') cut.add(number)
      }
    }
  }

  let spooled = 0
  const events = [
    () => first.service.kill(),
    () => first.service.start(),
    () => valkey.service.kill(),
    () => valkey.service.start(),
    () => postgres.kill(),
    async () => {
      spooled = await account.metric(second, 'spooled_receipts')
      await second.service.kill()
    },
    () => postgres.start(),
    () => second.service.start(),
  ]
  for (const event of events) {
    const share = CALLS / events.length
    let [turn, happening] = [0, undefined]
    const caller = async () => {
      while (turn < share) {
        if (turn === share / 5) happening = event()
        await call(Math.floor(turn++ / 6))
      }
    }
    await Promise.all(Array.from({ length: AT_ONCE }, caller))
    await happening
    engine.requests.length = 0
  }
  for (const gateway of gateways) {
    await waitUntil('the spool to empty', async () => (await account.metric(gateway, 'spooled_receipts')) === 0)
  }

  const receipts = await account.receipts()
  const byNumber = new Map(receipts.map((receipt) => [receipt.tokens.output, receipt]))
  const unseen = receipts.filter(({ tokens }) => !finished.has(tokens.output))
  const degraded = receipts.filter((receipt) => receipt.degraded).length
  const totals = await account.ledger.totals()
  t.log({
    finished: finished.size,
    cut: cut.size,
    receipts: receipts.length,
    degraded,
    spooled,
    total: totals.cost.total,
  })

  t.deepEqual(failed.slice(0, 3), [])
  t.is(finished.size, CALLS)
  t.true(cut.size > 0 && degraded > 0 && spooled > 0, 'each fault struck while calls were running')
  t.is(byNumber.size, receipts.length, 'no call has two receipts')
  t.deepEqual([...finished].filter(([number, { id }]) => byNumber.get(number)?.id !== id).slice(0, 3), [])
  t.true(
    unseen.every(({ tokens }) => cut.has(tokens.output)),
    'any other receipt is of a reply that a kill cut off',
  )
  const seen = [...finished.values()].map(({ text }) => costSeen(text))
  t.is(totals.calls, receipts.length)
  t.is(totals.cost.total, sum([...seen, ...unseen.map(({ cost }) => cost.total)]))
  t.true(totals.tokens.cacheRead > totals.tokens.input / 2)
})
