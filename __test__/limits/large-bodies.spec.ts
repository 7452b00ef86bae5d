import { connect } from 'node:net'
import { text as textOf } from 'node:stream/consumers'
import { setImmediate as nextTurn } from 'node:timers/promises'
import test from 'ava'
import fc from 'fast-check'
import { createMeter } from '../../index.ts'
import { parseInSlices } from '../../src/json/sliced-json.ts'
import { runSync, SLICE_LENGTH } from '../../src/native/time-slices.ts'
import { PATHS } from '../gateway/support.ts'
import { cases } from '../support/cases.ts'
import { openLimited, times } from './support.ts'

const image = (data) => ({ type: 'image_url', image_url: { url: `data:image/png;base64,${data}` } })

function outcome(parse) {
  try {
    return JSON.stringify(parse())
  } catch (error) {
    return error.name
  }
}

test('JSON that is parsed in slices is taken and refused as by JSON.parse', (t) => {
  const stringUnit = fc.constantFrom(
    ...'"\\[]{},: a1é缓😀\ufeff\u0001\n',
    '__proto__',
    '\ud83d',
    'u0041',
    '\\"'.repeat(20),
  )
  const damage = fc.option(fc.tuple(fc.nat(), fc.nat(2), fc.constantFrom('', ...'"\\[]{},: 1')))
  const spacing = fc.constantFrom('', ' ', '\r\n')
  const property = fc.property(
    fc.jsonValue({ stringUnit }),
    spacing,
    damage,
    fc.integer({ min: 1, max: 90 }),
    (value, space, edit, size) => {
      const characters = [...JSON.stringify(value, null, space)]
      if (edit) characters.splice(edit[0] % characters.length, edit[1], edit[2])
      const json = characters.join('')
      if (json.startsWith('\ufeff')) return
      t.is(
        outcome(() => runSync(parseInSlices(Buffer.from(json), size))),
        outcome(() => JSON.parse(json)),
        json,
      )
    },
  )
  fc.assert(property, { seed: 3, numRuns: cases(4000) })
  for (const json of [
    '[1,]',
    '[,1]',
    '[1,,2]',
    '{"a":1,}',
    '{"a":1]',
    '[1] 2',
    '"a',
    '{"a" 1}',
    '{"a":1,"a":[ ]}',
    '',
  ]) {
    for (const size of [1, 3, 99])
      t.is(
        outcome(() => runSync(parseInSlices(Buffer.from(json), size))),
        outcome(() => JSON.parse(json)),
        json,
      )
  }
})

test('a large body gives the keys, the counts and the engine’s request that it does in small turns', async (t) => {
  const meter = await createMeter({ models: { '*': { cache: { blockTokens: 1 } } } })
  t.teardown(() => meter.close())
  // A pair of surrogates stands across the end of the first slice.
  const text = (n) => `${`${n} "a" `.repeat(SLICE_LENGTH).slice(0, SLICE_LENGTH - 1)}😀 缓存\n${'more '.repeat(9000)}`
  const messages = [
    { role: 'system', content: text(0) },
    { role: 'user', content: [{ type: 'text', text: text(1) }, image('QUJD'.repeat(SLICE_LENGTH / 2))] },
    { role: 'assistant', content: text(2) },
    { role: 'user', content: text(3) },
  ]
  const schema = '{"maximum":18446744073709551615}'
  const tools = `"tools":[{"type":"function","function":{"name":"f","parameters":${schema}}}]`
  const upTo = (count) => `{"model":"m",${tools},"messages":${JSON.stringify(messages.slice(0, count))}}`
  let last
  for (const count of [1, 2, 3, 4]) last = await meter.record({ endpoint: 'chat', tenant: 'a', body: upTo(count) })
  await meter.configure({ models: { '*': { cache: { blockTokens: 1 } } } })

  for (const mark of ['', '\ufeff']) {
    const call = await meter.begin({ endpoint: 'chat', tenant: 'a', body: Buffer.from(mark + upTo(4)) })
    t.like(call, { promptTokens: last.promptTokens, matchedTokens: last.promptTokens })
    const sent = Buffer.from(call.engineBody({ cacheSalt: true })).toString()
    t.true(sent.includes(schema))
    t.true(JSON.stringify(JSON.parse(sent).messages) === JSON.stringify(messages))
  }
  const broken = Buffer.from(upTo(4).replace('😀', '\n'))
  await t.throwsAsync(meter.begin({ endpoint: 'chat', tenant: 'a', body: broken }), { code: 'invalid_json' })
})

