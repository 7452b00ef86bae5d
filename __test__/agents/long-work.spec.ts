import test from 'ava'
import { eventually, openGateway, PATHS, readRest, readUntil } from '../gateway/support.ts'
import { begin } from '../relay/support/clients.ts'
import { meterWith } from '../support/meters.ts'
import { handbook } from '../support/requests.ts'
import { IMAGE, messagesBody, openAiFor, PDF, POSES, refuse, SMALL_BLOCKS, toolTurn, user } from './support.ts'

const HISTORY = [
  { role: 'developer', content: 'Be brief.' },
  user('Plan it.'),
  { role: 'assistant', content: handbook(3000) },
]
const script = () => ({ content: 'Dock four is booked.' })

test('compact gives a sealed summary that only its tenant can send back, and is billed from the cache', async (t) => {
  const gateway = await openGateway(t, { models: { model: SMALL_BLOCKS }, engine: { script } })
  const { engine, send, receipts, keyFor } = gateway
  const { responses } = openAiFor(gateway)
  const body: any = { model: 'model', input: HISTORY }
  await responses.create(body)
  const { object, output, usage } = await responses.compact(body)
  t.is(object, 'response.compaction')
  t.like(output, [HISTORY[0], { role: 'user' }, { type: 'compaction' }])
  t.true(usage.input_tokens_details.cached_tokens > 0.9 * usage.input_tokens)
  await responses.create({ model: 'model', input: [...output, user('On.')] as any })
  t.regex(engine.requests[2].body.messages[2].content, /Dock four is booked/)

  const item: any = output[2]
  const forged = {
    ...item,
    encrypted_content: item.encrypted_content.replace(/(?<=.{30})./, (c) => (c === 'A' ? 'B' : 'A')),
  }
  for (const [sent, key] of [
    [forged, gateway.key],
    [item, await keyFor('other')],
  ]) {
    const refused = await send(PATHS.responses, { model: 'model', input: [sent] }, { key })
    t.is(refused.status, 400)
    t.regex(await refused.text(), /compaction item that this gateway did not issue/)
  }
  t.is((await receipts()).length, 3)
})

test('a trigger streams one compaction item, which replaces the stored history', async (t) => {
  const gateway = await openGateway(t, { engine: { script } })
  const { responses } = openAiFor(gateway)
  const body: any = { model: 'model', input: [...HISTORY, { type: 'compaction_trigger' }] }
  const { id, output } = await responses.stream(body).finalResponse()
  t.deepEqual(
    output.map(({ type }) => type),
    ['compaction'],
  )
  await responses.create({ model: 'model', previous_response_id: id, input: 'On.' })
  t.true(gateway.engine.requests[1].text.length < 500)
  gateway.engine.script = () => ({ content: ' ' })
  await t.throwsAsync(responses.create(body), { message: /no summary/ })
})

test('a prompt that fits is served when max_tokens does not, with one bill', async (t) => {
  const { send, engine, receipts } = await openGateway(t)
  const limit = "This model's maximum context length is 40960 tokens"
  const refusals = [
    [`${limit} and your request has 18000 input tokens (32000 > 40960 - 18000).`, 22_960],
    [
      `${limit}. You requested a total of 50000 tokens: 18000 tokens from the input messages and 32000 tokens for the completion.`,
      22_959,
    ],
    [
      `${limit}. However, you requested 32000 output tokens and your prompt contains at least 8961 input tokens`,
      undefined,
    ],
    ['max_tokens is too large: 32000. This model supports at most 16384 completion tokens', 16_384],
  ] as const
  for (const [message, lowered] of refusals) {
    engine.script = ({ body }, response) => (body.max_tokens === 32_000 ? refuse(response, message) : script())
    t.is((await send(PATHS.messages, messagesBody([user('Go.')], { max_tokens: 32_000 }))).status, 200)
    t.is(engine.requests.at(-1)?.body.max_tokens, lowered)
  }
  t.is((await receipts()).length, refusals.length)
})

