// Properties of forwarding. The tests run each briefly, and checks/relay-fuzz.ts for as long as it is asked to.
import assert from 'node:assert/strict'
import fc from 'fast-check'
import { CachemeterError, createMeter, type Endpoint, type RelayOutcome } from '../../../index.ts'
import { ENDPOINTS, moveTo } from '../../support/requests.ts'
import { answerOf, begin } from './clients.ts'
import { called, calls, chunk, DONE, ending, eventsOf, finish, sse, streamed, text, USAGE, usage } from './engine.ts'

const meter = await createMeter({ models: { '*': {}, marked: { cache: { preset: 'explicit', minTokens: 0 } } } })
const endpoint = fc.constantFrom(...ENDPOINTS)
const sizes = fc.array(fc.integer({ min: 1, max: 300 }), { minLength: 1, maxLength: 5 })
const TRICKY = ['"', '\\', '\\"', '\\u', '/', '\n', '\r', '\0', ' ', 'a', 'é', '中', '😀', '\u2028', '{', 'data: ']
const prose = fc.string({ unit: fc.constantFrom(...TRICKY), maxLength: 12 })
const input = fc.dictionary(fc.constantFrom('a', 'b', '"'), fc.oneof(prose, fc.integer(), fc.array(prose)), {
  noNullPrototype: true,
})

const piecesOf = (whole: string, size: number): string[] => whole.match(new RegExp(`.{1,${size}}`, 'gsu')) ?? []

/** Takes from the lists in the order that `picks` gives, and keeps the order within each. */
function interleave<T>(lists: T[][], picks: number[]): T[] {
  const mixed = picks.flatMap((pick) => lists[pick % lists.length]?.splice(0, 1) ?? [])
  return [...mixed, ...lists.flat()]
}

const anyStream = fc.asyncProperty(
  fc.record({ reasoning: prose, text: prose, inputs: fc.array(input, { maxLength: 3 }) }),
  fc.record({ size: fc.integer({ min: 1, max: 9 }), picks: fc.array(fc.nat(9), { maxLength: 40 }), sizes }),
  endpoint,
  fc.boolean(),
  async (meant, { size, picks, sizes }, endpoint, stream) => {
    const lists = [
      piecesOf(meant.reasoning, size).map((reasoning) => chunk({ reasoning })),
      piecesOf(meant.text, size).map(text),
      ...meant.inputs.map((value, index) => [
        calls(called(index, `id${index}`, 'f', '')),
        ...piecesOf(JSON.stringify(value), size).map((piece) => calls(called(index, null, null, piece))),
      ]),
    ]
    const body = sse(...interleave(lists, picks), ...ending())
    const answer = await answerOf(meter, endpoint, stream, () => streamed(body, sizes))
    const inputs = answer.calls.toSorted((one, other) => one.id.localeCompare(other.id)).map((call) => call.input)
    assert.deepEqual({ reasoning: answer.reasoning, text: answer.text, inputs }, { ...meant })
    assert.deepEqual([answer.usage.input, answer.usage.output], [USAGE.prompt_tokens, USAGE.completion_tokens])
  },
)

const WORDS = `text image_url input_image image document tool_use tool_result thinking function custom namespace message
  function_call function_call_output item_reference reasoning json_schema allowed_tools required any tool system user
  assistant __proto__ constructor toString base64 url marked stop length error abort`.split(/\s+/)
const KEYS = `type role content name id index tools tool_choice function arguments format schema source stream n thread
  max_tokens functions function_call cache_control chat_template_kwargs reasoning thinking text include usage error
  __proto__ constructor toString valueOf 0 message delta timings finish_reason logprobs code choices`.split(/\s+/)
