import test from 'ava'
import { meterWith } from '../support/meters.ts'
import { ENDPOINTS, moveTo } from '../support/requests.ts'
import { answerOf, begin, clients, QUESTION } from './support/clients.ts'
import {
  called,
  calls,
  chunk,
  DONE,
  ending,
  eventsOf,
  finish,
  sse,
  streamed,
  text,
  USAGE,
  usage,
  whole,
} from './support/engine.ts'

const meter = await meterWith()
const relayed = async (endpoint, fields, reply, options?) =>
  (await (await begin(meter, endpoint, fields)).relay(reply, options)).text()
const inPieces = (name, sent) =>
  streamed(
    sse(
      calls(called(0, 'a', name, '')),
      ...sent.split('').map((piece) => calls(called(0, null, null, piece))),
      ...ending(),
    ),
  )

test('a plain reply serves plain and streamed requests', async (t) => {
  const message = {
    content: 'Hi',
    reasoning: 'Hm',
    tool_calls: [called(0, 'a', 'f', '{"x":1}'), called(0, 'b', 'f', '')],
  }
  for (const endpoint of ENDPOINTS) {
    for (const stream of [false, true]) {
      t.like(await answerOf(meter, endpoint, stream, () => whole(message)), {
        text: 'Hi',
        reasoning: 'Hm',
        calls: [{ input: { x: 1 } }, { id: 'b', name: 'f' }],
        finish: 'tool_calls',
      })
    }
  }
})

test('the engine’s cache counts, timings, id and model path never reach the client', async (t) => {
  const counts = { ...USAGE, prompt_tokens_details: { cached_tokens: 43210 }, prompt_cache_hit_tokens: 43210 }
  const leaks = { usage: counts, timings: { cache_n: 43210 }, x_groq: { usage: counts }, sglext: { cached: 43210 } }
  const progress = chunk({ role: 'assistant' }, {}, { prompt_progress: { cache: 43210 } })
  for (const endpoint of ENDPOINTS) {
    const stream = streamed(
      sse(progress, chunk({ content: 'Hi' }, { usage: counts }, leaks), finish('stop', leaks), DONE),
    )
    const bodies = [
      await relayed(endpoint, {}, whole({ content: 'Hi' }, { usage: counts }, leaks)),
      await relayed(endpoint, { stream: true }, stream),
    ]
    for (const body of bodies) {
      t.regex(body, /"Hi"/)
      t.notRegex(body, /\b43210\b|timings|engine/)
    }
  }
})

test('Chat usage rides on the last choice unless it was asked for', async (t) => {
  const reply = () => streamed(sse(text('Hi'), ...ending()))
  const unasked = eventsOf(await relayed('chat', { stream: true }, reply()))
  t.true(unasked.every((event) => event.choices.length === 1))
  t.like(unasked.at(-1), { model: 'model', choices: [{ finish_reason: 'stop' }], usage: USAGE })

  const body = await relayed('chat', { stream: true, stream_options: { include_usage: true } }, reply())
  const asked = eventsOf(body)
  t.deepEqual(asked.at(-1).choices, [])
  t.like(asked.pop().usage, USAGE)
  t.true(asked.every((event) => event.usage === null))
  t.true(body.endsWith(DONE))
})

test('Chat passes several choices and their log probabilities', async (t) => {
  const entry = (token) => ({ token, logprob: -1, bytes: null, top_logprobs: [] })
  const say = (index, token, reason?) =>
    chunk({ content: token }, { index, logprobs: { content: [entry(token)] }, finish_reason: reason })
  const body = sse(say(1, 'B'), say(0, 'A', 'stop'), say(1, 'C', 'length'), usage())
  const { completions } = clients(meter, () => streamed(body)).openai.chat
  const request: any = { ...QUESTION, n: 2, logprobs: true }
  for (const { choices } of [
    await completions.create(request),
    await completions.stream(request).finalChatCompletion(),
  ]) {
    t.like(choices, [
      { message: { content: 'A' }, finish_reason: 'stop' },
      { message: { content: 'BC' }, finish_reason: 'length' },
    ])
    t.deepEqual(choices[1].logprobs?.content, [entry('B'), entry('C')])
  }
  const [item] = JSON.parse(await relayed('responses', {}, streamed(sse(say(0, 'A', 'stop'))))).output
  t.deepEqual(item.content[0].logprobs, [entry('A')])
})

