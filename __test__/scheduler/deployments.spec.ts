import test from 'ava'
import { eventually, hello, openGateway, PATHS } from '../gateway/support.ts'
import { runCli } from '../support/cli.ts'
import { sendJson } from '../support/engine.ts'
import { ask, handbook } from '../support/requests.ts'
import { failWith, openFleet, startEngines } from './support.ts'

const asText = (text) => (_, response) => void response.end(text)
const listing =
  (owned_by, ...more) =>
  () => ({ data: [{ id: 'model', owned_by, max_model_len: 8192 }, ...more.map((one) => ({ owned_by, ...one }))] })
const sglang = (info = {}, ...more) => ({
  '/v1/models': listing('sglang', ...more),
  '/server_info': () => ({ version: '1.0.1', page_size: 1, enable_cache_report: true, ...info }),
})
const vllm = (ranks = 1, ...more) => ({
  '/v1/models': listing('vllm', ...more),
  '/version': () => ({ version: '0.32.0' }),
  '/metrics': asText(
    Array.from(
      { length: ranks },
      (_, rank) => `vllm:cache_config_info{block_size="16",engine="${rank}",num_gpu_blocks="${1000 * ranks}"} 1\n`,
    ).join(''),
  ),
})
const ADAPTER = { id: 'sql', parent: 'model', root: '/adapters/sql' }
const learned = (logged, model = 'model') =>
  logged.findLast((line) => line.message === 'engine' && line.model === model)
const rankOf = ({ headers }) => headers['x-data-parallel-rank']

/** Caches that take calls in turn, unless a rank is named. */
function caches(count) {
  const seen = new Set()
  let turn = 0
  return (request) => {
    const key = JSON.stringify([rankOf(request) ?? turn++ % count, request.body.cache_salt, request.body.messages])
    const cached_tokens = seen.has(key) ? 640 : 0
    seen.add(key)
    return {
      content: 'Yes',
      usage: { prompt_tokens: 650, completion_tokens: 1, prompt_tokens_details: { cached_tokens } },
    }
  }
}

test('each data-parallel rank is a replica with a cache of its own, and a conversation keeps to one', async (t) => {
  for (const routes of [sglang({ dp_size: 2, max_total_num_tokens: 16_000 }), vllm(2)]) {
    const { engines, status, metrics, receipts } = await openFleet(t, 1, { engine: { routes } })
    for (const topic of ['a', 'b', 'b', 'a', 'a']) await status(ask(`Topic ${topic}`, 'Why?'))
    t.deepEqual(engines[0].requests.map(rankOf), ['0', '1', '1', '0', '0'])
    t.is((await receipts())[1].replica, `${engines[0].url}#1`)
    t.true((await metrics()).includes(`replica_cache_capacity_tokens{url="${engines[0].url}#1"} 16000`))
  }
})

test('doctor examines each rank, names a balancer, and tells of a finer block', async (t) => {
  const examine = async (routes, count) => {
    const [engine] = await startEngines(t, 1, { routes, script: caches(count) })
    const { json } = await runCli(['doctor', '--upstream', engine.url, '--json'])
    return json.engines.map(({ checks }) => Object.fromEntries(checks.map((check) => [check.name, check])))
  }
  const [ranks, [balanced]] = await Promise.all([examine(sglang({ dp_size: 2 }), 2), examine(sglang(), 3)])
  t.like(ranks, [{ cache: { ok: true } }, { cache: { ok: true } }])
  t.regex(`${ranks[0].blocks.found} ${ranks[0].blocks.advice}`, /single tokens.*1,568.*cache\.blockTokens/)
  t.regex(balanced.cache.fix, /load balancer/)
})

test("an adapter is asked for in its engine's way, and only of the replicas that list it", async (t) => {
  for (const [routesOf, sent] of [
    [(...more) => sglang({}, ...more), 'model:sql'],
    [(...more) => vllm(1, ...more), 'sql'],
  ] as any) {
    const [plain] = await startEngines(t, 1, { routes: routesOf() })
    const [tuned] = await startEngines(t, 1, { routes: routesOf(ADAPTER) })
    const { json } = await openGateway(t, { models: undefined, upstream: { urls: [plain.url, tuned.url] } })
    for (const topic of ['a', 'b']) t.is((await json(PATHS.chat, { ...ask(topic, 'Why?'), model: 'sql' })).model, 'sql')
    t.deepEqual([plain.requests.length, tuned.requests.map(({ body }) => body.model)], [0, [sent, sent]])
    t.is((await json('/v1/models/sql')).context_length, 8192)
  }
})