test('under a template, a large request has the tokens of its whole rendering', async (t) => {
  const chatTemplate = '{% for m in messages %}<|endoftext|>{{ m.content }}{% endfor %}'
  const meter = await createMeter({ models: { m: { chatTemplate } } })
  t.teardown(() => meter.close())
  const content = '缓存 "hits" 😀\n'.repeat(SLICE_LENGTH / 3)
  const promptTokens = async (content) => {
    const body = Buffer.from(JSON.stringify({ model: 'm', messages: [{ role: 'user', content }] }))
    return (await meter.record({ endpoint: 'chat', tenant: 'a', body })).promptTokens
  }
  t.is(
    (await promptTokens(content)) - (await promptTokens('Hi')),
    (await meter.tokenize({ model: 'm', text: content })).length - 1,
  )
})

test('a large input is stored whole for the next response', async (t) => {
  const { json, engine } = await openLimited(t)
  const content = '缓存😀 '.repeat(SLICE_LENGTH / 4)
  for (const input of [content, [{ role: 'user', content }]]) {
    const { id } = await json(PATHS.responses, JSON.stringify({ model: 'model', input }, null, 1))
    await json(PATHS.responses, { model: 'model', previous_response_id: id, input: 'More?' })
    t.true(engine.requests.at(-1).body.messages[0].content === content)
  }
})

test('the rest of a refused body is read, and its connection then serves the next request', async (t) => {
  const { url } = await openLimited(t)
  const socket = connect(Number(new URL(url).port), '127.0.0.1')
  socket.write(`POST ${PATHS.chat} HTTP/1.1\r\nhost: x\r\ncontent-length: 20000000\r\n\r\n`)
  socket.write(Buffer.alloc(20_000_000, ' '))
  socket.write('GET /health HTTP/1.1\r\nhost: x\r\nconnection: close\r\n\r\n')
  t.deepEqual((await textOf(socket)).match(/HTTP\/1.1 \d+/g), ['HTTP/1.1 401', 'HTTP/1.1 200'])
})

test("another tenant's call is answered while a large body is being read", async (t) => {
  const { limitedKey, call, send } = await openLimited(t)
  const [quiet, loud] = [await limitedKey(null, 'quiet'), await limitedKey(null, 'loud')]
  const spaces = send('/v1/tokenize', { model: 'model', text: ' '.repeat(9_000_000) }, { key: loud })
  t.is((await spaces).status, 413)
  // It is refused only at its end, so all of its time goes into parsing.
  const body = `{"model":"model","x":${JSON.stringify(times(20_000, () => 'word '.repeat(280)))},}`
  const order = []
  const large = send(PATHS.chat, body, { key: loud }).then(({ status }) => order.push(status))
  await Promise.all([large, call(quiet).then(({ status }) => order.push(status))])
  t.deepEqual(order, [200, 400])

  // Above, the upload alone gives the other call its turn. Here the bytes have arrived, so only a pause in parsing can.
  const meter = await createMeter()
  const ended = []
  const parsing = meter
    .begin({ endpoint: 'chat', tenant: 'loud', body: Buffer.from(body) })
    .catch(({ code }) => ended.push(code))
  await nextTurn()
  await meter.begin({ endpoint: 'responses', tenant: 'quiet', body: { model: 'm', input: 'Hi' } })
  ended.push('answered')
  await parsing
  t.deepEqual(ended, ['answered', 'invalid_json'])
})

test('the gateway takes 4,096 images in a request and no more, however many it has seen before', async (t) => {
  const { call, key } = await openLimited(t)
  const turn = (count) => [
    { role: 'user', content: times(count, () => image('QUJD')) },
    { role: 'assistant', content: 'Yes.' },
  ]
  const history = [...turn(4000), ...turn(96), { role: 'user', content: 'More?' }]
  t.is((await call(key, { messages: history })).status, 200)
  const refused = await call(key, { messages: [...history, ...turn(1)] })
  t.is(refused.status, 400)
  t.regex(refused.text, /limit of 4,096 images/)
})