test('the older functions form gets a function_call', async (t) => {
  const { completions } = clients(meter, () => inPieces('f', '{"x":1}')).openai.chat
  const request: any = { ...QUESTION, functions: [{ name: 'f' }] }
  for (const { choices } of [
    await completions.create(request),
    await completions.stream(request).finalChatCompletion(),
  ]) {
    t.like(choices[0], {
      finish_reason: 'function_call',
      message: { function_call: { name: 'f', arguments: '{"x":1}' } },
    })
  }
})

test('a namespaced call comes back with its namespace and name apart', async (t) => {
  const tools = [
    { type: 'namespace', name: 'mcp__crm', description: 'CRM', tools: [{ type: 'function', name: 'find' }] },
  ]
  const { responses } = clients(meter, (request) => inPieces(request.tools[0].function.name, '{}')).openai
  const request: any = { model: 'model', input: 'Hi', tools }
  for (const { output } of [await responses.create(request), await responses.stream(request).finalResponse()]) {
    t.like(output, [{ type: 'function_call', namespace: 'mcp__crm', name: 'find', arguments: '{}' }])
    const replayed: any = (await begin(meter, 'responses', { tools, input: output })).engineRequest()
    t.is(replayed.messages[0].tool_calls[0].function.name, replayed.tools[0].function.name)
  }
})

test('a custom tool gets its free text, as it arrives', async (t) => {
  const input = '*** "patch"\n\\ é 😀'
  const escaped = '{ "input": "*** \\"patch\\"\\n\\\\ \\u00e9 \\ud83d\\ude00" }'
  const tools = [{ type: 'custom', name: 'edit' }]
  for (const sent of [escaped, JSON.stringify({ note: 1, input }), input]) {
    t.like(JSON.parse(await relayed('responses', { tools }, inPieces('edit', sent))).output, [
      { type: 'custom_tool_call', input },
    ])
    const events = eventsOf(await relayed('responses', { tools, stream: true }, inPieces('edit', sent)))
    const deltas = events
      .filter(({ type }) => type === 'response.custom_tool_call_input.delta')
      .map(({ delta }) => delta)
    t.deepEqual(deltas, sent === escaped ? [...input] : [input])

    const chat = { tools: [{ type: 'custom', custom: { name: 'edit' } }] }
    t.like(JSON.parse(await relayed('chat', chat, inPieces('edit', sent))).choices[0].message.tool_calls, [
      { custom: { input } },
    ])
    const chunks = eventsOf(await relayed('chat', { ...chat, stream: true }, inPieces('edit', sent)))
    t.is(chunks.map(({ choices }) => choices[0].delta.tool_calls?.[0].custom.input ?? '').join(''), input)
  }
})

test('a 64-bit argument keeps every digit on its way to the client', async (t) => {
  for (const sent of ['"{\\"n\\":7960607143101464577}"', '{"n":7960607143101464577}']) {
    const body = `{"choices":[{"message":{"tool_calls":[{"id":"a","function":{"name":"f","arguments":${sent}}}]}}]}`
    for (const endpoint of ENDPOINTS) {
      for (const stream of [false, true]) {
        const reply = new Response(body, { headers: { 'content-type': 'application/json' } })
        t.regex(await relayed(endpoint, { stream }, reply), /7960607143101464577/)
      }
    }
  }
})

