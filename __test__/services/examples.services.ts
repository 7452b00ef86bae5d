import { execFile } from 'node:child_process'
import { promisify } from 'node:util'
import test from 'ava'
import { request } from 'undici'
import { cachedCounts, examplePath, startExample } from '../examples/support.ts'
import { startEngine } from '../support/engine.ts'
import { ask, handbook } from '../support/requests.ts'
import { waitUntil } from './support/process.ts'
import { runPython } from './support/python.ts'
import { startServe } from './support/serve.ts'
import { startValkey } from './support/valkey.ts'

const run = promisify(execFile)
const engine = await startEngine({ models: ['for-python', 'for-curl'] })
const { url, key, service } = await startServe({ upstream: { urls: [engine.url] } })
Object.assign(process.env, { CACHEMETER_URL: url, CACHEMETER_KEY: key })
test.after.always(() => Promise.all([service.stop(), engine.close()]))

test('the Python handbook demonstration sees a miss and then a hit', async (t) => {
  const [first, second] = cachedCounts(await runPython('../../../../examples/handbook/ask.py', ['for-python']))
  t.deepEqual([first, second > 0], [0, true])
})

test('so does the curl one', async (t) => {
  const { stdout } = await run(examplePath('handbook/ask.sh'), ['for-curl'])
  const replies = stdout.trim().split('\n')
  const [first, second] = replies.map((reply) => JSON.parse(reply).usage.prompt_tokens_details.cached_tokens)
  t.deepEqual([first, second > 0], [0, true])
})

test("under node:cluster, one worker's prompt is a hit on the other", async (t) => {
  const valkey = await startValkey()
  const shared = { CACHEMETER_STORE: valkey.url, CACHEMETER_SECRET: 'a secret that both workers are given' }
  const cluster = await startExample('cluster.js', { ENGINE_URL: engine.url, WORKERS: '2', ...shared }, 2)
  t.teardown(() => Promise.all([cluster.service.stop(), valkey.service.stop()]))

  // The primary deals out connections in turn, so each question has its own.
  for (const question of ['Who pays for a taxi?', 'Who pays for a hotel?']) {
    const headers = { 'content-type': 'application/json', 'x-api-key': 'demo-key' }
    const body = JSON.stringify(ask(handbook(4000), question))
    await (
      await request(`${cluster.url}/v1/chat/completions`, { method: 'POST', headers, body, reset: true })
    ).body.dump()
  }
  await waitUntil('both bills', () => cluster.bills().length === 2)
  const [first, second] = cluster.bills()
  t.not(first.pid, second.pid)
  t.deepEqual([first.tokens.cacheRead, second.tokens.cacheRead > 0], [0, true])
})