const { junk } = fc.letrec((tie) => ({
  junk: fc.oneof(
    { maxDepth: 2 },
    fc.constantFrom(null, true, false, 0, 1, -1, 2.5, 1e30, '', '\ud83d'),
    fc.constantFrom(...WORDS),
    fc.array(tie('junk'), { maxLength: 2 }),
    fc.dictionary(fc.constantFrom(...KEYS), tie('junk'), { maxKeys: 3 }),
  ),
}))
const damage = fc.array(fc.tuple(fc.nat(), fc.nat(), fc.option(fc.constantFrom(...KEYS), { freq: 2 }), junk), {
  minLength: 1,
  maxLength: 4,
})

/** A copy in which each blow has replaced or added one member of one object or array. */
function damaged(value: unknown, blows: [number, number, string | null, unknown][]): any {
  const copy = structuredClone(value)
  const owners = (node): any[] =>
    typeof node === 'object' && node ? [node, ...Object.values(node).flatMap(owners)] : []
  for (const [where, which, added, replacement] of blows) {
    const all = owners(copy)
    const owner = all[where % all.length]
    const keys = Object.keys(owner)
    const key = (Array.isArray(owner) ? null : added) ?? keys[which % keys.length] ?? '0'
    Object.defineProperty(owner, key, { value: structuredClone(replacement), enumerable: true, configurable: true })
  }
  return copy
}

const EVENTS = [
  chunk({ role: 'assistant', reasoning: 'Hm', reasoning_details: [{ text: 'Hm' }] }),
  chunk({ content: [{ type: 'text', text: 'Hi' }] }, { logprobs: { content: [{ token: 'Hi' }] } }),
  calls(called(0, 'a', 'edit', '{"input":"x')),
  calls(called(0, null, null, '"}'), called(1, 'b', 'f', '{}')),
  finish('tool_calls', { timings: { cache_n: 1, prompt_n: 49 } }),
  usage({ ...USAGE, prompt_tokens_details: { cached_tokens: 1 } }),
]
const CUSTOM: Record<Endpoint, object> = {
  chat: { tools: [{ type: 'custom', custom: { name: 'edit' } }] },
  responses: { tools: [{ type: 'custom', name: 'edit' }] },
  messages: { model: 'marked', cache_control: { type: 'ephemeral' } },
}
const isLast = (event) =>
  'error' in event || /^(message_stop|response\.(completed|incomplete|failed))$/.test(event.type)

const brokenStream = fc.asyncProperty(
  damage,
  fc.option(fc.nat(1200), { freq: 2 }),
  sizes,
  endpoint,
  fc.boolean(),
  async (blows, cutAt, sizes, endpoint, stream) => {
    const outcomes: RelayOutcome[] = []
    const call = await begin(meter, endpoint, { ...CUSTOM[endpoint], stream })
    const sent = Buffer.from(sse(...damaged(EVENTS, blows), DONE)).subarray(0, cutAt ?? undefined)
    const response = await call.relay(streamed(sent, sizes), { onEnd: (outcome) => outcomes.push(outcome) })
    const body = await response.text()
    assert.equal(outcomes.length, 1)
    const [{ error, receipt }] = outcomes as [RelayOutcome]
    // A cause would be a fault of ours that was caught on its way out.
    assert.equal(error?.cause, undefined)
    assert.notEqual(error?.status, 500)
    assert.ok(error || receipt)
    if (!stream || !response.ok) return assert.equal(Boolean(JSON.parse(body).error), Boolean(error))
    const events = eventsOf(body)
    if (endpoint === 'chat' && !error) assert.deepEqual(events.at(-1).usage, receipt?.usage)
    else assert.deepEqual(events.filter(isLast), [events.at(-1)])
  },
)

