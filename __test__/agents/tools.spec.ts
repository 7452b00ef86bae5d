import test from 'ava'
import { explain } from '../../index.ts'
import { openTwins } from '../conversations/twins.ts'
import { openGateway, PATHS } from '../gateway/support.ts'
import { meterWith } from '../support/meters.ts'
import { handbook } from '../support/requests.ts'
import { IMAGE, messagesBody, openAiFor, POSES, SMALL_BLOCKS, toolNames, toolTurn, user } from './support.ts'

const meter = await meterWith()
const sent = async (endpoint, body): Promise<any> =>
  (await meter.begin({ endpoint, body, tenant: 'default' })).engineRequest()
const tool = (name, more = {}) => ({
  name,
  description: handbook(300, name),
  input_schema: { type: 'object' },
  ...more,
})
const deferred = (name) => tool(name, { defer_loading: true })
const fn = (name, more = {}) => ({ type: 'function', name, description: handbook(300, name), ...more })
const found = (id, name) => toolTurn(id, 'ToolSearch', [{ type: 'tool_reference', tool_name: name }])
const SEARCH = { type: 'tool_search', execution: 'client' }

const BUILTINS = [
  [
    { type: 'shell' },
    { commands: ['ls'] },
    { action: { commands: ['ls'], timeout_ms: null } },
    {
      type: 'shell_call_output',
      call_id: 'a',
      output: [{ stdout: 'x', stderr: 'y', outcome: { type: 'exit', exit_code: 2 } }],
    },
    'x\nstderr: y\nExit code: 2',
  ],
  [
    { type: 'local_shell' },
    { command: ['ls'] },
    { action: { type: 'exec', command: ['ls'], env: {} } },
    { type: 'local_shell_call_output', id: 'a', output: 'x' },
    'x',
  ],
  [
    { type: 'apply_patch' },
    { diff: '+x', path: 'f', type: 'create_file' },
    { operation: { type: 'create_file', path: 'f', diff: '+x' } },
    { type: 'apply_patch_call_output', call_id: 'a', status: 'failed', output: 'No room' },
    'failed: No room',
  ],
  [
    SEARCH,
    { query: 'book' },
    { execution: 'client', arguments: { query: 'book' } },
    { type: 'tool_search_output', call_id: 'a', execution: 'client', tools: [fn('book')] },
    'Tool available: "book"',
  ],
] as const

test('a built-in tool is a function for the engine, and its own item for the client', async (t) => {
  const gateway = await openGateway(t)
  const { responses } = openAiFor(gateway)
  for (const [definition, input, item, result, text] of BUILTINS) {
    const called = { name: definition.type, arguments: JSON.stringify(input) }
    gateway.engine.script = () => ({ toolCalls: [{ id: 'a', ...called }] })
    const body: any = { model: 'model', tools: [definition], input: [user('Go.')] }
    for (const { output } of [await responses.create(body), await responses.stream(body).finalResponse()]) {
      t.like(output, [{ type: `${definition.type}_call`, call_id: 'a', status: 'completed', ...item }])
      const { messages, tools } = await sent('responses', { ...body, input: [...body.input, ...output, result] })
      t.is(tools[0].function.name, definition.type)
      t.deepEqual(
        [messages[1].tool_calls[0].function, messages[2]],
        [called, { role: 'tool', tool_call_id: 'a', content: text }],
      )
    }
  }
})

test('Anthropic’s bash, editor and memory tools are functions under the client’s names', async (t) => {
  const tools = [
    { type: 'bash_20250124', name: 'bash' },
    { type: 'text_editor_20250728', name: 'str_replace_based_edit_tool' },
    { type: 'memory_20250818', name: 'memory' },
  ]
  const request = await sent('messages', messagesBody([user('Go.')], { tools }))
  t.deepEqual(toolNames(request), ['bash', 'str_replace_based_edit_tool', 'memory'])
  t.true(request.tools.every((one) => 'command' in one.function.parameters.properties))
})

