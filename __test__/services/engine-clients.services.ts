import { execFile } from 'node:child_process'
import { promisify } from 'node:util'
import test from 'ava'
import { MODELS, PATHS } from '../gateway/support.ts'
import { WEATHER_ANSWER, weatherScript } from '../gateway/weather.ts'
import { startEngine } from '../support/engine.ts'
import { ask, ENDPOINTS, handbook, moveTo } from '../support/requests.ts'
import { findProgram } from './support/process.ts'
import { runPython } from './support/python.ts'
import { startServe } from './support/serve.ts'

const engine = await startEngine({ script: weatherScript })
const { url, key, service } = await startServe({ models: MODELS, upstream: { urls: [engine.url] } })
test.after.always(() => Promise.all([service.stop(), engine.close()]))

test('the official Python SDKs see a miss, a hit and a whole tool loop on each endpoint, plain and streamed', async (t) => {
  const seen = JSON.parse(await runPython('clients.py', [url, key]))
  t.is(seen.length, 6)
  for (const { name, cached, answer } of seen) {
    t.log(name, cached)
    t.deepEqual([cached[0], cached[1] > 0, answer], [0, true, WEATHER_ANSWER], name)
  }
})

test('so does curl see a miss and then a hit', async (t) => {
  const cached = async (endpoint, body) => {
    const args = ['-sS', '--fail', '--noproxy', '*', url + PATHS[endpoint], '-H', `Authorization: Bearer ${key}`]
    const { stdout } = await promisify(execFile)(findProgram('curl'), [...args, '-d', JSON.stringify(body)])
    return Number([...stdout.matchAll(/"(?:cached_tokens|cache_read_input_tokens)":(\d+)/g)].at(-1)[1])
  }
  for (const endpoint of ENDPOINTS) {
    for (const stream of [false, true]) {
      const system = handbook(4000, `${endpoint} ${stream}`)
      const asking = (question) => cached(endpoint, { ...moveTo(endpoint, ask(system, question)).body, stream })
      t.is(await asking('Who pays for a taxi?'), 0)
      t.true((await asking('Who pays for a hotel?')) > 0)
    }
  }
})
