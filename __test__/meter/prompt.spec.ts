import test from 'ava'
import { after, chat, exactMeter, samePrompt } from '../support/meters.ts'
import { ask, ENDPOINTS, moveTo } from '../support/requests.ts'

const meter = await exactMeter()
const user = (content) => ({ role: 'user', content })
const said = (...messages) => ({ model: 'model', messages })
const text = (words) => ({ type: 'text', text: words })
const call = (args, id = 'c1') => ({ id, type: 'function', function: { name: 'find', arguments: args } })
const calling = (args) => said(user('Go'), { role: 'assistant', tool_calls: [call(args)] })
const tool = (name, parameters?) => ({ type: 'function', function: { name, description: 'Finds', parameters } })
const image = (url) => ({ type: 'image_url', image_url: { url } })
const messages = (body) => ({ endpoint: 'messages', body })
const responses = (body) => ({ endpoint: 'responses', body: { model: 'model', ...body } })
const promptTokens = async (request) =>
  (await meter.begin({ ...chat(request), ...(request.body && request) })).promptTokens

const CONVERSATION = {
  model: 'model',
  tools: [tool('find', { type: 'object', properties: { q: { type: 'string' } } }), tool('stop')],
  messages: [
    { role: 'developer', content: 'Be brief.' },
    user([text('What is this?'), image('data:image/png;base64,aGVsbG8='), image('https://example.com/a.png')]),
    {
      role: 'assistant',
      reasoning_content: 'Look it up.',
      content: 'Wait.',
      tool_calls: [call('{"q": "a"}'), call('{}', 'c2')],
    },
    { role: 'tool', tool_call_id: 'c1', content: [text('A cat.'), image('https://example.com/b.png')] },
    { role: 'tool', tool_call_id: 'c2', content: '' },
    user('Thanks.'),
    { role: 'system', content: 'The user has left.' },
  ],
}

for (const endpoint of ENDPOINTS.slice(1)) {
  test(`one conversation is one prompt on chat and ${endpoint}`, async (t) => {
    t.true(await samePrompt(meter, CONVERSATION, moveTo(endpoint, CONVERSATION)))
  })
}

const HEADER = 'x-anthropic-billing-header: cc_version=2.1; cch='
const marked = { cache_control: { type: 'anything', ttl: 'forever' } }
const hidden = (data) =>
  messages(said(user('Go'), { role: 'assistant', content: [{ type: 'redacted_thinking', data }] }))
const usingTool = (input) =>
  `{"model":"model","messages":[{"role":"user","content":"Go"},{"role":"assistant","content":[{"type":"tool_use","id":"c1","name":"find","input":${input}}]}]}`
const withSchema = (properties) => ({
  body: `{"model":"model","messages":[{"role":"user","content":"Go"}],"tools":[{"type":"function","function":{"name":"f","parameters":{"properties":${properties}}}}]}`,
})

const SAME = {
  'a string and one text block': [said(user('Hi')), said(user([text('Hi')]))],
  'empty text and none': [said(user('Hi')), said(user([text(''), text('Hi')]))],
  'reasoning that no engine can read': [hidden('AAAA'), hidden('AAAB')],
  'two lines and two blocks': [said(user('a\nb')), said(user([text('a'), text('b')]))],
  'instructions and a system message': [ask('Rules', 'Hi'), responses({ instructions: 'Rules', input: 'Hi' })],
  'no schema and one without properties': [
    { ...said(user('Hi')), tools: [tool('f')] },
    { ...said(user('Hi')), tools: [tool('f', { properties: {}, type: 'object' })] },
  ],
  'tools and the older functions': [
    { ...said(user('Hi')), tools: [tool('f')] },
    { ...said(user('Hi')), functions: [tool('f').function] },
  ],
  'arguments in any spelling': [calling('{"b":[1,100],"a":"é"}'), calling('{ "a": "\\u00e9",\n"b": [1.0, 1e2] }')],
  'no arguments and an empty object': [calling(''), calling('{}')],
  '64-bit arguments as text and within a body': [
    calling('{"n":7960607143101464577}'),
    messages(usingTool('{"n":7960607143101464577}')),
  ],
  'reasoning under either name': [
    said(user('Hi'), { role: 'assistant', reasoning: 'Hm', content: 'Yes' }),
    said(user('Hi'), { role: 'assistant', reasoning_content: 'Hm', content: 'Yes' }),
  ],
  'wrapped and unwrapped base64': [
    said(user([image('data:image/png;base64,aGVs\nbG8=')])),
    said(user([image('data:image/jpeg;base64,aGVsbG8')])),
  ],
  'unknown blocks in any key order, marked or not': [
    said(user([{ type: 'hologram', a: 1, b: 2 }])),
    said(user([{ b: 2, a: 1, type: 'hologram', ...marked }])),
  ],
  'requests that differ outside the prompt': [
    said(user('Hi')),
    {
      ...said(user([{ ...text('Hi'), ...marked }])),
      ...marked,
      user: 'u',
      prompt_cache_key: 'k',
      metadata: { a: 'b' },
      temperature: 1,
      stream: true,
    },
  ],
  'requests that differ in the attribution block': [
    messages({ ...said(user('Hi')), system: [text(`${HEADER}1`), text('Rules')] }),
    messages({ ...said(user('Hi')), system: `${HEADER}2\nRules` }),
  ],
  'half a surrogate pair and U+FFFD': [
    { ...calling('{"a":"\\ud83d"}'), tools: [tool('\ud83d', { title: '\ude00' })] },
    { ...calling('{"a":"\ufffd"}'), tools: [tool('\ufffd', { title: '\ufffd' })] },
  ],
  'an object, its text and its bytes': [
    { body: `\ufeff${JSON.stringify(CONVERSATION)}` },
    { body: Buffer.from(JSON.stringify(CONVERSATION, null, 2)) },
  ],
  'MCP servers with different credentials': ['a', 'b'].map((authorization) =>
    responses({ input: 'Hi', tools: [{ type: 'mcp', server_label: 'docs', authorization }] }),
  ),
  'one effort on two endpoints': [
    { ...said(user('Hi')), reasoning_effort: 'low' },
    responses({ input: 'Hi', reasoning: { effort: 'low' } }),
  ],
}