test("llama.cpp's router is asked about a model only once it has loaded it", async (t) => {
  const [state, posted] = [{ a: 'unloaded', b: 'unloaded' }, new Set()]
  const note = ({ body }) => posted.add(body.model) && {}
  const routes = {
    '/v1/models': () => ({
      data: Object.entries(state).map(([id, value]) => ({ id, owned_by: 'llamacpp', status: { value } })),
    }),
    '/props': () => ({ role: 'router', default_generation_settings: { n_ctx: 0 } }),
    '/props?model=a&autoload=false': () => ({ default_generation_settings: { n_ctx: 2048 } }),
    '/tokenize': note,
    '/apply-template': note,
  }
  const { logged, json } = await openGateway(t, { models: undefined, engine: { routes } })
  t.is(posted.size, 0)
  state.a = 'loaded'
  await eventually(() => learned(logged, 'a').contextTokens === 2048)
  t.deepEqual([...posted], ['a'])
  state.a = 'unloaded'
  logged.length = 0
  await eventually(() => learned(logged, 'a'))
  t.is((await json('/v1/models/a')).context_length, 2048)
})

const refusing =
  (...fields) =>
  ({ text }, response) => {
    const unknown = fields.filter((field) => text.includes(`"${field}"`))
    return unknown.length > 0
      ? sendJson(response, 400, { message: `Unsupported parameter(s): ${unknown}` })
      : { content: 'Yes' }
  }

test("Dynamo's frontend is known, with the caches of all its workers", async (t) => {
  const gauges = { total_kv_blocks: 100, kv_cache_block_size: 16 }
  const routes = {
    '/v1/models': listing('nvidia'),
    '/metrics': asText(
      Object.entries(gauges)
        .map(([name, value]) => `dynamo_frontend_model_${name}{model="model"} ${value}\n`)
        .join(''),
    ),
    '/health': () => ({
      instances: ['generate', 'generate', 'other'].map((endpoint) => ({ component: 'backend', endpoint })),
    }),
  }
  const { status, asked, metrics, logged } = await openFleet(t, 1, {
    engine: { routes, script: refusing('timings_per_token') },
  })
  t.is(await status(hello('chat', { stream: true })), 200)
  t.deepEqual([asked(), learned(logged).kind], [[1], 'dynamo'])
  t.regex(await metrics(), /replica_cache_capacity_tokens\S+ 3200/)
})

test('fields of ours that a host refuses are left out from then on, but never a salt that alone isolates', async (t) => {
  const engine = { script: refusing('timings_per_token', 'continuous_usage_stats', 'cache_salt') }
  const { status, asked, engines } = await openFleet(t, 1, { engine })
  for (const stream of [true, true, false]) t.is(await status(hello('chat', { stream })), 200)
  t.deepEqual([asked(), engines[0].requests[2].body.stream_options], [[4], { include_usage: true }])
  t.is(await (await openFleet(t, 1, { engine, upstream: { cacheSalt: true } })).status(), 400)
})

test('a route that fails, or wants a key, is named in the log and asked again', async (t) => {
  const props = () => ({ default_generation_settings: { n_ctx: 4096 } })
  const cases = [
    ['/server_info', sglang(), 503, /status 503/],
    ['/metrics', vllm(), 504, /status 504/],
    ['/props', { '/v1/models': listing('llamacpp'), '/props': props }, 401, /apiKeyEnv/],
  ] as const
  const recover = async ([route, working, code, problem]) => {
    const routes = { ...working, [route]: failWith(code) }
    const { logged } = await openGateway(t, { engine: { routes } })
    t.regex(logged.find((line) => line.level === 'warn' && line.route === route).problem, problem)
    t.is(learned(logged).blockTokens, undefined)
    routes[route] = working[route]
    await eventually(() => learned(logged).blockTokens)
  }
  await Promise.all(cases.map(recover as any))
})

test("Ollama's context is the one that a model was loaded with, and unknown until then", async (t) => {
  const loaded: object[] = []
  const routes = {
    '/v1/models': listing('library'),
    '/api/version': () => ({ version: '0.24.0' }),
    '/api/show': () => ({ model_info: { 'general.architecture': 'llama', 'llama.context_length': 8192 } }),
    '/api/ps': () => ({ models: loaded }),
  }
  const { json, send, engine } = await openGateway(t, { engine: { routes } })
  const context = async () => (await json('/v1/models/model')).context_length
  t.is(await context(), null)
  t.is((await send(PATHS.chat, ask(handbook(9000), 'Why?'))).status, 400)
  t.is(engine.requests.length, 0)
  loaded.push({ name: 'model', context_length: 4096 })
  await eventually(async () => (await context()) === 4096)
})
