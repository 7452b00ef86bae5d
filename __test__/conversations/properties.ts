// Conversations that grow and are edited at random. The tests run this briefly, and checks/conversations.ts at length.
import assert from 'node:assert/strict'
import { isDeepStrictEqual } from 'node:util'
import fc from 'fast-check'
import { ENDPOINTS, handbook, moveTo } from '../support/requests.ts'

const tool = (name, properties) => ({
  type: 'function',
  function: { name, description: 'Does it.', parameters: { type: 'object', properties } },
})
const call = (args) => ({ id: 'call00001', type: 'function', function: { name: 'a', arguments: args } })
const IMAGE = { type: 'image_url', image_url: { url: 'data:image/png;base64,AAAA' } }

const text = fc.constantFrom('yes', 'yet', ' a "longer" answer\n', '缓存 😀 é', handbook(200), handbook(200, 'trovel'))
const reasoning = fc.constantFrom(undefined, 'Hm.', handbook(60))
const user = fc.record({ role: fc.constant('user'), content: text })
const answer = fc.record({ role: fc.constant('assistant'), reasoning_content: reasoning, content: text })
const result = fc.record({ role: fc.constant('tool'), tool_call_id: fc.constant('call00001'), content: text })
const calling = fc.record({
  role: fc.constant('assistant'),
  reasoning_content: reasoning,
  tool_calls: fc
    .constantFrom('{"a":1,"b":[2]}', '{"b":[2],"a":1}', '{"a":0.30000000000000004}', '{"b":1,"7":2}')
    .map((args) => [call(args)]),
})
const odd = fc.constantFrom<any>(
  { role: 'assistant', content: '' },
  { role: 'assistant', content: '<think>Hm</think>So' },
  { role: 'system', content: 'Be brief. /no_think' },
  { role: 'user', content: [IMAGE] },
  {
    role: 'user',
    content: [
      { type: 'text', text: 'One' },
      { type: 'text', text: 'Two' },
    ],
  },
)
const message = fc.oneof(user, answer, result, calling, odd)
const append = (added) => (chat) => chat.messages.push(...added)

const change = fc.oneof(
  { weight: 8, arbitrary: fc.tuple(calling, result).map(append) },
  { weight: 8, arbitrary: fc.tuple(answer, user).map(append) },
  { weight: 2, arbitrary: fc.array(message, { maxLength: 3 }).map(append) },
  fc.tuple(fc.nat(), message).map(
    ([at, other]) =>
      (chat) =>
        chat.messages.splice(at % chat.messages.length, 1, other),
  ),
  fc.nat(9).map((dropped) => (chat) => chat.messages.splice(Math.max(2, chat.messages.length - dropped))),
  fc
    .subarray([tool('a', { x: {} }), tool('b', { 1: { enum: [1, null] } })])
    .map((tools) => (chat) => Object.assign(chat, { tools })),
)

const MARKER = { type: 'ephemeral' }
const listOf = (body) => body.messages ?? body.input
/** What a client may do to one request. */
const TOUCHES = [
  (body, n) => Object.assign(listOf(body).at(-1 - (n % 3)) ?? {}, { cache_control: MARKER }),
  (body, n) => Object.assign(body, { metadata: { turn: n } }),
  (body, n) => body.system?.unshift({ type: 'text', text: `x-anthropic-billing-header: cch=${n}` }),
  (body) => Object.assign(body, { tool_choice: 'none' }),
  (body) => Object.assign(body, { thinking: { type: 'disabled' } }),
  (body) => Object.assign(body, { cache_control: MARKER }),
  (body) => Object.assign(body, { functions: [{ name: 'old' }], mcp_servers: [{ type: 'url' }] }),
  (body, n) => Object.assign(listOf(body).at(-1 - (n % 5)) ?? {}, { role: 7 }),
  (body) => listOf(body).splice(-1, 0, { type: 'reasoning', role: 'assistant', encrypted_content: 'AAAA' }),
]

