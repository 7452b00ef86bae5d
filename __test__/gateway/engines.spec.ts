import { join } from 'node:path'
import { setTimeout as sleep } from 'node:timers/promises'
import test from 'ava'
import { runCli, scratchFolder } from '../support/cli.ts'
import { deltaFrame, frame, sendJson, startEngine, startStream } from '../support/engine.ts'
import { chat, meterWith } from '../support/meters.ts'
import { ask, handbook } from '../support/requests.ts'
import { eventually, openGateway, PATHS, readUntil } from './support.ts'

const LONG = ask(handbook(3500), 'Who pays?')
const TOOLS = [{ type: 'function', function: { name: 'secret_tool', parameters: { type: 'object' } } }]
const listing = (owned_by) => () => ({ data: [{ id: 'model', owned_by, max_model_len: 8192 }] })
const vllm = (version) => ({
  '/v1/models': listing('vllm'),
  '/version': () => ({ version }),
  '/metrics': (_, response) =>
    void response.end('vllm:cache_config_info{block_size="32",enable_prefix_caching="True"} 1\n'),
})
const sglang = (info) => ({
  '/v1/models': listing('sglang'),
  '/server_info': () => ({ version: '1.0.1', page_size: 16, ...info }),
})
const learned = (logged) => logged.findLast(({ message }) => message === 'engine')

test('a tenant gets a tag unless its engine is known to honour the salt, and learning that sends no call', async (t) => {
  const cases = [
    [{}, {}, true],
    [vllm('0.32.0'), {}, false],
    [vllm('0.8.5'), {}, true],
    [sglang({}), {}, false],
    [sglang({ hicache_storage_backend: 'file' }), {}, true],
    [{}, { cacheSalt: true }, false],
    [vllm('0.32.0'), { cacheSalt: false }, true],
  ] as const
  for (const [routes, upstream, tagged] of cases) {
    const { json, engine, keyFor } = await openGateway(t, { engine: { routes }, upstream })
    t.is(engine.requests.length, 0)
    await json(PATHS.chat, LONG, { key: await keyFor('acme') })
    await json(PATHS.chat, LONG)
    t.deepEqual(
      engine.requests.map(({ body }) => body.messages[0].content !== LONG.messages[0].content),
      [tagged, false],
    )
  }
})

test("the tag stands before all of a tenant's text wherever the template puts the tools, and is not billed", async (t) => {
  const [tools, messages] = ['{{ tools | tojson }}', '{% for m in messages %}<|endoftext|>{{ m.content }}{% endfor %}']
  for (const chatTemplate of [undefined, tools + messages, messages + tools]) {
    const meter = await meterWith({ chatTemplate })
    const [a, b] = await Promise.all(
      ['a', 'b'].map((tenant) => meter.begin(chat({ ...LONG, tools: TOOLS }, { tenant }))),
    )
    const [one, other] = [a.engineRequest(), b.engineRequest()]
    t.not(one.messages[0].content.slice(0, 14), other.messages[0].content.slice(0, 14))
    const opening = ({ tools }) => Object.values(tools[0].function)[0]
    t.is(opening(one as any) === opening(other as any), chatTemplate === messages + tools)
  }
  const meter = await meterWith()
  const call = await meter.begin(chat(LONG))
  const added =
    (await meter.tokenize({ text: call.engineRequest().messages[0].content })).length -
    (await meter.tokenize({ text: LONG.messages[0].content })).length
  const receipt = await call.settle({ prompt_tokens: 3000 + added, prompt_tokens_details: { cached_tokens: 7 } })
  t.like(receipt, { tokens: { input: 3000 }, reported: { cacheRead: 0 } })
})

test('a malformed answer about itself is ignored, with a log line', async (t) => {
  for (const answer of [[], { version: 7 }, { version: '1.0.1', page_size: -1 }, 'text']) {
    const routes = { '/v1/models': listing('sglang'), '/server_info': () => answer }
    const { send, logged } = await openGateway(t, { engine: { routes } })
    t.like(
      logged.find(({ route }) => route),
      { level: 'warn', route: '/server_info' },
    )
    t.like(learned(logged), { kind: undefined, honoursCacheSalt: undefined })
    t.is((await send(PATHS.chat, LONG)).status, 200)
  }
})

