// `npm run test:engines [-- NAME...]` installs real engines and tests the gateway against each.
import { spawnSync } from 'node:child_process'
import { delimiter } from 'node:path'
import { INSTALLERS, install, programOf } from './install.ts'

// vLLM's CPU build is a third party's, so it is installed only when it is named.
const names = process.argv.length > 2 ? process.argv.slice(2) : ['llama.cpp', 'ollama', 'sglang']
if (!names.includes('vllm')) console.log('vllm is skipped: name it to install a CPU build that is not from its makers.')

/** Some engines listen on every interface or call home, so they get loopback alone, and end with the tests. */
const isolated = (...command) => [
  ...['--map-root-user', '--net', '--pid', '--fork', '--kill-child', '--mount-proc'],
  ...['sh', '-c', 'ip link set lo up && exec "$@"', 'sh', ...command],
]
const canIsolate = spawnSync('unshare', isolated('true')).status === 0

let tested = 0
for (const name of names) {
  try {
    if (!Object.hasOwn(INSTALLERS, name)) throw new Error(`choose from ${Object.keys(INSTALLERS).join(', ')}`)
    if (!canIsolate) throw new Error('it needs Linux with `unshare` and `ip`, for a network of its own')
    await install(name)
  } catch (error) {
    console.log(`${name} is skipped: ${error.message}`)
    continue
  }
  const env = { ...process.env, PATH: `${process.env.PATH}${delimiter}${programOf(name, '')}` }
  const ava = ['npx', 'ava', '--config', 'ava.engines.config.js', `__test__/engines/${name}.engines.ts`]
  if (spawnSync('unshare', isolated(...ava), { env, stdio: 'inherit' }).status !== 0) process.exitCode = 1
  tested++
}
if (tested === 0) process.exitCode = 1
