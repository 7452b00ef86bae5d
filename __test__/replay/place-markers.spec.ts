import test from 'ava'
import { createMeter, placeMarkers } from '../../index.ts'
import { ENDPOINTS, moveTo } from '../support/requests.ts'
import { block, chat, claude, history, MARKER, RULES, tool, user } from './logs.ts'

const CALL = {
  role: 'assistant',
  tool_calls: [{ id: 'c', type: 'function', function: { name: 'f', arguments: '{"cache_control":1}' } }],
}

test('markers go where they are asked, on every endpoint, and leave the prompt as it was', async (t) => {
  const meter = await createMeter({ models: { '*': { cache: 'explicit' } } })
  const conversations = [history(1), [...history(0), CALL, { role: 'tool', tool_call_id: 'c', content: 'Done.' }]]
  for (const [index, messages] of conversations.entries()) {
    for (const endpoint of ENDPOINTS) {
      const { body } = moveTo(endpoint, chat(RULES, messages, { tools: [tool('f')] }))
      const untouched = structuredClone(body)
      const record = (sent, tenant) => meter.record({ endpoint, body: sent, tenant: `${index} ${endpoint} ${tenant}` })
      const { input } = (await record(body, 'plain')).tokens
      const written = {}
      for (const placement of ['none', 'system', 'newest-turn', 'system-and-turn']) {
        const { tokens } = await record(
          placeMarkers(placeMarkers(body, 'system-and-turn'), { placement, ttl: '1h' }),
          placement,
        )
        t.is(tokens.input, input)
        written[placement] = tokens.cacheWriteByTtl['1h']
      }
      t.like(written, { none: 0, 'newest-turn': input, 'system-and-turn': input })
      t.true(written.system > 3000 && written.system < input - 200)
      t.deepEqual(body, untouched)
    }
  }
})

test('each provider gets its own spelling', (t) => {
  t.deepEqual(
    placeMarkers(claude('Rules.', [user('Hi')], { cache_control: MARKER }), 'system'),
    claude([block('Rules.', true)], [user('Hi')]),
  )
  const breakpoint = { prompt_cache_breakpoint: { mode: 'explicit' } }
  t.deepEqual(placeMarkers({ model: 'gpt-5.6', instructions: 'Rules.', input: 'Hi' }, 'system-and-turn'), {
    model: 'gpt-5.6',
    prompt_cache_options: { mode: 'explicit' },
    input: [
      { role: 'developer', content: [{ type: 'input_text', text: 'Rules.', ...breakpoint }] },
      { role: 'user', content: [{ type: 'input_text', text: 'Hi', ...breakpoint }] },
    ],
  })
})

test('a shared prefix is named by its path, and may end within a block', (t) => {
  const body = claude(undefined, [user('Rules. Question?')])
  const strategy = { placement: 'shared-prefix', path: 'messages[0].content' }
  t.deepEqual(placeMarkers(body, { ...strategy, offset: 7 }).messages, [
    user([block('Rules. ', true), block('Question?')]),
  ])
  t.throws(() => placeMarkers(body, { ...strategy, offset: 99 }), { message: /^offset/ })
  t.throws(() => placeMarkers(body, { ...strategy, path: 'messages[1]' }), { message: /^path names no block/ })
  t.throws(() => placeMarkers(body, 'shared-prefix'), { message: /^path must/ })
  t.throws(() => placeMarkers(body, 'everywhere'), { message: /^placement must be one of/ })
  t.throws(() => placeMarkers('{}', 'system'), { message: /^body/ })
})
