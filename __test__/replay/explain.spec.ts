import test from 'ava'
import fc from 'fast-check'
import { CachemeterError, explain, placeMarkers } from '../../index.ts'
import { textChanges } from '../../src/misses/compare/text-changes.ts'
import { ENDPOINTS, handbook, moveTo } from '../support/requests.ts'
import { block, chat, claude, clock, GPT, history, RULES, reply, times, tool, user } from './logs.ts'

const ask = (system, question = 'Which rule is it?') => chat(system, [user(question)])
const causesOf = ({ causes }) => causes.map(({ cause }) => cause)

test('a follow-up, a retry and another question are healthy', async (t) => {
  for (const after of [chat(RULES, history(2)), chat(RULES, history(1)), chat(RULES, history(0, 'other'))]) {
    const found = await explain(chat(RULES, history(1)), after)
    t.like(found, { cause: 'none', path: null, lostTokens: 0, lostCost: '0', causes: [] })
    t.true(found.cacheRead > 2800)
  }
})

test('a date line is found at its offset, with excerpts and its exact cost', async (t) => {
  const found = await explain(ask(`Now: ${clock(1)}\n${RULES}`), ask(`Now: ${clock(2)}\n${RULES}`, 'And now?'))
  t.like(found, {
    cause: 'timestamp',
    path: 'messages[0].content',
    offset: 'Now: 2026-07-18T14:32:0'.length,
    cacheRead: 0,
  })
  t.is(found.after.slice(...found.changed.after), clock(2))
  t.is(found.before.slice(...found.changed.before), clock(1))
  t.is(found.lostTokens, found.input - (found.input % 128))
  t.is(Number(found.lostCost), (found.lostTokens * 1.25) / 1e6)
  t.regex(found.assumptions[0], /openai preset/)
})

test('the same date in the last message is no fault', async (t) => {
  const dated = (second) => ask(RULES, `Now: ${clock(second)}\nWhich rule is it?`)
  t.is((await explain(dated(1), dated(2))).cause, 'none')
  const later = chat(RULES, [user('Which rule is it?'), reply('The first.'), user(`Now: ${clock(2)}\nWhy?`)])
  t.is((await explain(dated(1), later)).cause, 'none')
})

test('the path is that of the string as it was sent, on each endpoint', async (t) => {
  const paths = { chat: 'messages[0].content', responses: 'instructions', messages: 'system[0].text' }
  for (const endpoint of ENDPOINTS) {
    const [a, b] = [1, 2].map((second) => moveTo(endpoint, ask(`${clock(second)} ${RULES}`)).body)
    t.like(await explain(JSON.stringify(a), Buffer.from(JSON.stringify(b))), {
      cause: 'timestamp',
      path: paths[endpoint],
      offset: 18,
    })
  }
})

test('times and ids are told apart in the ways that people write them', async (t) => {
  const pairs = {
    timestamp: [
      ['18.07.2026 14:32', '18.07.2026 14:33'],
      ['Today is Monday, July 20, 2026.', 'Today is Tuesday, July 21, 2026.'],
      ['9/30/2026, 9:05 PM', '10/1/2026, 10:05 AM'],
      ['Heute ist der 31. März 2026', 'Heute ist der 1. April 2026'],
      ['今天是2026年7月18日', '今天是2026年7月19日'],
      ['t=1784385120', 't=1784385187'],
      ['Sat, 18 Jul 2026 14:32:00 GMT', 'Sun, 19 Jul 2026 14:32:00 GMT'],
    ],
    identifier: [
      ['3f2b8c1e-9d4a-4c6b-8e1f-0a2b3c4d5e6f', 'a1b2c3d4-9d4a-4c6b-8e1f-0a2b3c4d5e6f'],
      ['user id: 7', 'user id: 12'],
      ['User ID: 1784385120', 'User ID: 1784385187'],
      ['Request 1', 'Request 2'],
      ['for u_8f3a2', 'for u_91bc4'],
      ['pat@example.com', 'sam@example.com'],
    ],
    system_changed: [
      ['Be brief.', 'Be kind.'],
      ['List 3 things.', 'List 4 things.'],
      ['On 2026-07-18 be brief', 'On 2026-07-18, be brief'],
    ],
  }
  for (const [cause, lines] of Object.entries(pairs)) {
    for (const [a, b] of lines)
      t.deepEqual(causesOf(await explain(ask(`${a}\n${RULES}`), ask(`${b}\n${RULES}`))), [cause], b)
  }
})

