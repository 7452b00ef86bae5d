import test from 'ava'
import fc from 'fast-check'
import { Leaf, RadixTree } from '../../src/cache/conversations/radix-tree.ts'
import { cases } from '../support/cases.ts'
import { chat, meterWith, PRICE, refusal } from '../support/meters.ts'
import { ENDPOINTS, handbook, moveTo } from '../support/requests.ts'
import { openTwins } from './twins.ts'

const turns = (count, text = handbook(100)) =>
  Array.from({ length: count }, (_, n) => ({ role: n % 2 ? 'assistant' : 'user', content: `${n} ${text}` }))
const tool = (properties) => ({
  type: 'function',
  function: { name: 'find', description: handbook(900), parameters: { type: 'object', properties } },
})
const bytes = (body) => Buffer.from(JSON.stringify(body))

/** How many characters `JSON.parse` is given during `job`. */
async function parsedBy(job) {
  const { parse } = JSON
  let length = 0
  JSON.parse = (text) => {
    length += text.length
    return parse(text)
  }
  await job().finally(() => Object.assign(JSON, { parse }))
  return length
}

test.serial("an agent's follow-up parses what is new, and another tenant's parses everything", async (t) => {
  const meter = await meterWith()
  const image = {
    role: 'user',
    content: [{ type: 'image_url', image_url: { url: `data:image/png;base64,${'A'.repeat(9000)}` } }],
  }
  for (const endpoint of ENDPOINTS) {
    const turn = (count) => {
      const { tools, ...rest }: any = moveTo(endpoint, {
        model: 'm',
        tools: [tool({ x: {} })],
        messages: [image, ...turns(count)],
      }).body
      Object.assign((rest.messages ?? rest.input).at(-1), { cache_control: { type: 'ephemeral' } })
      return bytes({ metadata: { count }, ...rest, tools })
    }
    const send = (body, tenant) => parsedBy(() => meter.begin({ endpoint, body, tenant }))
    await send(turn(99), 'acme')
    for (const count of [101, 103, 103]) t.true((await send(turn(count), 'acme')) < 3000, `${endpoint} ${count}`)
    t.is(await send(turn(103), 'other'), turn(103).length)
    await meter.clear({ tenant: 'acme' })
    t.is(await send(turn(103), 'acme'), turn(103).length)
  }
})

test.serial(
  'a request that goes far back in a conversation parses little, and gives what a whole read does',
  async (t) => {
    const fork = (count) =>
      bytes({ model: 'm', messages: [...turns(count), { role: 'user', content: 'Another way?' }] })
    const meter = await meterWith()
    const { send } = await openTwins({})
    for (let count = 391; count <= 401; count += 2) {
      await meter.begin(chat(bytes({ model: 'm', messages: turns(count) })))
      await send(chat(bytes({ model: 'm', messages: turns(count) })))
    }
    for (const count of [384, 300, 122]) {
      t.true((await parsedBy(() => meter.begin(chat(fork(count))))) < fork(count).length / 10, `${count}`)
      const [cached, whole] = await send(chat(fork(count)))
      t.deepEqual(cached, whole)
    }
  },
)

test('a conversation that goes back to its opening, and then changes its tools, keeps its text', async (t) => {
  const { send } = await openTwins({ models: { m: { cache: { preset: 'explicit', minTokens: 0 } } } })
  const turn = (count, description) => {
    const tools = [{ type: 'function', function: { name: 'find', description } }]
    return chat(bytes({ model: 'm', tools, messages: [{ role: 'system', content: handbook(900) }, ...turns(count)] }))
  }
  for (const request of [turn(3, 'a'), turn(5, 'a'), turn(7, 'a'), turn(1, 'a'), turn(1, 'b')]) {
    const [cached, whole] = await send(request)
    t.deepEqual(cached, whole)
  }
})

test.serial('conversations under one system prompt are each found, and hold that prompt once', async (t) => {
  const meter: any = await meterWith()
  const system = { role: 'system', content: handbook(20_000) }
  const turn = (n, count) => bytes({ model: 'm', messages: [system, ...turns(count, `${handbook(50)} ${n}`)] })
  for (let n = 0; n < 200; n++) await meter.begin(chat(turn(n, 7)))
  for (let n = 0; n < 200; n++) t.true((await parsedBy(() => meter.begin(chat(turn(n, 9))))) < 700)
  t.true(meter.services.conversations.bytes < (200 * system.content.length) / 2)
  await meter.clear()
  t.is(meter.services.conversations.bytes, 0)
})

test('a caller who changes its objects changes nothing that is kept', async (t) => {
  const { send } = await openTwins({ models: { '*': { cache: { preset: 'explicit', minTokens: 0 } } } })
  const make = (): any => ({
    model: 'any',
    tools: [tool({ x: { enum: [1] } })],
    messages: [...turns(4), { role: 'user', content: 'Hi', cache_control: { type: 'ephemeral' } }, ...turns(3)],
  })
  const body = make()
  await send(chat(body))
  body.tools[0].function.parameters.properties.x.enum.push(2)
  body.messages[1].content = 'Another'
  body.messages[4].cache_control.ttl = '1h'
  for (const sent of [make(), body, make()]) t.deepEqual(...((await send(chat(sent))) as [any, any]))
})

