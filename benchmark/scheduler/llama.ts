// Six conversations on a real llama.cpp with two slots: straight to it, and through the gateway.
// Usage: node --import @oxc-node/core/register benchmark/scheduler/llama.ts FOLDER [MAIN]
// FOLDER holds mini-swe-agent*.jsonl.gz. With MAIN, another build's dist/src/cli/main.js stands in for "straight".
import { loadavg } from 'node:os'
import { startLlama } from '../../__test__/services/support/llama.ts'
import { formatTable, print } from '../../src/cli/print/output.ts'
import { readLines } from '../support/corpus.ts'
import { type Front, startGateways } from './fronts.ts'
import { Load, type Message } from './loads.ts'

const [folder, otherMain] = process.argv.slice(2)
if (!folder) throw new Error('Give the folder that holds the conversations')
const TURNS = 6
/** A processor prefills slowly, so the task and each message are cut short. */
const agents = readLines(folder, 'mini-swe-agent')
  .slice(0, 6)
  .map((line) => {
    const [, task, ...rest] = JSON.parse(line).messages as Message[]
    const opening = [
      { role: 'system', content: 'Be brief.' },
      { role: 'user', content: task?.content.slice(0, 1100) ?? '' },
    ]
    const later = rest.map(({ role, content }) => ({ role, content: content.slice(0, 24) }))
    return Array.from({ length: TURNS }, (_, turn) => [...opening, ...later.slice(0, 2 * turn)])
  })

const rows: string[][] = []
for (const name of [otherMain ? 'The other build' : 'Straight', 'cachemeter']) {
  // By default it also keeps evicted prompts in 8 GB of host memory, which these would never fill.
  const llama = await startLlama({ slots: 2, contextTokens: 2048, args: ['--cache-ram', '0'] })
  const straight: Front = { targets: [{ url: new URL(llama.url).origin, keys: {} }], services: [] }
  const front =
    name === 'Straight'
      ? straight
      : await startGateways([llama.url], 1, ['main'], name === 'cachemeter' ? undefined : otherMain)
  const load = new Load(front, llama.model)
  const startedAt = performance.now()
  await load.agents(agents, 50, 2)
  const seconds = (performance.now() - startedAt) / 1000
  const sum = (field: 'input' | 'cached'): number => load.calls.reduce((total, call) => total + call[field], 0)
  const cached = ((await front.cachedTokens?.()) ?? sum('cached')) / sum('input')
  const failed = load.calls.filter(({ ok }) => !ok).length
  rows.push([
    name,
    seconds.toFixed(1),
    `${Math.round(100 * cached)}%`,
    String(failed),
    (loadavg()[0] as number).toFixed(1),
  ])
  await Promise.all([...front.services, llama.service].map((service) => service.stop()))
}
print(formatTable(['', 'Seconds', 'Cached', 'Failed', 'Load'], rows))
process.exit(0)
