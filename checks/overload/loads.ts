// What a loud tenant sends. As a program, it sends one load and reports the statuses that it got.
import { connect } from 'node:net'
import { setTimeout as sleep } from 'node:timers/promises'
import { request } from 'undici'

const MB = 1_000_000
export const CHAT = '/v1/chat/completions'
export const chat = (content, fields = {}) =>
  JSON.stringify({ model: 'model', max_tokens: 50, messages: [{ role: 'user', content }], ...fields })
export const many = (count, job) => Promise.all(Array.from({ length: count }, (_, n) => job(n)))
const words = (bytes) => 'some "words"\n'.repeat(bytes / 16)
const image = (bytes) => ({
  type: 'image_url',
  image_url: { url: `data:image/png;base64,${'QUJD'.repeat(bytes / 4)}` },
})

export async function send({ url, key }, path, body?) {
  const reply = await request(url + path, { method: body ? 'POST' : 'GET', headers: { 'x-api-key': key }, body })
  for await (const _ of reply.body);
  return reply.statusCode
}

const together =
  (count, json: () => string, path = CHAT) =>
  (as) => {
    const body = Buffer.from(json())
    return many(count, () => send(as, path, body))
  }

async function inTurn(count, job) {
  const statuses = []
  for (let n = 0; n < count; n++) statuses.push(await job(n))
  return statuses
}

export const LOADS = {
  values: together(4, () => chat('Hi').replace(/}$/, `,"metadata":{"x":[${'{},'.repeat(10 * MB)}{}]}}`)),
  stalled: async ({ url, key }) => {
    const body = Buffer.alloc(28 * MB - 1, ' ')
    const sockets = await many(60, () => connect(Number(new URL(url).port), '127.0.0.1').on('error', () => {}))
    for (const socket of sockets) {
      socket.write(`POST ${CHAT} HTTP/1.1\r\nhost: x\r\nx-api-key: ${key}\r\ncontent-length: ${28 * MB}\r\n\r\n`)
      socket.write(body)
    }
    await sleep(12_000)
    return sockets.map((socket) => socket.destroy() && 'left')
  },
  text: together(16, () => chat(words(28 * MB))),
  chinese: together(8, () => chat('缓存命中，前缀相同。'.repeat((28 * MB) / 30))),
  history: together(8, () => {
    const turn = (n) => ({ role: n % 2 ? 'assistant' : 'user', content: `${n} ${words(2800)}` })
    return chat('', { messages: Array.from({ length: 9999 }, (_, n) => turn(n)) })
  }),
  photo: together(8, () => chat([image(28 * MB)])),
  responses: together(8, () => JSON.stringify({ model: 'model', input: words(28 * MB) }), '/v1/responses'),
  spaces: (as) => {
    const tokenize = (size) => send(as, '/v1/tokenize', JSON.stringify({ model: 'model', text: ' '.repeat(size * MB) }))
    return Promise.all([...[31, 8, 8, 8, 8].map(tokenize), send(as, CHAT, chat(' '.repeat(31 * MB)))])
  },
  images: (as) =>
    inTurn(26, (n) => send(as, CHAT, chat([{ type: 'text', text: `${n}` }, ...Array(60_000).fill(image(0))]))),
  names: async (as) =>
    (await many(8, (lane) => inTurn(11_250, (n) => send(as, CHAT, chat('Hi', { model: `m${lane}-${n}` }))))).flat(),
  attribution: (as) =>
    inTurn(300, (n) => {
      const system = `x-anthropic-billing-header: ${n}${'x'.repeat(MB)}\nBe brief, and be kind: ${n}.`
      return send(as, '/v1/messages', chat('Hi', { system }))
    }),
  reports: (as) => many(8, () => send(as, '/v1/usage/totals?by=minute')),
}

if (process.send) {
  const [name, url, key] = process.argv.slice(2)
  process.send([...new Set(await LOADS[name]({ url, key }))], () => process.exit())
}
