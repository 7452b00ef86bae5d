import { once } from 'node:events'
import { request } from 'node:http'
import { gzipSync } from 'node:zlib'
import test from 'ava'
import { createGateway } from '../../src/gateway/index.ts'
import { ENDPOINTS } from '../support/requests.ts'
import { DOORS, hello, openGateway, PATHS, shareGateway } from './support.ts'

const LIMIT = 32 * 1024 * 1024
const shared = shareGateway()

async function refusal(t, endpoint, replying, status, message) {
  const response = await replying
  const body = await response.json()
  t.is(response.status, status)
  t.is(body.type, endpoint === 'messages' ? 'error' : undefined)
  t.is(typeof body.error.type, 'string')
  t.regex(body.error.message, message)
}

for (const door of DOORS) {
  test.serial(`malformed and unauthorized calls are refused in the endpoint's shape, by ${door}`, async (t) => {
    const { engine, receipts } = shared
    const send = (path, body, init?) => shared.send(path, body, { door, ...init })
    for (const endpoint of ENDPOINTS) {
      const refuses = (body, status, message, init?) =>
        refusal(t, endpoint, send(PATHS[endpoint], body, init), status, message)
      await refuses(hello(endpoint), 401, /send an API key/, { key: null })
      await refuses('{', 401, /unknown or revoked/, { key: 'cm_wrong' })
      await refuses('{"model":', 400, /not valid JSON/)
      await refuses('', 400, /not valid JSON/)
      await refuses('[]', 400, /must be a JSON object/)
      await refuses(Buffer.from([0x7b, 0xff, 0x7d]), 400, /not valid JSON/)
      await refuses(`{"a":${'['.repeat(200)}${']'.repeat(200)}}`, 400, /nested deeper/)
      await refuses(hello(endpoint, { messages: 7, input: 7 }), 400, /messages|input/)
      await refuses(hello(endpoint, { model: 'constructor' }), 404, /not configured/)
      await refuses(gzipSync('{}'), 415, /content-encoding must be/, { headers: { 'content-encoding': 'compress' } })
      await refuses(undefined, 405, /takes POST/)
    }
    await refusal(t, 'messages', send(PATHS.messages, hello('messages', { thread: { type: 'create' } })), 400, /thread/)
    await refusal(t, 'chat', send('/chat/completions', hello()), 404, /the route is \/v1\/chat\/completions/)
    t.deepEqual([engine.requests, await receipts()], [[], []])
  })

  test(`a body that grows past the limit without saying its length is refused, by ${door}`, async (t) => {
    for (const path of [PATHS.messages, '/v1/messages/count_tokens']) {
      const body = ReadableStream.from(Array(33).fill(Buffer.alloc(1 << 20, ' ')))
      await refusal(t, 'messages', shared.send(path, body, { door, duplex: 'half' }), 413, /32 MiB/)
    }
  })
}

test('a wrong key or too great a length is refused before the body is sent', async (t) => {
  const { url, key } = shared
  for (const path of [PATHS.chat, '/v1/tokenize']) {
    for (const [secret, length, status] of [
      [key, LIMIT + 1, 413],
      ['wrong', 1000, 401],
    ]) {
      const sending = request(url + path, {
        method: 'POST',
        headers: { 'x-api-key': secret, 'content-length': length },
      })
      sending.flushHeaders()
      t.is((await once(sending, 'response'))[0].statusCode, status)
      sending.destroy()
    }
  }
})

test('only /health and the sign-in page are open, either header carries a key, and a revoked key stops at once', async (t) => {
  const { gateway, send, json } = shared
  for (const path of [
    '/v1/models',
    '/v1/models/model',
    '/v1/usage',
    '/v1/usage/totals',
    '/v1/responses/r',
    '/metrics',
  ]) {
    t.is((await send(path, undefined, { key: null })).status, 401, path)
  }
  for (const path of ['/v1/tokenize', '/v1/messages/count_tokens', '/v1/responses/input_tokens']) {
    t.is((await send(path, hello(), { key: null })).status, 401, path)
  }
  t.regex(await (await send('/dashboard', undefined, { key: null })).text(), /type="password"/)
  t.deepEqual(await json('/health', undefined, { key: null }), { status: 'ok' })

  const { id, secret } = await gateway.ledger.createKey({ tenant: 'acme' })
  const status = async (headers) =>
    (await send(`${PATHS.messages}?beta=true`, hello('messages'), { key: null, headers })).status
  t.is(await status({ 'x-api-key': secret }), 200)
  t.is(await status({ authorization: `bearer ${secret}` }), 200)
  t.is(await status({ authorization: 'Bearer meant-for-another', 'x-api-key': secret }), 200)
  t.like((await json('/v1/usage', undefined, { key: secret })).data, Array(3).fill({ tenant: 'acme', keyId: id }))
  t.deepEqual((await json('/v1/usage')).data, [])
  await gateway.ledger.revokeKey(id)
  t.is(await status({ 'x-api-key': secret }), 401)
})

test("a program's own authenticate takes the place of the keys", async (t) => {
  const answers = { good: { tenant: 'acme', keyId: 'theirs' }, slip: true }
  const authenticate = async (key, headers) => {
    if (key === 'fails') throw new Error('the password is hunter2')
    return answers[key ?? headers.get('x-user')]
  }
  const { gateway, send, receipts, keyFor } = await openGateway(t, { authenticate })
  const status = async (init) => (await send(PATHS.chat, hello(), init)).status
  t.is(gateway.firstKey, undefined)
  t.is(await status({ key: 'good' }), 200)
  t.is(await status({ headers: { 'x-user': 'good' } }), 200)
  t.is(await status({ key: await keyFor('acme') }), 401)
  t.is(await status({ key: 'slip' }), 500)
  await refusal(t, 'chat', send(PATHS.chat, hello(), { key: 'fails' }), 500, /^internal error$/)
  t.like(await receipts(), [answers.good, answers.good])
})

test('settings that cannot work are refused by name', async (t) => {
  const urls = ['http://127.0.0.1:1/v1']
  const refuses = (options, message) => t.throwsAsync(createGateway({ ledger: ':memory:', ...options }), { message })
  await refuses({}, /^upstream is required/)
  await refuses({ models: {} }, /^models must hold a model/)
  await refuses({ models: { a: {} } }, /^models\.a\.upstream is required/)
  await refuses({ models: { a: {} }, upstream: { url: urls[0], urls } }, /^upstream\.url is not a known setting/)
  await refuses({ models: { a: {} }, upstream: { urls: ['localhost:8000'] } }, /^upstream\.urls\[0\] must be an http/)
  await refuses(
    { models: { a: {} }, upstream: { urls, apiKeyEnv: 'NOT_SET_ANYWHERE' } },
    /apiKeyEnv names an environment/,
  )
})