test('tools in an additional_tools item reach the engine on every turn, and are called by namespace', async (t) => {
  const script = () => ({ toolCalls: [{ id: 'a', name: 'crew__ask', arguments: '{}' }] })
  const { json, engine, receipts } = await openGateway(t, { models: { model: SMALL_BLOCKS }, engine: { script } })
  const group = (name, one) => ({ type: 'namespace', name, description: '', tools: [one] })
  const tools = [group('functions', fn('run')), group('crew', fn('ask'))]
  const input: any[] = [{ type: 'additional_tools', role: 'developer', tools }, user('Go.')]
  const ids = new Set()
  for (let turn = 0; turn < 3; turn++) {
    const { output } = await json(PATHS.responses, { model: 'model', input, tool_choice: 'auto' })
    t.like(output, [{ type: 'function_call', namespace: 'crew', name: 'ask' }])
    t.deepEqual(toolNames(engine.requests[turn].body), ['run', 'crew__ask'])
    ids.add(output[0].call_id)
    input.push(output[0], { type: 'function_call_output', call_id: output[0].call_id, output: 'Yes.' })
  }
  const { messages } = engine.requests[2].body
  t.deepEqual(messages[0], user('Go.'))
  // The engine repeated one id: the client saw three, and the engine gets its own back.
  t.is(ids.size, 3)
  t.deepEqual(
    messages.slice(1).map((one) => one.tool_call_id ?? one.tool_calls[0].id),
    ['a', 'a', 'a', 'a'],
  )
  const { input: total, cacheRead } = (await receipts())[2].tokens
  t.true(cacheRead > 0.9 * total)
})

test('two calls with one id in one reply are told apart', async (t) => {
  const call = { id: 'a', name: 'run', arguments: '{}' }
  const { json } = await openGateway(t, { engine: { script: () => ({ toolCalls: [call, call] }) } })
  const { content } = await json(PATHS.messages, messagesBody([user('Go.')], { tools: [tool('run')] }))
  t.is(new Set(content.map(({ id }) => id)).size, 2)
})

test('loaded tools follow the others in the order of loading, wherever the client lists them', async (t) => {
  const tools = [deferred('Alpha'), tool('Read'), deferred('Omega'), tool('ToolSearch'), deferred('Kept')]
  const request = await sent(
    'messages',
    messagesBody([user('Go.'), ...found('1', 'Omega'), ...found('2', 'Alpha')], { tools }),
  )
  t.deepEqual(toolNames(request), ['Read', 'ToolSearch', 'Kept', 'Omega', 'Alpha'])
})

test('a deferred tool waits for the client’s search, and is sent at once if there is none', async (t) => {
  const body = (...tools) => ({ model: 'model', input: 'Go.', tools: [fn('book', { defer_loading: true }), ...tools] })
  t.deepEqual(toolNames(await sent('responses', body(SEARCH))), ['tool_search'])
  t.deepEqual(toolNames(await sent('responses', body({ type: 'tool_search' }, fn('search')))), ['search', 'book'])
})

test('on vLLM a loaded tool goes into the history, and the whole prefix stays cached', async (t) => {
  const { send, engine, receipts } = await openGateway(t, {
    models: { model: SMALL_BLOCKS },
    engine: { routes: POSES.vllm },
  })
  const history = [user(handbook(5000))]
  await send(PATHS.messages, messagesBody(history, { tools: [tool('Read'), tool('ToolSearch')] }))
  const tools = [deferred('Book'), tool('Read'), tool('ToolSearch')]
  await send(PATHS.messages, messagesBody([...history, ...found('1', 'Book')], { tools }))
  const [first, second] = await receipts()
  t.true(second.tokens.cacheRead > 0.98 * first.tokens.input)
  const { body } = engine.requests[1]
  t.deepEqual(toolNames(body), ['Read', 'ToolSearch'])
  t.like(JSON.parse(body.messages.at(-1).content.replace('Tool available: ', '')), {
    name: 'Book',
    description: tools[0].description,
  })
})

test('for Anthropic, a deferred tool is no part of the prefix', async (t) => {
  const system = [{ type: 'text', text: handbook(3000), cache_control: { type: 'ephemeral' } }]
  const first = messagesBody([user('Go.')], { model: 'claude-sonnet-4-6', system, tools: [tool('Read')] })
  t.true((await explain(first, { ...first, tools: [deferred('Book'), tool('Read')] })).cacheRead > 3000)
  t.is((await explain(first, { ...first, tools: [tool('Book'), tool('Read')] })).cacheRead, 0)
})

test('llama.cpp gets a named tool alone, and prose in its place is a 400', async (t) => {
  const { send, engine, receipts } = await openGateway(t, { engine: { routes: POSES.llama } })
  const body = messagesBody([user('Go.')], {
    tools: [tool('Read'), tool('Book')],
    tool_choice: { type: 'tool', name: 'Book' },
  })
  const refused = await send(PATHS.messages, body)
  t.deepEqual([refused.status, await receipts()], [400, []])
  t.regex(await refused.text(), /tool_choice names Book/)
  engine.script = () => ({ toolCalls: [{ id: 'a', name: 'Book', arguments: '{}' }] })
  t.is((await send(PATHS.messages, body)).status, 200)
  t.deepEqual([toolNames(engine.requests[1].body), engine.requests[1].body.tool_choice], [['Book'], 'required'])
})

