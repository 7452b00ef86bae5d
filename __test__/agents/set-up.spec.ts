import { execFileSync } from 'node:child_process'
import Anthropic from '@anthropic-ai/sdk'
import test from 'ava'
import { findModelKey } from '../../src/meter/model-patterns.ts'
import { openGateway, PATHS } from '../gateway/support.ts'
import { runCli, scratchFile } from '../support/cli.ts'
import { startEngine } from '../support/engine.ts'
import { handbook } from '../support/requests.ts'
import { messagesBody, POSES, SMALL_BLOCKS, user } from './support.ts'

test('a name is served by itself, or else by the closest pattern', (t) => {
  const keys = ['*', 'claude-*', 'claude-*-4.5', 'claude-opus', 'a*a']
  const served = ['claude-opus', 'claude-haiku-4.5', 'claude-haiku-4x5', 'a', 'aa'].map((name) =>
    findModelKey(keys, name),
  )
  t.deepEqual(served, ['claude-opus', 'claude-*-4.5', 'claude-*', '*', 'a*a'])
  t.is(findModelKey(['claude-*'], 'my-claude-1'), undefined)
})

test('the names of a pattern share its model, cache and price, and are listed with the context length', async (t) => {
  const models = { 'claude-*': { ...SMALL_BLOCKS, price: { input: 1, output: 2 } }, local: {} }
  const { send, engine, receipts, url, key } = await openGateway(t, {
    models,
    upstream: { model: 'model' },
    engine: { routes: POSES.vllm },
  })
  const ask = async (model) => (await send(PATHS.messages, messagesBody([user(handbook(500))], { model }))).status
  t.deepEqual([await ask('claude-opus-5'), await ask('claude-haiku-5'), await ask('gpt-6')], [200, 200, 404])
  t.is(engine.requests[1].body.model, 'model')
  const [, { tokens, cost }] = await receipts()
  t.true(tokens.cacheRead > 400 && Number(cost?.total) > 0)
  const { data } = await new Anthropic({ baseURL: url, apiKey: key }).models.list()
  t.is(data.length, 1)
  t.like(data[0], {
    id: 'local',
    max_input_tokens: 40_960,
    context_length: 40_960,
    capabilities: { pdf_input: { supported: false } },
  })
})

test('connect prints each agent’s settings, with the engine’s context length and no key', async (t) => {
  const engine = await startEngine({ routes: POSES.vllm })
  t.teardown(engine.close)
  const config = scratchFile(t, 'config.json', {
    port: 9000,
    upstream: { urls: [engine.url], model: 'model' },
    models: { '*': {} },
  })
  const connect = (...args) =>
    runCli(['connect', ...args, '--config', config], { env: { CACHEMETER_API_KEY: 'cm_secret' } })
  const odd = `it's $(echo "odd")`
  const all = await Promise.all([
    connect('claude-code', '--model', odd),
    connect('codex'),
    connect('opencode'),
    connect('qwen-code'),
  ])
  const [claude, codex, opencode, qwen] = all
  t.false(all.some(({ stdout }) => stdout.includes('cm_secret')))
  const shown = execFileSync(
    'sh',
    ['-c', `${claude.stdout}printf '%s|' "$ANTHROPIC_BASE_URL" "$ANTHROPIC_MODEL" "$ANTHROPIC_AUTH_TOKEN"`],
    {
      env: { PATH: process.env.PATH, CACHEMETER_API_KEY: 'key' },
    },
  )
  t.is(String(shown), `http://127.0.0.1:9000|${odd}|key|`)
  t.regex(
    codex.stdout,
    /^model_provider = "cachemeter"\nmodel_context_window = 40960\n.*base_url = "http:\/\/127.0.0.1:9000\/v1"/s,
  )
  t.like(opencode.json, {
    model: 'cachemeter/model',
    provider: { cachemeter: { models: { model: { limit: { context: 40_960 } } } } },
  })
  t.like(qwen.json.modelProviders.openai, [{ id: 'model', generationConfig: { contextWindowSize: 40_960 } }])
})

test('connect asks a running gateway, and refuses a model that the settings do not serve', async (t) => {
  const { url, key } = await openGateway(t, { engine: { routes: POSES.vllm } })
  const config = scratchFile(t, 'config.json', { models: { local: {} } })
  const [asked, refused] = await Promise.all([
    runCli(['connect', 'codex', '--url', `${url}/v1/`], { env: { CACHEMETER_API_KEY: key } }),
    runCli(['connect', 'codex', '--config', config, '--model', 'other']),
  ])
  t.regex(asked.stdout, /^model = "model"\n.*= 40960/s)
  t.like(refused, { status: 2, stdout: '' })
  t.regex(refused.stderr, /serve local, and not "other"/)
})
