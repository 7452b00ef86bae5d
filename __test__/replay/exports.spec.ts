import { gzipSync } from 'node:zlib'
import test from 'ava'
import { replay } from '../../src/replay/replay.ts'
import { CLAUDE, chat, clock, folderOf, leftOutOf, RULES, replayLines, times, user } from './logs.ts'

const span = (spanId, attributes, more = {}) => ({
  traceId: `t${spanId}`,
  spanId,
  start_time: clock(0),
  attributes,
  ...more,
})
const generation = (id, usageDetails, more = {}) => ({
  ...{ id, traceId: 't', type: 'GENERATION', startTime: clock(0), model: 'gpt-5', usageDetails },
  ...more,
})
const row = (id, more = {}) => ({
  ...{
    id,
    call_type: 'acompletion',
    startTime: clock(0),
    model: 'gpt-4o',
    prompt_tokens: 1000,
    completion_tokens: 100,
  },
  ...more,
})

test("Bedrock's large bodies are joined to their records", async (t) => {
  const zipped = (value) => gzipSync(JSON.stringify(value))
  const log = (id) => ({
    ...{ schemaType: 'ModelInvocationLog', timestamp: clock(0), requestId: id, modelId: CLAUDE },
    input: { inputBodyS3Path: `s3://logs/10/data/${id}_input.json.gz`, inputTokenCount: 3000 },
    output: { outputBodyS3Path: `s3://logs/10/data/${id}_output.json.gz`, outputTokenCount: 1 },
  })
  const body = zipped({ anthropic_version: 'bedrock-2023-05-31', messages: [user(RULES)] })
  const report = await replay([
    folderOf(t, {
      '10/log.json': [log('a'), log('not-downloaded')],
      '10/data/a_input.json.gz': body,
      '10/data/a_output.json.gz': zipped({ model: CLAUDE, usage: { input_tokens: 3000, output_tokens: 50 } }),
      '10/data/z_input.json.gz': body,
    }),
  ])
  t.like(report, { summary: { requests: 2, input: 6000, output: 51 }, coverage: { prompts: { requests: 1 } } })
  t.deepEqual([leftOutOf(report), report.badLines.count], [{ unjoined_body: 1 }, 0])
})

test("Langfuse's buckets add up as the provider billed them", async (t) => {
  const flex = {
    input: 0,
    output: 0,
    total: 15_500,
    input_flex_cache_read: 4000,
    input_flex: 11_000,
    output_flex_reasoning: 300,
    output_flex: 200,
  }
  const cases = [
    [flex, { input: 15_000, cacheRead: 4000, output: 500 }],
    [
      { input: 1000, output: 400, total: 3000 },
      { input: 1000, output: 2000 },
    ],
    [
      { input: 1000, input_cached_tokens: 600, output: 50, output_reasoning_tokens: 20, total: 1050 },
      { input: 1000, cacheRead: 600, output: 50 },
    ],
    [
      { input: 400, input_cached_tokens: 600, input_audio: 7, output: 30, output_reasoning_tokens: 20, total: 1057 },
      { input: 1007, output: 50 },
    ],
  ] as const
  for (const [details, counts] of cases) t.like((await replayLines(t, [generation('a', details)])).summary, counts)
  t.regex((await replayLines(t, [generation('a', flex)])).assumptions.join(' '), /flex tier/)
})

test('a generation with no model and no usage is no call, even with --model', async (t) => {
  const wrapper = generation('a', {}, { model: null, input: { messages: [user('Go.')] } })
  const report = await replayLines(t, [wrapper, generation('b', { input: 9 })], { model: 'gpt-5' })
  t.deepEqual([report.summary.requests, report.badLines.count, leftOutOf(report)], [1, 0, { no_usage: 1 }])
})

test('two instrumentations give one call, nested or not, and a reused id does not', async (t) => {
  const counts = (input, read?) => ({
    ...{ 'gen_ai.request.model': CLAUDE, 'gen_ai.response.id': 'msg', 'gen_ai.usage.output_tokens': 5 },
    ...{ 'gen_ai.usage.input_tokens': input, 'gen_ai.usage.cache_read.input_tokens': read },
  })
  const spans = [
    span('a', counts(10)),
    span('b', counts(1010, 1000)),
    span('c', counts(1010, 1000), { traceId: 'tb', parentSpanId: 'b' }),
    span('d', counts(7), { start_time: clock(600) }),
  ]
  for (const lines of [spans, spans.toReversed()])
    t.like((await replayLines(t, lines)).summary, { requests: 2, input: 1017, cacheRead: 1000 })
})

