import { writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { fileURLToPath } from 'node:url'
import { request } from 'undici'
import { openLedger } from '../../../src/ledger/index.ts'
import { freePort, LOOPBACK, startService, tempFolder } from './process.ts'

const ROOT = fileURLToPath(new URL('../../..', import.meta.url))
const PATHS = { chat: '/v1/chat/completions', responses: '/v1/responses', messages: '/v1/messages' }

/** `cachemeter serve` in a process of its own. It keeps its port and its spool across restarts. */
export async function startGatewayProcess(settings: object, nodeFlags: string[] = []) {
  const [folder, port] = [tempFolder('gateway'), await freePort()]
  const config = join(folder, 'cachemeter.json')
  writeFileSync(config, JSON.stringify(settings))
  const service = await startService({
    program: process.execPath,
    args: [...nodeFlags, 'dist/src/cli/main.js', 'serve', '--config', config, '--port', `${port}`],
    cwd: ROOT,
    env: {
      CACHEMETER_SECRET: 'shared by every node',
      CACHEMETER_SPOOL: join(folder, 'spool'),
      CACHEMETER_STORE: '',
      CACHEMETER_LEDGER: '',
    },
    ready: (output) => output.includes('"listening"'),
    timeoutMs: 60_000,
  })
  return { url: `http://${LOOPBACK}:${port}`, service }
}

/** A ledger with an admin key, and a client that uses that key on any gateway. */
export async function openAccount(t, location: string) {
  const ledger = await openLedger(location, { spool: false })
  t.teardown(() => ledger.close())
  const key = await ledger.createKey({ tenant: 'acme', admin: true })
  const headers = { authorization: `Bearer ${key.secret}`, 'content-type': 'application/json' }
  return {
    ledger,
    key,
    async post({ url }, { endpoint, body }) {
      const reply = await request(url + PATHS[endpoint], { method: 'POST', headers, body: JSON.stringify(body) })
      return { status: reply.statusCode, id: reply.headers['x-request-id'], text: await reply.body.text() }
    },
    /** The sum of a metric over its labels. */
    async metric({ url }, name: string): Promise<number> {
      const text = await (await request(`${url}/metrics`, { headers })).body.text()
      const samples = [...text.matchAll(new RegExp(`^cachemeter_${name}(?:\\{.*\\})? (\\S+)$`, 'gm'))]
      if (samples.length === 0) throw new Error(`/metrics has no ${name}`)
      return samples.reduce((sum, [, value]) => sum + Number(value), 0)
    },
    /** Oldest first. */
    async receipts() {
      const all = []
      for await (const page of ledger.scan()) all.push(...page)
      return all.reverse()
    },
  }
}
