import { once } from 'node:events'
import { existsSync, readdirSync, readFileSync, writeFileSync } from 'node:fs'
import { dirname, join } from 'node:path'
import test from 'ava'
import { runCli, scratchFile, scratchFolder, spawnCli } from '../support/cli.ts'
import { startEngine } from '../support/engine.ts'
import { eventually, hello, PATHS } from './support.ts'

const signalled = process.platform === 'win32' ? test.skip : test

async function startServe(t, args, env = {}) {
  const child = spawnCli(['serve', '--port', '0', ...args], { env })
  t.teardown(() => child.kill('SIGKILL'))
  const printed = { stdout: '', stderr: '' }
  for (const name of ['stdout', 'stderr']) child[name].on('data', (text) => (printed[name] += text))
  const exited = once(child, 'close')
  const lines = () =>
    printed.stdout
      .split('\n')
      .slice(0, -1)
      .map((line) => JSON.parse(line))
  const logged = (message) =>
    eventually(() => {
      const line = lines().find(({ msg }) => message.test(msg))
      if (!line && child.exitCode !== null) throw new Error(`serve ended: ${printed.stderr}`)
      return line
    })
  const { url } = await logged(/^listening$/)
  const call = (key, body = hello()) =>
    fetch(url + PATHS.chat, { method: 'POST', headers: { 'x-api-key': key }, body: JSON.stringify(body) })
  const firstKey = () => eventually(() => /cm_\w+/.exec(printed.stderr)?.[0])
  return { child, url, printed, logged, exited, call, firstKey }
}

async function openEngine(t) {
  const engine = await startEngine()
  t.teardown(engine.close)
  return engine
}

signalled("with only --upstream it serves the engine's models, shows a key once and drains on SIGTERM", async (t) => {
  const [engine, folder] = [await openEngine(t), scratchFolder(t)]
  const args = ['--upstream', engine.url, '--ledger', join(folder, 'usage.db'), '--log-level', 'debug']
  const first = await startServe(t, args, { CACHEMETER_UPSTREAM_KEY: 'engine-key' })
  t.regex(first.url, /^http:\/\/127\.0\.0\.1:/)
  for (const lack of [/no price/, /no tokenizer/])
    t.like(await first.logged(lack), { level: 'warn', models: ['model'] })
  const key = await first.firstKey()
  t.is((await first.call(key, hello('chat', { model: 'unlisted' }))).status, 404)

  engine.script = async () => {
    first.child.kill('SIGTERM')
    await first.logged(/^draining$/)
    return { content: 'Just in time.' }
  }
  t.regex(await (await first.call(key)).text(), /Just in time/)
  t.deepEqual(await first.exited, [0, null])
  t.is(engine.requests[0].headers.authorization, 'Bearer engine-key')
  const kept = first.printed.stdout + readdirSync(folder).map((name) => readFileSync(join(folder, name), 'latin1'))
  t.deepEqual(
    [key, 'Be brief', 'Just in time'].filter((secret) => kept.includes(secret)),
    [],
  )

  const second = await startServe(t, args)
  t.is((await (await fetch(`${second.url}/v1/usage`, { headers: { 'x-api-key': key } })).json()).data.length, 1)
  t.is(second.printed.stderr, '')
})

signalled('SIGHUP reads the file again, and a bad file changes nothing', async (t) => {
  const engine = await openEngine(t)
  const settings = (input) => ({
    upstream: { urls: [engine.url] },
    models: { model: { price: { input, output: 1 } } },
    ledger: 'usage.db',
  })
  const file = scratchFile(t, 'settings.json', settings(1))
  const { child, url, logged, firstKey } = await startServe(t, ['--config', file])
  const headers = { 'x-api-key': await firstKey() }
  const price = async () =>
    (await (await fetch(`${url}/v1/models/model`, { headers })).json()).pricing.input_per_million_usd
  t.true(existsSync(join(dirname(file), 'usage.db')))

  writeFileSync(file, JSON.stringify(settings(-1)))
  child.kill('SIGHUP')
  t.regex((await logged(/^not reloaded$/)).problem, /price\.input/)
  t.is(await price(), '1')

  writeFileSync(file, JSON.stringify({ ...settings(2), maxThreads: 1 }))
  child.kill('SIGHUP')
  await logged(/^reloaded$/)
  t.is(await price(), '2')
  t.deepEqual((await logged(/only at a restart/)).settings, ['maxThreads'])
})

test('a start that cannot work says why and leaves no ledger', async (t) => {
  const [engine, folder] = [await openEngine(t), scratchFolder(t)]
  const refuses = async (args, message) => {
    const { status, stderr } = await runCli(['serve', '--ledger', join(folder, 'usage.db'), ...args])
    t.is(status, 2)
    t.regex(stderr, message)
  }
  await Promise.all([
    refuses([], /--upstream URL/),
    refuses(['--upstream', engine.url, '--port', new URL(engine.url).port], /the port is in use/),
    refuses(['--upstream', new URL(engine.url).origin, '--port', '0'], /cannot list the models of .* ends in \/v1/),
  ])
  t.deepEqual(readdirSync(folder), [])
})

test('workers without a store, and a certificate that is none, are errors that say what to do', async (t) => {
  const serve = (...flags) => runCli(['serve', '--upstream', 'http://127.0.0.1:9/v1', '--port', '0', ...flags])
  t.regex((await serve('--workers', '2')).stderr, /2 workers need a store.*valkey-server/)
  t.regex((await serve('--workers', 'many')).stderr, /--workers must be a whole number/)
  const config = scratchFile(t, 'config.json', { tls: { cert: 'config.json', key: 'config.json' } })
  t.regex((await serve('--config', config)).stderr, /tls needs a PEM certificate/)
})
