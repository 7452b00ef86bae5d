// Usage: gateway.ts [FOLDER] [--quick] [--no-peers] [--store=URL] [--ledger=URL] [--build=FOLDER]
// `cachemeter serve` with its ledger on, beside a bare proxy, and beside Portkey's gateway and LiteLLM once
// gateway/install-peers.sh has installed them. All stand before one engine that answers at once, on loopback.

import { parseArgs } from 'node:util'
import { InstantEngine } from './gateway/engine.ts'
import { checkLedger, measureOpenStreams, measureThroughput, type Throughput } from './gateway/measure.ts'
import { type GatewayChoices, startBareProxy, startGateway, startLiteLlm, startPortkey } from './gateway/proxies.ts'
import { openings } from './gateway/requests.ts'
import { benchmarkArguments, loadConversations } from './support/corpus.ts'
import { type Measured, printRows, type Row } from './support/table.ts'

const AT_ONCE = 64
const WORKLOADS = [
  { work: '4 KB', bytes: 4096, manner: 'plain', share: 0.6 },
  { work: '100 KB', bytes: 102_400, manner: 'plain', share: 0.75 },
  { work: '4 KB, streamed', bytes: 4096, manner: 'stream', share: undefined },
] as const

const options = benchmarkArguments()
const flags = parseArgs({ allowPositionals: true, strict: false }).values as GatewayChoices & { 'no-peers'?: boolean }
const rounds = options.quick ? { rounds: 1, roundMs: 200, warmUpMs: 100 } : { rounds: 5, roundMs: 1500, warmUpMs: 6000 }
const corpus = loadConversations(options)
const engine = new InstantEngine()
const upstream = await engine.listen()

const rate = (name: string, { rates }: Throughput): Measured => ({ name, unit: 'requests/s', samples: rates })
const cpu = (name: string, { cpu }: Throughput): Measured => ({ name, unit: 'µs', samples: cpu })

async function throughputRows(): Promise<Row[]> {
  const peers = options.quick || flags['no-peers'] ? [] : [startPortkey(upstream), startLiteLlm(upstream)]
  const [gateway, ...others] = await Promise.all([startGateway(upstream, flags), startBareProxy(upstream), ...peers])
  const rows: Row[] = []
  let answered = 0
  for (const { work, bytes, manner, share } of WORKLOADS) {
    engine.manner = manner
    const conversations = openings(corpus, AT_ONCE, bytes, manner === 'stream')
    // Portkey 1.15.2 answers a streamed request with a 500 on Node 20, so streams are held against the bare proxy alone.
    const rivals = manner === 'plain' ? others : others.slice(0, 1)
    const results = await measureThroughput([gateway, ...rivals], conversations, rounds)
    const [ours, bare, ...theirs] = results as [Throughput, Throughput, ...Throughput[]]
    answered += ours.answered
    rows.push(
      { work, ours: rate('', ours), against: rate('bare proxy', bare), ...(share && { target: { atLeast: share } }) },
      { work: `${work}, CPU a request`, ours: cpu('', ours), against: cpu('bare proxy', bare) },
      ...theirs.map((peer, index) => ({
        work,
        ours: rate('', ours),
        against: rate(index === 0 ? 'Portkey' : 'LiteLLM', peer),
        target: { atLeast: 1 },
      })),
    )
  }
  await checkLedger(gateway, answered)
  await Promise.all([gateway, ...others].map((proxy) => proxy?.service.stop()))
  return rows
}

/** The gateway is started anew, since the peak of its memory is what is read. */
async function memoryRow(work: string, bytes: number): Promise<Row> {
  const conversations = openings(corpus, options.quick ? 50 : 1000, bytes, true)
  const gateway = await startGateway(upstream, flags)
  const megabytes = await measureOpenStreams(gateway, engine, conversations, {
    atOnce: AT_ONCE,
    holdMs: options.quick ? 0 : 1500,
  })
  await gateway.service.stop()
  const ours = { name: '', unit: 'MB', samples: [megabytes] }
  return { work: `${conversations.length} open streams, ${work}`, ours, target: { atMost: 500 } }
}

printRows(`The gateway: follow-up requests, ${AT_ONCE} at a time`, await throughputRows())
const memoryRows = [await memoryRow('4 KB', 4096), ...(options.quick ? [] : [await memoryRow('100 KB', 102_400)])]
printRows(`The gateway: peak memory, with streams opened ${AT_ONCE} at a time`, memoryRows)