test("OpenInference's spans, LiteLLM's and Jaeger's are read, and those without counts are named", async (t) => {
  const model = { 'openinference.span.kind': 'LLM', 'llm.model_name': 'gpt-5' }
  const openInference = {
    ...{ ...model, 'llm.token_count.prompt': 1000, 'llm.token_count.prompt_details.cache_read': 600 },
    ...{ 'llm.input_messages.0.message.role': 'user', 'llm.input_messages.0.message.content': RULES },
  }
  const liteLlm = {
    ...{ 'gen_ai.request.model': 'gpt-5', 'gen_ai.usage.prompt_tokens': 100 },
    'metadata.usage_object':
      "{'prompt_tokens': 100, 'prompt_tokens_details': {'audio_tokens': None, 'cached_tokens': 60}}",
  }
  const tags = Object.entries({ ...model, 'llm.token_count.prompt': 10 }).map(([key, value]) => ({ key, value }))
  const jaeger = { data: [{ traceID: 'j', spans: [{ traceID: 'j', spanID: 'a', startTime: 1.78e15, tags }] }] }
  const report = await replayLines(t, [
    span('a', openInference),
    span('b', liteLlm),
    span('c', model),
    span('d', {}),
    jaeger,
  ])
  t.like(report, { summary: { requests: 3, input: 1110, cacheRead: 660 }, coverage: { prompts: { requests: 1 } } })
  t.deepEqual(leftOutOf(report), { no_usage: 1, no_call: 1 })
})

test("LiteLLM's rows are priced by the model behind a deployment, or else by their own cost", async (t) => {
  const report = await replayLines(t, [
    row('a', {
      model: 'azure/team-eu',
      custom_llm_provider: 'azure',
      model_map_information: { model_map_key: 'azure/gpt-4o' },
    }),
    row('b', { model: 'vertex_ai/claude-sonnet-4-6@default', custom_llm_provider: 'vertex_ai' }),
    row('c', { model: 'house-model', response_cost: 0.1 + 0.2 }),
    row('d', { prompt_tokens: '1000', completion_tokens: '100', response_cost: 9 }),
    row('e', { status: 'failure', completion_tokens: 0 }),
    row('f', { cache_hit: true }),
    row('g', { call_type: 'aembedding' }),
  ])
  t.deepEqual(
    report.models.map(({ cost }) => cost),
    ['0.3', '0.0045', '0.0035', '0.0035'],
  )
  t.deepEqual(leftOutOf(report), { failed: 1, other_work: 1, logger_cache: 1 })
})

test('a name in the settings that no call used is said', async (t) => {
  const said = async (name) => {
    const meter = { models: { [name]: { price: { input: 1, output: 1 } } } }
    return (await replayLines(t, [{ request: chat('Be brief.', [user('Go.')]) }], { meter })).assumptions.join(' ')
  }
  t.regex(await said('gpt4o'), /The settings name gpt4o, which no call used/)
  t.notRegex(await said('gpt-4o'), /no call used/)
})

test('a sum has the rates of its calls, not those of its own size', async (t) => {
  const call = (n, input_tokens) => ({
    model: 'claude-sonnet-4-5',
    time: clock(n),
    session: 's',
    usage: { input_tokens },
  })
  // $3 up to 200,000 tokens and $6 beyond.
  t.is(
    (await replayLines(t, [...times(3, (n) => call(n, 100_000)), call(3, 250_000), call(4, 100_000)])).summary.cost,
    '2.7',
  )
})

test("a 12h write is priced at LiteLLM's rate, and the report says so", async (t) => {
  const costOf = (ttl) => {
    const details = { cache_write_tokens: 1000, cache_write_tokens_details: { [`ttl_${ttl}_tokens`]: 1000 } }
    return replayLines(t, [{ model: 'gpt-5.6-sol', usage: { input_tokens: 1000, input_tokens_details: details } }])
  }
  const [short, long] = [await costOf('30m'), await costOf('12h')]
  t.is(Number(long.summary.cost), 2 * Number(short.summary.cost))
  t.regex(long.assumptions.join(' '), /12h cache write is assumed to cost 2.5 times/)
})
