import test from 'ava'
import { ENDPOINTS, handbook } from '../support/requests.ts'
import { assistant, counts, FIVE, HOUR, MINUTE, metered, RULES, text, tool, user } from './marked.ts'

const question = (words, marker: any = FIVE) => ({ system: [text(RULES, marker)], messages: [user(text(words))] })
const filler = (count, marker?) => Array.from({ length: count }, (_, n) => text(`note ${n}`, n === count - 1 && marker))
const MARKS = [{ cache_control: FIVE }, { prompt_cache_breakpoint: { mode: 'explicit' } }]

/** One request on any endpoint, with a mark on its tool, its system block or itself. */
function request(endpoint, words, { onTool = {}, onBlock = {}, onRequest = {} }) {
  const { input_schema: parameters, ...named } = tool('search')
  const block = (said, mark = {}) => ({ type: endpoint === 'responses' ? 'input_text' : 'text', text: said, ...mark })
  const turns = [{ role: 'system', content: [block(RULES, onBlock)] }, user(...words.map((said) => block(said)))]
  const bodies = {
    chat: { tools: [{ type: 'function', function: { ...named, parameters }, ...onTool }], messages: turns },
    responses: { tools: [{ type: 'function', ...named, parameters, ...onTool }], input: turns },
    messages: { tools: [{ ...tool('search'), ...onTool }], system: turns[0]?.content, messages: turns.slice(1) },
  }
  return { ...bodies[endpoint], ...onRequest }
}

for (const endpoint of ENDPOINTS) {
  test(`${endpoint}: either marker, on a tool or a block, stores a prefix that every endpoint reads`, async (t) => {
    const { send } = await metered(t)
    for (const mark of MARKS) {
      const written = []
      for (const place of ['onTool', 'onBlock']) {
        const tenant = JSON.stringify([mark, place])
        const first = await send(request(endpoint, ['one'], { [place]: mark }), { endpoint, tenant })
        t.is(first.tokens.cacheRead, 0)
        written.push(first.tokens.cacheWrite)
        for (const other of ENDPOINTS) {
          const next = await send(request(other, ['two'], { [place]: mark }), { endpoint: other, tenant })
          t.deepEqual(counts(next), [first.tokens.cacheWrite, 0])
        }
      }
      t.true(written[0] > 1024 && written[1] > written[0] + 1500)
    }
  })

  test(`${endpoint}: the request's own marker moves with the conversation`, async (t) => {
    const { send } = await metered(t)
    const onRequest = { cache_control: FIVE }
    const first = await send(request(endpoint, ['one'], { onRequest }), { endpoint })
    const next = await send(request(endpoint, ['one', 'two'], { onRequest }), { endpoint })
    t.deepEqual(counts(first), [0, first.promptTokens])
    t.deepEqual(counts(next), [first.promptTokens, next.promptTokens - first.promptTokens])
  })
}

test('without a marker nothing is read or written, and an unmarked place is never stored', async (t) => {
  const { send } = await metered(t)
  await send({ system: RULES, messages: [user(text('one', FIVE))] })
  t.deepEqual(counts(await send({ system: RULES, messages: [user(text('one'))] })), [0, 0])
  t.is((await send({ system: RULES, messages: [user(text('two', FIVE))] })).tokens.cacheRead, 0)
})

test('a marker is no part of the prompt, on a hosted tool, a tool result or an unknown block', async (t) => {
  const { send } = await metered(t)
  const body = (mark) => ({
    tools: [{ type: 'bash_20250124', name: 'bash', ...mark }],
    system: RULES,
    messages: [
      user({ type: 'novel', payload: 1, ...mark }),
      assistant({ type: 'tool_use', id: 'a', name: 'bash', input: {} }),
      user({ type: 'tool_result', tool_use_id: 'a', content: 'done', ...mark }, text('go on', FIVE)),
    ],
  })
  const first = await send(body({ cache_control: FIVE }))
  t.deepEqual(counts(await send(body({}))), [first.promptTokens, 0])
})