const after = (json, n, search, replacement) => {
  const at = n % json.length
  return json.slice(0, at) + json.slice(at).replace(search, replacement)
}
/** Other spellings of a body, and damage to it. */
export const EDITS: ((json: string, n: number) => string | Buffer)[] = [
  (json) => JSON.stringify(JSON.parse(json), null, 1),
  (json, n) => after(json, n, '{"role"', '\r\n{ "role" '),
  (json, n) => after(json, n, 'e', '\\u0065'),
  (json, n) => after(json, n, '😀', '\\ud83d'),
  (json, n) => after(json, n, /\d/, '7'),
  (json, n) => after(json, n, '"role":', '"content":"first","9":1,"role":'),
  (json, n) => after(json, n, ':1', ':12345678901234567891'),
  (json) => JSON.stringify(Object.fromEntries(Object.entries(JSON.parse(json)).reverse())),
  (json, n) =>
    `${json.slice(0, -1)},${['"tools":[]', '"system":"Other"', '"model":"other"', '"instructions":null'][n % 4]}}`,
  (json, n) =>
    `${json.slice(0, -1)},"${['messages', 'm\\u0065ssages', 'input'][n % 3]}":[{"role":"user","content":"Hi"}]}`,
  (json) => `{"messages":[],"input":[],"tools":[],${json.slice(1)}`,
  (json, n) => json.slice(0, -1 - (n % 200)),
  (json, n) => json + ['\n', '}', '{}', ','][n % 4],
  (json, n) => json.replace(/\}(?=,\{"(role|type)"[^{]*$)/, ['}.5', '},', '}]', '} ', '}{}'][n % 5] as string),
  (json) => `\ufeff${json}`,
  (json, n) => {
    const bytes = Buffer.from(json)
    const at = bytes.length - 1 - (n % Math.min(bytes.length, n % 2 ? 300 : Infinity))
    bytes[at] = [0xff, 0xc3, ...Buffer.from('"\\,:[]{}0 \n')][n % 13] as number
    return bytes
  },
]

const seldom = (choices) =>
  fc.option(fc.constantFrom(...choices), { freq: 2 }).chain((choice) => fc.constantFrom(choice, null))
const step = fc.record({
  next: change,
  touch: seldom(TOUCHES),
  edit: seldom(EDITS),
  n: fc.nat(100_000),
  event: fc.constantFrom('fork', 'forget', ...Array(14).fill('none')),
})

let tenants = 0

export function readAsWhole({ cached, send }, models: readonly string[]) {
  const steps = fc.array(step, { minLength: 12, maxLength: 20 })
  const form = fc.constantFrom('bytes', 'bytes', 'text', 'parsed')
  return fc.asyncProperty(
    fc.constantFrom(...ENDPOINTS),
    fc.constantFrom(...models),
    form,
    steps,
    async (endpoint, model, form, steps) => {
      const tenant = `tenant ${tenants++}`
      const messages = [
        { role: 'system', content: handbook(600) },
        { role: 'user', content: 'Hello' },
      ]
      const chat = { model, messages, tools: [tool('a', { x: {} })] }
      const check = async (sent, { touch, edit, n }) => {
        const value = structuredClone(moveTo(endpoint, sent).body)
        touch?.(value, n)
        const json = JSON.stringify(value)
        const edited = edit?.(json, n) ?? json
        const body = form === 'parsed' ? value : form === 'text' ? edited : Buffer.from(edited)
        const [short, whole] = await send({ endpoint, body, tenant })
        return { short, whole }
      }
      for (const each of steps) {
        each.next(chat)
        if (each.event === 'forget') cached.services.conversations.forget(tenant)
        const fork = { ...chat, messages: [...chat.messages, { role: 'user', content: handbook(9000, `${each.n}`) }] }
        const sent = each.event === 'fork' ? [fork, chat] : [chat]
        for (const { short, whole } of await Promise.all(sent.map((one) => check(one, each)))) {
          // Which of two calls at once finds the other's prefix is a matter of timing.
          if (sent.length > 1 && short.receipt) short.receipt = whole.receipt
          const differing = Object.keys({ ...short }).filter((key) => !isDeepStrictEqual(short[key], whole[key]))
          assert.deepEqual(
            short,
            whole,
            `${model}, ${endpoint}, ${form}: ${differing.slice(0, 4)} of ${JSON.stringify(
              sent
                .at(-1)
                .messages.map(({ role }) => role[0])
                .join(''),
            )}`,
          )
        }
      }
    },
  )
}
