// The gateway runs in a mount namespace of its own, where its ledger and its log share a disk of a few megabytes.
import { spawn } from 'node:child_process'
import { createInterface } from 'node:readline'
import { fileURLToPath } from 'node:url'
import test from 'ava'
import { MODELS } from '../gateway/support.ts'
import { scratchFile, scratchFolder } from '../support/cli.ts'
import { startEngine } from '../support/engine.ts'
import { freePort, LOOPBACK, waitUntil } from './support/process.ts'

const MAIN = fileURLToPath(new URL('../../dist/src/cli/main.js', import.meta.url))
const SCRIPT = `set -e
mount -t tmpfs -o size=8m tmpfs "$DISK"
cd "$DISK"
"$NODE" "$MAIN" keys create --tenant acme --config "$CONFIG" 2>/dev/null
"$NODE" "$MAIN" serve --config "$CONFIG" >log 2>&1 &
read _; cat /dev/zero >filler 2>/dev/null || echo full
read _; rm filler; echo freed
read _ || kill -9 $!`

test('on a full disk no call is served without a receipt, /health says so, and both mend once there is room', async (t) => {
  const engine = await startEngine()
  t.teardown(() => engine.close())
  const [disk, port] = [scratchFolder(t), await freePort()]
  const settings = {
    models: MODELS,
    upstream: { urls: [engine.url] },
    ledger: `${disk}/usage.db`,
    port,
    logLevel: 'debug',
  }
  const env = {
    ...process.env,
    NODE: process.execPath,
    MAIN,
    DISK: disk,
    CONFIG: scratchFile(t, 'config.json', settings),
  }
  const shell = spawn('unshare', ['--map-root-user', '--mount', 'sh', '-c', SCRIPT], {
    env,
    stdio: ['pipe', 'pipe', 'inherit'],
  })
  t.teardown(() => shell.stdin.end())
  const lines = createInterface(shell.stdout)[Symbol.asyncIterator]()
  const nextStep = async () => shell.stdin.write('\n') && (await lines.next()).value
  const headers = { 'x-api-key': (await lines.next()).value }
  const url = `http://${LOOPBACK}:${port}`
  const health = () =>
    fetch(`${url}/health`).then(
      ({ status }) => status,
      () => 0,
    )

  const served = []
  const call = async (stream) => {
    const body = JSON.stringify({ model: 'model', stream, messages: [{ role: 'user', content: 'Hi' }] })
    const response = await fetch(`${url}/v1/chat/completions`, { method: 'POST', headers, body })
    if ((await response.text()).includes('"content"')) served.push(response.headers.get('x-request-id'))
    return response.status
  }
  const someCalls = () => Promise.all(Array.from({ length: 30 }, (_, n) => call(n % 2 === 0)))

  await waitUntil('the gateway', async () => (await health()) === 200)
  t.deepEqual(new Set(await someCalls()), new Set([200]))
  t.is(await nextStep(), 'full')
  await waitUntil('a refusal', async () => (await someCalls()).every((status) => status === 503))
  t.is(await health(), 503)
  t.is(await nextStep(), 'freed')
  await waitUntil('the recovery', async () => (await health()) === 200)
  t.deepEqual(new Set(await someCalls()), new Set([200]))

  const { data } = (await (await fetch(`${url}/v1/usage?limit=1000`, { headers })).json()) as any
  const billed = new Set(data.map(({ id }) => id))
  t.deepEqual(
    served.filter((id) => !billed.has(id)),
    [],
  )
})
