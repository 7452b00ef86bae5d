import test from 'ava'
import { createGateway } from '../../src/gateway/index.ts'
import { eventually } from '../gateway/support.ts'
import { openFleet } from '../scheduler/support.ts'
import { ask, handbook } from '../support/requests.ts'
import { startLlama } from './support/llama.ts'
import { startValkey } from './support/valkey.ts'

const TURNS = 4
/** An odd number, or round robin would keep each conversation on one replica by luck. */
const TOPICS = ['travel', 'leave', 'parking']

test('two llama-server replicas reuse more when routed by prefix than in turn', async (t) => {
  const replicas = await Promise.all([0, 1].map(() => startLlama({ slots: TOPICS.length, contextTokens: 1024 })))
  t.teardown(() => Promise.all(replicas.map(({ service }) => service.stop())))
  const [{ model, tokenizer }] = replicas

  /** The share of all prompt tokens that the engines say they reused. Gateways take the calls in turn. */
  async function reuse(run, urlsOfGateways) {
    const receipts = []
    const open = (urls) =>
      createGateway({
        models: { [model]: { tokenizer, upstream: { urls } } },
        ledger: ':memory:',
        authenticate: () => ({ tenant: 'acme' }),
        onReceipt: (receipt) => receipts.push(receipt),
      })
    const gateways = await Promise.all(urlsOfGateways.map(open))
    t.teardown(() => Promise.all(gateways.map((gateway) => gateway.close())))
    // Each run's prompts open differently, so that the second finds nothing of the first.
    const chats = TOPICS.map((topic) => ask(`${run}: be brief.`, `${topic}\n${handbook(36, topic)}`, model))
    for (let turn = 0; turn < TURNS; turn++) {
      for (const chat of chats) {
        const body = JSON.stringify({ ...chat, max_tokens: 2, temperature: 0 })
        const request = new Request('http://gateway.invalid/v1/chat/completions', { method: 'POST', body })
        const reply = await (await gateways[receipts.length % gateways.length].fetch(request)).json()
        chat.messages.push(reply.choices[0].message, { role: 'user', content: handbook(36, `step ${turn}`) })
      }
    }
    t.true(receipts.every(({ reported }) => reported.cacheRead !== null))
    const total = (count) => receipts.reduce((sum, { reported }) => sum + reported[count], 0)
    return total('cacheRead') / total('input')
  }

  const urls = replicas.map(({ url }) => url)
  const routed = await reuse('First', [urls])
  const roundRobin = await reuse(
    'Second',
    urls.map((url) => [url]),
  )
  t.log({ routed, roundRobin })
  t.true(routed > roundRobin * 1.25)
})

test("gateways on one store count each other's calls as load, until they end, and Redis learns no name", async (t) => {
  const valkey = await startValkey()
  t.teardown(() => valkey.service.stop())
  process.env.CACHEMETER_SECRET = 'shared by every node'
  const one = await openFleet(t, 2, { store: valkey.url })
  const other = await openFleet(t, 0, { store: valkey.url, upstream: { urls: one.engines.map(({ url }) => url) } })
  const isLoaded = async () => /^cachemeter_replica_unanswered_tokens\S+ [^0]/m.test(await other.metrics())
  const [stream] = await valkey.call('KEYS', 'cm:{fleet}load*')
  await eventually(async () => (await valkey.call('XLEN', stream)) >= 6)

  const answer = one.engines[0].script
  const leaving = new AbortController()
  one.engines[0].script = (request) => (request.text.includes('travel') ? undefined : answer(request))
  const key = await one.keyFor('acme')
  one.status(ask(handbook(3000, 'travel'), 'Why?'), { key, signal: leaving.signal }).catch(() => {})
  await eventually(isLoaded)
  for (const topic of ['a', 'b', 'c']) await other.status(ask(topic, 'Why?'))
  t.is(one.asked()[1], 3)
  leaving.abort()
  await eventually(async () => !(await isLoaded()))
  t.notRegex(JSON.stringify(await valkey.call('XRANGE', stream, '-', '+')), /acme|127\.0\.0\.1/)
})
