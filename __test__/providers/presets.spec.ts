import test from 'ava'
import { createMeter } from '../../index.ts'
import { handbook } from '../support/requests.ts'
import { assistant, counts, FIVE, HOUR, MINUTE, metered, RULES, text, user } from './marked.ts'

async function policiesOf(cache, names) {
  const meter = await createMeter({ models: Object.fromEntries(names.map((name) => [name, { cache }])) })
  const models = meter.models()
  await meter.close()
  return Object.fromEntries(models.map(({ id, policy }) => [id, policy]))
}

test(`anthropic has each model's minimum, read multiple and kept reasoning, however the name is spelled`, async (t) => {
  const expected = {
    'claude-3-5-haiku-20241022': [2048, 0.1, false],
    'claude-3-7-sonnet-latest': [1024, 0.1, false],
    'claude-haiku-4-5-20251001': [4096, 0.1, false],
    'claude-sonnet-4-20250514': [1024, 0.1, false],
    'claude-sonnet-4-5@20250929': [1024, 0.1, false],
    'anthropic/claude-sonnet-4.6': [1024, 0.1, true],
    'claude-sonnet-5': [1024, 0.1, true],
    'claude-sonnet-5-5': [512, 0.05, true],
    'claude-opus-4-20250514': [1024, 0.1, false],
    'claude-opus-4-1': [1024, 0.1, false],
    'us.anthropic.claude-opus-4-5-20251101-v1:0': [4096, 0.1, true],
    'claude-4.5-opus': [4096, 0.1, true],
    'Claude-Opus-4-6[1m]': [4096, 0.1, true],
    'claude-opus-4-7': [2048, 0.1, true],
    'claude-opus-4-8': [1024, 0.1, true],
    'claude-opus-5': [512, 0.1, true],
    'claude-opus-5-5': [512, 0.05, true],
    'claude-fable-5': [512, 0.1, true],
    'claude-fable-5-1': [512, 0.025, true],
    'claude-mythos-preview': [2048, 0.1, true],
    'claude-mythos-5-1': [512, 0.1, true],
    'our-deployment': [1024, 0.1, true],
  }
  for (const [name, policy] of Object.entries(await policiesOf('anthropic', Object.keys(expected)))) {
    t.deepEqual([policy.minTokens, policy.readMultiple, policy.keepsReasoning], expected[name], name)
  }
})

test('openai stores blocks before 5.6, and up to markers from it', async (t) => {
  const expected = {
    'gpt-4o-mini': ['blocks', 0.5],
    'gpt-35-turbo': ['blocks', 0.5],
    'gpt-4.1': ['blocks', 0.25],
    'o3-mini': ['blocks', 0.5],
    'openai/o4-mini': ['blocks', 0.25],
    'gpt-5-2025-08-07': ['blocks', 0.1],
    'gpt-5.5': ['blocks', 0.1],
    'gpt-5.6-sol': ['markers', 0.1],
    'gpt-5.10': ['markers', 0.1],
    'gpt-6-luna': ['markers', 0.1],
    'gpt-6.1-sol': ['markers', 0.05],
  }
  for (const [name, policy] of Object.entries(await policiesOf('openai', Object.keys(expected)))) {
    t.deepEqual([policy.stores, policy.readMultiple], expected[name], name)
  }
})

test('a model that drops earlier thinking loses the cache from there at the next user turn', async (t) => {
  const loop = [
    user(text(RULES, FIVE)),
    assistant(
      { type: 'thinking', thinking: 'Hm.', signature: 's' },
      { type: 'tool_use', id: 'a', name: 'f', input: {} },
    ),
    user({ type: 'tool_result', tool_use_id: 'a', content: 'done' }),
  ]
  const lost = async (model) => {
    const { send } = await metered(t, 'anthropic', model)
    const first = await send({ messages: loop, cache_control: FIVE })
    const next = await send({ messages: [...loop, assistant(text('Done.')), user(text('Next'))], cache_control: FIVE })
    t.true(next.tokens.cacheRead > 0)
    return first.promptTokens - next.tokens.cacheRead
  }
  t.is(await lost('claude-sonnet-4-6'), 0)
  t.true((await lost('claude-sonnet-4-5')) > 0)
})

