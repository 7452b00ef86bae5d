import Anthropic from '@anthropic-ai/sdk'
import test from 'ava'
import OpenAI from 'openai'
import { handbook } from '../support/requests.ts'
import { FIVE, HOUR, metered, RULES, text, user } from './marked.ts'
import { frame } from './provider.ts'

const ENGINE_CHUNKS = [
  { choices: [{ index: 0, delta: { role: 'assistant', content: 'Yes.' } }] },
  { choices: [{ index: 0, delta: {}, finish_reason: 'stop' }] },
  { choices: [], usage: { prompt_tokens: 3000, completion_tokens: 2 } },
]

/** An SDK's options, under which its calls go through the meter to an engine that knows nothing of markers. */
async function relayed(t, endpoint) {
  const { meter } = await metered(t)
  const calls = []
  const fetch = async (_url, { body }: any) => {
    const call = await meter.begin({ endpoint, body, tenant: 'acme' })
    calls.push(call)
    const events = `${ENGINE_CHUNKS.map(frame).join('')}data: [DONE]\n\n`
    return call.relay(new Response(events, { headers: { 'content-type': 'text/event-stream' } }))
  }
  return {
    options: { baseURL: 'http://127.0.0.1', apiKey: 'key', fetch },
    billed: async () => (await calls.at(-1).settle()).tokens,
  }
}

test('a Messages stream ends with the write and its split, and then with the read', async (t) => {
  const { options, billed } = await relayed(t, 'messages')
  const body: any = {
    model: 'm',
    max_tokens: 9,
    system: [text(RULES, HOUR)],
    messages: [user(text(handbook(500), FIVE))],
  }
  const usage = async () => (await new Anthropic(options).messages.stream(body).finalMessage()).usage
  const first = await usage()
  const { cacheWriteByTtl: split } = await billed()
  t.true(split['5m'] > 0 && split['1h'] > 0)
  t.like(first, { input_tokens: 0, cache_read_input_tokens: 0, cache_creation_input_tokens: 3000 })
  t.deepEqual(first.cache_creation, { ephemeral_5m_input_tokens: split['5m'], ephemeral_1h_input_tokens: split['1h'] })
  t.like(await usage(), { input_tokens: 0, cache_read_input_tokens: 3000, cache_creation_input_tokens: 0 })
})

test('Chat Completions and Responses streams end with the write, and then with the read', async (t) => {
  const request = { model: 'm', cache_control: FIVE }
  const chat = new OpenAI((await relayed(t, 'chat')).options).chat.completions
  const { responses } = new OpenAI((await relayed(t, 'responses')).options)
  for (const expected of [
    { cached_tokens: 0, cache_write_tokens: 3000 },
    { cached_tokens: 3000, cache_write_tokens: 0 },
  ]) {
    const completion = await chat
      .stream({ ...request, messages: [{ role: 'user', content: RULES }] })
      .finalChatCompletion()
    t.like(completion.usage.prompt_tokens_details, expected)
    t.like((await responses.stream({ ...request, input: RULES }).finalResponse()).usage.input_tokens_details, expected)
  }
})
