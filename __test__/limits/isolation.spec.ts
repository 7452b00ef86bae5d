import { once } from 'node:events'
import { createServer } from 'node:http'
import { connect } from 'node:net'
import { text } from 'node:stream/consumers'
import { setImmediate as nextTurn } from 'node:timers/promises'
import zlib from 'node:zlib'
import test from 'ava'
import { Uploads } from '../../src/gateway/http/uploads.ts'
import { MediaGuard } from '../../src/gateway/media-urls.ts'
import { CacheMeter } from '../../src/meter/meter.ts'
import { FairQueue } from '../../src/native/fair-queue.ts'
import { DOORS, eventually, hello, PATHS } from '../gateway/support.ts'
import { appendAll, MARCH, MINUTE, receipt } from '../ledger/support.ts'
import { deltaFrame, startStream } from '../support/engine.ts'
import { openLimited, times } from './support.ts'

const MIB = 1024 * 1024

/** Sends a request's head and as much of its body as is given. */
function post(t, { url, key }, body: string, length = Buffer.byteLength(body)) {
  const socket = connect(Number(new URL(url).port), '127.0.0.1').on('error', () => {})
  t.teardown(() => socket.destroy())
  socket.write(
    `POST ${PATHS.chat} HTTP/1.1\r\nhost: x\r\nauthorization: Bearer ${key}\r\ncontent-length: ${length}\r\n\r\n${body}`,
  )
  return socket
}

test('a body with too many values is refused, and one with many commas in its text is not', async (t) => {
  const { send, json } = await openLimited(t)
  const withValues = (count) => JSON.stringify(hello()).replace(/}$/, `,"metadata":{"x":[${'{},'.repeat(count)}{}]}}`)
  for (const door of DOORS)
    t.regex((await json(PATHS.chat, withValues(3_000_000), { door })).error.message, /500,000 JSON values/)
  t.is((await send(PATHS.chat, withValues(499_000))).status, 200)
  t.is((await send(PATHS.chat, hello('chat', { metadata: { x: '[{,"'.repeat(600_000) } }))).status, 200)
})

test('uploads that stall fill only their tenant’s share, and end at the deadline', async (t) => {
  const opened = await openLimited(t, { uploadTimeoutSeconds: 1, maxInflightBytes: 64 * MIB })
  const inflight = async () =>
    Number(/^cachemeter_inflight_bytes (.+)/m.exec(await (await opened.send('/metrics')).text())?.[1])
  const stalled = times(3, () => text(post(t, opened, '{', 28 * MIB)))
  t.is(await eventually(inflight), 28 * MIB)
  t.is((await opened.call(await opened.keyFor('quiet'))).status, 200)
  for (const reply of await Promise.all(stalled)) t.regex(reply, /^HTTP\/1.1 408.*within 1 seconds/s)
  t.is(await inflight(), 0)
  const endless = new ReadableStream({ start: (controller) => controller.enqueue(Buffer.from('{')) })
  t.is((await opened.send(PATHS.chat, endless, { door: 'fetch', duplex: 'half' })).status, 408)
})

test('however many tenants fill their share, the bound holds and a short body fits', (t) => {
  const uploads = new Uploads(256 * MIB)
  for (let tenant = 0; tenant < 50; tenant++) while (uploads.take(`loud ${tenant}`, 4 * MIB));
  t.true(uploads.bytes > 240 * MIB && uploads.bytes < 256 * MIB)
  t.true(uploads.take('quiet', MIB))
})

test('a client that does not read its reply is dropped, plain or streamed', async (t) => {
  const content = 'x'.repeat(MIB)
  const script = ({ body }, response) => {
    if (!body.stream) return { content: content.repeat(12), usage: { prompt_tokens: 1, completion_tokens: 1 } }
    startStream(response)
    for (let n = 0; n < 12; n++) response.write(deltaFrame({ content: 'word '.repeat(200_000) }))
  }
  const opened = await openLimited(t, { readTimeoutSeconds: 1, engine: { script } })
  const server = createServer(opened.gateway.listener).listen(0, '127.0.0.1')
  t.teardown(() => server.close())
  await once(server, 'listening')
  const url = `http://127.0.0.1:${(server.address() as any).port}`
  for (const stream of [false, true]) post(t, { ...opened, url }, JSON.stringify(hello('chat', { stream }))).pause()
  let dropped = 0
  server.on('connection', (socket) => socket.on('close', () => dropped++))
  t.timeout(120_000, 'a client that reads nothing still holds its connection')
  await eventually(async () => dropped === 2 && (await opened.receipts()).length === 2)
  t.deepEqual((await opened.receipts()).map(({ status }) => status).sort(), ['cancelled', 'completed'])
})

test('a compressed body is read, within the limit on its full size', async (t) => {
  const { send } = await openLimited(t)
  const sent = (encoding, body, door = 'listener') =>
    send(PATHS.chat, body, { door, headers: { 'content-encoding': encoding } })
  const json = JSON.stringify(hello())
  for (const [encoding, compress] of Object.entries({
    gzip: zlib.gzipSync,
    deflate: zlib.deflateSync,
    br: zlib.brotliCompressSync,
  })) {
    for (const door of DOORS) t.is((await sent(encoding, compress(json), door)).status, 200)
    t.is((await sent(encoding, compress(json).subarray(0, 30))).status, 400)
  }
  t.is((await sent('gzip', zlib.gzipSync(Buffer.alloc(40 * MIB)))).status, 413)
  t.is((await sent('constructor', json)).status, 415)
  const zstd = (zlib as any).zstdCompressSync
  const reply = await sent('zstd', zstd?.(json) ?? json)
  t.regex(await reply.text(), zstd ? /Yes/ : /features\.enable_request_compression/)
})

