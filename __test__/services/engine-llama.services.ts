import test from 'ava'
import OpenAI from 'openai'
import { eventually, openGateway, PATHS } from '../gateway/support.ts'
import { scratchLedger } from '../ledger/support.ts'
import { ask, ENDPOINTS, handbook, moveTo } from '../support/requests.ts'
import { startLlama } from './support/llama.ts'

const llama = await startLlama()
test.after.always(() => llama.service.stop())

const COUNT_PATHS = {
  chat: '/v1/tokenize',
  responses: '/v1/responses/input_tokens',
  messages: '/v1/messages/count_tokens',
}
const LIMITS = { chat: 'max_tokens', responses: 'max_output_tokens', messages: 'max_tokens' }

/** `model` has the real tokenizer and template; `bare` has neither. Short blocks leave no slack for a wrong count. */
function open(t, options = {}) {
  const terms = { cache: { blockTokens: 16 }, price: { input: 1, output: 2 } }
  const models = { model: { ...terms, tokenizer: llama.tokenizer }, bare: terms }
  return openGateway(t, { models, upstream: { urls: [llama.url], model: llama.model }, ...options })
}

function requestTo(endpoint, chat, fields = {}) {
  return { ...moveTo(endpoint, chat).body, [LIMITS[endpoint]]: 16, temperature: 0, ...fields }
}

test.serial(
  "count_tokens equals the engine's own prompt count, by our template and by the engine's route",
  async (t) => {
    const { json, receipts } = await open(t)
    const turns = [
      { role: 'user', content: 'Wie heißt 北京 auf Bengali: বেইজিং? 🙂\n\n  Count 1234567.' },
      { role: 'assistant', content: 'I am not sure.' },
      {
        role: 'user',
        content: [
          { type: 'text', text: 'Guess.' },
          { type: 'text', text: 'Be brief.' },
        ],
      },
    ]
    for (const messages of [turns, [{ role: 'system', content: handbook(100) }, ...turns]]) {
      for (const model of ['model', 'bare']) {
        for (const endpoint of ENDPOINTS) {
          const request = requestTo(endpoint, { model, messages })
          const counted = await json(COUNT_PATHS[endpoint], request)
          await json(PATHS[endpoint], request)
          const { reported } = (await receipts()).at(-1)
          t.deepEqual(
            [counted.input_tokens ?? counted.count, counted.estimated],
            [reported.input, undefined],
            `${model} ${endpoint}`,
          )
        }
      }
    }
    const idsFor = async (model, fields) => (await json('/v1/tokenize', { model, ...fields })).tokens
    for (const fields of [{ messages: turns }, { text: `${turns[0].content}<|im_end|>` }]) {
      t.deepEqual(await idsFor('model', fields), await idsFor('bare', fields))
    }
  },
)

test.serial('after a change of endpoint, the engine itself reuses what was billed as cached', async (t) => {
  const { send, receipts } = await open(t)
  const chat = ask(handbook(500), 'Who pays for a taxi?')
  for (const stream of [false, true]) {
    for (const endpoint of ENDPOINTS) {
      const reply = await (await send(PATHS[endpoint], requestTo(endpoint, chat, { stream }))).text()
      t.notRegex(reply, /timings|cache_n/)
      chat.messages.push({ role: 'assistant', content: 'Ask first.' }, { role: 'user', content: `And on ${endpoint}?` })
    }
  }
  const [first, ...later] = await receipts()
  t.deepEqual([first.tokens.cacheRead, later.length], [0, 5])
  for (const { endpoint, tokens, reported, estimated } of later) {
    t.log(
      `${endpoint}: input ${tokens.input}, billed as cached ${tokens.cacheRead}, reused by the engine ${reported.cacheRead}`,
    )
    t.false(estimated)
    t.true(tokens.cacheRead > 0.9 * tokens.input)
    t.true(reported.cacheRead >= tokens.cacheRead - 0.02 * tokens.input)
  }
})

test.serial('a client that leaves frees the slot, and a prompt beyond the context is refused unbilled', async (t) => {
  const { send, json, receipts } = await open(t)
  const endless = { ...ask('Count.', 'Count to a million.'), stream: true, ignore_eos: true, max_tokens: 4000 }
  await (await send(PATHS.chat, endless)).body.cancel()
  await eventually(async () => (await receipts()).length === 1)
  const reply = await json(PATHS.chat, requestTo('chat', ask('Answer.', 'What is the capital of France?')))
  t.regex(reply.choices[0].message.content, /Paris/)
  t.regex(llama.service.output, /cancel task/)

  t.like(await json(PATHS.chat, ask(handbook(6000), 'Too long?')), { error: { code: 'context_length_exceeded' } })
  t.is((await receipts()).length, 2)
})

test.serial(
  "a chat keeps the engine's whole reuse across a restart of the gateway, and another tenant gets none",
  async (t) => {
    const ledger = scratchLedger(t)
    let opened = await open(t, { ledger })
    const [key, otherKey] = [await opened.keyFor('acme'), await opened.keyFor('other')]
    const chat = ask(handbook(300), 'Describe a long journey by train.')
    for (let turn = 0; turn < 5; turn++) {
      if (turn === 3) {
        await opened.gateway.close()
        opened = await open(t, { ledger })
      }
      const before = (await opened.receipts()).at(-1)
      const { choices } = await opened.json(PATHS.chat, requestTo('chat', chat, { max_tokens: 60 }), { key })
      const { tokens, reported } = (await opened.receipts()).at(-1)
      t.log(
        `turn ${turn + 1}: input ${tokens.input}, billed as cached ${tokens.cacheRead}, reused ${reported.cacheRead}`,
      )
      t.true(tokens.cacheRead <= reported.cacheRead && reported.cacheRead - tokens.cacheRead < 16)
      if (before) t.true(tokens.cacheRead > before.tokens.input + before.tokens.output - 20)
      chat.messages.push(
        { role: 'assistant', content: choices[0].message.content },
        { role: 'user', content: 'Go on.' },
      )
    }
    const { usage } = await opened.json(PATHS.chat, requestTo('chat', chat), { key: otherKey })
    t.is(usage.prompt_tokens_details.cached_tokens, 0)
  },
)

test.serial('an SDK that times out and retries while the slot is busy pays nothing', async (t) => {
  const { url, key, send, receipts, logged } = await open(t)
  const endless = { ...ask('Count.', 'Count to a million.'), stream: true, ignore_eos: true, max_tokens: 4000 }
  const { body } = await send(PATHS.chat, endless)
  const sdk = new OpenAI({ apiKey: key, baseURL: `${url}/v1`, timeout: 2500, maxRetries: 2 })
  const asking = [false, true].map((stream) =>
    sdk.chat.completions.create(requestTo('chat', ask('Be brief.', 'Hi'), { stream })),
  )
  await Promise.all(asking.map((reply) => t.throwsAsync(reply, { message: /timed out/ })))
  await eventually(() => logged.filter(({ status }) => status === 499).length === 6)
  t.deepEqual(await receipts(), [])
  await body.cancel()
})
