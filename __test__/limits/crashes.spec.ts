import { once } from 'node:events'
import { rmSync } from 'node:fs'
import { createInterface } from 'node:readline'
import test from 'ava'
import Sqlite from 'libsql'
import { eventually, hello, MODELS, PATHS, readUntil } from '../gateway/support.ts'
import { open, scratchLedger } from '../ledger/support.ts'
import { scratchFile, spawnCli } from '../support/cli.ts'
import { deltaFrame, startEngine, startStream } from '../support/engine.ts'
import { openLimited, times } from './support.ts'

const posix = process.platform === 'win32' ? test.skip : test

/** `cachemeter serve`, whose log is read only as far as its first line about listening. */
async function serve(t, settings) {
  const child = spawnCli([
    'serve',
    '--port',
    '0',
    '--config',
    scratchFile(t, 'config.json', { models: MODELS, ...settings }),
  ])
  t.teardown(() => child.kill('SIGKILL'))
  for await (const line of createInterface(child.stdout)) {
    const { msg, url } = JSON.parse(line)
    if (msg === 'listening') return { child, url }
  }
  throw new Error('the gateway did not start')
}

const post = (url, key, fields = {}) =>
  fetch(url + PATHS.chat, {
    method: 'POST',
    headers: { 'x-api-key': key },
    body: JSON.stringify(hello('chat', fields)),
  })

posix(
  'the streams of a killed gateway get one estimated receipt each, and its reservations are released',
  async (t) => {
    const engine = await startEngine({
      script: (_, response) => {
        startStream(response)
        for (const content of [...times(6, (n) => ` w${n}x`), ' last']) response.write(deltaFrame({ content }))
      },
    })
    t.teardown(() => engine.close())
    const path = scratchLedger(t)
    const ledger = await open(t, path)
    const { secret } = await ledger.createKey({ tenant: 'acme', limits: { spend: '1', concurrency: 5 } })
    const { child, url } = await serve(t, { ledger: path, upstream: { urls: [engine.url] } })
    const streams = await Promise.all(times(5, () => post(url, secret, { stream: true, max_tokens: 100 })))
    await Promise.all(streams.map((response) => readUntil(response, 'last')))
    const file = new Sqlite(path)
    // The tenth column of a note is its output.
    const noted = file.prepare('select count(*) as n from cachemeter_open_calls where receipt ->> 9 = 7')
    await eventually(() => (noted.get() as any).n === 5)
    child.kill('SIGKILL')
    await once(child, 'exit')

    const [next] = await Promise.all(times(2, () => openLimited(t, { ledger: path })))
    const receipts = await next.receipts()
    t.deepEqual(
      new Set(receipts.map(({ id }) => id)),
      new Set(streams.map(({ headers }) => headers.get('x-request-id'))),
    )
    t.like(
      receipts,
      times(5, () => ({ estimated: true, tenant: 'acme', tokens: { output: 7 } })),
    )
    t.is((await next.call(secret)).status, 200)
  },
)

posix('a log that nobody reads, or that is closed, holds up no call', async (t) => {
  const engine = await startEngine()
  t.teardown(() => engine.close())
  const path = scratchLedger(t)
  const ledger = await open(t, path)
  const { secret } = await ledger.createKey({ tenant: 'a'.repeat(1000) })
  const { child, url } = await serve(t, { ledger: path, logLevel: 'debug', upstream: { urls: [engine.url] } })
  child.stdout.pause()
  for (let round = 0; round < 20; round++) {
    if (round === 18) child.stdout.destroy()
    await Promise.all(times(20, async () => (await post(url, secret)).text()))
  }
  t.is((await ledger.totals()).calls, 400)
})

posix('when the ledger and the log fail together, no call is served and /health says so', async (t) => {
  const fail = () => {
    throw new Error('ENOSPC')
  }
  const ledger = scratchLedger(t)
  const { call, key, send } = await openLimited(t, {
    ledger,
    log: { debug: fail, info: fail, warn: fail, error: fail },
  })
  t.is((await call(key)).status, 200)
  rmSync(ledger)
  t.is((await call(key, { stream: true })).status, 503)
  t.is((await call(key)).status, 503)
  t.is((await send('/health')).status, 503)
})
