// Feeds the Mooncake traces (FAST '25) to the index and the router.
// Usage: node --import @oxc-node/core/register checks/mooncake.ts FOLDER [STORE]
// FOLDER holds mooncake-conversation.jsonl.gz and mooncake-synthetic.jsonl.gz. STORE is 'memory' or a Redis URL.

import { openStore } from '../src/cache/stores/open-store.ts'
import { formatTable, print } from '../src/cli/print/output.ts'
import { simulateRouting } from './mooncake/routing.ts'
import { readTrace, TraceCache, type TraceRequest } from './mooncake/trace.ts'

const MEMORY_BYTES = 512 * 1024 * 1024
const REPLICAS = 8
const MIN_KEPT = 0.92
const MAX_LOAD = 1.25

const CAPACITIES = [1000, 10_000, 30_000, 50_000, 100_000, undefined]
/** The hits of a plain least-recently-used cache that touches each request's blocks from first to last. */
const PLAIN_HITS = {
  conversation: [12_831, 60_921, 93_967, 102_290, 104_924, 105_710],
  synthetic: [10_050, 51_614, 76_077, 77_953, 77_953, 77_953],
}

const [folder, setting = 'memory'] = process.argv.slice(2)
if (!folder) throw new Error('Give the folder that holds the traces')
const { store } = await openStore(setting, MEMORY_BYTES)

function verdict(passed: boolean): string {
  if (!passed) process.exitCode = 1
  return passed ? 'ok' : 'FAILED'
}

async function pooledHits(trace: readonly TraceRequest[], capacity: number | undefined): Promise<number> {
  const cache = new TraceCache(store, capacity)
  let hits = 0
  for (const request of trace) hits += await cache.serve(request)
  await cache.clear()
  return hits
}

const indexRows: string[][] = []
const pooled = new Map<string, number>()
for (const [name, expected] of Object.entries(PLAIN_HITS)) {
  const trace = readTrace(folder, name)
  for (const [index, capacity] of CAPACITIES.entries()) {
    const [hits, plain] = [await pooledHits(trace, capacity), expected[index] as number]
    pooled.set(`${name} ${capacity}`, Math.max(hits, plain))
    const passed = capacity === undefined ? hits === plain : hits >= plain
    indexRows.push([name, `${capacity ?? 'unlimited'}`, `${hits}`, `${plain}`, verdict(passed)])
  }
}
print(formatTable(['Trace', 'Blocks', 'Hits', 'Plain LRU', ''], indexRows))
await store.close()

const conversation = readTrace(folder, 'conversation')
const routingRows: string[][] = []
for (const capacity of [10_000, 30_000]) {
  const share = (hits: number): number => hits / (pooled.get(`conversation ${capacity}`) as number)
  const run = (gateways: number, msPerOutputToken: number, roundRobin = false): ReturnType<typeof simulateRouting> =>
    simulateRouting(conversation, { replicas: REPLICAS, capacity, gateways, msPerOutputToken, roundRobin })
  const row = (routing: string, { hits, busiest }: { hits: number; busiest: number }, result: string): void => {
    routingRows.push([routing, `${capacity}`, `${(share(hits) * 100).toFixed(1)}%`, busiest.toFixed(3), result])
  }
  row('round robin', await run(1, 0, true), '')
  for (const gateways of [1, 2]) {
    for (const ms of [0, 25, 100]) {
      const routed = await run(gateways, ms)
      const passed = share(routed.hits) >= MIN_KEPT && routed.busiest <= MAX_LOAD
      row(`${gateways} gateway(s), ${ms} ms an output token`, routed, verdict(passed))
    }
  }
}
print(`\n${formatTable([`Over ${REPLICAS} replicas`, 'Blocks', 'Of pooled hits', 'Busiest / mean', ''], routingRows)}`)
