import test from 'ava'
import { CachemeterError } from '../../index.ts'
import { meterWith } from '../support/meters.ts'
import { ENDPOINTS, handbook, moveTo } from '../support/requests.ts'
import { begin, QUESTION } from './support/clients.ts'

const meter = await meterWith()
const bodyOf = async (endpoint, body, options?, tenant = 'default') =>
  Buffer.from((await meter.begin({ endpoint, body, tenant })).engineBody(options)).toString()
const sent = async (endpoint, fields, chat?): Promise<any> =>
  (await begin(meter, endpoint, fields, chat)).engineRequest()
const settings = async (endpoint, fields, chat?) => {
  const {
    model: _model,
    messages: _messages,
    tools: _tools,
    cache_salt: _salt,
    ...rest
  } = await sent(endpoint, fields, chat)
  return rest
}

const SCHEMA = { type: 'object', properties: { type: { type: 'string' }, text: { type: 'string' } } }
const tool = (name) => ({ type: 'function', function: { name, description: 'Finds it.', parameters: SCHEMA } })
const WITH_TOOLS = { ...QUESTION, tools: [tool('find'), tool('book')] }
const toolCall = (id, sent) => ({ id, type: 'function', function: { name: 'find', arguments: sent } })
const IMAGE = { type: 'image_url', image_url: { url: 'data:image/png;base64,AAAA' } }
const AGENT = {
  ...WITH_TOOLS,
  messages: [
    { role: 'system', content: handbook(600) },
    { role: 'user', content: [{ type: 'text', text: 'What is this?' }, IMAGE] },
    {
      role: 'assistant',
      reasoning_content: 'Look it up.',
      content: 'One moment.',
      tool_calls: [toolCall('a', '{ "type": "x", "n": 1.0 }'), toolCall('b', '{}')],
    },
    { role: 'tool', tool_call_id: 'a', name: 'find', content: 'A kite.' },
    { role: 'tool', tool_call_id: 'b', content: [{ type: 'text', text: 'See:' }, IMAGE] },
    { role: 'system', content: 'Be brief.' },
  ],
}

test('one conversation reaches the engine as the same bytes from every endpoint', async (t) => {
  const bodies = await Promise.all(
    ENDPOINTS.map((endpoint) =>
      bodyOf(endpoint, JSON.stringify({ ...moveTo(endpoint, AGENT).body, max_tokens: null })),
    ),
  )
  t.is(new Set(bodies).size, 1)
  const { messages, tools } = JSON.parse(bodies[0])
  t.deepEqual(tools, AGENT.tools)
  t.deepEqual(messages, [
    ...AGENT.messages.slice(0, 2),
    {
      ...AGENT.messages[2],
      reasoning: 'Look it up.',
      tool_calls: [toolCall('a', '{"n":1,"type":"x"}'), toolCall('b', '{}')],
    },
    { role: 'tool', tool_call_id: 'a', content: 'A kite.' },
    { role: 'tool', tool_call_id: 'b', content: 'See:\n[Attached to the next user message.]' },
    { role: 'user', content: [IMAGE] },
    { role: 'user', content: 'Be brief.' },
  ])
})

test('the template is rendered with what the engine is sent', async (t) => {
  const body = { ...AGENT, messages: AGENT.messages.filter(({ content }) => typeof content === 'string') }
  body.tools = [{ type: 'function', function: { ...tool('find').function, strict: true } } as any]
  const chatTemplate =
    '{% if tools %}{{ raise_exception([messages, tools] | tojson) }}{% endif %}{{ messages[0].content }}'
  const echoing = await meterWith({ chatTemplate, laterSystem: 'user' })
  const request = await sent('chat', {}, body)
  for (const { function: called } of request.messages[1].tool_calls) called.arguments = JSON.parse(called.arguments)
  const { message } = await t.throwsAsync(
    echoing.countTokens({ endpoint: 'chat', body: { ...body, messages: body.messages.slice(1) } }),
  )
  t.deepEqual(JSON.parse(message.slice(message.indexOf('[['), message.lastIndexOf(']]') + 2)), [
    request.messages.slice(1),
    request.tools,
  ])
})

test('a later system turn stays in place, so the turn before it is a prefix', async (t) => {
  const earlier = await sent('messages', {}, { ...AGENT, messages: AGENT.messages.slice(0, -1) })
  const later = await sent('messages', {}, AGENT)
  t.deepEqual(later.messages.slice(0, -1), earlier.messages)
  const kept = await begin(await meterWith({ laterSystem: 'system' }), 'responses', {}, AGENT)
  t.deepEqual(kept.engineRequest().messages.at(-1), { role: 'system', content: 'Be brief.' })
})

