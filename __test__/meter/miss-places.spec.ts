import test from 'ava'
import { createMeter, explain, replay } from '../../index.ts'
import { block, chat, clock, history, passage, RULES, reply, times, tool, user } from '../replay/logs.ts'
import { handbook } from '../support/requests.ts'

const models = {
  'gpt-4o': { cache: { preset: 'automatic', blockTokens: 64 }, cachedFrom: 'index' },
  marked: { cache: 'explicit' },
  '*': {},
} as const
const ask = (system, question = 'Why?', extra = {}) => chat(system, [user(question)], extra)
const examples = times(4, (n) => passage(n, 100))
const reminded = (turn) => {
  const messages = history(turn)
  const last = user([block(messages.at(-1).content), block(`Step ${turn}`, true)])
  return chat([block(RULES, true)], messages.with(-1, last), { model: 'marked' })
}

const CASES: [cause: string, path: string, missReason: string, before: object, after: object][] = [
  [
    'timestamp',
    'messages[0].content',
    'system_changed',
    ask(`${clock(1)}\n${RULES}`),
    ask(`${clock(2)}\n${RULES}`, 'How?'),
  ],
  [
    'timestamp',
    'messages[0].content',
    'system_changed',
    ask(`Il est 14h10.\n${RULES}`),
    ask(`Il est 14h25.\n${RULES}`, 'How?'),
  ],
  [
    'timestamp',
    'messages[1].content',
    'timestamp',
    ask('Be brief.', `${clock(1)}\n${RULES}`),
    ask('Be brief.', `${clock(2)}\n${RULES}`),
  ],
  [
    'identifier',
    'messages[0].content[1].text',
    'system_changed',
    ...([1, 2].map((n) => ask([block('Hi.'), block(`user id: ${n}\n${RULES}`)])) as [object, object]),
  ],
  [
    'varying_prefix',
    'messages[1].content',
    'varying_prefix',
    ...([1, 2].map((n) => ask('Hi.', `${passage(n)}\n${RULES}\n${n}?`)) as [object, object]),
  ],
  [
    'content_reordered',
    'messages[0].content',
    'system_changed',
    ask(examples.join('\n')),
    ask(examples.toReversed().join('\n'), 'How?'),
  ],
  [
    'tools_reordered',
    'tools[0]',
    'tools_reordered',
    chat(RULES, history(2), { tools: [tool('a'), tool('b')] }),
    chat(RULES, history(3), { tools: [tool('b'), tool('a')] }),
  ],
  [
    'history_edited',
    'messages[6].content',
    'history_edited',
    chat(RULES, history(5)),
    chat(RULES, history(6).with(5, reply('Cleared.'))),
  ],
  ['history_trimmed', 'messages[1]', 'history_trimmed', chat(RULES, history(5)), chat(RULES, history(6).slice(2))],
  [
    'setting_changed',
    'reasoning_effort',
    'setting_changed',
    chat(RULES, history(1)),
    chat(RULES, history(2), { reasoning_effort: 'high' }),
  ],
  ['marker_on_varying_part', 'messages[7].content[1]', 'marker_on_varying_part', reminded(2), reminded(3)],
]

for (const [number, [cause, path, missReason, before, after]] of CASES.entries()) {
  test(`${number}: a receipt, explain and replay all say ${cause} at ${path}, among other traffic`, async (t) => {
    const others = [ask(handbook(3000, 'food')), ask(handbook(2000, 'rent'), 'Who?', { model: 'other' })]
    const explained = await explain(before, after, { models })
    t.like(explained, { cause, path })
    t.like(
      (await replay([before, ...others, after], { models })).findings.find(({ example }) => example.request.line === 4),
      { cause, path },
    )
    for (const send of [(body) => body, (body) => Buffer.from(JSON.stringify(body))]) {
      const meter = await createMeter({ models })
      const record = (body) => meter.record({ endpoint: 'chat', body: send(body), tenant: 'acme' })
      for (const body of [before, ...others]) await record(body)
      const receipt = await record(after)
      t.like(receipt, { missReason, miss: { cause, path } })
      if (!cause.startsWith('history')) t.is(receipt.miss.offset, explained.offset)
      t.true(
        Math.abs(receipt.miss.lostTokens - explained.lostTokens) <= 64,
        `${receipt.miss.lostTokens} and ${explained.lostTokens}`,
      )
      await meter.close()
    }
  })
}

test("a hit has no miss, and a miss's path holds nothing of the caller's", async (t) => {
  const meter = await createMeter({ models })
  const record = (body) => meter.record({ endpoint: 'chat', body, tenant: 'acme' })
  const keyed = (n) => chat(RULES, history(2), { tools: [tool('t', { '=secret': { description: clock(n) } })] })
  t.false('miss' in (await record(keyed(1))))
  t.false('miss' in (await record(keyed(1))))
  const { miss } = await record(keyed(2))
  t.deepEqual(Object.keys(miss), ['cause', 'path', 'offset', 'lostTokens'])
  t.like(miss, { cause: 'timestamp', path: 'tools[0].function.parameters' })
})

test('an engine that reuses nothing, and a model without a cache, are named', async (t) => {
  const meter = await createMeter({ models: { 'gpt-4o': {}, off: { cache: 'none' } } })
  const usage = { prompt_tokens: 3400, prompt_tokens_details: { cached_tokens: 0 } }
  const record = (body) => meter.record({ endpoint: 'chat', body, tenant: 'acme', usage })
  await record(ask(RULES))
  const { miss, predicted } = await record(ask(RULES, 'How?'))
  t.deepEqual(miss, { cause: 'upstream_miss', path: null, offset: null, lostTokens: predicted.cacheRead })
  t.is((await record(ask(RULES, 'Why?', { model: 'off' }))).miss.cause, 'cache_off')
})