test('four markers are allowed, and a fifth is refused by its path', async (t) => {
  const { send } = await metered(t)
  const marked = (count) => ({ messages: [user(...Array.from({ length: count }, () => text(RULES, FIVE)))] })
  await send(marked(4))
  await send({ ...marked(4), cache_control: FIVE })
  const fifth = await t.throwsAsync<any>(send(marked(5)), { code: 'invalid_request', message: /at most 4/ })
  t.like(fifth, { status: 400, param: 'messages[0].content[4].cache_control' })
  const unmarkedEnd = { messages: [...marked(4).messages, user(text('more'))], cache_control: FIVE }
  t.like(await t.throwsAsync(send(unmarkedEnd)), { param: 'cache_control' })
})

test('a malformed marker is refused by its path, and ignored under automatic', async (t) => {
  const [{ send }, automatic] = [await metered(t), await metered(t, 'automatic')]
  const breakpoint = (value) => ({ messages: [user({ ...text('hi'), prompt_cache_breakpoint: value })] })
  for (const [body, param] of [
    [question('hi', 'ephemeral'), 'system[0].cache_control'],
    [question('hi', { type: 'forever' }), 'system[0].cache_control.type'],
    [question('hi', { ...FIVE, ttl: '10m' }), 'system[0].cache_control.ttl'],
    [question('hi', { ...FIVE, ttl: 300 }), 'system[0].cache_control.ttl'],
    [{ messages: [user(text('hi', HOUR))], cache_control: FIVE }, 'cache_control'],
    [{ system: [text('a', FIVE), text('b', HOUR)], messages: [user(text('hi'))] }, 'system[1].cache_control'],
    [breakpoint({ mode: 'sometimes' }), 'messages[0].content[0].prompt_cache_breakpoint.mode'],
    [breakpoint({ ttl: '12h' }), 'messages[0].content[0].prompt_cache_breakpoint.ttl'],
    [{ ...breakpoint({}), prompt_cache_options: { ttl: { toString: 1 } } }, 'prompt_cache_options.ttl'],
    [{ ...breakpoint({}), prompt_cache_options: 'explicit' }, 'prompt_cache_options'],
  ]) {
    t.like(await t.throwsAsync(send(body)), { code: 'invalid_request', param })
    await automatic.send(body)
  }
})

test('thinking and empty text cannot be marked, so the request marks the block before them', async (t) => {
  const { send } = await metered(t)
  const thinking = { type: 'thinking', thinking: 'Let me see.', signature: 's' }
  const messages = (mark) => [user(text(RULES)), assistant({ ...thinking, ...mark }, { ...text(''), ...mark })]
  t.deepEqual(counts(await send({ messages: messages({ cache_control: FIVE }) })), [0, 0])
  const { tokens } = await send({ messages: messages({}), cache_control: FIVE })
  t.is(tokens.cacheWrite, (await send({ messages: [user(text(RULES))] })).promptTokens)
})

test('a marker on block 35 reaches block 16 and not block 15, unless a second marker does', async (t) => {
  const { send } = await metered(t)
  const upTo = (block) => ({ messages: [user(text(RULES), ...filler(block - 1, FIVE))] })
  const reachable = await send(upTo(16), { tenant: '16' })
  t.is((await send(upTo(35), { tenant: '16' })).tokens.cacheRead, reachable.promptTokens)
  await send(upTo(15), { tenant: '15' })
  t.is((await send(upTo(35), { tenant: '15' })).tokens.cacheRead, 0)

  const far = await send(upTo(15), { tenant: 'bridged' })
  const bridged = upTo(35)
  Object.assign(bridged.messages[0].content[20], { cache_control: FIVE })
  t.is((await send(bridged, { tenant: 'bridged' })).tokens.cacheRead, far.promptTokens)
})

test('a run of tool calls takes one position, and so does a run of results', async (t) => {
  const { send } = await metered(t)
  const ids = Array.from({ length: 30 }, (_, n) => `call${n}`)
  const round = [
    assistant(...ids.map((id) => ({ type: 'tool_use', id, name: 'search', input: {} }))),
    user(...ids.map((id) => ({ type: 'tool_result', tool_use_id: id, content: [text('a'), text('b')] }))),
  ]
  for (const [notes, hits] of [
    [17, true],
    [18, false],
  ]) {
    const tenant = `${notes}`
    await send({ messages: [user(text(RULES, FIVE))] }, { tenant })
    const next = await send({ messages: [user(text(RULES)), ...round, user(...filler(notes, FIVE))] }, { tenant })
    t.is(next.tokens.cacheRead > 0, hits)
  }
})