test('an agent’s follow-ups equal the same requests read whole', async (t) => {
  const chatTemplate = '{{ tools | tojson }}{% for m in messages %}<{{ m.role }}>{{ m.content | tojson }}{% endfor %}'
  const models = {
    listed: SMALL_BLOCKS,
    inline: { ...SMALL_BLOCKS, loadedTools: 'history', chatTemplate },
    blind: { ...SMALL_BLOCKS, modalities: [], laterSystem: 'joined' },
    marked: { cache: 'explicit' },
    provider: { cache: 'anthropic' },
  }
  const { send, taken } = await openTwins({ models })
  const result = (id, output) => ({ type: 'function_call_output', call_id: id, output })
  const call = (id) => ({ type: 'function_call', call_id: id, name: 'run', arguments: '{}' })
  const picture = [{ type: 'input_image', image_url: 'data:image/png;base64,AAAA' }]
  const items = [
    ...[
      { type: 'additional_tools', role: 'developer', tools: [fn('run'), SEARCH] },
      { role: 'developer', content: handbook(2000) },
    ],
    ...[user('Go.'), call('1'), call('2'), call('3'), result('1', 'One'), result('2', picture), result('3', 'Three')],
    ...[
      { type: 'tool_search_call', call_id: '4', execution: 'client', arguments: {} },
      BUILTINS[3][3],
      call('5'),
      result('5', picture),
    ],
    ...[
      { type: 'additional_tools', role: 'developer', tools: [fn('more')] },
      user('On.'),
      call('6'),
      result('6', 'Six'),
    ],
  ]
  const turns = [
    ...[user(handbook(2000)), ...toolTurn('1', 'Read', [IMAGE]), ...found('2', 'Book')],
    ...[
      { role: 'system', output_config: { effort: 'low' } },
      ...toolTurn('3', 'Book', 'Yes'),
      ...toolTurn('4', 'Book', 'No'),
    ],
  ]
  for (const model of Object.keys(models)) {
    const bodies = [
      ...items.slice(2).map((_, n) => ['responses', { model, input: items.slice(0, n + 3) }]),
      ...[...turns, 'redefined'].map((step, n) => {
        const book = tool('Book', { defer_loading: true, ...(step === 'redefined' && { description: 'New.' }) })
        return [
          'messages',
          messagesBody(turns.slice(0, n + 1), { model, tools: [...(n > 3 ? [book] : []), tool('ToolSearch')] }),
        ]
      }),
    ]
    for (const [endpoint, body] of bodies) {
      const [short, whole] = await send({ endpoint, tenant: model, body: Buffer.from(JSON.stringify(body)) })
      t.true(whole.engine.startsWith('{'))
      t.deepEqual(short, whole)
    }
  }
  t.true(taken.shortWay > 80, `${taken.shortWay} took the short way`)
})

test('what Codex’s agents tell each other is a user turn, and a change of effort holds', async (t) => {
  const content = [
    { type: 'input_text', text: 'Task:' },
    { type: 'encrypted_content', encrypted_content: 'Count the docks.' },
  ]
  const input = [
    { type: 'agent_message', author: '/root', recipient: '/root/a', content },
    { type: 'configuration_update', reasoning: { effort: 'high' } },
  ]
  const { messages, reasoning_effort } = await sent('responses', {
    model: 'model',
    input,
    reasoning: { effort: 'low' },
  })
  t.deepEqual([messages, reasoning_effort], [[user('Task:\nCount the docks.')], 'high'])
})

test('a tenant’s tag adds no tool where the template is unknown', async (t) => {
  for (const description of ['', 'Say ","parameters":{ twice.']) {
    const body = messagesBody([user('Go.')], { tools: [tool('Read', { description }), tool('Book')] })
    const request: any = (await meter.begin({ endpoint: 'messages', body, tenant: 'acme' })).engineRequest()
    const [tag] = request.messages[0].content.split('\n')
    t.deepEqual(toolNames(request), ['Read', 'Book'])
    t.is(request.tools[0].function.description, description ? `${tag}\n${description}` : tag)
  }
})
