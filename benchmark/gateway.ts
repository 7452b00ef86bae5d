// Usage: gateway.ts [FOLDER] [--quick] [--no-peers] [--store=URL] [--ledger=URL] [--build=FOLDER] [--streams=N]
// `cachemeter serve` with its ledger on, beside two bare proxies, and beside vllm-router, smg, Portkey's gateway and
// LiteLLM once gateway/install-peers.sh has installed them. All stand before one engine that answers at once, on loopback.
// With --streams it measures only the memory of that many open streams.

import { parseArgs } from 'node:util'
import { InstantEngine } from './gateway/engine.ts'
import { checkLedger, measureOpenStreams, measureThroughput, type Throughput } from './gateway/measure.ts'
import {
  type GatewayChoices,
  startBareProxy,
  startGateway,
  startLiteLlm,
  startPortkey,
  startRouter,
} from './gateway/proxies.ts'
import { type Growing, growing } from './gateway/requests.ts'
import { benchmarkArguments, loadConversations } from './support/corpus.ts'
import { type Measured, printRows, type Row } from './support/table.ts'

const AT_ONCE = 64
const WORKLOADS = [
  { work: '4 KB', bytes: 4096, manner: 'plain' },
  { work: '100 KB', bytes: 102_400, manner: 'plain' },
  { work: '400 KB', bytes: 409_600, manner: 'plain' },
  { work: '4 KB, streamed', bytes: 4096, manner: 'stream' },
] as const

const options = benchmarkArguments()
const flags = parseArgs({ allowPositionals: true, strict: false }).values as GatewayChoices & {
  'no-peers'?: boolean
  streams?: string
}
const rounds = options.quick ? { rounds: 1, roundMs: 200, warmUpMs: 100 } : { rounds: 5, roundMs: 1500, warmUpMs: 4000 }
const corpus = loadConversations(options)
const engine = new InstantEngine()
const upstream = await engine.listen()

const rate = (name: string, { rates }: Throughput): Measured => ({ name, unit: 'requests/s', samples: rates })
const cpu = (name: string, { cpu }: Throughput): Measured => ({ name, unit: 'µs', samples: cpu })

async function throughputRows(): Promise<Row[]> {
  const bare = { 'bare proxy': startBareProxy(upstream), 'copying proxy': startBareProxy(upstream, 'copy') }
  const peers = !(options.quick || flags['no-peers']) && {
    'vllm-router': startRouter('vllm-router', upstream),
    smg: startRouter('smg', upstream),
    Portkey: startPortkey(upstream),
    LiteLLM: startLiteLlm(upstream),
  }
  const names = Object.keys({ ...bare, ...peers })
  const [gateway, ...others] = await Promise.all([
    startGateway(upstream, flags),
    ...Object.values({ ...bare, ...peers }),
  ])
  const rows: Row[] = []
  let answered = 0
  for (const { work, bytes, manner } of WORKLOADS) {
    engine.manner = manner
    // Portkey 1.15.2 answers a streamed request with a 500 on Node 20, so streams are held against the proxies alone.
    const rivals = manner === 'plain' ? others : others.slice(0, 2)
    const conversations = (): Growing[] => growing(corpus, AT_ONCE, bytes, manner === 'stream')
    const [ours, ...theirs] = (await measureThroughput([gateway, ...rivals], conversations, rounds)) as [
      Throughput,
      ...Throughput[],
    ]
    answered += ours.answered
    rows.push(
      { work: `${work}, throughput`, ours: rate('', ours), against: rate('bare proxy', theirs[0] as Throughput) },
      ...theirs.map((peer, index) => ({
        work: `${work}, CPU a call`,
        ours: cpu('', ours),
        against: cpu(names[index] ?? '', peer),
      })),
    )
  }
  await checkLedger(gateway, answered)
  await Promise.all([gateway, ...others].map((proxy) => proxy?.service.stop()))
  return rows
}

/** The gateway is started anew, since the peak of its memory is what is read. */
async function memoryRow(work: string, bytes: number, streams = 1000): Promise<Row> {
  const conversations = growing(corpus, options.quick ? 50 : streams, bytes, true)
  const gateway = await startGateway(upstream, flags)
  const megabytes = await measureOpenStreams(gateway, engine, conversations, {
    atOnce: AT_ONCE,
    holdMs: options.quick ? 0 : 1500,
  })
  await gateway.service.stop()
  const ours = { name: '', unit: 'MB', samples: [megabytes] }
  return { work: `${conversations.length} open streams, ${work}`, ours }
}

if (!flags.streams) printRows(`The gateway: follow-up requests, ${AT_ONCE} at a time`, await throughputRows())
const memoryRows = flags.streams ? [] : [await memoryRow('4 KB', 4096)]
if (!options.quick) memoryRows.push(await memoryRow('100 KB', 102_400, Number(flags.streams ?? 1000)))
printRows(`The gateway: peak memory, with streams opened ${AT_ONCE} at a time`, memoryRows)