test(`the minimum is silent, and is judged on the count scaled to the engine's`, async (t) => {
  const { meter, send } = await metered(t)
  for (const size of [300, 3000]) {
    const body = { model: 'model', messages: [user(text(handbook(size), FIVE))] }
    const twice = async (input_tokens) => {
      const call = await meter.begin({ endpoint: 'messages', body, tenant: `${size} ${input_tokens}`, at: 0 })
      await call.commit()
      const first = await call.settle({ input_tokens })
      return [counts(first), counts(await send(body, { tenant: first.tenant, usage: { input_tokens } }))].flat()
    }
    t.deepEqual(await twice(1023), [0, 0, 0, 0])
    t.deepEqual(await twice(1024), [0, 1024, 1024, 0])
  }
})

test('a marker under the minimum is passed over, and a later one pays for its tokens', async (t) => {
  const { send } = await metered(t)
  const body = (topic) => ({ system: [text('Be brief.', HOUR)], messages: [user(text(handbook(2000, topic), FIVE))] })
  const first = await send(body('food'))
  t.deepEqual(first.tokens.cacheWriteByTtl, { '5m': first.promptTokens, '1h': 0 })
  t.is((await send(body('rent'))).tokens.cacheRead, 0)
})

test('mixed lifetimes are split, priced and expired each by itself', async (t) => {
  const { send } = await metered(t)
  const body = { system: [text(RULES, HOUR)], messages: [user(text(handbook(500, 'food'), FIVE), text('Well?'))] }
  const first = await send(body)
  const { '1h': long, '5m': short } = first.tokens.cacheWriteByTtl
  t.is(long, (await send({ messages: [user(text(RULES))] })).promptTokens)
  t.true(short > 400 && long + short < first.promptTokens)
  t.is(Number(first.cost.cacheWrite), (2 * long + 1.25 * short) / 1e6)

  const later = await send(body, { at: 6 * MINUTE })
  t.like(later.tokens, { cacheRead: long, cacheWriteByTtl: { '5m': short, '1h': 0 } })
  t.is(Number(later.cost.cacheRead), long / 1e7)
})

test('a hit renews for free, by the lifetime that was paid for', async (t) => {
  const { send } = await metered(t)
  const readsAt = async (tenant, steps) => {
    const reads = []
    for (const [at, marker] of steps)
      reads.push((await send(question('hi', marker), { tenant, at })).tokens.cacheRead > 0)
    return reads
  }
  const edge = 5 * MINUTE - 1
  t.deepEqual(await readsAt('5m', [[0], [edge], [2 * edge], [3 * edge + 1]]), [false, true, true, false])
  t.deepEqual(await readsAt('1h', [[0, HOUR], [59 * MINUTE], [118 * MINUTE], [178 * MINUTE]]), [
    false,
    true,
    true,
    false,
  ])
  t.deepEqual(await readsAt('unpaid', [[0], [MINUTE, HOUR], [7 * MINUTE, HOUR]]), [false, true, false])
})

test('a hit on the conversation renews the longer-lived system prompt before it', async (t) => {
  const { send } = await metered(t)
  const body = (words) => ({ system: [text(RULES, HOUR)], messages: [user(text(words, FIVE))] })
  const first = await send(body('one'))
  await send(body('one'), { at: 4 * MINUTE })
  t.is((await send(body('two'), { at: 63 * MINUTE })).tokens.cacheRead, first.tokens.cacheWriteByTtl['1h'])
})

test('an entry is readable once its reply begins, and lives from the start of its request', async (t) => {
  const { meter } = await metered(t)
  const begin = (at) =>
    meter.begin({ endpoint: 'messages', body: { model: 'm', ...question('hi') }, tenant: 'acme', at })
  const failed = await begin(0)
  failed.abort()
  const first = await begin(0)
  t.is((await begin(1)).matchedTokens, 0)
  await first.commit()
  t.true((await begin(5 * MINUTE - 1)).matchedTokens > 0)
  t.is((await begin(5 * MINUTE)).matchedTokens, 0)
})

