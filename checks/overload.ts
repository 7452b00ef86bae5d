// Overloads a gateway as one tenant, and measures a quiet tenant's latency and the gateway's peak memory. Then it measures
// the CPU that limits add to a call. Linux only.
// Usage: node --import @oxc-node/core/register checks/overload.ts [NAME...], after a build.
import { fork } from 'node:child_process'
import { once } from 'node:events'
import { readFileSync, writeFileSync } from 'node:fs'
import { createServer } from 'node:http'
import { type AddressInfo, connect } from 'node:net'
import { join } from 'node:path'
import { setTimeout as sleep } from 'node:timers/promises'
import { request } from 'undici'
import { MARCH, MINUTE, receipt } from '../__test__/ledger/support.ts'
import { startGatewayProcess } from '../__test__/services/support/fleet.ts'
import { tempFolder } from '../__test__/services/support/process.ts'
import { openLedger } from '../src/ledger/index.ts'

const MB = 1_000_000
const CHAT = '/v1/chat/completions'
const chat = (content, fields = {}) =>
  JSON.stringify({ model: 'model', max_tokens: 50, messages: [{ role: 'user', content }], ...fields })
const many = (count, job) => Promise.all(Array.from({ length: count }, (_, n) => job(n)))

async function send({ url, key }, path, body?) {
  const reply = await request(url + path, { method: body ? 'POST' : 'GET', headers: { 'x-api-key': key }, body })
  for await (const _ of reply.body);
  return reply.statusCode
}

const OVERLOADS = {
  values: (as) => {
    const body = Buffer.from(chat('Hi').replace(/}$/, `,"metadata":{"x":[${'{},'.repeat(10 * MB)}{}]}}`))
    return many(4, () => send(as, CHAT, body))
  },
  stalled: async ({ url, key }) => {
    const body = Buffer.alloc(28 * MB - 1, ' ')
    const sockets = await many(60, () => connect(Number(new URL(url).port), '127.0.0.1').on('error', () => {}))
    for (const socket of sockets) {
      socket.write(`POST ${CHAT} HTTP/1.1\r\nhost: x\r\nx-api-key: ${key}\r\ncontent-length: ${28 * MB}\r\n\r\n`)
      socket.write(body)
    }
    await sleep(13_000)
    return sockets.map((socket) => socket.destroy() && 'left')
  },
  whole: (as) => {
    const body = Buffer.from(chat('some words '.repeat((28 * MB) / 11)))
    return many(16, () => send(as, CHAT, body))
  },
  spaces: (as) =>
    Promise.all(
      [31, 8, 8, 8, 8].map((size) =>
        send(as, '/v1/tokenize', JSON.stringify({ model: 'model', text: ' '.repeat(size * MB) })),
      ),
    ),
  images: async (as) => {
    const images = Array(60_000).fill({ type: 'image_url', image_url: { url: 'data:image/png;base64,' } })
    const statuses = []
    for (let n = 0; n < 26; n++) statuses.push(await send(as, CHAT, chat([{ type: 'text', text: `${n}` }, ...images])))
    return statuses
  },
  reports: (as) => many(8, () => send(as, '/v1/usage/totals?by=minute')),
}

if (process.send) {
  // The overload runs in a process of its own, so that making it does not delay the quiet tenant's clock.
  const [name, url, key] = process.argv.slice(2)
  process.send([...new Set(await OVERLOADS[name]({ url, key }))], () => process.exit())
} else await measure(process.argv.length > 2 ? process.argv.slice(2) : [...Object.keys(OVERLOADS), 'cpu'])

async function measure(names: string[]) {
  const answer = JSON.stringify({
    choices: [{ message: { content: 'Yes.' }, finish_reason: 'stop' }],
    usage: { completion_tokens: 2 },
  })
  const engine = createServer((incoming, response) =>
    incoming
      .resume()
      .on('end', () =>
        response.writeHead(incoming.url === CHAT ? 200 : 404, { 'content-type': 'application/json' }).end(answer),
      ),
  ).listen(0, '127.0.0.1')
  await once(engine, 'listening')
  const location = join(tempFolder('overload'), 'usage.db')
  const ledger = await openLedger(location)
  if (names.includes('reports'))
    await many(40_000, (n) => ledger.append(receipt({ tenant: 'loud', time: MARCH + n * MINUTE })))
  const upstream = { urls: [`http://127.0.0.1:${(engine.address() as AddressInfo).port}/v1`] }
  const { url, service } = await startGatewayProcess({
    models: { model: { price: { input: 3.83, output: 19.12 } } },
    upstream,
    ledger: location,
  })
  const account = async (tenant, limits?) => ({ url, key: (await ledger.createKey({ tenant, limits })).secret })
  const [quiet, loud] = [await account('quiet'), await account('loud')]
  const prompt = chat('A quiet question. '.repeat(500))
  const proc = (file) => readFileSync(`/proc/${service.pid}/${file}`, 'utf8')

  const p99Until = async (end: Promise<unknown>) => {
    const times: number[] = []
    let ended = false
    end.then(() => (ended = true))
    for (; !ended; await sleep(10)) {
      const started = performance.now()
      if ((await send(quiet, CHAT, prompt)) !== 200) throw new Error('the quiet tenant was refused')
      times.push(performance.now() - started)
    }
    return times.sort((a, b) => a - b)[Math.floor(times.length * 0.99)].toFixed(0)
  }
  await p99Until(sleep(1000))
  console.log(`alone: p99 ${await p99Until(sleep(2000))} ms`)
  for (const name of names.filter((name) => name in OVERLOADS)) {
    // This starts the peak anew.
    writeFileSync(`/proc/${service.pid}/clear_refs`, '5')
    const statuses = once(fork(new URL(import.meta.url), [name, url, loud.key]), 'message')
    const p99 = await p99Until(statuses)
    const peak = Math.round(Number(/VmHWM:\s+(\d+)/.exec(proc('status'))?.[1]) / 1024)
    const { matchedTokens } = (await ledger.list({ tenant: 'quiet', limit: 1 })).entries[0]
    console.log(
      `${name}: p99 ${p99} ms, peak ${peak} MiB, answered ${(await statuses)[0]}, quiet match ${matchedTokens}`,
    )
  }

  if (names.includes('cpu')) {
    const limits = {
      spend: '100000',
      concurrency: 10_000,
      requestsPerMinute: 1e8,
      tokensPerMinute: 1e11,
      models: ['model'],
    }
    const accounts = [await account('free'), await account('limited', limits)]
    const ticks = () =>
      proc('stat')
        .split(' ')
        .slice(13, 15)
        .reduce((sum, field) => sum + Number(field), 0)
    const spent = [0, 0]
    for (let round = -2; round < 12; round++) {
      const before = ticks()
      await many(32, async () => {
        for (let n = 0; n < 60; n++) await send(accounts[round & 1], CHAT, prompt)
      })
      if (round >= 0) spent[round & 1] += ticks() - before
    }
    console.log(`cpu: with limits ${(spent[1] / spent[0]).toFixed(2)} x that without`)
  }
  process.exit()
}