test('text after a call does not part the call from its result', async (t) => {
  const input = [
    { role: 'user', content: 'Go.' },
    { type: 'function_call', call_id: 'a', name: 'find', arguments: '{}' },
    { role: 'assistant', content: 'Wait.' },
    { type: 'function_call_output', call_id: 'a', output: 'Found.' },
  ]
  const { messages } = await sent('responses', { input })
  t.deepEqual(messages[1], { role: 'assistant', content: 'Wait.', tool_calls: [toolCall('a', '{}')] })
  t.is(messages[2].role, 'tool')
})

test('the attribution block and the cache key never go upstream', async (t) => {
  const request = (hash) => ({
    ...QUESTION,
    system: [`x-anthropic-billing-header: cch=${hash};`, 'Help.'].map((text) => ({ type: 'text', text })),
    prompt_cache_key: hash,
    metadata: { user_id: hash },
  })
  const body = await bodyOf('messages', request('one'))
  t.is(body, await bodyOf('messages', request('two')))
  t.deepEqual(JSON.parse(body).messages[0], { role: 'system', content: 'Help.' })
})

test('schemas keep their key order and numbers every digit, each time', async (t) => {
  const schema = '{"type":"object","properties":{"type":{},"text":{},"2":{},"1":{"maximum":7960607143101464576123}}}'
  const turn =
    '{"role":"assistant","content":[{"type":"tool_use","id":"a","name":"f","input":{"n":7960607143101464577}}]}'
  const bodies = {
    chat: `{"model":"m","messages":[{"role":"user","content":"x"}],"seed":7960607143101464577,"tools":[{"function":{"name":"f","parameters":${schema}}}],"response_format":{"type":"json_schema","json_schema":{"schema":${schema}}}}`,
    responses: `{"model":"m","input":[{"type":"function_call","call_id":"a","name":"f","arguments":"{\\"n\\":7960607143101464577}"}],"tools":[{"type":"function","name":"f","parameters":${schema}}],"text":{"format":{"type":"json_schema","schema":${schema}}}}`,
    messages: `{"model":"m","messages":[${turn}],"tools":[{"name":"f","input_schema":${schema}}],"output_config":{"format":{"type":"json_schema","schema":${schema}}}}`,
  }
  for (const endpoint of ENDPOINTS) {
    const five = await Promise.all(Array.from({ length: 5 }, () => bodyOf(endpoint, bodies[endpoint])))
    t.is(new Set(five).size, 1)
    t.is(five[0].split(schema).length, 3, endpoint)
    t.true(five[0].includes('7960607143101464577'), endpoint)
  }
})

test('the salt is the tenant’s, never the caller’s, and can be turned off', async (t) => {
  const body = { ...QUESTION, cache_salt: 'mine' }
  const [one, again, other] = await Promise.all(
    ['acme', 'acme', 'beta'].map(async (tenant) => JSON.parse(await bodyOf('chat', body, {}, tenant)).cache_salt),
  )
  t.is(one, again)
  t.not(one, other)
  t.notRegex(one, /mine|acme/)
  t.deepEqual(JSON.parse(await bodyOf('chat', body, { cacheSalt: false, model: 'big' })), { ...QUESTION, model: 'big' })
})

test('Chat keeps engine fields, but none that changes the template, cache or scheduling', async (t) => {
  const kept = { top_k: 5, min_p: 0.1, guided_regex: 'a+', logit_bias: { 9: 1 }, n: 2, stop: ['.'] }
  const unsafe = { chat_template: 'x', priority: -9, id_slot: 0, cache_prompt: false, kv_transfer_params: {} }
  const disguised = { Messages: [], MODEL: 'other', meſſages: [], input_ids: [1], return_progress: true }
  const chat_template_kwargs = { enable_thinking: false, chat_template: 'x', messages: [] }
  t.deepEqual(
    await settings('chat', { ...kept, ...unsafe, ...disguised, chat_template_kwargs, max_completion_tokens: 9 }),
    {
      ...kept,
      max_tokens: 9,
      chat_template_kwargs: { enable_thinking: false },
    },
  )
})

test('Chat keeps an engine’s own content blocks, without a cache id', async (t) => {
  const video = { type: 'video_url', video_url: { url: 'data:video/mp4;base64,AAAA' } }
  const audio = { type: 'input_audio', input_audio: { data: 'AAAA', format: 'wav' } }
  const image = { type: 'image_url', image_url: { ...IMAGE.image_url, detail: 'low' } }
  const content = [video, audio, image]
  const messages = [{ role: 'user', content: content.map((block) => ({ ...block, uuid: 'theirs' })) }]
  t.deepEqual((await sent('chat', { messages })).messages, [{ role: 'user', content }])
})

