import { execFileSync } from 'node:child_process'
import { writeFileSync } from 'node:fs'
import { join } from 'node:path'
import test from 'ava'
import { eventually } from '../gateway/support.ts'
import { freePort, LOOPBACK, startService, tempFolder } from '../services/support/process.ts'
import { runCli } from '../support/cli.ts'
import { ask, handbook } from '../support/requests.ts'
import { keepsTenantsApart, open } from './contract.ts'
import { programOf, WEIGHTS } from './install.ts'

/** It puts the tools first, where a tag in the system prompt would come too late. */
const TEMPLATE = `{{ if .Tools }}<|im_start|>tools
{{ range .Tools }}{{ .Function }}{{ end }}<|im_end|>
{{ end }}{{ range .Messages }}<|im_start|>{{ .Role }}
{{ .Content }}{{ range .ToolCalls }}{"name": "{{ .Function.Name }}", "arguments": {{ .Function.Arguments }}}{{ end }}<|im_end|>
{{ end }}<|im_start|>assistant
`

const [program, home, host] = [programOf('ollama', 'ollama'), tempFolder('ollama'), `${LOOPBACK}:${await freePort()}`]
const env = { HOME: home, OLLAMA_HOST: host, OLLAMA_NO_CLOUD: '1' }
const ready = async () => (await fetch(`http://${host}/api/version`)).ok
const service = await startService({ program, args: ['serve'], env, ready, stopSignal: 'SIGTERM', timeoutMs: 120_000 })
test.after.always(() => service.stop())
writeFileSync(join(home, 'Modelfile'), `FROM ${WEIGHTS}\nPARAMETER num_thread 1\nTEMPLATE """${TEMPLATE}"""\n`)
execFileSync(program, ['create', 'model'], { cwd: home, env: { ...process.env, ...env }, stdio: 'pipe' })
const ollama = { url: `http://${host}/v1`, model: 'model' }

keepsTenantsApart(ollama)

test.serial('it gives no count, so after a restart it is taken to be cold', async (t) => {
  const { call, key, logged } = await open(t, ollama)
  const chat = ask(handbook(200), 'Who pays?')
  await call(key, chat)
  t.true((await call(key, chat)).tokens.cacheRead > 150)
  await service.stop()
  await eventually(() => logged.some(({ message }) => message === 'replica is down'))
  await service.start()
  t.like(await call(key, chat), {
    tokens: { cacheRead: 0 },
    reported: { cacheRead: null },
    missReason: 'upstream_miss',
  })
})

test.serial('doctor judges its cache by time, and says what it lacks', async (t) => {
  const { status, json } = await runCli(['doctor', '--upstream', ollama.url, '--json'])
  const verdicts = Object.fromEntries(json.engines[0].checks.map(({ name, ok }) => [name, ok]))
  t.deepEqual([status, verdicts], [1, { cache: true, counts: false, isolation: true, tokens: false }])
})
