import test from 'ava'
import OpenAI from 'openai'
import { createGateway } from '../../src/gateway/index.ts'
import { handbook } from '../support/requests.ts'
import { startLlama } from './support/llama.ts'

/** The official SDK, straight to a real llama.cpp and through a gateway. */
async function clients(t, args, settings, slots = 1) {
  const llama = await startLlama({ args, slots })
  const models = { model: { price: { input: 1, output: 4 }, ...settings } }
  const gateway = await createGateway({
    models,
    upstream: { urls: [llama.url], model: llama.model },
    ledger: ':memory:',
  })
  t.teardown(() => gateway.close().then(() => llama.service.stop()))
  const through = new OpenAI({
    baseURL: 'http://127.0.0.1/v1',
    apiKey: gateway.firstKey,
    fetch: gateway.fetch,
    maxRetries: 0,
  })
  const last = async () => (await gateway.ledger.list({ limit: 1 })).entries[0]
  return { direct: new OpenAI({ baseURL: llama.url, apiKey: 'none' }), through, last }
}

test.serial("embeddings are llama.cpp's own, billed as it counted", async (t) => {
  const { direct, through, last } = await clients(t, ['--embeddings', '--pooling', 'mean'], {
    endpoints: ['embeddings'],
  })
  for (const input of ['Hello world', ['Who pays for a taxi?', 'Ask your manager first.'], [100, 200, 300]]) {
    const [theirs, ours] = [
      await direct.embeddings.create({ model: 'model', input }),
      await through.embeddings.create({ model: 'model', input }),
    ]
    t.deepEqual([ours.data.length, ours.usage], [theirs.data.length, theirs.usage])
    t.true(
      ours.data[0].embedding.length === 576 &&
        ours.data[0].embedding.every((value, at) => Math.abs(value - theirs.data[0].embedding[at]) < 0.01),
    )
    t.like(await last(), {
      endpoint: 'embeddings',
      estimated: false,
      tokens: { input: theirs.usage.prompt_tokens, output: 0 },
    })
  }
})

test.serial('completions are billed as llama.cpp counted, and a repeat gets the discount', async (t) => {
  const { direct, through, last } = await clients(t, [], { endpoints: ['completions'], cache: { blockTokens: 64 } })
  const request = {
    model: 'model',
    prompt: `${handbook(300)}\nIn short,`,
    max_tokens: 8,
    temperature: 0,
    ignore_eos: true,
  }
  const first = await through.completions.create(request)
  const { usage } = await direct.completions.create(request)
  const counts = { input: usage.prompt_tokens, output: usage.completion_tokens }
  t.like(await last(), { endpoint: 'completions', estimated: false, tokens: { ...counts, cacheRead: 0 } })

  let text = ''
  for await (const { choices } of await through.completions.create({ ...request, stream: true }))
    text += choices[0].text
  t.true(text !== '' && text.split(' ')[1] === first.choices[0].text.split(' ')[1])
  const { tokens, reported, estimated } = await last()
  t.log(
    `${tokens.cacheRead} of ${tokens.input} tokens were billed as cached, and the engine reused ${reported.cacheRead}`,
  )
  t.like({ ...tokens, estimated }, { ...counts, estimated: false })
  t.true(tokens.cacheRead <= reported.cacheRead && tokens.cacheRead > reported.cacheRead - 2 * 64)
})

test.serial('each of several choices is billed, and has its log probabilities', async (t) => {
  const { through, last } = await clients(t, [], { endpoints: ['completions'] }, 2)
  const request = { model: 'model', prompt: [100, 200, 300], n: 2, max_tokens: 5, logprobs: 1, ignore_eos: true }
  const { choices } = await through.completions.create(request)
  t.deepEqual(
    choices.map(({ index, logprobs }) => [index, logprobs !== null]),
    [
      [0, true],
      [1, true],
    ],
  )
  t.like(await last(), { tokens: { input: 3, output: 10 } })
  const finished = []
  for await (const { choices } of await through.completions.create({ ...request, stream: true })) {
    if (choices[0].finish_reason) finished.push(choices[0].index)
  }
  t.deepEqual(finished.sort(), [0, 1])
  t.like(await last(), { tokens: { input: 3, output: 10 } })
})