const DIFFERENT = {
  roles: [said(user('Hi')), said({ role: 'assistant', content: 'Hi' })],
  'two blocks and their joined text': [said(user([text('a'), text('b')])), said(user('ab'))],
  'orders of tools': [
    { ...said(user('Hi')), tools: [tool('f'), tool('g')] },
    { ...said(user('Hi')), tools: [tool('g'), tool('f')] },
  ],
  'orders of schema keys': [withSchema('{"a":{},"b":{}}'), withSchema('{"b":{},"a":{}}')],
  'orders of integer-like schema keys': [withSchema('{"2":{},"1":{}}'), withSchema('{"1":{},"2":{}}')],
  'orders of an array': [calling('[1,2]'), calling('[2,1]')],
  'neighbouring 64-bit integers': [calling('{"n":7960607143101464576}'), calling('{"n":7960607143101464577}')],
  'neighbouring 64-bit integers within a body': [
    messages(usingTool('{"n":7960607143101464576}')),
    messages(usingTool('{"n":7960607143101464577}')),
  ],
  'arguments that are not JSON': [calling('{a: 1}'), calling('{a:1}')],
  'two messages of one role and two blocks': [said(user('a'), user('b')), said(user([text('a'), text('b')]))],
  'an empty message and none': [said(user('Hi')), said(user('Hi'), { role: 'assistant', content: null })],
  images: [said(user([image('data:image/png;base64,AAAA')])), said(user([image('data:image/png;base64,AAAB')]))],
  'unknown blocks': [said(user([{ type: 'hologram', a: 1 }])), said(user([{ type: 'hologram', a: 2 }]))],
  'an attribution block that is not first': [
    messages({ ...said(user('Hi')), system: [text('Rules'), text(`${HEADER}1`)] }),
    messages({ ...said(user('Hi')), system: [text('Rules'), text(`${HEADER}2`)] }),
  ],
}

for (const [name, [one, other]] of Object.entries(SAME)) {
  test(`one prompt: ${name}`, async (t) => t.true(await samePrompt(meter, one, other)))
}
for (const [name, [one, other]] of Object.entries(DIFFERENT)) {
  test(`two prompts: ${name}`, async (t) => t.false(await samePrompt(meter, one, other)))
}

test('a template setting or unexpanded history starts a new prefix', async (t) => {
  const body = ask('Rules', 'Hi')
  t.is((await after(meter, body, { ...body, reasoning_effort: 'high' })).matchedTokens, 0)
  t.is((await after(meter, body, { ...body, chat_template_kwargs: { enable_thinking: false } })).matchedTokens, 0)
  const from = (id) => responses({ instructions: 'Rules '.repeat(50), input: 'Hi', previous_response_id: id })
  t.true((await after(meter, from('resp_a'), from('resp_b'))).matchedTokens < 15)
})

test('a later system message leaves all of the turn before it cached', async (t) => {
  const turn = calling('{}')
  const next = said(
    ...turn.messages,
    { role: 'tool', tool_call_id: 'c1', content: 'ok' },
    { role: 'system', content: 'Note' },
  )
  t.is((await after(meter, turn, next)).matchedTokens, await promptTokens(turn))
})

test('a long part whose end changes matches up to the change', async (t) => {
  const long = 'one two three four five six seven eight\n'.repeat(2000)
  const { matchedTokens, promptTokens } = await after(meter, said(user(`${long}left`)), said(user(`${long}right`)))
  t.is(matchedTokens, promptTokens - 1)
})

test('media counts as its weight, however long its encoding', async (t) => {
  const sent = (bytes) =>
    responses({ input: [user([{ type: 'input_image', image_url: `data:image/png;base64,${'QUJD'.repeat(bytes)}` }])] })
  t.is(await promptTokens(sent(1_000_000)), 4 + 1024)
  t.is(await promptTokens(sent(1)), 4 + 1024)
  const light = await exactMeter({ mediaTokens: { image: 85 } })
  t.is((await light.countTokens(sent(1) as never)).count, 4 + 85)
})

test('the payload of an unknown block counts as a digest', async (t) => {
  const sent = (bytes) => responses({ input: [{ type: 'compaction', encrypted_content: 'QUJD'.repeat(bytes) }] })
  t.true((await promptTokens(sent(500_000))) < 50)
})

test('the spelling of a special token is plain text', async (t) => {
  const ids = await meter.tokenize({ text: '<|endoftext|>' })
  t.true(ids.length > 1)
  t.is(await promptTokens(said(user('<|endoftext|>'))), 4 + ids.length)
})

test('a megabyte of one character is counted exactly', async (t) => {
  for (const character of ['_', ' ', 'a', '\n', '7', '字']) {
    const long = character.repeat(1 << 20)
    t.is(await promptTokens(said(user(long))), 4 + (await meter.tokenize({ text: long })).length)
  }
})

test('a body is never modified', async (t) => {
  const freeze = (value) => {
    if (typeof value === 'object' && value) Object.values(Object.freeze(value)).forEach(freeze)
    return value
  }
  for (const endpoint of ENDPOINTS) {
    await t.notThrowsAsync(
      meter.record({ tenant: 'frozen', ...freeze(moveTo(endpoint, structuredClone(CONVERSATION))) }),
    )
  }
})