test('a template that the engine does not bear out is not used', async (t) => {
  const props = { default_generation_settings: { n_ctx: 4096 }, chat_template: '{{ messages[0].content }}' }
  const routes = {
    '/v1/models': listing('llamacpp'),
    '/props': () => props,
    '/apply-template': () => ({ prompt: 'Another' }),
  }
  const { gateway, logged } = await openGateway(t, { engine: { routes } })
  t.like(learned(logged), { kind: 'llama.cpp', contextTokens: 4096 })
  t.like(gateway.meter.models(), [{ hasTemplate: false }])
})

test('an engine that is down does not stop the start, is learned when it answers, and is cold after a restart', async (t) => {
  let engine = await startEngine()
  const port = Number(new URL(engine.url).port)
  const comeBack = async () => {
    engine = await startEngine({ port, routes: vllm('0.32.0') })
  }
  await engine.close()
  t.teardown(() => engine.close())
  const { json, logged, receipts } = await openGateway(t, { models: undefined, upstream: { urls: [engine.url] } })
  await comeBack()
  await eventually(() => learned(logged).blockTokens === 32)
  for (const _ of [1, 2]) await json(PATHS.chat, LONG)
  logged.length = 0
  await engine.close()
  await eventually(() => logged.some(({ message }) => message === 'replica is down'))
  await comeBack()
  await sleep(5)
  for (const _ of [1, 2]) await json(PATHS.chat, LONG)
  t.deepEqual(
    (await receipts()).map(({ tokens }) => tokens.cacheRead > 0),
    [false, true, false, true],
  )
})

test('two names for one model of one engine share a cache', async (t) => {
  const { json, receipts } = await openGateway(t, { models: { small: {}, mini: {} }, upstream: { model: 'served' } })
  for (const model of ['small', 'mini']) await json(PATHS.chat, { ...LONG, model })
  t.true((await receipts())[1].tokens.cacheRead > 3000)
})

test("a tenant's salt and tag outlast a restart of the gateway, and differ on another ledger", async (t) => {
  const folder = scratchFolder(t)
  const sentWith = async (file) => {
    const { gateway, json, engine, keyFor } = await openGateway(t, { ledger: join(folder, file) })
    await json(PATHS.chat, ask('Be brief.', 'Why?'), { key: await keyFor('acme') })
    await gateway.close()
    return engine.requests[0].text
  }
  const first = await sentWith('one.db')
  t.is(await sentWith('one.db'), first)
  t.not(await sentWith('other.db'), first)
})

test("every choice is billed, though llama.cpp's usage counts one", async (t) => {
  const choices = [0, 1, 2, 3].map((index) => ({
    index,
    message: { content: 'word '.repeat(20) },
    finish_reason: 'length',
  }))
  const reply = {
    choices,
    usage: { prompt_tokens: 9, completion_tokens: 20 },
    timings: { cache_n: 0, prompt_n: 9, predicted_n: 20 },
  }
  const { json, receipts } = await openGateway(t, {
    engine: { script: (_, response) => sendJson(response, 200, reply) },
  })
  for (const count of [{ n: 4 }, { n_cmpl: 4 }]) await json(PATHS.chat, { ...ask('Count.', 'Go'), ...count })
  t.deepEqual(
    (await receipts()).map(({ tokens }) => tokens.output),
    [80, 80],
  )
})

