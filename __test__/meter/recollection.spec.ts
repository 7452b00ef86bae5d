import test from 'ava'
import fc from 'fast-check'
import { BoundedMap } from '../../src/misses/bounded-map.ts'
import { Recollection } from '../../src/prompt/recollection.ts'
import { readRequest } from '../../src/protocols/read.ts'
import { ENDPOINTS, moveTo } from '../support/requests.ts'

/** Reads requests as a meter does, each with what the earlier ones left. */
function reader(maxBytes = 1 << 24) {
  const lists: any = new BoundedMap(maxBytes)
  const read = (endpoint, body, tenant = 'acme'): any =>
    readRequest(endpoint, body, new Recollection(lists, tenant, endpoint))
  return { lists, read }
}

/** The conversation or the refusal, in a form that shows later changes to any object that it holds. */
function outcome(read) {
  try {
    const { body, ...conversation } = read()
    return JSON.stringify({ ...conversation, lossy: body.lossy })
  } catch (error) {
    return `${error.code}: ${error.message}`
  }
}

const turns = (count, text = 'Turn') =>
  Array.from({ length: count }, (_, n) => ({ role: n % 2 ? 'assistant' : 'user', content: `${text} ${n}` }))
const tool = (name, properties) => ({
  type: 'function',
  function: { name, description: 'Does it.', parameters: { type: 'object', properties } },
})
const call = (args) => ({ id: 'c', type: 'function', function: { name: 'f', arguments: args } })

const text = fc.constantFrom('yes', 'yet', 'yas', 'a longer answer', '缓存 😀')
const message = fc.oneof(
  { weight: 12, arbitrary: fc.record({ role: fc.constantFrom('user', 'assistant', 'system'), content: text }) },
  {
    weight: 4,
    arbitrary: fc.record({ role: fc.constant('tool'), tool_call_id: fc.constantFrom('c', 'd'), content: text }),
  },
  {
    weight: 4,
    arbitrary: fc
      .constantFrom('{"a":1,"b":[2]}', '{"b":[2],"a":1}', '{"a":0.30000000000000004}', '{"b":1,"7":2}')
      .map((args) => ({ role: 'assistant', reasoning_content: 'Hm.', tool_calls: [call(args)] })),
  },
  fc.constant({ role: 'assistant', content: '' }),
  fc.constant({ role: 'user', content: [{ type: 'image_url', image_url: { url: 'https://example.com/a.png' } }] }),
)
const tools = fc.subarray([tool('a', { x: {} }), tool('a', { y: {} }), tool('b', { x: { enum: [1, null] } })])
const change = fc.oneof(
  { weight: 6, arbitrary: fc.array(message, { maxLength: 3 }).map((added) => (chat) => chat.messages.push(...added)) },
  fc.tuple(fc.nat(), message).map(
    ([at, other]) =>
      (chat) =>
        chat.messages.splice(at % chat.messages.length, 1, other),
  ),
  fc.nat(3).map((dropped) => (chat) => chat.messages.splice(Math.max(1, chat.messages.length - dropped))),
  tools.map((offered) => (chat) => Object.assign(chat, { tools: offered })),
)
/** What a client may do to one item of a request: mark it, spoil it, or nothing. */
const touch = fc.tuple(
  fc.nat(5),
  fc.constantFrom({}, {}, {}, {}, { cache_control: { type: 'ephemeral' } }, { role: 7 }, { content: [new Date(0)] }),
)

test('a request is read as it would be with nothing remembered', (t) => {
  let reused = 0
  const steps = fc.array(fc.tuple(change, touch, fc.boolean()), { minLength: 12, maxLength: 24 })
  const property = fc.property(
    fc.constantFrom(...ENDPOINTS),
    fc.constantFrom(1 << 14, 1 << 24),
    steps,
    (endpoint, maxBytes, steps) => {
      const { lists, read } = reader(maxBytes)
      const chat = { model: 'any', messages: turns(3) }
      const seen = new Set()
      for (const [next, [fromEnd, added], asText] of steps) {
        next(chat)
        const body: any = structuredClone(moveTo(endpoint, chat).body)
        Object.assign((body.messages ?? body.input).at(-1 - fromEnd) ?? {}, added)
        const sent = asText ? JSON.stringify(body) : body
        const recalling = () => {
          const conversation = read(endpoint, sent)
          reused += conversation.messages.filter((part) => seen.has(part)).length
          for (const part of conversation.messages) seen.add(part)
          return conversation
        }
        t.is(
          outcome(recalling),
          outcome(() => readRequest(endpoint, sent)),
        )
        t.true(lists.bytes <= maxBytes)
      }
    },
  )
  fc.assert(property, { seed: 7, numRuns: 400 })
  t.true(reused > 10_000)
})

