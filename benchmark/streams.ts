// Usage: streams.ts [FOLDER] [--quick] [--no-peers] [--rows=PATTERN] [--rounds=3] [--build=FOLDER]
// Paced streams through `cachemeter serve`, with its ledger and a budget on, beside the copying proxy, and beside
// vllm-router and smg once gateway/install-peers.sh has installed them. The peers only pass Chat Completions on.

import { setTimeout as sleep } from 'node:timers/promises'
import { parseArgs } from 'node:util'
import { waitUntil } from '../__test__/services/support/process.ts'
import type { Endpoint } from '../index.ts'
import { percentile } from '../src/cli/bench/statistics.ts'
import { formatTable, print } from '../src/cli/print/output.ts'
import { sendFollowUps } from './gateway/load.ts'
import { type Contender, cpuTime, startBareProxy, startGateway, startRouter } from './gateway/proxies.ts'
import { growing } from './gateway/requests.ts'
import { Listeners } from './streams/clients.ts'
import { PacedEngine, type StreamForm, TOKENS_A_SECOND } from './streams/engine.ts'
import { benchmarkArguments, loadConversations } from './support/corpus.ts'
import { median } from './support/table.ts'

type Load = StreamForm & { readonly streams: number; readonly endpoint: Endpoint }
type Figures = Record<'cpu' | 'p50' | 'p99' | 'pace', number>

const USUAL: Load = { streams: 200, endpoint: 'chat', engine: 'vLLM', output: 'text', runningUsage: true }
const CHANGES: Partial<Load>[] = [
  ...[200, 1000].flatMap((streams) =>
    (['chat', 'responses', 'messages'] as const).map((endpoint) => ({ streams, endpoint })),
  ),
  { runningUsage: false },
  { engine: 'SGLang', endpoint: 'responses', output: 'reasoning' },
  { engine: 'SGLang', output: 'arguments', runningUsage: false },
  { engine: 'llama.cpp', output: 'reasoning' },
  { engine: 'llama.cpp', endpoint: 'messages', output: 'arguments' },
  { engine: 'llama.cpp', endpoint: 'responses', runningUsage: false },
]
const OPENED_AT_ONCE = 100
const AGENT_CALL = 'A 100 KB follow-up with 300 tokens'

const options = benchmarkArguments()
const flags = parseArgs({ allowPositionals: true, strict: false }).values as Record<string, string | undefined>
const [rounds, warmUpMs, roundMs] = options.quick ? [1, 50, 200] : [Number(flags.rounds ?? 3), 700, 2200]
const wanted = new RegExp(flags.rows ?? '')
const engine = new PacedEngine()
const upstream = await engine.listen()
const withPeers = !options.quick && !flags['no-peers']
const [gateway, copying, ...routers] = await Promise.all([
  startGateway(upstream, { build: flags.build, keyFlags: ['--spend', '1000000'] }),
  startBareProxy(upstream, 'copy'),
  withPeers ? startRouter('vllm-router', upstream) : undefined,
  withPeers ? startRouter('smg', upstream) : undefined,
])
const contenders = Object.entries({
  cachemeter: gateway,
  'copying proxy': copying,
  'vllm-router': routers[0],
  smg: routers[1],
})
const present = contenders.filter((entry): entry is [string, Contender] => entry[1] !== undefined)

async function measureStreams(proxy: Contender, load: Load): Promise<Figures> {
  const clients = new Listeners()
  for (let open = 1; open <= load.streams; open++) {
    clients.open(proxy, proxy === gateway ? load.endpoint : 'chat')
    if (open % OPENED_AT_ONCE !== 0 && open < load.streams) continue
    // A stream that a proxy leaves waiting shows in its pace.
    await waitUntil('the streams', () => clients.failure ?? clients.begun === open, 1000).catch(() => {})
  }
  await sleep(warmUpMs)
  clients.delays = []
  const [started, cpuBefore] = [performance.now(), cpuTime(proxy)]
  await sleep(roundMs)
  const { delays, failure } = clients
  const [seconds, cpu] = [(performance.now() - started) / 1000, cpuTime(proxy) - cpuBefore]
  clients.close()
  if (failure) throw new Error(failure)
  await sleep(warmUpMs / 2)
  const pace = delays.length / seconds / load.streams / TOKENS_A_SECOND
  return { cpu: cpu / delays.length, p50: percentile(delays, 0.5), p99: percentile(delays, 0.99), pace }
}

const rows: string[][] = []

/** The proxies take turns, round after round, so that a slow moment of the machine falls on all alike. */
async function compare(work: string, measure: (proxy: Contender) => Promise<Partial<Figures>>): Promise<void> {
  if (!wanted.test(work)) return
  const samples = present.map((): Partial<Figures>[] => [])
  for (let round = 0; round < rounds; round++) {
    for (const [index, [, proxy]] of present.entries()) samples[index]?.push(await measure(proxy))
  }
  const figure = (index: number, name: keyof Figures): number =>
    median(samples[index]?.map((one) => one[name] ?? Number.NaN) ?? [])
  const shown = (value: number, digits: number): string => (Number.isNaN(value) ? '' : value.toFixed(digits))
  for (const [index, [name]] of present.entries()) {
    const [cpu, p50, p99, pace] = (['cpu', 'p50', 'p99', 'pace'] as const).map((one) => figure(index, one)) as number[]
    const ratio = index === 0 ? '' : shown(figure(0, 'cpu') / cpu, 2)
    rows.push([index === 0 ? work : '', name, shown(cpu, 1), ratio, shown(p50, 1), shown(p99, 1), shown(100 * pace, 0)])
  }
}

// A gateway that has just started is still compiling.
if (!options.quick)
  for (const endpoint of ['chat', 'responses', 'messages'] as const)
    await measureStreams(gateway, { ...USUAL, endpoint })
for (const change of CHANGES) {
  const load = { ...USUAL, ...change, ...(options.quick && { streams: 10 }) }
  engine.form = load
  const work = `${load.streams} ${load.endpoint}, ${load.engine}, ${load.output}${load.runningUsage ? '' : ', no usage'}`
  await compare(work, (proxy) => measureStreams(proxy, load))
}

engine.form = USUAL
engine.replyTokens = options.quick ? 5 : 300
const corpus = loadConversations(options)
const agents = new Map(present.map(([, proxy]) => [proxy, growing(corpus, options.quick ? 5 : 200, 102_400, true)]))
await compare(AGENT_CALL, async (proxy) => {
  const conversations = agents.get(proxy) ?? []
  const tokens = engine.replyTokens
  // The turn before, which is not what is measured.
  engine.replyTokens = 1
  await sendFollowUps(proxy, conversations, 0)
  engine.replyTokens = tokens
  const cpuBefore = cpuTime(proxy)
  const calls = await sendFollowUps(proxy, conversations, 0)
  return { cpu: (cpuTime(proxy) - cpuBefore) / calls }
})

const header = ['Streams at 50 tokens a second', 'Proxy', 'CPU µs', 'Ours over it', 'Delay p50 ms', 'p99', 'Pace %']
print(`\nStreams: CPU for a token, or in the last row for a call\n${formatTable(header, rows, 2)}`)
await Promise.all(present.map(([, proxy]) => proxy.service.stop()))