test('a prompt that Ollama would truncate gets the error on which each agent compacts', async (t) => {
  const { send, engine, receipts } = await openGateway(t, { engine: { routes: POSES.ollama } })
  const long = [user(handbook(3000))]
  const claude = await send(PATHS.messages, messagesBody(long))
  t.is(claude.status, 400)
  t.regex(await claude.text(), /prompt is too long: \d+ tokens > 2048 maximum/)
  const codex = await send(PATHS.responses, { model: 'model', input: long, stream: true, client_metadata: {} })
  t.regex(await codex.text(), /event: response\.failed\n.*"code":"context_length_exceeded"/)
  const chat = await send(PATHS.chat, { model: 'model', messages: [user(handbook(12_000))] })
  t.like(await chat.json(), { error: { code: 'context_length_exceeded' } })
  t.deepEqual([engine.requests.length, await receipts()], [2, []])
  t.is((await send(PATHS.messages, messagesBody([user('Go.')]))).status, 200)
})

test('a ping holds an event on every endpoint', async (t) => {
  const meter = await meterWith()
  for (const endpoint of ['chat', 'responses', 'messages'] as const) {
    const call = await begin(meter, endpoint, { stream: true })
    let answer
    const response = await call.relay(new Promise<Response>((resolve) => (answer = resolve)), { pingMs: 1 })
    const reader = await readUntil(response, 'ping')
    t.regex((await reader.read()).value, /^data: \{/m, endpoint)
    answer(new Response('', { status: 500 }))
    await readRest(reader)
  }
})

test('what a text model cannot read is one notice on every turn, and only a new attachment is refused', async (t) => {
  const { send, engine } = await openGateway(t, { engine: { routes: POSES.llama } })
  const messages = [user([IMAGE]), ...toolTurn('1', 'Read', [IMAGE, PDF]), user([PDF])]
  for (const more of [[], [{ role: 'assistant', content: 'I cannot.' }, user('Never mind.')]]) {
    t.is((await send(PATHS.messages, messagesBody([...messages, ...more]))).status, 200)
  }
  const [first, second] = engine.requests.map(({ body }) => body.messages)
  t.deepEqual(second.slice(0, -2), first)
  t.regex(first[2].content, /^\[An image was left out.*\n\[A PDF/)
  t.regex(await (await send(PATHS.messages, messagesBody([user([IMAGE])]))).text(), /Could not process image/)
  t.regex(await (await send(PATHS.messages, messagesBody([user([PDF])]))).text(), /does not support PDF input/)
})

test('an engine that refuses an image gets a notice in its place, and then is sent no more', async (t) => {
  const { send, json, engine } = await openGateway(t, { engine: { routes: POSES.vllm } })
  engine.script = ({ text }, response) =>
    text.includes('image_url') ? refuse(response, 'model is not a multimodal model') : script()
  const body = messagesBody([user('Go.'), ...toolTurn('1', 'Read', [IMAGE])])
  t.is((await send(PATHS.messages, body)).status, 200)
  await eventually(async () => !(await json('/v1/models/model')).capabilities.image_input.supported)
  t.is((await send(PATHS.messages, body)).status, 200)
  t.is(engine.requests.length, 3)
})

test('a tool’s image follows all the results of its turn', async (t) => {
  const [[ask, one], [again, two]] = [toolTurn('1', 'Read', [IMAGE]), toolTurn('2', 'Read', 'Text')] as any
  const messages = [
    user('Go.'),
    { ...ask, content: [...ask.content, ...again.content] },
    user([...one.content, ...two.content]),
  ]
  const sent: any = (await begin(await meterWith(), 'messages', { messages })).engineRequest().messages
  t.deepEqual(
    sent.slice(2).map(({ role, content }) => [role, content[0].type]),
    [
      ['tool', undefined],
      ['tool', undefined],
      ['user', 'image_url'],
    ],
  )
})

test('the latest effort is sent, unless the model lacks it', async (t) => {
  const body = messagesBody([user('Go.'), { role: 'system', output_config: { effort: 'max' } }], {
    output_config: { effort: 'low' },
  })
  const ollama = await openGateway(t, { engine: { routes: POSES.ollama } })
  await ollama.send(PATHS.messages, body)
  t.false('reasoning_effort' in ollama.engine.requests[0].body)

  const { send, engine } = await openGateway(t)
  engine.script = ({ body }, response) =>
    body.reasoning_effort ? refuse(response, 'reasoning_effort must be low or high') : script()
  t.is((await send(PATHS.messages, body)).status, 200)
  t.deepEqual(
    engine.requests.map(({ body }) => [body.reasoning_effort, body.messages.length]),
    [
      ['max', 1],
      [undefined, 1],
    ],
  )
})
