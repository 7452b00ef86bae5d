import { writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { fileURLToPath } from 'node:url'
import { freePort, LOOPBACK, startService, tempFolder } from './process.ts'

const MAIN = fileURLToPath(new URL('../../../dist/src/cli/main.js', import.meta.url))

/** `cachemeter serve` with a new SQLite ledger. Its service starts again on the same port and ledger. */
export async function startServe(settings: object) {
  const port = await freePort()
  const config = join(tempFolder('serve'), 'config.json')
  writeFileSync(config, JSON.stringify({ port, ledger: 'usage.db', ...settings }))
  const service = await startService({
    program: process.execPath,
    args: [MAIN, 'serve', '--config', config],
    env: { CACHEMETER_LEDGER: '', CACHEMETER_STORE: '' },
    ready: (output) => output.includes('"listening"'),
    timeoutMs: 120_000,
  })
  return { url: `http://${LOOPBACK}:${port}`, key: /cm_\w+/.exec(service.output)?.[0] as string, service }
}