test('anthropic compares arguments as sent, and explicit by value', async (t) => {
  const body = (input) => ({
    messages: [user(text(RULES)), assistant({ type: 'tool_use', id: 'a', name: 'f', input })],
    cache_control: FIVE,
  })
  for (const preset of ['explicit', 'anthropic']) {
    const { send } = await metered(t, preset)
    await send(body({ a: 1, b: 2 }))
    t.is((await send(body({ b: 2, a: 1 }))).tokens.cacheRead > 0, preset === 'explicit')
  }
})

const chat = { endpoint: 'chat' }
const marked = (words, ttl?) => ({ ...text(words), prompt_cache_breakpoint: { mode: 'explicit', ttl } })

test('openai before 5.6 reads steps of 128 from 1,024 tokens on, and writes for free', async (t) => {
  const { send } = await metered(t, 'openai', 'gpt-5')
  for (const size of [600, 2000]) {
    const body = (words) => ({
      messages: [user(text(handbook(size, `${size}`)), text(words))],
      prompt_cache_key: words,
    })
    t.deepEqual(counts(await send(body('one'), chat)), [0, 0])
    const { tokens, promptTokens } = await send(body('two'), chat)
    t.is(tokens.cacheRead, size < 1024 ? 0 : promptTokens - (promptTokens % 128))
  }
})

test('openai from 5.6 marks the end: a follow-up hits from any distance, and a changing tail misses', async (t) => {
  const { send } = await metered(t, 'openai', 'gpt-5.6')
  const first = await send({ messages: [user(text(RULES), text('one'))] }, chat)
  t.deepEqual(first.tokens.cacheWriteByTtl, { '30m': first.promptTokens, '12h': 0 })
  t.is((await send({ messages: [user(text(RULES), text('two'))] }, chat)).tokens.cacheRead, 0)
  const long = { messages: [user(text(RULES), text('one'), ...Array(200).fill(text('more')))] }
  t.is((await send({ ...long, prompt_cache_key: 'k' }, chat)).tokens.cacheRead, 0)
  t.is((await send(long, { ...chat, at: 29 * MINUTE })).tokens.cacheRead, first.promptTokens)
  t.is((await send(long, { ...chat, at: 59 * MINUTE })).tokens.cacheRead, 0)
})

test('openai from 5.6 keeps the newest three markers, or four in explicit mode, and refuses none', async (t) => {
  const { send } = await metered(t, 'openai', 'gpt-5.6')
  const blocks = [RULES, 'b', 'c', 'd', 'e'].map((words) => marked(words))
  const stored = async (mode, count) => {
    const tenant = `${mode} ${count}`
    const options = { prompt_cache_options: { mode } }
    await send({ messages: [user(...blocks)], ...options }, { ...chat, tenant })
    return (
      (await send({ messages: [user(...blocks.slice(0, count))], ...options }, { ...chat, tenant })).tokens.cacheRead >
      0
    )
  }
  t.deepEqual([await stored('implicit', 2), await stored('implicit', 3)], [false, true])
  t.deepEqual([await stored('explicit', 1), await stored('explicit', 2)], [false, true])
  const unmarked = { messages: [user(text(RULES))], prompt_cache_options: { mode: 'explicit' } }
  t.deepEqual(counts(await send(unmarked, chat)), [0, 0])
})

test(`a breakpoint takes the request's ttl, and any ttl gets the shortest lifetime that covers it`, async (t) => {
  const lifetimeOf = async (preset, block, ttl?) => {
    const { send } = await metered(t, preset, 'gpt-5.6')
    const { tokens } = await send({ messages: [user(block)], prompt_cache_options: { mode: 'explicit', ttl } }, chat)
    return Object.keys(tokens.cacheWriteByTtl).find((name) => tokens.cacheWriteByTtl[name] > 0)
  }
  t.is(await lifetimeOf('openai', marked(RULES), '12h'), '12h')
  t.is(await lifetimeOf('openai', marked(RULES, '30m'), '12h'), '30m')
  t.is(await lifetimeOf('openai', text(RULES, HOUR)), '12h')
  t.is(await lifetimeOf('explicit', marked(RULES), '30m'), '1h')
})