test('a follow-up, a retry and another question reuse the parts of the same tenant alone', (t) => {
  const { read } = reader()
  const body = (messages) => JSON.stringify({ model: 'any', tools: [tool('a', { x: {} })], messages })
  const first = read('chat', body(turns(9)))
  const shared = (messages, tenant?) => {
    const later = read('chat', body(messages), tenant)
    return [later.tools[0] === first.tools[0], later.messages.filter((part) => first.messages.includes(part)).length]
  }
  t.deepEqual(shared(turns(9), 'other'), [false, 0])
  t.deepEqual(shared(turns(9)), [true, 9])
  t.deepEqual(shared([...turns(8), { role: 'user', content: 'Or else?' }]), [true, 8])
  t.deepEqual(shared([...turns(8), ...turns(30, 'More')]), [true, 8])
})

test('a caller who changes its objects changes nothing that is remembered', (t) => {
  const { read } = reader()
  const make = () => ({
    model: 'any',
    tools: [tool('a', { x: { enum: [1] } })],
    messages: [...turns(4), { role: 'user', content: 'Hi', cache_control: { type: 'ephemeral' } }, ...turns(3)],
  })
  const body: any = make()
  read('chat', body)
  body.tools[0].function.parameters.properties.x.enum.push(2)
  body.messages[1].content = 'Turn X'
  body.messages[4].cache_control.ttl = '1h'
  for (const sent of [make(), body, make()]) {
    t.is(
      outcome(() => read('chat', sent)),
      outcome(() => readRequest('chat', sent)),
    )
  }
})

test('an object that is more than its keys is read each time', (t) => {
  const { read } = reader()
  let said = 'one'
  class Message {
    role = 'user'
    get content() {
      return said
    }
  }
  const body = {
    model: 'any',
    tools: [tool('a', { x: { toJSON: () => said } })],
    messages: [new Message(), ...turns(5)],
  }
  read('chat', body)
  said = 'two'
  const { tools, messages } = read('chat', body)
  t.deepEqual([JSON.parse(tools[0].schema).properties.x, messages[0].text], ['two', 'two'])
})

test('numbers that parse alike keep their own digits', (t) => {
  const { read } = reader()
  for (const digits of ['7960607143101464576', '7960607143101464577']) {
    const used = { role: 'assistant', content: [{ type: 'tool_use', id: 'c', name: 'f', input: { n: 0 } }] }
    const body = JSON.stringify({ model: 'any', messages: [...turns(1), used, ...turns(5)] }).replace(
      ':0',
      `:${digits}`,
    )
    t.is(read('messages', body).messages[1].arguments, `{"n":${digits}}`)
  }
})

test('what is remembered still counts toward the limits', (t) => {
  const { read } = reader(1 << 28)
  const long = turns(6, 'x'.repeat(5_000_000))
  read('chat', { model: 'any', messages: long })
  t.throws(() => read('chat', { model: 'any', messages: [...long, long[0]] }), { code: 'body_too_large' })

  const many = turns(100_000)
  read('chat', { model: 'any', messages: many })
  t.throws(() => read('chat', { model: 'any', messages: many, tools: [tool('a', {})] }), { code: 'limit_exceeded' })
})

test('a bounded map drops the oldest entries that were not used, and stays within its bytes', (t) => {
  const map = new BoundedMap<number, number>(1600)
  for (let key = 0; key < 100; key++) {
    map.set(key, key, 100)
    t.deepEqual([map.get(0), map.bytes <= 1600], [0, true])
  }
  t.deepEqual([map.get(1), map.get(99)], [undefined, 99])
  map.set(99, 99, 801)
  t.is(map.get(99), undefined)
  map.set(100, 100, 800)
  t.deepEqual([map.get(100), map.bytes <= 1600], [100, true])
  map.deleteWhere(() => true)
  t.is(map.bytes, 0)
})
