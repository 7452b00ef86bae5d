import { createAnthropic } from '@ai-sdk/anthropic'
import { createOpenAI } from '@ai-sdk/openai'
import Anthropic from '@anthropic-ai/sdk'
import { generateText, jsonSchema, stepCountIs, streamText, tool } from 'ai'
import test from 'ava'
import OpenAI from 'openai'
import { ask, ENDPOINTS, handbook, moveTo } from '../support/requests.ts'
import { shareGateway } from './support.ts'
import { WEATHER_ANSWER, WEATHER_SCHEMA, weatherScript } from './weather.ts'

const HANDBOOK = handbook(4000)
const QUESTIONS = ['Who pays for a taxi?', 'Who pays for a hotel?']
const WEATHER = {
  ...ask('Use the tool.', 'How is the weather in Paris and Oslo?'),
  tools: [{ type: 'function', function: { name: 'weather', parameters: WEATHER_SCHEMA } }],
}

/** Each official client: one call, and how to read its reply and answer its tool calls. */
const OFFICIAL = {
  chat: {
    call: ({ openai }, body, stream) =>
      stream ? openai.chat.completions.stream(body).finalChatCompletion() : openai.chat.completions.create(body),
    text: (reply) => reply.choices[0].message.content,
    cached: (reply) => reply.usage.prompt_tokens_details.cached_tokens,
    followUp: (body, { choices: [{ message }] }) => {
      const results = message.tool_calls.map(({ id }) => ({ role: 'tool', tool_call_id: id, content: 'sunny' }))
      return { ...body, messages: [...body.messages, message, ...results] }
    },
  },
  responses: {
    call: ({ openai }, body, stream) =>
      stream ? openai.responses.stream(body).finalResponse() : openai.responses.create(body),
    text: (reply) => reply.output.at(-1).content[0].text,
    cached: (reply) => reply.usage.input_tokens_details.cached_tokens,
    followUp: (body, { id, output }) => {
      const calls = output.filter((item) => item.type === 'function_call')
      const input = calls.map(({ call_id }) => ({ type: 'function_call_output', call_id, output: 'sunny' }))
      return { ...body, previous_response_id: id, input }
    },
  },
  messages: {
    call: ({ anthropic }, body, stream) =>
      stream ? anthropic.messages.stream(body).finalMessage() : anthropic.messages.create(body),
    text: (reply) => reply.content.at(-1).text,
    cached: (reply) => reply.usage.cache_read_input_tokens,
    followUp: (body, { content }) => {
      const calls = content.filter((block) => block.type === 'tool_use')
      const results = calls.map(({ id }) => ({ type: 'tool_result', tool_use_id: id, content: 'sunny' }))
      return {
        ...body,
        messages: [...body.messages, { role: 'assistant', content }, { role: 'user', content: results }],
      }
    },
  },
}

const shared = shareGateway({ engine: { script: weatherScript } })

/** The clients of a tenant that has made no call yet. */
async function openClients(t, door = 'listener') {
  const { url, gateway } = shared
  const apiKey = await shared.keyFor(t.title)
  const fetch = door === 'fetch' ? gateway.fetch : globalThis.fetch
  const options = { baseURL: `${url}/v1`, apiKey, fetch }
  const [openaiModels, anthropicModels] = [createOpenAI(options), createAnthropic(options)]
  return {
    receipts: async () => (await gateway.ledger.list({ tenant: t.title })).entries.reverse(),
    openai: new OpenAI({ ...options, maxRetries: 0 }),
    anthropic: new Anthropic({ ...options, baseURL: url, authToken: null, maxRetries: 0 }),
    ai: { chat: openaiModels.chat('model'), responses: openaiModels('model'), messages: anthropicModels('model') },
  }
}

async function callAiSdk(options, stream) {
  const settings = { maxOutputTokens: 100, maxRetries: 0, ...options }
  const result = stream ? streamText(settings) : await generateText(settings)
  return { text: await result.text, cached: (await result.usage).inputTokenDetails.cacheReadTokens }
}

for (const endpoint of ENDPOINTS) {
  for (const stream of [false, true]) {
    const title = `${endpoint}, ${stream ? 'streamed' : 'plain'}`
    const { call, text, cached, followUp } = OFFICIAL[endpoint]

    for (const door of ['listener', 'fetch']) {
      test(`the official client sees a miss, a hit and a whole tool loop: ${title}, by ${door}`, async (t) => {
        const clients = await openClients(t, door)
        const replies = []
        for (const question of QUESTIONS) {
          replies.push(await call(clients, moveTo(endpoint, ask(HANDBOOK, question)).body, stream))
        }
        t.is(text(replies[0]), 'Ask your manager first.')
        t.is(cached(replies[0]), 0)
        t.true(cached(replies[1]) > 3000)
        t.deepEqual(
          (await clients.receipts()).map((receipt) => receipt.tokens.cacheRead),
          replies.map(cached),
        )

        const { body } = moveTo(endpoint, WEATHER)
        t.is(text(await call(clients, followUp(body, await call(clients, body, stream)), stream)), WEATHER_ANSWER)
      })
    }

    test(`the AI SDK sees a miss, a hit and a whole tool loop: ${title}`, async (t) => {
      const model = (await openClients(t)).ai[endpoint]
      const askAbout = (prompt) => callAiSdk({ model, system: HANDBOOK, prompt }, stream)
      t.deepEqual(await askAbout(QUESTIONS[0]), { text: 'Ask your manager first.', cached: 0 })
      t.true((await askAbout(QUESTIONS[1])).cached > 3000)

      const weather = tool({ inputSchema: jsonSchema(WEATHER_SCHEMA), execute: async () => 'sunny' })
      const loop = { model, prompt: 'How is the weather?', tools: { weather }, stopWhen: stepCountIs(3) }
      t.is((await callAiSdk(loop, stream)).text, WEATHER_ANSWER)
    })
  }
}

test('the official clients list models, count tokens and get typed errors', async (t) => {
  const { openai, anthropic } = await openClients(t)
  t.like(await openai.models.list(), { data: [{ id: 'model', object: 'model' }] })
  t.like(await anthropic.models.list(), { data: [{ id: 'model', type: 'model' }], has_more: false })

  const chat = ask(HANDBOOK, QUESTIONS[0])
  const { input_tokens } = await anthropic.messages.countTokens(moveTo('messages', chat).body)
  t.true(input_tokens > 4000)
  t.like(await openai.responses.inputTokens.count(moveTo('responses', chat).body), { input_tokens })

  await t.throwsAsync(openai.models.retrieve('other'), { instanceOf: OpenAI.NotFoundError })
  await t.throwsAsync(anthropic.withOptions({ apiKey: 'wrong' }).models.list(), {
    instanceOf: Anthropic.AuthenticationError,
  })
})
