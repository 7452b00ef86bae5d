// The gateway beside smg, vllm-router and Dynamo's KV router, on four of Dynamo's simulated engines.
// Usage: node --import @oxc-node/core/register benchmark/scheduler/mocker.ts FOLDER [--only=agents,quiet] [--ours]
// FOLDER holds mini-swe-agent*.jsonl.gz. Run install-dynamo.sh first, and have valkey-server on the PATH.
import { spawnSync } from 'node:child_process'
import { loadavg, networkInterfaces } from 'node:os'
import { setTimeout as sleep } from 'node:timers/promises'
import { parseArgs } from 'node:util'
import { LLAMA_FOLDER, prepareGguf } from '../../__test__/services/support/llama.ts'
import { createMeter } from '../../index.ts'
import { percentile } from '../../src/cli/bench/statistics.ts'
import { formatTable, print } from '../../src/cli/print/output.ts'
import { readLines } from '../support/corpus.ts'
import { type Engine, type Front, MODEL, startEngines, startGateways, startKvRouter, startRouter } from './fronts.ts'
import { agentRequests, Load, type Message } from './loads.ts'

// Dynamo listens on every interface, so all of this runs in a network that has only loopback.
if (Object.keys(networkInterfaces()).some((name) => name !== 'lo')) {
  await prepareGguf()
  const isolate = ['--map-root-user', '--net', '--pid', '--fork', '--kill-child', '--mount-proc']
  const again = ['sh', '-c', 'ip link set lo up && exec "$@"', 'sh', process.execPath, ...process.execArgv]
  const env = { PATH: process.env.PATH, DYNAMO_PYTHON: process.env.DYNAMO_PYTHON }
  process.exit(
    spawnSync('unshare', [...isolate, ...again, ...process.argv.slice(1)], { env, stdio: 'inherit' }).status ?? 1,
  )
}

const { values, positionals } = parseArgs({
  allowPositionals: true,
  options: { only: { type: 'string' }, ours: { type: 'boolean' } },
})
if (!positionals[0]) throw new Error('Give the folder that holds the conversations')
const conversations: Message[][] = readLines(positionals[0], 'mini-swe-agent').map((line) => JSON.parse(line).messages)
const text = conversations.flatMap((messages) => messages.slice(2).map(({ content }) => content)).join('\n')
const agents = agentRequests(conversations, 64, 12, 14_000)

/** Half of what the agents' contexts come to on average, over four engines. */
async function cacheTokensFor(all: readonly Message[][][]): Promise<number> {
  const meter = await createMeter({ models: { [MODEL]: { tokenizer: LLAMA_FOLDER } } })
  let tokens = 0
  for (const messages of all.flat()) {
    tokens += (await meter.begin({ endpoint: 'chat', tenant: 'count', body: { model: MODEL, messages } })).promptTokens
  }
  await meter.close()
  return Math.round(tokens / (all[0] as Message[][]).length / 2 / 4)
}

interface Scenario {
  readonly title: string
  /** Our other set-ups that are worth a row. */
  readonly also?: readonly ('two gateways' | 'capacity untold')[]
  readonly oursOnly?: boolean
  run(load: Load, engines: readonly Engine[]): Promise<unknown>
}

const cold = { tenant: 'main', clients: 48, chars: 15_000, output: 8, pauseMs: 0, forMs: 10_000 }
const firstTurns = (count: number, turns: number) => agents.slice(0, count).map((requests) => requests.slice(0, turns))
const SCENARIOS: Record<string, Scenario> = {
  agents: {
    title: '64 agents whose contexts are twice the caches, 12 turns, pauses of 50 ms, 8 tokens of output',
    run: (load) => load.agents(agents, 50, 8),
  },
  setups: {
    title: 'The same agents, under our other set-ups',
    also: ['capacity untold', 'two gateways'],
    oursOnly: true,
    run: (load) => load.agents(agents, 50, 8),
  },
  quiet: {
    title:
      'A quiet tenant beside 48 open cold prompts, with 1 token of output. First tokens are those of the quiet one',
    also: ['two gateways'],
    run: (load) => {
      const quiet = {
        ...cold,
        tenant: 'quiet',
        clients: 1,
        chars: 1000,
        output: 1,
        pauseMs: 100,
        forMs: cold.forMs - 1500,
      }
      return Promise.all([
        load.coldPrompts(text, { ...cold, output: 1 }),
        sleep(1500).then(() => load.coldPrompts(text, quiet)),
      ])
    },
  },
  light: {
    title: 'Below saturation: 16 agents, pauses of 500 ms',
    run: (load) => load.agents(firstTurns(16, 12), 500, 16),
  },
  cold: { title: '48 clients whose prompts never repeat', run: (load) => load.coldPrompts(text, cold) },
  outputs: {
    title: 'Long outputs: 48 agents, 2 turns, 400 tokens each',
    run: (load) => load.agents(firstTurns(48, 2), 50, 400),
  },
  pauses: {
    title: 'Long tool pauses: 64 agents, 3 turns, pauses of 4 s',
    run: (load) => load.agents(firstTurns(64, 3), 4000, 8),
  },
  hang: {
    title: '16 agents with 1 token of output, and one engine is frozen after 3 s while its frontend still answers',
    oursOnly: true,
    run: async (load, [frozen]) => {
      await Promise.all([
        load.agents(firstTurns(16, 12), 1200, 1),
        sleep(3000).then(() => frozen?.mocker.signal('SIGSTOP')),
      ])
      print(`${load.calls.filter(({ firstTokenMs }) => firstTokenMs > 1000).length} calls waited for over 1 s.`)
    },
  },
}