const SCHEMA = { type: 'object', properties: { a: { type: 'string' } } }
const conversation = ([system, question, thought, argument, result]: string[]) => ({
  model: 'marked',
  tools: [{ type: 'function', function: { name: 'f', description: result, parameters: SCHEMA } }],
  messages: [
    { role: 'system', content: system },
    {
      role: 'user',
      content: [
        { type: 'text', text: question },
        { type: 'image_url', image_url: { url: 'data:image/png;base64,AA' } },
      ],
    },
    {
      role: 'assistant',
      reasoning_content: thought,
      tool_calls: [
        { id: 'a', type: 'function', function: { name: 'f', arguments: JSON.stringify({ z: argument, a: 1 }) } },
      ],
    },
    { role: 'tool', tool_call_id: 'a', content: result },
    { role: 'user', content: question },
  ],
})
const SETTINGS: Record<Endpoint, object> = {
  chat: {
    tool_choice: { type: 'allowed_tools', allowed_tools: { mode: 'auto', tools: [{ function: { name: 'f' } }] } },
    stream_options: {},
  },
  responses: {
    tool_choice: { type: 'function', name: 'f' },
    reasoning: { effort: 'low' },
    text: { format: { type: 'json_schema', schema: SCHEMA } },
  },
  messages: {
    tool_choice: { type: 'any' },
    stop_sequences: ['.'],
    output_config: { format: { type: 'json_schema', schema: SCHEMA } },
  },
}

const brokenRequest = fc.asyncProperty(endpoint, damage, async (endpoint, blows) => {
  const whole = { ...moveTo(endpoint, conversation(['a', 'b', 'c', 'd', 'e'])).body, ...SETTINGS[endpoint] }
  const body = JSON.stringify(damaged(whole, blows))
  let call
  let request
  try {
    call = await meter.begin({ endpoint, body, tenant: 'acme' })
    request = JSON.parse(Buffer.from(call.engineBody()).toString())
  } catch (error) {
    if (error instanceof CachemeterError && error.status < 500) return
    throw error
  }
  assert.ok(request.messages.length > 0)
  const response = await call.relay(streamed(sse(...EVENTS, DONE)))
  assert.equal(response.status, 200, await response.text())
})

/** Long enough to be copied from the body, and often of one length. */
const longProse = fc
  .tuple(prose, fc.constantFrom(1, 100, 1100))
  .map(([start, length]) => start.padEnd(length, 'x') + start)
/** Members to slip into an object, and other spellings of the same JSON. */
const RESPELLINGS: ((json: string, decoy: string) => string)[] = [
  (json, decoy) => json.replace('{', `{"content":${decoy},"content":${decoy},`),
  (json, decoy) => json.replace('"content":', `"content":${decoy},"content":`),
  (json, decoy) => json.replace('"role":', `"9":${decoy},"1":${decoy},"role":`),
  (json, decoy) => json.replace(/"role":"\w+"/, (role) => `${role},"0":[${decoy}]`),
  (json) => json.replace('é', '\\u00e9'),
  (json) => json.replace('😀', '\\ud83d'),
  (json) => json.replace('x/', 'x\\/'),
  (json) => json.replace('{"role"', '\r\n{ "role" '),
]

const copiedHistory = fc.asyncProperty(
  endpoint,
  fc.array(longProse, { minLength: 6, maxLength: 6 }),
  fc.array(fc.tuple(fc.constantFrom(...RESPELLINGS), fc.nat(3000)), { maxLength: 3 }),
  async (endpoint, texts, respellings) => {
    const request = { padding: ' '.repeat(2048), ...moveTo(endpoint, conversation(texts)).body }
    let json = JSON.stringify(request)
    for (const [respell, from] of respellings) {
      const start = Math.max(0, json.indexOf('{"role"', 2048 + from))
      json = json.slice(0, start) + respell(json.slice(start), JSON.stringify(texts[5]))
    }
    const open = (body) => meter.begin({ endpoint, body, tenant: 'acme' })
    const copied = Buffer.from((await open(Buffer.from(json))).engineBody()).toString()
    assert.equal(copied, JSON.stringify((await open(JSON.parse(json))).engineRequest()))
  },
)

export const PROPERTIES: Record<string, fc.IAsyncProperty<any>> = {
  'any reply, however it is cut and interleaved, reaches each SDK whole': anyStream,
  'a damaged stream ends exactly once, with a receipt or an error': brokenStream,
  'a damaged request is refused with a 4xx, or forwarded and answered': brokenRequest,
  'history copied from the body equals history serialised anew': copiedHistory,
}
