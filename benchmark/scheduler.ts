// The scheduler's own code on simulated engines, in simulated time, beside the same routing without a queue.
// With `--traces=FOLDER` it also plays the Mooncake conversation trace. scheduler/mocker.ts compares with other routers.
import { parseArgs } from 'node:util'
import { Fleet } from '../__test__/scheduler/simulation/fleet.ts'
import { agents, coldPrompts, quietBesideNoisy, summary } from '../__test__/scheduler/simulation/loads.ts'
import { formatTable, print } from '../src/cli/print/output.ts'
import { benchmarkArguments, readLines } from './support/corpus.ts'

type Clients = (fleet: Fleet) => Promise<unknown>[]

const { quick } = benchmarkArguments()
const { traces } = parseArgs({ allowPositionals: true, strict: false }).values
/** About one large GPU with a mid-sized model. */
const GPU = { blockTokens: 512, shape: { capacityTokens: 500_000, msPerToken: 0.1, stepMs: 20 } }
const TRACE_MS = 600_000
const longAgents =
  (pauseMs: number): Clients =>
  (fleet) =>
    agents(fleet, { context: 55_000, growth: 1000, output: 100, system: 4000, turns: 20, pauseMs })

function mooncake(folder: string): Clients {
  const all = readLines(folder, 'mooncake-conversation').map((line) => JSON.parse(line))
  const requests = all.filter(({ timestamp }) => timestamp < TRACE_MS)
  // A request's last block is partial, so the next turn shares the prefix before it.
  return (fleet) =>
    requests.map(({ timestamp, output_length: output, hash_ids: blocks }) =>
      fleet.sleep(timestamp).then(() => fleet.send({ blocks, ends: [Math.max(1, blocks.length - 1)], output })),
    )
}

const loads: [name: string, options: object, clients: Clients][] = [
  ['64 agents at twice the caches', {}, agents],
  ['  capacity untold', { tellsCapacity: false }, agents],
  ['  two gateways', { gateways: 2 }, agents],
  ['  plain calls', {}, (fleet) => agents(fleet, { streams: false })],
  ['  pauses of 3 s', {}, (fleet) => agents(fleet, { pauseMs: 3000 })],
  ['A quiet tenant beside a batch', {}, quietBesideNoisy],
  ['Prompts that never repeat', {}, coldPrompts],
  ['64 agents of 70,000 tokens, pauses of 2 s', GPU, longAgents(2000)],
  ['  pauses of 60 s', GPU, longAgents(60_000)],
]
if (typeof traces === 'string') {
  for (const replicas of [8, 5])
    loads.push([`10 minutes of Mooncake on ${replicas} engines`, { ...GPU, replicas }, mooncake(traces)])
}

const rows: string[][] = []
for (const [name, options, clients] of quick ? loads.slice(0, 1) : loads) {
  const measure = async (queues: boolean): Promise<string[]> => {
    const fleet = new Fleet({ ...options, queues })
    const ms = await fleet.run(() => clients(fleet))
    const { p90Ms } = summary(fleet.calls, clients === quietBesideNoisy ? 'quiet' : undefined)
    const { cached, longestWaitMs } = summary(fleet.calls)
    const seconds = (value: number): string => (value / 1000).toFixed(value < 10_000 ? 2 : 0)
    return [seconds(ms), `${Math.round(100 * cached)}%`, seconds(p90Ms), ...(queues ? [seconds(longestWaitMs)] : [])]
  }
  rows.push([name, ...(await measure(false)), ...(await measure(true))])
}
const columns = [
  'Load',
  'Routing alone: s',
  'Cached',
  'First token p90',
  'Scheduled: s',
  'Cached',
  'First token p90',
  'Longest wait',
]
print(`\nThe scheduler, in simulated seconds\n${formatTable(columns, rows)}`)
