import { setTimeout as sleep } from 'node:timers/promises'
import test from 'ava'
import { hello, MODELS, PATHS } from '../gateway/support.ts'
import { startEngine } from '../support/engine.ts'
import { ENDPOINTS } from '../support/requests.ts'
import { waitUntil } from './support/process.ts'
import { startServe } from './support/serve.ts'

const CLIENTS = 48
const KILLS = 4
const CALLS_BETWEEN_KILLS = 500
/** A client that has seen usage has been told its bill, whatever happens to the rest of the reply. */
const FINAL_EVENT = {
  chat: /"usage":\{/,
  responses: /"status":"completed".*"usage":\{/,
  messages: /"stop_reason":"end_turn"/,
}

test('kill -9 under load loses no receipt of a finished call and bills none twice', async (t) => {
  const engine = await startEngine()
  const { url, key, service } = await startServe({ models: MODELS, upstream: { urls: [engine.url] } })
  t.teardown(() => Promise.all([service.stop(), engine.close()]))
  const headers = { 'x-api-key': key }
  const finished = new Set<string>()
  let running = true

  const callUntilStopped = async (_: unknown, client: number) => {
    const endpoint = ENDPOINTS[client % ENDPOINTS.length]
    const body = JSON.stringify(hello(endpoint, { stream: client % 2 === 0 }))
    while (running) {
      try {
        const response = await fetch(url + PATHS[endpoint], { method: 'POST', headers, body })
        let text = ''
        for await (const piece of response.body.pipeThrough(new TextDecoderStream())) {
          text += piece
          if (FINAL_EVENT[endpoint].test(text)) finished.add(response.headers.get('x-request-id'))
        }
        if (!response.ok) await sleep(200)
      } catch {
        await sleep(200)
      }
    }
  }
  const clients = Array.from({ length: CLIENTS }, callUntilStopped)
  for (let kill = 1; kill <= KILLS; kill++) {
    const goal = finished.size + CALLS_BETWEEN_KILLS
    await waitUntil('calls to finish', () => finished.size >= goal, 120_000)
    await service.kill('SIGKILL')
    running = kill < KILLS
    await service.start()
  }
  await Promise.all(clients)

  const billed: string[] = []
  for (let after = '', more = true; more; ) {
    const page = await (await fetch(`${url}/v1/usage?limit=500&after=${after}`, { headers })).json()
    billed.push(...page.data.map((receipt) => receipt.id))
    ;({ last_id: after, has_more: more } = page)
  }
  const distinct = new Set(billed)
  t.log(
    `${engine.requests.length} calls reached the engine, ${billed.length} were billed, ${finished.size} were seen to finish`,
  )
  t.deepEqual(
    [...finished].filter((id) => !distinct.has(id)),
    [],
  )
  t.is(billed.length, distinct.size)
  t.true(billed.length <= engine.requests.length)
  t.true(billed.length <= finished.size + KILLS * CLIENTS)
  t.true(engine.requests.length > finished.size, 'the kills cut calls short')
})
