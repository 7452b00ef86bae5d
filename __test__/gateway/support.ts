import { once } from 'node:events'
import { createServer } from 'node:http'
import type { AddressInfo } from 'node:net'
import { setTimeout as sleep } from 'node:timers/promises'
import test from 'ava'
import { createGateway } from '../../src/gateway/index.ts'
import { startEngine } from '../support/engine.ts'
import { ask, moveTo } from '../support/requests.ts'

export const PATHS = { chat: '/v1/chat/completions', responses: '/v1/responses', messages: '/v1/messages' }
export const MODELS = { model: { price: { input: 3.83, output: 19.12 } } }
/** The two ways into a gateway. */
export const DOORS = ['listener', 'fetch'] as const

/** A gateway over a scripted engine, on a loopback port. All of it goes when the test ends. */
export async function openGateway(t, { engine: script = {}, ...options }: any = {}) {
  const engine = await startEngine(script)
  const logged: any[] = []
  const at = (level) => (fields, message) => logged.push({ level, message, ...fields })
  const log = { debug: at('debug'), info: at('info'), warn: at('warn'), error: at('error') }
  const upstream = { urls: [engine.url], ...options.upstream }
  const gateway = await createGateway({ models: MODELS, ledger: ':memory:', log, ...options, upstream })
  const server = createServer(gateway.listener).listen(0, '127.0.0.1')
  await once(server, 'listening')
  t.teardown(async () => {
    await gateway.close({ drainSeconds: 0 })
    server.close().closeAllConnections()
    await engine.close()
  })

  const url = `http://127.0.0.1:${(server.address() as AddressInfo).port}`
  const key = gateway.firstKey as string
  /** POSTs a body, or GETs without one. */
  const send = (path, body?, { key: secret = key, door = 'listener', headers = {}, ...init }: any = {}) =>
    (door === 'fetch' ? gateway.fetch : fetch)(url + path, {
      method: body === undefined ? 'GET' : 'POST',
      headers: { ...(secret && { authorization: `Bearer ${secret}` }), ...headers },
      body: body?.constructor === Object ? JSON.stringify(body) : body,
      ...init,
    })
  const json = async (path, body?, init?): Promise<any> => (await send(path, body, init)).json()
  const keyFor = async (tenant) => (await gateway.ledger.createKey({ tenant })).secret
  const receipts = async () => (await gateway.ledger.list()).entries.reverse()
  return { gateway, engine, url, key, send, json, keyFor, receipts, logged }
}

/** One gateway for a file's tests, since each takes a thread for its ledger. The object is filled before the first. */
export function shareGateway(options = {}) {
  const shared = {} as Awaited<ReturnType<typeof openGateway>>
  let close
  test.before(async () => Object.assign(shared, await openGateway({ teardown: (last) => (close = last) }, options)))
  test.after.always(() => close())
  return shared
}

/** A short request to an endpoint. */
export function hello(endpoint = 'chat', fields = {}) {
  return { ...moveTo(endpoint, ask('Be brief.', 'Hello')).body, ...fields }
}

/** Polls until `check` gives something truthy. ava's timeout ends a wait that is in vain. */
export async function eventually(check) {
  for (const deadline = performance.now() + 120_000; performance.now() < deadline; await sleep(5)) {
    const value = await check()
    if (value) return value
  }
  throw new Error(`it never came true: ${check}`)
}

/** Reads a streamed reply up to the first chunk that holds `text`, and gives the reader. */
export async function readUntil(response, text) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader()
  for (let next = await reader.read(); !next.value.includes(text); next = await reader.read());
  return reader
}

export async function readRest(reader) {
  let rest = ''
  for (let next = await reader.read(); !next.done; next = await reader.read()) rest += next.value
  return rest
}