test('each change loses its own tier and those after it', async (t) => {
  const base = {
    tools: [tool('search', FIVE)],
    system: [text(RULES, FIVE)],
    messages: [user(text(handbook(300, 'food'), FIVE))],
  }
  const source = { type: 'url', url: 'https://example.com/a' }
  const adding = (block) => ({ messages: [...base.messages, user(block)] })
  const changes = (preset) => [
    ['nothing', { model: 'other' }],
    ['nothing', { tools: [tool('search', FIVE, handbook(1201, 'find'))] }],
    ['tools', { system: [text(`${RULES}!`, FIVE)] }],
    [
      preset === 'explicit' ? 'all' : 'tools',
      { tools: [{ type: 'web_search_20250305', name: 'web_search' }, ...base.tools] },
    ],
    [preset === 'explicit' ? 'all' : 'tools', adding({ type: 'document', source, citations: { enabled: true } })],
    [preset === 'explicit' ? 'all' : 'tools', { speed: 'fast' }],
    ['system', { tool_choice: { type: 'any' } }],
    ['system', adding({ type: 'image', source })],
    ['system', { thinking: { type: 'enabled', budget_tokens: 2000 } }],
    [preset === 'explicit' ? 'nothing' : 'system', { output_config: { effort: 'low' } }],
    [preset === 'explicit' ? 'all' : 'tools', { output_config: { format: { type: 'json_schema', schema: {} } } }],
    ['all', { temperature: 0, stream: true, metadata: { user_id: 'u' }, tool_choice: { type: 'auto' } }],
  ]
  for (const preset of ['explicit', 'anthropic']) {
    const { send } = await metered(t, preset)
    const upTo = async (body) =>
      (await send({ messages: [user(text('hi'))], ...body }, { tenant: JSON.stringify(Object.keys(body)) })).tokens
        .cacheWrite
    const ends = {
      nothing: 0,
      tools: await upTo({ tools: base.tools }),
      system: await upTo({ tools: base.tools, system: base.system }),
      all: await upTo(base),
    }
    for (const [index, [kept, change]] of changes(preset).entries()) {
      await send(base, { tenant: `${index}` })
      t.is(
        (await send({ ...base, ...change }, { tenant: `${index}` })).tokens.cacheRead,
        ends[kept],
        `${preset} ${index}`,
      )
    }
  }
})

test('lifetimes are ordered as the tools were sent, wherever a web tool goes', async (t) => {
  const { send } = await metered(t, 'anthropic')
  const web = (marker) => ({ type: 'web_search_20250305', name: 'web_search', cache_control: marker })
  await send({ tools: [web(HOUR), tool('search', FIVE)], messages: [user(text('hi'))] })
  await t.throwsAsync(send({ tools: [web(FIVE), tool('search', HOUR)], messages: [user(text('hi'))] }))
})

test('write counts appear in all three usage shapes', async (t) => {
  const { send } = await metered(t)
  const marks = { onTool: { cache_control: HOUR }, onBlock: { cache_control: FIVE } }
  const bill = (endpoint) =>
    send(request(endpoint, ['hi'], marks), { endpoint, tenant: endpoint, usage: { prompt_tokens: 5000 } })
  const { tokens, usage } = await bill('messages')
  const { cacheWrite, cacheWriteByTtl: split } = tokens
  t.true(cacheWrite > 4900 && cacheWrite < 5000 && split['1h'] > 0 && split['5m'] + split['1h'] === cacheWrite)
  t.like(usage, {
    input_tokens: 5000 - cacheWrite,
    cache_read_input_tokens: 0,
    cache_creation_input_tokens: cacheWrite,
    cache_creation: { ephemeral_5m_input_tokens: split['5m'], ephemeral_1h_input_tokens: split['1h'] },
  })
  const details = { cached_tokens: 0, cache_write_tokens: cacheWrite }
  t.like((await bill('chat')).usage, { prompt_tokens: 5000, prompt_tokens_details: details })
  t.like((await bill('responses')).usage, { input_tokens: 5000, input_tokens_details: details })
})

test('marked prompts that never repeat cost 1.25 times as much', async (t) => {
  const { send } = await metered(t)
  const { cost } = await send({ messages: [user(text(RULES))], cache_control: FIVE }, { usage: { input_tokens: 8000 } })
  t.like(cost, { total: '0.01', withoutCache: '0.008' })
})