async function measure(name: string, scenario: Scenario, engines: readonly Engine[], front: Front): Promise<string[]> {
  const load = new Load(front)
  const startedAt = performance.now()
  await scenario.run(load, engines)
  const seconds = (performance.now() - startedAt) / 1000
  const served = load.calls.filter(({ ok }) => ok)
  const sum = (field: 'input' | 'cached'): number => served.reduce((total, call) => total + call[field], 0)
  const cached = (await front.cachedTokens?.()) ?? sum('cached')
  await Promise.all(front.services.map((service) => service.stop()))
  const quiet = served.filter(({ tenant }) => tenant === 'quiet')
  const firstTokens = (quiet.length > 0 ? quiet : served).map(({ firstTokenMs }) => firstTokenMs)
  const mean = firstTokens.reduce((a, b) => a + b, 0) / firstTokens.length
  return [
    name,
    seconds.toFixed(1),
    ((served.length - quiet.length) / seconds).toFixed(1),
    `${((100 * cached) / sum('input')).toFixed(0)}%`,
    ...[mean, percentile(firstTokens, 0.5), percentile(firstTokens, 0.9), Math.max(...firstTokens)].map((ms) =>
      ms.toFixed(0),
    ),
    String(load.calls.length - served.length),
    (loadavg()[0] as number).toFixed(1),
  ]
}

const stop = (engines: readonly Engine[]) =>
  Promise.all(engines.flatMap(({ mocker, frontend }) => [mocker.stop(), frontend.stop()]))
const cacheTokens = await cacheTokensFor(agents)
print(`Each engine caches ${cacheTokens} tokens.`)
for (const key of values.only?.split(',') ?? Object.keys(SCENARIOS)) {
  const scenario = SCENARIOS[key]
  if (!scenario) throw new Error(`There is no load ${key}. Choose from ${Object.keys(SCENARIOS).join(', ')}.`)
  const rows: string[][] = []
  const ours = async (name: string, engines: readonly Engine[], count: number): Promise<void> => {
    const front = await startGateways(
      engines.map(({ origin }) => `${origin}/v1`),
      count,
      ['main', 'quiet'],
    )
    rows.push(await measure(name, scenario, engines, front))
  }
  const peers = !values.ours && !scenario.oursOnly
  const engines = await startEngines(cacheTokens, true)
  await ours('cachemeter', engines, 1)
  if (scenario.also?.includes('two gateways')) await ours('cachemeter, two gateways', engines, 2)
  for (const name of peers ? (['smg', 'vllm-router'] as const) : []) {
    rows.push(await measure(name, scenario, engines, await startRouter(name, engines)))
  }
  await stop(engines)
  if (peers) rows.push(await measure("Dynamo's KV router", scenario, [], await startKvRouter(cacheTokens)))
  if (scenario.also?.includes('capacity untold')) {
    const silent = await startEngines(cacheTokens, false)
    await ours('cachemeter, capacity untold', silent, 1)
    await stop(silent)
  }
  const columns = [
    '',
    'Seconds',
    'Calls/s',
    'Cached',
    'First token, mean ms',
    'p50',
    'p90',
    'Longest',
    'Failed',
    'Load',
  ]
  print(`\n${scenario.title}\n${formatTable(columns, rows)}`)
}
process.exit(0)