test('hidden reasoning is billed from running usage when the client leaves after the answer', async (t) => {
  const script = (_, response) => {
    startStream(response)
    response.write(deltaFrame({ reasoning: 'Private' }))
    response.write(
      frame({
        choices: [{ index: 0, delta: { content: 'Answer' } }],
        usage: { prompt_tokens: 9, completion_tokens: 8006 },
      }),
    )
  }
  const { send, receipts, engine } = await openGateway(t, { engine: { script } })
  const reply = await send(PATHS.chat, { ...ask('Think.', 'Go'), stream: true, include_reasoning: false })
  await (await readUntil(reply, 'Answer')).cancel()
  t.like(await eventually(async () => (await receipts())[0]), { tokens: { output: 8006 } })
  t.true(engine.requests[0].body.stream_options.continuous_usage_stats)
})

test('a client that has left before any output owes nothing, and gains no discount by it', async (t) => {
  const { send, json, engine, receipts, logged } = await openGateway(t)
  const answer = engine.script
  const leave = async (script) => {
    const leaving = new AbortController()
    logged.length = 0
    engine.script = async (request, response) => {
      leaving.abort()
      await sleep(100)
      return script(request, response)
    }
    await send(PATHS.chat, LONG, { signal: leaving.signal }).catch(() => {})
    await eventually(() => logged.some(({ status }) => status))
  }
  await leave((_, response) => sendJson(response, 400, { error: { message: 'maximum context length is 9 tokens' } }))
  t.deepEqual(await receipts(), [])
  await leave(answer)
  t.deepEqual(await receipts(), [])
  engine.script = answer
  t.is((await json(PATHS.chat, LONG)).usage.prompt_tokens_details.cached_tokens, 0)
})

test('doctor names each problem with its fix, and fails', async (t) => {
  const verdicts = async (options) => {
    const engine = await startEngine(options)
    t.teardown(() => engine.close())
    const { status, json } = await runCli(['doctor', '--upstream', engine.url, '--json'])
    t.is(status, 1)
    return Object.fromEntries(json.engines[0].checks.map(({ name, fix }) => [name, fix]))
  }
  const silent = await verdicts({ routes: vllm('0.32.0') })
  t.regex(silent.counts, /--enable-prompt-tokens-details/)
  t.regex(silent.tokens, /`tokenizer`/)

  const seen = new Set()
  const ignoresSalt = ({ body }) => {
    const cached_tokens = seen.has(body.messages[0].content) ? 590 : 0
    seen.add(body.messages[0].content)
    return {
      content: 'Yes',
      usage: { prompt_tokens: 600, completion_tokens: 1, prompt_tokens_details: { cached_tokens } },
    }
  }
  const leaking = await verdicts({ routes: vllm('0.32.0'), script: ignoresSalt })
  t.like(leaking, { cache: undefined, counts: undefined })
  t.regex(leaking.isolation, /`cacheSalt`/)
})

test('where an engine answers any name with its one model, another name costs what the priced one does', async (t) => {
  const models = { model: { price: { input: 3, output: 15 } }, '*': {} }
  const { json, receipts } = await openGateway(t, { models, engine: { routes: sglang({}) } })
  for (const model of ['model', 'anything']) await json(PATHS.chat, { ...ask('Count.', 'Go'), model })
  const [one, other] = (await receipts()).map(({ cost }) => cost?.total)
  t.true(Number(one) > 0)
  t.is(other, one)
})

test('beside adapters, an unpriced name costs what the model or adapter that answers it does', async (t) => {
  const data = [{ id: 'model' }, { id: 'sql', parent: 'model' }, { id: 'poems', parent: 'model' }]
  const routes = { ...sglang({}), '/v1/models': () => ({ data: data.map((one) => ({ ...one, owned_by: 'sglang' })) }) }
  const models = { sql: { price: { input: 7, output: 7 } }, model: { price: { input: 3, output: 3 } }, '*': {} }
  const { json, receipts } = await openGateway(t, { models, engine: { routes } })
  const expected = { model: 3, anything: 3, poems: 3, sql: 7, 'model:sql': 7 }
  for (const model in expected) await json(PATHS.chat, { ...ask('Count.', 'Go'), model })
  t.deepEqual(Object.fromEntries((await receipts()).map(({ model, rates }) => [model, Number(rates?.input)])), expected)
})
