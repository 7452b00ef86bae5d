import { once } from 'node:events'
import { createServer } from 'node:net'
import { setImmediate as nextTurn } from 'node:timers/promises'
import test from 'ava'
import fc from 'fast-check'
import { Client } from 'undici'
import { AbortFlag } from '../../src/upstream/abort-flag.ts'
import { EngineClient } from '../../src/upstream/client.ts'
import { TappedClient } from '../../src/upstream/stream-tap.ts'
import { cases } from '../support/cases.ts'

const HEAD = 'HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nTransfer-Encoding: chunked\r\n\r\n'
const data = fc.string({
  unit: fc.constantFrom('a', '\r\n', '0\r\n\r\n', '5', 'é', 'x'.repeat(40_000)),
  minLength: 1,
  maxLength: 4,
})
const framing = fc.constantFrom(
  (size) => size.toString(16),
  (size) => `00${size.toString(16).toUpperCase()}`,
  (size) => `${size.toString(16)};name=value`,
)
const ending = fc.constantFrom('0\r\n\r\n', '0;last\r\nx-trailer: 1\r\n\r\n', 'zz\r\n', '3\r\nab', '')

/** A server that sends `reply.bytes` in pieces, and closes the connection after a reply that is not whole. */
async function listen(t, reply) {
  const server = createServer({ noDelay: true }, (socket) => {
    reply.connections++
    socket.on('error', () => {})
    socket.on('data', async () => {
      const { bytes, sizes, whole } = reply
      for (let [at, turn] = [0, 0]; at < bytes.length; turn++) {
        const next = turn < 12 ? at + sizes[turn % sizes.length] : bytes.length
        socket.write(bytes.subarray(at, next))
        at = next
        await nextTurn()
        await nextTurn()
      }
      if (!whole) socket.end()
    })
  })
  await once(server.listen(0, '127.0.0.1').unref(), 'listening')
  t.teardown(() => server.close())
  return `http://127.0.0.1:${(server.address() as any).port}`
}

function reader(t, origin, dispatcher, timeoutMs = 60_000) {
  t.teardown(() => dispatcher.destroy())
  const client = new EngineClient(origin, { dispatcher, apiKey: undefined, timeoutMs })
  return async (slow = false) => {
    const chunks = []
    const sending = client.send([Buffer.from('{}')], { signal: new AbortFlag(), sent() {} })
    const broke = await sending.then(
      ({ body }) =>
        new Promise((close) => {
          const data = (bytes) => {
            chunks.push(Buffer.from(bytes))
            if (!slow) return
            body.pause()
            setTimeout(() => body.resume(), 1)
          }
          body.pipe({ data, close })
        }),
      (error) => error,
    )
    return { text: Buffer.concat(chunks).toString('latin1'), broke }
  }
}

test('a stream that is read from the socket equals the one that undici reads, however it is split', async (t) => {
  const reply: any = { connections: 0 }
  const origin = await listen(t, reply)
  const [tapped, plain] = [reader(t, origin, new TappedClient(origin, {})), reader(t, origin, new Client(origin))]
  const sizes = fc.array(fc.oneof(fc.integer({ min: 1, max: 9 }), fc.integer({ min: 80, max: 200 })), { minLength: 1 })
  const chunks = fc.array(fc.tuple(data, framing), { maxLength: 5 })
  const property = fc.asyncProperty(chunks, ending, sizes, fc.boolean(), async (chunks, ending, sizes, slow) => {
    const body = chunks.map(([text, frame]) => `${frame(Buffer.byteLength(text))}\r\n${text}\r\n`).join('')
    const whole = ending.endsWith('\r\n\r\n')
    Object.assign(reply, { bytes: Buffer.from(HEAD + body + ending), sizes, whole })
    const [ours, theirs] = [await tapped(slow), await plain()]
    t.deepEqual([ours.broke === undefined, theirs.broke === undefined], [whole, whole])
    t.true(ours.text === theirs.text, 'the bodies differ')
  })
  await fc.assert(property, { seed: 4, numRuns: cases(150) })

  Object.assign(reply, { bytes: Buffer.from(`${HEAD}1\r\na\r\n0\r\n\r\n`), sizes: [999], whole: true })
  await tapped()
  const { connections } = reply
  t.like([await tapped(), await tapped()], [{ text: 'a' }, { text: 'a' }])
  t.is(reply.connections, connections)
})

test('such a stream still times out when it falls silent', async (t) => {
  const origin = await listen(t, { bytes: Buffer.from(`${HEAD}1\r\na\r\n`), sizes: [999], whole: true })
  t.like(await reader(t, origin, new TappedClient(origin, {}), 200)(), {
    text: 'a',
    broke: { name: 'BodyTimeoutError' },
  })
})