test('a date and an id are both named', async (t) => {
  const found = await explain(
    ask(`18.07.2026 14:32 user_id=48213\n${RULES}`),
    ask(`18.07.2026 14:33 user_id=7\n${RULES}`),
  )
  t.deepEqual(causesOf(found), ['timestamp', 'identifier'])
  t.is(found.causes[1].offset, 25)
})

test('changes to the tools', async (t) => {
  const [a, b, c] = ['weather', 'trains', 'hotels'].map((name) => tool(name))
  const swapped = tool('trains', { days: { type: 'integer' }, city: { type: 'string' } })
  const after = (tools) => explain(chat(RULES, history(0), { tools: [a, b, c] }), chat(RULES, history(1), { tools }))
  t.like(await after([a, c, b]), {
    cause: 'tools_reordered',
    path: 'tools[1]',
    before: 'trains, hotels',
    after: 'hotels, trains',
  })
  t.like(await after([a, swapped, c]), { cause: 'key_order', path: 'tools[1].function.parameters', offset: null })
  t.like(await after([a, b]), { cause: 'tools_changed', path: 'tools[2]' })
  t.like(await after([a, b, c, tool('ferries')]), { cause: 'tools_changed', path: 'tools[3]' })
  t.deepEqual(causesOf(await after([c, swapped, a])), ['tools_reordered', 'key_order'])
})

test('key order counts in text and in integer-like keys, and in arguments only where they compare as sent', async (t) => {
  t.is(
    (await explain(ask(`Profile: {"a":1,"b":[2]}\n${RULES}`), ask(`Profile: {"b":[2],"a":1}\n${RULES}`))).cause,
    'key_order',
  )
  const text = JSON.stringify(chat(RULES, history(0), { tools: [tool('t', { KEYS: 0 })] }))
  t.is(
    (await explain(text.replace('"KEYS":0', '"1":{},"2":{}'), text.replace('"KEYS":0', '"2":{},"1":{}'))).cause,
    'key_order',
  )

  const calling = (json, model) => {
    const call = {
      role: 'assistant',
      tool_calls: [{ id: 'c', type: 'function', function: { name: 'f', arguments: json } }],
    }
    return chat(RULES, [user('Go.'), call, { role: 'tool', tool_call_id: 'c', content: handbook(2000, 'result') }], {
      model,
    })
  }
  const compared = (model) => explain(calling('{"a":1,"b":2}', model), calling('{"b":2,"a":1}', model))
  t.like(await compared(GPT), { cause: 'key_order', path: 'messages[2].tool_calls[0].function.arguments', offset: 2 })
  t.is((await compared('own-model')).cause, 'none')
})

test('changes to the history', async (t) => {
  const after = (messages) => explain(chat(RULES, history(3)), chat(RULES, messages))
  t.like(await after(history(4).with(2, user('Never mind.'))), {
    cause: 'history_edited',
    path: 'messages[3].content',
    offset: 0,
  })
  t.like(await after(history(4).slice(2)), { cause: 'history_trimmed', path: 'messages[1]' })
  t.like(await after(history(4).toSpliced(1, 4, user('A summary.'))), { cause: 'history_trimmed', path: 'messages[2]' })
  t.like(await after(history(4).toSpliced(1, 0, user('Also this.'))), { cause: 'history_edited', path: 'messages[2]' })
})

test('another model, setting or system prompt', async (t) => {
  const before = chat(RULES, history(0))
  t.like(await explain(before, chat(RULES, history(1), { model: 'gpt-5' })), {
    cause: 'model_changed',
    path: 'model',
    after: 'gpt-5',
  })
  t.like(await explain(before, chat(RULES, history(1), { reasoning_effort: 'high' })), {
    cause: 'setting_changed',
    path: 'reasoning_effort',
  })
  t.is((await explain(before, chat(RULES, history(1), { temperature: 0 }))).cause, 'none')
  t.like(await explain(before, ask('Something else entirely. '.repeat(500))), { cause: 'system_changed', offset: 0 })
  t.like(await explain(before, chat(`${RULES} And be brief.`, history(1))), {
    cause: 'system_changed',
    offset: RULES.length,
  })
})