test('Messages wraps arguments that are no object', async (t) => {
  const reply = whole({ tool_calls: [called(0, 'a', 'f', '{"x":')] }, { finish_reason: 'length' })
  t.like(JSON.parse(await relayed('messages', {}, reply)), {
    stop_reason: 'max_tokens',
    content: [{ input: { INVALID_JSON: '{"x":' } }],
  })
  t.like(await answerOf(meter, 'messages', true, () => inPieces('f', '[1]')), {
    calls: [{ input: { INVALID_JSON: '[1]' } }],
  })
})

test('Messages names the stop sequence where the engine does', async (t) => {
  for (const [said, stop_reason, stop_sequence] of [
    [{ stop_reason: 'END' }, 'stop_sequence', 'END'],
    [{ matched_stop: 'END' }, 'stop_sequence', 'END'],
    [{ matched_stop: '<|im_end|>' }, 'end_turn', null],
  ] as const) {
    const body = await relayed('messages', { stop_sequences: ['END'] }, whole({ content: 'Hi' }, said))
    t.like(JSON.parse(body), { stop_reason, stop_sequence })
  }
})

test('Messages does not repeat a prefill that llama.cpp repeats', async (t) => {
  const chat = { ...QUESTION, messages: [...QUESTION.messages, { role: 'assistant', content: 'ha' }] }
  for (const [system_fingerprint, expected] of [
    ['b9222-abc', '!ha'],
    [null, 'ha!ha'],
  ]) {
    const body = sse(chunk({ content: 'ha!' }, {}, { system_fingerprint }), text('ha'), ...ending())
    t.is((await answerOf(meter, 'messages', true, () => streamed(body), chat)).text, expected)
  }
})

test('a refusal is one on every endpoint', async (t) => {
  const [chat, responses, messages] = await Promise.all(
    ENDPOINTS.map(async (endpoint) => JSON.parse(await relayed(endpoint, {}, whole({ refusal: 'No.' })))),
  )
  t.like(chat.choices[0].message, { content: null, refusal: 'No.' })
  t.deepEqual(responses.output[0].content, [{ type: 'refusal', refusal: 'No.' }])
  t.like(messages, { stop_reason: 'refusal', content: [{ text: 'No.' }] })
})

test('a reply that is sent back reaches the engine with its reasoning', async (t) => {
  const body = sse(chunk({ reasoning: 'Hm' }), text('Hi'), calls(called(0, 'a', 'f', '{}')), ...ending())
  const { openai, anthropic } = clients(meter, () => streamed(body))
  const asking: any = { model: 'model', input: 'Hi' }
  const summarised = await openai.responses.stream({ ...asking, reasoning: { summary: 'auto' } }).finalResponse()
  t.like(summarised.output[0], { summary: [{ type: 'summary_text', text: 'Hm' }] })
  const { content } = await anthropic.messages.stream(moveTo('messages', QUESTION).body).finalMessage()
  t.truthy((content[0] as any).signature)

  for (const [endpoint, fields] of [
    ['chat', { messages: [(await openai.chat.completions.create(QUESTION as any)).choices[0].message] }],
    ['responses', { input: (await openai.responses.create(asking)).output }],
    ['responses', { input: summarised.output }],
    ['messages', { messages: [{ role: 'assistant', content }] }],
  ] as const) {
    const tool_calls = [{ id: 'a', type: 'function', function: { name: 'f', arguments: '{}' } }]
    t.deepEqual((await begin(meter, endpoint, fields)).engineRequest().messages, [
      { role: 'assistant', reasoning_content: 'Hm', reasoning: 'Hm', content: 'Hi', tool_calls },
    ])
  }
})

test('onResponse sees the Response that the client gets', async (t) => {
  for (const stream of [false, true]) {
    let seen
    const options = { previousResponseId: 'resp_0', onResponse: (response) => (seen = response) }
    const body = await relayed('responses', { stream }, whole({ content: 'Hi' }), options)
    t.deepEqual(seen, stream ? eventsOf(body).at(-1).response : JSON.parse(body))
    t.like(seen, { previous_response_id: 'resp_0', store: true, output: [{ type: 'message' }] })
  }
})