test('a stream asks the engine for usage', async (t) => {
  for (const endpoint of ENDPOINTS) {
    const request = await sent(endpoint, { stream: true, stream_options: { include_usage: false } })
    t.deepEqual([request.stream, request.stream_options], [true, { include_usage: true, continuous_usage_stats: true }])
  }
})

test('Messages settings are translated', async (t) => {
  const fields = {
    temperature: 0.5,
    top_k: 3,
    stop_sequences: ['END'],
    thinking: { type: 'enabled', budget_tokens: 2000 },
    output_config: { effort: 'low', format: { type: 'json_schema', schema: SCHEMA } },
    tool_choice: { type: 'any', disable_parallel_tool_use: true },
    context_management: { edits: [] },
  }
  t.deepEqual(await settings('messages', fields, WITH_TOOLS), {
    max_tokens: 1024,
    temperature: 0.5,
    top_k: 3,
    stop: ['END'],
    chat_template_kwargs: { enable_thinking: true, thinking: true },
    reasoning_effort: 'low',
    response_format: { type: 'json_schema', json_schema: { name: 'response', schema: SCHEMA } },
    tool_choice: 'required',
    parallel_tool_calls: false,
  })
  const prefill = { messages: [...QUESTION.messages, { role: 'assistant', content: '{' }] }
  t.like(await sent('messages', prefill), { add_generation_prompt: false, continue_final_message: true })
})

test('Responses settings are translated', async (t) => {
  const json_schema = { name: 'trip', schema: SCHEMA, strict: true }
  const fields = {
    max_output_tokens: 20,
    reasoning: { effort: 'high', summary: 'auto' },
    text: { format: { type: 'json_schema', ...json_schema }, verbosity: 'low' },
    include: ['reasoning.encrypted_content', 'message.output_text.logprobs'],
    top_logprobs: 2,
    store: false,
    tool_choice: 'auto',
    parallel_tool_calls: true,
  }
  t.deepEqual(await settings('responses', fields), {
    max_tokens: 20,
    reasoning_effort: 'high',
    response_format: { type: 'json_schema', json_schema },
    logprobs: true,
    top_logprobs: 2,
  })
})

test('a named tool is forced alike from every spelling', async (t) => {
  const book = { type: 'function', function: { name: 'book' } }
  for (const [endpoint, tool_choice] of [
    ['chat', book],
    ['chat', { type: 'allowed_tools', allowed_tools: { mode: 'required', tools: [book] } }],
    ['responses', { type: 'function', name: 'book' }],
    ['messages', { type: 'tool', name: 'book' }],
  ] as const) {
    t.deepEqual((await sent(endpoint, { tool_choice }, WITH_TOOLS)).tool_choice, book)
  }
})

test('hosted tools that agents offer unasked are left out', async (t) => {
  const tools = [{ type: 'web_search' }, { type: 'image_generation' }, { type: 'function', name: 'find' }]
  t.deepEqual(
    (await sent('responses', { tools })).tools.map((tool) => tool.function.name),
    ['find'],
  )
  const unused = { tools: [{ type: 'web_search_20250305', name: 'web_search' }], tool_choice: { type: 'none' } }
  t.false('tools' in (await sent('messages', unused)))
})

test('a client’s own tool search reaches the engine as text', async (t) => {
  const found = { type: 'tool_result', tool_use_id: 'a', content: [{ type: 'tool_reference', tool_name: 'book' }] }
  const { messages } = await sent('messages', { messages: [{ role: 'user', content: [found] }] })
  t.deepEqual(messages, [{ role: 'tool', tool_call_id: 'a', content: 'Tool available: "book"' }])
})