test('what a marker misses', async (t) => {
  const pair = (make) => explain(make('One?'), make('Two?'))
  t.like(await pair((q) => claude(RULES, [user(q)])), { cause: 'no_marker', path: 'system' })
  t.like(await pair((q) => claude(RULES, [user([block(q, true)])])), {
    cause: 'marker_on_varying_part',
    path: 'messages[0].content[0]',
  })
  t.like(await pair((q) => claude([block(RULES), block(q, true)], [user('Go.')])), {
    cause: 'marker_on_varying_part',
    path: 'system[1]',
  })
  t.like(await pair((q) => claude([block('Be brief.', true)], [user(q)])), {
    cause: 'below_minimum',
    path: 'system[0]',
  })
  t.like(await pair((q) => claude([block('Be brief.', true), block(RULES)], [user(q)])), { cause: 'below_minimum' })
  t.is((await pair((q) => claude([block(RULES, true), block(q)], [user('Go.')]))).cause, 'none')
  t.is(
    (await pair((q) => claude([block(`${RULES}\n${clock(q.length + +(q === 'One?'))}`, true)], [user(q)]))).cause,
    'timestamp',
  )

  const first = placeMarkers(claude(RULES, history(0)), 'newest-turn')
  const longer = (blocks) =>
    placeMarkers(
      claude(RULES, [...history(0), reply('Yes.'), user(times(blocks, (n) => block(`Part ${n}`)))]),
      'newest-turn',
    )
  t.is((await explain(first, longer(18))).cause, 'none')
  t.like(await explain(first, longer(19)), { cause: 'beyond_lookback', path: 'messages[2].content[18]' })
})

test('a lost write costs the write rate less the cached rate', async (t) => {
  const [a, b] = [1, 2].map((second) => claude([block(`${clock(second)} ${RULES}`, true)], [user('Go.')]))
  const { lostTokens, lostCost } = await explain(a, b)
  t.true(lostTokens > 3000)
  t.is(Math.round(Number(lostCost) * 1e8), lostTokens * (375 - 30))
})

test('expiry goes by the gap or by the times of log lines', async (t) => {
  const request = claude([block(RULES, true)], [user('Go.')])
  t.is((await explain(request, request, { gapSeconds: 299 })).cause, 'none')
  t.regex((await explain(request, request, { gapSeconds: 300 })).fix, /stays cached for 5m.*"1h"/)
  t.is((await explain({ request, time: clock(0) }, { request, time: clock(400) })).cause, 'expired')
})

test('settings win over the list, and a short prompt is under the minimum', async (t) => {
  const [a, b] = ['One?', 'Two?'].map((question) => ask(handbook(300), question))
  t.is((await explain(a, b)).cause, 'below_minimum')
  const models = { '*': { cache: { blockTokens: 16 }, price: { input: 1, output: 1 } } }
  t.like(await explain(a, b, { models }), { cause: 'none', assumptions: [] })
  t.is((await explain({ ...a, model: 'own' }, { ...b, model: 'own' })).lostCost, null)
})

test('one request has its likely breakers listed', async (t) => {
  const found = await explain(
    claude(`18.07.2026 14:32, user id: 48213. We open on Monday at 9:00.\n${RULES}`, [user(clock(0))]),
  )
  t.deepEqual(
    found.causes.map(({ cause, path, offset }) => [cause, path, offset]),
    [
      ['timestamp', 'system', 0],
      ['identifier', 'system', 27],
      ['no_marker', 'system', null],
    ],
  )
  t.is((await explain(ask(RULES, clock(0)))).cause, 'none')
  t.is((await explain(ask('Be brief.'))).cause, 'below_minimum')
  const usage = { input_tokens: 5, cache_read_input_tokens: 3000 }
  t.like(await explain({ request: claude(RULES, [user('Go.')]), usage }), { cause: 'no_marker', lostTokens: 5 })
})

test('bad input names its field', async (t) => {
  await t.throwsAsync(explain('{', ask('a')), { instanceOf: CachemeterError, code: 'invalid_json' })
  await t.throwsAsync(explain({ model: GPT, messages: [1] }), { message: /messages\[0\]/ })
  await t.throwsAsync(explain(ask('a'), ask('a'), { gapSeconds: -1 }), { message: /gapSeconds/ })
  await t.throwsAsync(explain(ask('a'), ask('a'), { gap: 1 }), { message: /gap is not a known setting/ })
})

test('the changes between two texts turn the one into the other', (t) => {
  const piece = fc.constantFrom(
    'a',
    ' ',
    '\n',
    '14:32',
    '2026-07-18',
    '2026-07-19',
    'id: 7',
    '1',
    '{"a":1,"b":2}',
    '{"b":2,"a":1}',
    '😀',
    handbook(60),
  )
  const text = fc.array(piece, { maxLength: 40 }).map((pieces) => pieces.join(''))
  fc.assert(
    fc.property(text, text, (before, after) => {
      let [rebuilt, done] = ['', 0]
      for (const { at, before: old, after: changed } of textChanges(before, after)) {
        rebuilt += before.slice(done, at[0]) + after.slice(at[1], changed[1])
        done = old[1]
      }
      t.is(rebuilt + before.slice(done), after)
    }),
    { seed: 4, numRuns: 500 },
  )
})
