// Runs the four coding agents against the gateway, each set up only from what `cachemeter connect` prints.
// Usage: npm run test:agents -- [--scripted | --llama] [--keep FOLDER] [AGENT...]
import { spawnSync } from 'node:child_process'
import { networkInterfaces } from 'node:os'
import { parseArgs } from 'node:util'
import { AGENTS, install } from './agents/agents.ts'
import { runOnLlama, runScripted } from './agents/runs.ts'

const { values: flags, positionals } = parseArgs({
  options: { llama: { type: 'boolean' }, scripted: { type: 'boolean' }, keep: { type: 'string' } },
  allowPositionals: true,
})
const names = positionals.length > 0 ? positionals : Object.keys(AGENTS)
for (const name of names)
  if (!(name in AGENTS)) throw new Error(`${name} is not one of ${Object.keys(AGENTS).join(', ')}`)

// The agents run commands unasked and call their makers, so all but the install happens where there is only loopback.
if (Object.keys(networkInterfaces()).some((name) => name !== 'lo')) {
  await install(!flags.scripted)
  const again = [process.execPath, ...process.execArgv, ...process.argv.slice(1)]
  const isolated = ['--net', '--map-root-user', 'sh', '-c', 'ip link set lo up && exec "$@"', 'sh', ...again]
  const { status, error } = spawnSync('unshare', isolated, { stdio: 'inherit' })
  if (error) throw new Error('This check needs Linux, with unshare and ip', { cause: error })
  process.exit(status ?? 1)
}

let failures = 0
for (const run of [!flags.llama && runScripted, !flags.scripted && runOnLlama]) {
  for (const name of run ? names : []) {
    const { figures, checks, output } = await (run as typeof runScripted)(name, flags.keep)
    const failed = Object.keys(checks).filter((check) => !checks[check])
    failures += failed.length
    console.log(`${name}: ${figures}`)
    for (const [check, held] of Object.entries(checks)) console.log(`  ${held ? 'yes' : 'NO '}  ${check}`)
    if (failed.length > 0) console.log(output.slice(-1500))
  }
}
process.exit(failures > 0 ? 1 : 0)