const userSends = (block) => [{ role: 'user', content: [block] }]
const REFUSALS = [
  ['responses', { previous_response_id: 'resp_1' }, 'previous_response_id', /resp_1/],
  ['responses', { input: [{ type: 'item_reference', id: 'msg_1' }] }, 'input[0]', /msg_1/],
  ['responses', { input: [{ id: 'msg_2' }] }, 'input[0]', /msg_2/],
  ['responses', { conversation: 'conv_1' }, 'conversation', /stored conversation/],
  ['responses', { input: [{ type: 'compaction', encrypted_content: 'x' }] }, 'input[0]', /compaction/],
  ['responses', { input: userSends({ type: 'input_image', file_id: 'f' }) }, 'input[0].content[0]', /by id/],
  ['responses', { input: [] }, 'input', /must hold a message/],
  ['responses', { background: true }, 'background', /background/],
  ['responses', { tools: [{ type: 'file_search' }] }, 'tools[0]', /file_search/],
  ['responses', { tools: [{ type: 'teleport' }, { type: 'shell' }] }, 'tools[0]', /teleport/],
  ['responses', { tools: [{ type: 'shell', environment: { type: 'container_auto' } }] }, 'tools[0]', /shell/],
  ['responses', { input: [{ type: 'additional_tools', tools: [{ type: 'mcp' }] }] }, 'input[0].tools[0]', /mcp/],
  ['responses', { input: [{ type: 'teleport_call' }] }, 'input[0]', /teleport_call/],
  ['responses', { tools: [{ type: 'web_search' }] }, 'tools[0]', /only tools are hosted/],
  ['messages', { tools: [{ type: 'web_search_20250305', name: 'web_search' }] }, 'tools[0]', /only tools are hosted/],
  ['responses', { tool_choice: { type: 'web_search' } }, 'tool_choice', /web_search/],
  ['responses', { max_output_tokens: 1.5 }, 'max_output_tokens', /whole number/],
  ['messages', { thread: { type: 'create' } }, 'thread', /in full/],
  ['messages', { mcp_servers: [{ type: 'url', name: 'x' }] }, 'mcp_servers[0]', /MCP/],
  [
    'messages',
    { messages: userSends({ type: 'document', source: { type: 'base64', data: 'AA' } }) },
    'messages[0].content[0]',
    /PDF/,
  ],
  ['messages', { tool_choice: { type: 'tool', name: 'absent' } }, 'tool_choice', /absent/],
  ['messages', { temperature: 'warm' }, 'temperature', /number/],
  ['chat', { stream: 'yes' }, 'stream', /true or false/],
  ['chat', { documents: [{ text: 'x' }] }, 'documents', /outside the messages/],
  ['chat', { tool_choice: 'required' }, 'tool_choice', /no function tool/],
] as const

for (const [endpoint, fields, param, message] of REFUSALS) {
  test(`${endpoint} refuses ${JSON.stringify(fields).slice(0, 70)}`, async (t) => {
    const call = await begin(meter, endpoint, fields)
    t.like(
      t.throws(() => call.engineBody(), { instanceOf: CachemeterError, message }),
      { status: 400, param },
    )
  })
}

test('with a key sent twice, the engine sees only what was metered', async (t) => {
  const [metered, hidden] = [handbook(400, 'meal'), handbook(400, 'taxi')].map((text) => JSON.stringify(text))
  const user = (content) => `{"role":"user","content":${content}}`
  const schema = (name) => `"parameters":{"1":"${name}"}`
  const bodies = [
    `{"model":"m","messages":[${user(hidden)}],"messages":[${user(metered)}]}`,
    `{"model":"m","messages":[{"content":${hidden},"role":"user","\\u0063ontent":${metered}}]}`,
    `{"model":"m","x":${hidden},"messages":[${user(metered)}],"x":1}`,
    `{"model":"m","messages":[${user(metered)}],"tools":[{"function":{"name":"f",${schema('taxi')},${schema('meal')}}}]}`,
    `{"model":"m","messages":[${user(metered)}],"tools":[{"function":{"name":"f","parameters":{"1":"taxi","1":"meal"}}}]}`,
    `{"model":"m","messages":[{"role":"user","content":${metered},"0":${hidden}}]}`,
  ]
  for (const body of bodies) {
    const forwarded = await bodyOf('chat', body)
    t.is(forwarded, await bodyOf('chat', JSON.parse(body)))
    t.false(forwarded.includes('taxi'))
  }
})

test('half a surrogate pair reaches the engine as U+FFFD', async (t) => {
  for (const half of ['\\ud83d', '\ud83d']) {
    const body = `{"model":"m","messages":[{"role":"user","content":"${'中'.repeat(20_000)}${half}"}]}`
    t.is(JSON.parse(await bodyOf('chat', body)).messages[0].content.slice(-2), '中\ufffd')
  }
})

test('a body of any size keeps its bytes while later ones are written', async (t) => {
  const chats = [2000, 349_000, 400_000].map((length) => ({
    ...QUESTION,
    messages: [{ role: 'user', content: '中。'.repeat(length / 2) }],
  }))
  const calls = await Promise.all(chats.map((chat) => begin(meter, 'chat', {}, chat)))
  const bodies = calls.map((call) => call.engineBody({ cacheSalt: false }))
  t.true(bodies.every((body, index) => Buffer.from(JSON.stringify(chats[index])).equals(body)))
})
