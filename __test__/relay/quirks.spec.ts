import test from 'ava'
import { meterWith } from '../support/meters.ts'
import { ENDPOINTS } from '../support/requests.ts'
import { answerOf } from './support/clients.ts'
import { called, calls, chunk, DONE, ending, finish, sse, streamed, text, USAGE, usage } from './support/engine.ts'

const meter = await meterWith()
const ADD = { id: 'a', name: 'add', input: { x: 1 } }
const MUL = { id: 'b', name: 'mul', input: { y: 2 } }
const BOTH = { calls: [ADD, MUL], finish: 'tool_calls' }
const ONE = { calls: [ADD], finish: 'tool_calls' }
const HI = { text: 'Hi' }
const add = called(0, 'a', 'add', '{"x":1}')
const mul = called(1, 'b', 'mul', '{"y":2}')
const more = (index, sent) => calls(called(index, undefined, undefined, sent))

const QUIRKS: Record<string, [unknown[], object]> = {
  'characters of several bytes': [
    [text('বাংলা 中文 '), text('😀\n\u2028"'), ...ending()],
    { text: 'বাংলা 中文 😀\n\u2028"' },
  ],
  'each spelling of reasoning': [
    [
      chunk({ role: 'assistant', content: null, reasoning_content: '' }),
      chunk({ reasoning_content: 'a' }),
      chunk({ content: '', reasoning: 'b', reasoning_details: [{ text: 'b' }] }),
      chunk({ reasoning: 'c', reasoning_content: 'c' }),
      chunk({ reasoning_details: [{ text: 'd' }] }),
      chunk({ content: [{ type: 'thinking', thinking: [{ type: 'text', text: 'e' }] }] }),
      chunk({ content: [{ type: 'text', text: 'Hi' }] }),
      ...ending(),
    ],
    { ...HI, reasoning: 'abcde' },
  ],
  'content and usage beside the finish reason': [
    [chunk({ content: 'Hi' }, { finish_reason: 'length' }, { usage: USAGE }), DONE],
    { ...HI, finish: 'length' },
  ],
  'a finish reason sent twice': [[text('Hi'), finish(), finish('stop', { usage: USAGE }), usage(), DONE], HI],
  'no [DONE] and no last blank line': [[text('Hi'), sse(finish('stop', { usage: USAGE })).trimEnd()], HI],
  '[DONE] without a finish reason': [[text('Hi'), usage(), DONE], HI],
  'a byte order mark, comments and CRLF': [
    [`\ufeff${sse(text('Hi'), ':\n\n', 'event: ping\ndata: 1\n\n', ...ending()).replaceAll('\n', '\r\n')}`],
    HI,
  ],
  'an opening chunk without choices': [[{ choices: [], prompt_filter_results: [] }, text('Hi'), ...ending()], HI],
  'usage only under x_groq': [[text('Hi'), finish('stop', { x_groq: { usage: USAGE } }), DONE], HI],
  'usage within the choice': [[text('Hi'), chunk({}, { finish_reason: 'stop', usage: USAGE }), DONE], HI],
  'timings in place of usage': [
    [text('Hi'), finish('stop', { timings: { cache_n: 49, prompt_n: 1, predicted_n: 7 } }), DONE],
    HI,
  ],
  'zeros after the real usage': [
    [text('Hi'), finish(), usage(), usage({ prompt_tokens: 0, completion_tokens: 0 })],
    HI,
  ],
  'running usage that stands still': [[chunk({ content: 'H' }, {}, { usage: USAGE }), text('i'), ...ending()], HI],
  'an empty reply': [ending(), {}],
  'a content filter': [[text('Hi'), ...ending('content_filter')], { ...HI, finish: 'content_filter' }],
  'arguments in fragments': [
    [
      calls(called(0, 'a', 'add', '')),
      more(0, ''),
      more(0, '{"x"'),
      more(0, ':1}'),
      calls(mul),
      ...ending('tool_calls'),
    ],
    BOTH,
  ],
  'two whole calls beside the finish reason': [
    [chunk({ tool_calls: [add, mul] }, { finish_reason: 'tool_calls' }, { usage: USAGE }), DONE],
    BOTH,
  ],
  'a forced call that ends with stop': [[calls(add), ...ending('stop')], ONE],
  'an empty name on later fragments': [
    [calls(called(0, 'a', 'add', '{"x"')), calls(called(0, '', '', ':1}')), ...ending()],
    ONE,
  ],
  'the name and a fresh id on every fragment': [
    [calls(called(0, 'a', 'add', '{"x"')), calls(called(0, 'z', 'add', ':1}')), ...ending()],
    ONE,
  ],
  'a name that comes after the id': [
    [calls(called(0, 'a', null, '{"x"')), calls(called(0, null, 'add', ':1}')), ...ending()],
    ONE,
  ],
  'index 0 for a second call': [
    [calls(add), calls(called(0, 'b', 'add', '')), more(0, '{"y":2}'), ...ending()],
    { ...BOTH, calls: [ADD, { ...MUL, name: 'add' }] },
  ],
  'no index': [[calls({ ...add, index: undefined }), calls({ ...mul, index: undefined }), ...ending()], BOTH],
  'indexes from 1': [[calls({ ...add, index: 1 }), calls({ ...mul, index: 2 }), ...ending()], BOTH],
  'one id for two calls': [
    [calls(add), calls({ ...mul, id: 'a' }), ...ending()],
    { ...BOTH, calls: [ADD, { ...MUL, id: 'a, made unique' }] },
  ],
  'interleaved calls and text': [
    [
      calls(called(0, 'a', 'add', '{"x"'), called(1, 'b', 'mul', '{')),
      text('Hi'),
      more(1, '"y":2}'),
      more(0, ':1}'),
      ...ending(),
    ],
    { ...BOTH, ...HI },
  ],
  'arguments that are null or absent': [
    [calls(called(0, 'a', 'add', 'null')), calls(called(1, 'b', 'mul', undefined)), ...ending()],
    { ...BOTH, calls: [ADD, MUL].map((call) => ({ ...call, input: {} })) },
  ],
  'arguments as an object': [[calls(called(0, 'a', 'add', { x: 1 })), ...ending()], ONE],
}

for (const [name, [events, differences]] of Object.entries(QUIRKS)) {
  test(`each SDK reads a stream with ${name}`, async (t) => {
    const counts = { input: 50, cacheRead: 0, cacheWrite: 0, output: 7 }
    const expected = { reasoning: '', text: '', calls: [], finish: 'stop', usage: counts, ...differences }
    for (const endpoint of ENDPOINTS) {
      for (const [stream, sizes] of [
        [true, [1, 2, 17]],
        [true, undefined],
        [false, [64]],
      ] as const) {
        const answer = await answerOf(meter, endpoint, stream, () => streamed(sse(...events), sizes))
        for (const call of answer.calls) call.id = call.id.replace(/__r\w{12}$/, ', made unique')
        t.deepEqual(answer, expected, `${endpoint}, stream: ${stream}`)
      }
    }
  })
}

test('calls without ids get different ones', async (t) => {
  const body = sse(calls(called(0, null, 'add', '{}')), calls(called(0, null, 'add', '{}')), ...ending())
  for (const endpoint of ENDPOINTS) {
    const [first, second] = (await answerOf(meter, endpoint, true, () => streamed(body))).calls
    t.regex(first.id, /^call_\w+$/)
    t.not(first.id, second.id)
  }
})