test('a media URL reaches the engine only if its host is listed', async (t) => {
  const [closed, listed] = [await openLimited(t), await openLimited(t, { mediaHosts: ['cdn.example.com'] })]
  // The engine's own port stands for the operator's network.
  const url = `${closed.engine.url}/models`
  const blocks = (url) => [
    { type: 'image_url', image_url: { url } },
    { type: 'video_url', video_url: { url } },
    { type: 'input_audio', input_audio: { data: url, format: 'wav' } },
    { type: 'video', video: [url] },
  ]
  const later = [
    { role: 'assistant', content: 'word '.repeat(2000) },
    { role: 'user', content: 'And?' },
  ]
  const ask = ({ call, key }, block, rest = []) =>
    call(key, { messages: [{ role: 'user', content: [block] }, ...rest] })
  for (const block of [...blocks(url), ...blocks('file:///tmp/picture.png')]) {
    for (const rest of [[], later, later])
      t.regex((await ask(closed, block, rest as any)).text, /mediaHosts/, JSON.stringify(block))
  }
  const image = { type: 'image', source: { type: 'url', url } }
  const result = { type: 'tool_result', tool_use_id: 'a', content: [image] }
  t.regex(
    (await closed.call(closed.key, { messages: [{ role: 'user', content: [result] }] }, 'messages')).text,
    /mediaHosts/,
  )
  const input = [{ role: 'user', content: [{ type: 'input_image', image_url: url }] }]
  t.regex((await closed.call(closed.key, { input }, 'responses')).text, /mediaHosts/)
  t.is(closed.engine.requests.length, 0)

  for (const rest of [[], later, later] as any) {
    t.is((await ask(closed, blocks('data:image/png;base64,AAAA')[0], rest)).status, 200)
    t.is((await ask(closed, blocks('AAAA')[2], rest)).status, 200)
    t.is((await ask(listed, blocks('https://cdn.example.com/a.png')[0], rest)).status, 200)
  }
})

test('a listed host matches only a URL that every parser reads alike', (t) => {
  const guard = new MediaGuard(['cdn.example.com', '*.img.example.com', 'files.example.com:8443'])
  for (const url of ['https://CDN.example.com/a?b', 'http://a.img.example.com:80/', 'https://files.example.com:8443/a'])
    t.true(guard.allows(url), url)
  const hosts = [
    'cdn.example.com.example.net',
    'cdn.example.com@example.net',
    'cdn.example.com\\@example.net',
    'cdn.example.com#@example.net',
    'cdn.example.com:81',
    'ximg.example.com',
    'files.example.com',
  ]
  for (const host of hosts) t.false(guard.allows(`https://${host}/a`), host)
  t.false(guard.allows('ftp://cdn.example.com/a'))
})

test('tenants take turns at a queue', async (t) => {
  const [queue, order] = [new FairQueue(1), [] as string[]]
  await Promise.all([...'aaaabc'].map((tenant) => queue.run(tenant, async () => order.push(tenant))))
  t.is(order.join(''), 'abcaaa')
})

test("a flood of prompts or model names does not evict a quiet tenant's prefix or conversation", async (t) => {
  const meter = await CacheMeter.open({ maxMemoryBytes: MIB, models: { '*': { cache: { blockTokens: 16 } } } })
  t.teardown(() => meter.close())
  const bodyOf = (model, content) => Buffer.from(JSON.stringify({ model, messages: [{ role: 'user', content }] }))
  const record = (tenant, body) => meter.record({ endpoint: 'chat', tenant, body })
  const quiet = bodyOf('model', 'quiet '.repeat(1000))
  await record('quiet', quiet)
  for (let n = 0; n < 100; n++) await record('loud', bodyOf('model', `${n} ${'loud '.repeat(2000)}`))
  for (let n = 0; n < 1000; n++) await record('loud', bodyOf(`model ${n}`, 'loud '.repeat(20)))
  t.truthy(meter.services.conversations.find('quiet', 'chat', quiet)?.earlier)
  t.true((await record('quiet', quiet)).matchedTokens > 980)
})

test('a long report lets the event loop turn', async (t) => {
  const { gateway } = await openLimited(t)
  await appendAll(
    gateway.ledger,
    times(5000, (n) => receipt({ tenant: 'default', time: MARCH + n * MINUTE })),
  )
  const response = await gateway.fetch('http://gateway/v1/usage/totals?by=minute', {
    headers: { 'x-api-key': gateway.firstKey },
  })
  let turns = 0
  let report: any
  response.json().then((value) => (report = value))
  for (; !report; turns++) await nextTurn()
  t.true(turns > 10)
  t.is(report.data.length, 5000)
  t.is(report.totals.calls, 5000)
})
