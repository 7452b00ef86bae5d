import { setTimeout as sleep } from 'node:timers/promises'
import test from 'ava'
import fc from 'fast-check'
import { MemoryHistory } from '../../src/gateway/history/memory-store.ts'
import { cases } from '../support/cases.ts'
import { handbook } from '../support/requests.ts'
import { PATHS, shareGateway } from './support.ts'

const echo = ({ body }) => ({ content: `Re: ${body.messages.at(-1).content}` })

const shared = shareGateway({ engine: { script: echo } })
const respond = (fields, init?) => shared.json(PATHS.responses, { model: 'model', ...fields }, init)
const lastSent = () => shared.engine.requests.at(-1).body.messages.map((message) => message.content)

test.serial('a long chain reaches the engine whole and in order, with only its latest instructions', async (t) => {
  const ids = []
  const said = []
  for (let turn = 0; turn < 70; turn++) {
    const input = `line\n${turn}`
    const reply = await respond({ input, instructions: `Rule ${turn}`, previous_response_id: ids.at(-1) })
    t.is(reply.previous_response_id, ids.at(-1) ?? null)
    t.deepEqual(lastSent(), [`Rule ${turn}`, ...said, input])
    ids.push(reply.id)
    said.push(input, `Re: ${input}`)
  }
  await respond({ input: 'A branch', previous_response_id: ids[0] })
  t.deepEqual(lastSent(), [...said.slice(0, 2), 'A branch'])
})

test.serial('stored history is metered and counted as if it had been sent, with every digit', async (t) => {
  const { json, engine, receipts } = shared
  const input = [{ role: 'user', content: handbook(4000) }]
  const first = await respond({ input })
  const next = { role: 'user', content: 'And then?' }
  const count = async (fields) => (await json('/v1/responses/input_tokens', { model: 'model', ...fields })).input_tokens
  const whole = await count({ input: [...input, ...first.output, next] })
  t.is(await count({ input: [next], previous_response_id: first.id }), whole)
  t.is(await count({ input: [...input, { type: 'item_reference', id: first.output[0].id }, next] }), whole)

  const schema = '{"properties":{"b":{"const":7960607143101464577},"1":{}}}'
  const tools = `[{"type":"function","name":"f","parameters":${schema}}]`
  await json(PATHS.responses, `{"model":"model","previous_response_id":"${first.id}","input":"More","tools":${tools}}`)
  t.true(engine.requests.at(-1).text.includes(schema))
  await respond({ input: [next], previous_response_id: first.id })
  t.true((await receipts()).at(-1).tokens.cacheRead > 3000)
})

test.serial("an id that is unknown, another tenant's, unstored or deleted is refused", async (t) => {
  const { json, send, keyFor, engine } = shared
  const [kept, unstored] = [await respond({ input: 'One' }), await respond({ input: 'Two', store: false })]
  const child = await respond({ input: 'Three', previous_response_id: kept.id })
  const served = engine.requests.length
  const stranger = { key: await keyFor('stranger') }
  const refuses = async ({ id, output }, init?) => {
    t.like(await respond({ input: 'Go on', previous_response_id: id }, init), {
      error: { code: 'previous_response_not_found' },
    })
    t.like(await respond({ input: [{ id: output[0].id }] }, init), { error: { param: 'input[0].id' } })
    for (const method of ['GET', 'DELETE'])
      t.is((await send(`/v1/responses/${id}`, undefined, { ...init, method })).status, 404)
  }
  await refuses({ id: 'resp_unknown', output: [{ id: 'msg_unknown' }] })
  await refuses(unstored)
  await refuses(kept, stranger)
  t.deepEqual(await json(`/v1/responses/${kept.id}`), kept)
  t.like(await json(`/v1/responses/${kept.id}`, undefined, { method: 'DELETE' }), { deleted: true })
  await refuses(kept)
  t.like(await respond({ input: 'Go on', previous_response_id: child.id }), {
    error: { code: 'previous_response_not_found' },
  })
  t.is(engine.requests.length, served)
})

test.serial(
  'an error names the item as the caller numbered it, and references cannot grow past the limit',
  async (t) => {
    const { id, output } = await respond({ input: 'word '.repeat(20_000) })
    const { error } = await respond({ previous_response_id: id, input: [{ role: 'wizard', content: 'Hello' }] })
    t.is(error.param, 'input[0].role')
    t.regex(error.message, /^input\[0\]\.role/)
    t.like(await respond({ input: Array(50_000).fill({ id: output[0].id }) }), { error: { code: 'body_too_large' } })
  },
)

test('history expires unless it is used', async (t) => {
  const store = new MemoryHistory({ ttlSeconds: 1, maxBytes: 1e6 })
  t.teardown(() => store.close())
  await store.put('a', [['idle', 'x']])
  await store.put('a', [['used', 'y']])
  for (const until = Date.now() + 1200; Date.now() < until; await sleep(20)) await store.get('a', ['used'])
  t.deepEqual(await store.get('a', ['idle', 'used']), [undefined, 'y'])
})

test('the store keeps to its bound, and no tenant pushes out one that holds little', async (t) => {
  const maxBytes = 20_000
  const writes = fc.array(fc.tuple(fc.constantFrom('a', 'b'), fc.nat(30), fc.nat(12_000)), {
    maxLength: 60,
    size: 'max',
  })
  const holds = fc.asyncProperty(writes, async (all) => {
    const store = new MemoryHistory({ ttlSeconds: 60, maxBytes })
    await store.put('quiet', [['note', 'kept']])
    for (const [tenant, id, length] of all) await store.put(tenant, [[String(id), tenant.repeat(length)]])
    const ids = Array.from({ length: 31 }, (_, id) => String(id))
    const [a, b] = [(await store.get('a', ids)).join(''), (await store.get('b', ids)).join('')]
    const [note] = await store.get('quiet', ['note'])
    await store.close()
    return note === 'kept' && 2 * (a.length + b.length) <= maxBytes && !a.includes('b') && !b.includes('a')
  })
  await t.notThrowsAsync(fc.assert(holds, { seed: 1, numRuns: cases(100) }))
})
