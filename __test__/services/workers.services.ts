import { execFileSync } from 'node:child_process'
import { readFileSync } from 'node:fs'
import { join } from 'node:path'
import test from 'ava'
import Big from 'big.js'
import { Agent, fetch } from 'undici'
import { hello, MODELS, PATHS } from '../gateway/support.ts'
import { scratchLedger } from '../ledger/support.ts'
import { obedient, patiently, served, times } from '../limits/support.ts'
import { scratchFolder } from '../support/cli.ts'
import { startEngine } from '../support/engine.ts'
import { ask, handbook } from '../support/requests.ts'
import { openAccount, startGatewayProcess } from './support/fleet.ts'
import { startPostgres } from './support/postgres.ts'
import { waitUntil } from './support/process.ts'
import { endless, openStream } from './support/streams.ts'
import { startValkey } from './support/valkey.ts'

const [valkey, postgres, engine] = await Promise.all([startValkey(), startPostgres(), startEngine()])
test.after.always(() => Promise.all([valkey.service.stop(), postgres.stop(), engine.close()]))

async function start(t, location, more = {}) {
  const account = await openAccount(t, location)
  const settings = { models: MODELS, upstream: { urls: [engine.url] }, ledger: location, store: valkey.url, workers: 2 }
  const node = await startGatewayProcess({ ...settings, ...more })
  t.teardown(() => node.service.stop())
  const workers = () =>
    execFileSync('pgrep', ['-P', `${node.service.pid}`], { encoding: 'utf8' })
      .match(/\d+/g)
      .map(Number)
  /** On a connection of its own unless it is given some, so that calls go to each worker in turn. */
  const post = async (path, body, key = account.key.secret, dispatcher = new Agent({ pipelining: 0 })) => {
    const init = { method: 'POST', headers: { 'x-api-key': key }, body: JSON.stringify(body), dispatcher }
    const response = await fetch(node.url + path, init)
    return { status: response.status, text: await response.text() }
  }
  return { ...account, node, workers, post }
}

for (const kind of ['SQLite', 'PostgreSQL']) {
  test.serial(
    `${kind}: two workers share history, hits, a budget and metrics, and are replaced under load`,
    async (t) => {
      const location = kind === 'SQLite' ? scratchLedger(t) : await postgres.createDatabase()
      const { ledger, node, workers, post, metric } = await start(t, location)
      engine.script = () => ({ content: 'Yes.' })
      let previous = JSON.parse((await post(PATHS.responses, { model: 'model', input: kind + handbook(3000) })).text)
      for (let turn = 0; turn < 3; turn++) {
        const next = { model: 'model', input: 'And?', previous_response_id: previous.id }
        previous = JSON.parse((await post(PATHS.responses, next)).text)
        t.true(previous.usage.input_tokens_details.cached_tokens > 1000)
      }
      t.is(await metric(node, 'calls_total'), 4)

      engine.script = obedient
      const { secret, id } = await ledger.createKey({ tenant: 'acme', limits: { spend: '0.05' } })
      const short = hello('chat', { max_tokens: 100 })
      let answered = 4 + served(await Promise.all(times(60, () => patiently(() => post(PATHS.chat, short, secret)))))
      const { total } = (await ledger.totals({ keyId: id })).cost
      t.true(Big(total).lte('0.05') && Big(total).gt('0.04'), total)

      const old = workers()
      const connections = new Agent()
      const replaced = () => node.service.output.includes('workers replaced')
      const load = times(8, async (client) => {
        while (!replaced()) {
          const body = { ...ask('Be brief.', 'Why?'), stream: client % 2 === 0 }
          t.is((await post(PATHS.chat, body, undefined, client < 6 ? connections : undefined)).status, 200)
          answered++
        }
      })
      node.service.signal('SIGUSR2')
      await Promise.all(load)
      t.log(`${answered} calls`)
      t.deepEqual([workers().length, workers().filter((pid) => old.includes(pid))], [2, []])
      t.is((await ledger.totals()).calls, answered)
      t.is(await metric(node, 'miss_reasons_total'), answered)
    },
  )
}

test.serial('a worker that dies is replaced, and its streams are billed', async (t) => {
  const { ledger, key, node, workers } = await start(t, scratchLedger(t))
  engine.script = endless
  const streams = [await openStream(node.url, key.secret), await openStream(node.url, key.secret)]
  const [dead] = workers()
  process.kill(dead, 'SIGKILL')
  await waitUntil('its receipt', async () => (await ledger.totals({ status: 'recovered' })).calls === 1)
  await waitUntil('another worker', () => workers().length === 2)
  t.false(workers().includes(dead))
  for (const stream of streams) stream.leave()
})

test.serial('it serves TLS, and takes a new certificate on SIGHUP', async (t) => {
  const folder = scratchFolder(t)
  const tls = { cert: join(folder, 'cert.pem'), key: join(folder, 'key.pem') }
  const issue = () => {
    const names = ['-subj', '/CN=test', '-addext', 'subjectAltName=IP:127.0.0.1']
    const files = ['-keyout', tls.key, '-out', tls.cert]
    execFileSync('openssl', ['req', '-x509', '-newkey', 'rsa:2048', '-nodes', ...names, ...files], { stdio: 'ignore' })
    return new Agent({ connect: { ca: readFileSync(tls.cert) }, pipelining: 0 })
  }
  const first = issue()
  const { node, post } = await start(t, scratchLedger(t), { tls })
  node.url = node.url.replace('http', 'https')
  engine.script = () => ({ content: 'One two three.' })
  const streams = async (trusting) =>
    (await post(PATHS.chat, hello('chat', { stream: true }), undefined, trusting)).text
  t.regex(await streams(first), /three.*\[DONE\]/s)
  const second = issue()
  node.service.signal('SIGHUP')
  await waitUntil('both workers', () => node.service.output.match(/"reloaded"/g)?.length === 2)
  for (let worker = 0; worker < 2; worker++) t.regex(await streams(second), /\[DONE\]/)
  await t.throwsAsync(streams(first))
})
