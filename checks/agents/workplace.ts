// A gateway, and an agent that is set up for it in a new home folder.
import { spawn } from 'node:child_process'
import { once } from 'node:events'
import { mkdirSync, writeFileSync } from 'node:fs'
import { createServer } from 'node:http'
import { dirname, join } from 'node:path'
import { text } from 'node:stream/consumers'
import { createGateway } from 'cachemeter/gateway'
import { freePort, LOOPBACK, tempFolder } from '../../__test__/services/support/process.ts'
import { runCli } from '../../__test__/support/cli.ts'
import { AGENT_PATH, AGENTS, type Agent } from './agents.ts'

export const PAGES = 60
const PNG = 'iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mP8z8BQDwAEhQGAhKmMIQAAAABJRU5ErkJggg=='
const PDF = `%PDF-1.4
1 0 obj<</Type/Catalog/Pages 2 0 R>>endobj
2 0 obj<</Type/Pages/Kids[3 0 R]/Count 1>>endobj
3 0 obj<</Type/Page/Parent 2 0 R/MediaBox[0 0 200 200]>>endobj
trailer<</Root 1 0 R>>
%%EOF
`

function writeProject(folder: string): void {
  mkdirSync(folder)
  writeFileSync(join(folder, 'label.png'), Buffer.from(PNG, 'base64'))
  writeFileSync(join(folder, 'waybill.pdf'), PDF)
  for (let page = 0; page < PAGES; page++) {
    const lines = Array.from(
      { length: 160 },
      (_, line) => `Crate ${page * 1000 + line * 7} leaves from dock ${line % 9} at noon.`,
    )
    writeFileSync(join(folder, `page-${page}.txt`), lines.join('\n'))
  }
}

export async function openWorkplace(name: string, settings: object, timeoutMs: number) {
  const agent = AGENTS[name] as Agent
  const home = tempFolder(name)
  const project = join(home, 'project')
  writeProject(project)
  const receipts: { tokens: { input: number; cacheRead: number } }[] = []
  const gateway = await createGateway({
    ...settings,
    ledger: ':memory:',
    onReceipt: (receipt) => void receipts.push(receipt),
  })
  /** Each POST, with the status that it got. */
  const posts: { path: string; status: number }[] = []
  const port = await freePort()
  const server = createServer((request, response) => {
    const { method, url: path = '' } = request
    if (method === 'POST') response.on('close', () => posts.push({ path, status: response.statusCode }))
    gateway.listener(request, response)
  }).listen(port, LOOPBACK)

  const config = join(home, 'cachemeter.json')
  writeFileSync(config, JSON.stringify({ ...settings, port }))
  const { status, stdout: printed, stderr } = await runCli(['connect', name, '--config', config])
  if (status !== 0) throw new Error(stderr)
  if (agent.settingsFile) {
    mkdirSync(dirname(join(home, agent.settingsFile)), { recursive: true })
    writeFileSync(join(home, agent.settingsFile), printed)
  }

  async function run(prompt: string, resume = false) {
    const env = { ...agent.env, HOME: home, PATH: AGENT_PATH, CACHEMETER_API_KEY: gateway.firstKey }
    const script = `${agent.settingsFile ? '' : printed}exec "$@"`
    const child = spawn('sh', ['-c', script, 'sh', ...agent.command(prompt, resume)], {
      cwd: project,
      env,
      timeout: timeoutMs,
    })
    child.stdin.end()
    const [stdout, stderr, [code]] = await Promise.all([text(child.stdout), text(child.stderr), once(child, 'close')])
    const events = stdout.split('\n').filter((line) => line.startsWith('{'))
    const errors = events.filter((line) => agent.isError(JSON.parse(line)))
    return { ok: code === 0 && errors.length === 0, stdout, output: [stdout, stderr, ...errors].join('\n') }
  }

  async function close(): Promise<void> {
    await gateway.close({ drainSeconds: 0 })
    server.close().closeAllConnections()
  }
  return { project, receipts, posts, run, close }
}