test('an object that is more than its keys is read each time', async (t) => {
  const meter = await meterWith()
  let said = 'one'
  class Message {
    role = 'user'
    get content() {
      return said
    }
  }
  const tools = [tool({ x: { toJSON: () => said } })]
  for (const messages of [[new Message(), ...turns(5)], turns(5)]) {
    said = 'one'
    await meter.begin(chat({ model: 'any', tools, messages }))
    said = 'two'
    const sent = JSON.stringify((await meter.begin(chat({ model: 'any', tools, messages }))).engineRequest())
    t.regex(sent, /"two"/)
    t.notRegex(sent, /one"/)
  }
})

test('numbers that parse alike keep their own digits', async (t) => {
  const meter = await meterWith()
  for (const digits of ['7960607143101464576', '7960607143101464577']) {
    const used = { role: 'assistant', content: [{ type: 'tool_use', id: 'c', name: 'f', input: { n: 0 } }] }
    const body = JSON.stringify({ model: 'any', messages: [...turns(9), used, ...turns(1)] }).replace(
      ':0',
      `:${digits}`,
    )
    const call = await meter.begin({ endpoint: 'messages', body, tenant: 'acme' })
    t.true(Buffer.from(call.engineBody()).includes(digits))
  }
})

test('a model that is priced by the request sees all of it, after the caller has reused its buffer', async (t) => {
  const seen: unknown[] = []
  const priceFor = ({ request }) => seen.push(request) && PRICE
  const meter = await meterWith({}, { termsFor: () => ({ priceFor }) })
  const bodies = [9, 11].map((count) => ({
    model: 'm',
    tools: [tool({ x: {} })],
    messages: turns(count),
    speed: 'fast',
  }))
  for (const body of bodies.map(bytes)) {
    const call = await meter.begin(chat(body))
    body.fill(0)
    await call.settle()
  }
  t.deepEqual(seen, bodies)
})

for (const [form, write] of Object.entries({ parsed: (body) => body, bytes })) {
  test(`${form}: what is kept still counts toward the limits`, async (t) => {
    const meter = await meterWith({}, { maxMemoryBytes: 2 ** 32 })
    const codeAfter = async (messages, later) => {
      await meter.begin(chat(write({ model: 'any', messages })))
      return (await refusal(t, () => meter.begin(chat(write({ model: 'any', ...later }))))).code
    }
    const image = { role: 'user', content: [{ type: 'image_url', image_url: { url: 'x'.repeat(20_000_000) } }] }
    t.is(await codeAfter([image], { messages: [image, image] }), 'body_too_large')
    const many = [{ role: 'user', content: Array(100_000).fill({ type: 'text', text: 'a' }) }]
    t.is(await codeAfter(many, { messages: many, tools: [tool({})] }), 'limit_exceeded')
    const deep = Array.from({ length: 127 }).reduce((inner) => [inner], 0)
    t.is(
      await codeAfter(turns(9), { messages: [...turns(9), { role: 'user', content: 'Hi', deep }] }),
      'limit_exceeded',
    )
  })
}

test('so do the values of its text', async (t) => {
  const meter = await meterWith()
  const counted = { role: 'user', content: 'Hi', values: Array(300_000).fill(0) }
  await meter.begin(chat(bytes({ model: 'any', messages: [counted] })))
  t.like(await refusal(t, () => meter.begin(chat(bytes({ model: 'any', messages: [counted, counted] })))), {
    code: 'limit_exceeded',
  })
})

test('the tree finds a sequence with the longest common prefix, as others come and go', (t) => {
  const shared = (one, other) => [...`${one}$`].findIndex((symbol, at) => symbol !== other[at])
  const word = fc.string({ unit: fc.constantFrom('a', 'b', 'c'), maxLength: 6 })
  const property = fc.property(fc.array(fc.tuple(word, fc.nat(40)), { minLength: 30 }), (steps) => {
    const tree = new RadixTree<any>()
    const leaves: Leaf<any>[] = []
    for (const [text, gone] of steps) {
      if (leaves.some(({ value }) => value.text === text)) continue
      const leaf = new Leaf({ text, symbolAt: (position) => text[position] })
      const nearest = tree.nearest(leaf.value)
      const position = nearest ? shared(text, nearest.value.text) : 0
      t.is(position, Math.max(0, ...leaves.map(({ value }) => shared(text, value.text))))
      tree.insert(leaf, nearest, position)
      leaves.push(leaf)
      for (const dropped of leaves.splice(gone, 1)) tree.delete(dropped)
    }
  })
  fc.assert(property, { seed: 7, numRuns: cases(200) })
})
