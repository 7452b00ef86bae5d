// Usage: fleet.ts [FOLDER] [--quick] [--soak] [--build=FOLDER]
// `cachemeter serve` on Valkey and PostgreSQL beside the same on its embedded index and SQLite, and what the two servers
// spend on it. Both are started from the PATH. --soak instead follows the gateway's memory over a million requests.

import { randomUUID } from 'node:crypto'
import { parseArgs } from 'node:util'
import { query, startPostgres } from '../__test__/services/support/postgres.ts'
import { startValkey } from '../__test__/services/support/valkey.ts'
import { indexCostRows, valkeyCpu } from './fleet/index-cost.ts'
import { soakRows } from './fleet/soak.ts'
import { InstantEngine } from './gateway/engine.ts'
import { checkLedger, measureThroughput, type Throughput } from './gateway/measure.ts'
import { startGateway } from './gateway/proxies.ts'
import { growing } from './gateway/requests.ts'
import { benchmarkArguments, loadConversations } from './support/corpus.ts'
import { type Measured, printRows, type Row } from './support/table.ts'

const AT_ONCE = 64
const WORKLOADS = { '4 KB': 4096, '100 KB': 102_400 }

const options = benchmarkArguments()
const { build, soak } = parseArgs({ allowPositionals: true, strict: false }).values as { build?: string; soak?: true }
const rounds = options.quick ? { rounds: 1, roundMs: 200, warmUpMs: 100 } : { rounds: 5, roundMs: 1500, warmUpMs: 3000 }
const corpus = loadConversations(options)

process.env.CACHEMETER_SECRET = randomUUID()
const [upstream, valkey, postgres] = await Promise.all([
  new InstantEngine().listen(),
  startValkey(),
  startPostgres({ fsync: true }),
])
// A call that gave up on Valkey would be faster, and would flatter the figure.
const store = `${valkey.url}?timeoutMs=30000`
const fleet = await startGateway(upstream, { build, store, ledger: postgres.url })

async function throughputRows(): Promise<Row[]> {
  const embedded = await startGateway(upstream, { build })
  const rate = (name: string, { rates }: Throughput): Measured => ({ name, unit: 'requests/s', samples: rates })
  const cpu = (name: string, samples: number[]): Measured => ({ name, unit: 'µs', samples })
  const rows: Row[] = []
  let answered = 0
  for (const [work, bytes] of Object.entries(WORKLOADS)) {
    const before = await valkeyCpu(valkey)
    const results = await measureThroughput([fleet, embedded], () => growing(corpus, AT_ONCE, bytes), rounds)
    const [ours, theirs] = results as [Throughput, Throughput]
    answered += ours.answered
    rows.push(
      { work, ours: rate('', ours), against: rate('embedded', theirs) },
      { work: `${work}, gateway CPU a request`, ours: cpu('', ours.cpu), against: cpu('embedded', theirs.cpu) },
      { work: `${work}, Valkey CPU a request`, ours: cpu('', [((await valkeyCpu(valkey)) - before) / ours.answered]) },
    )
  }
  await embedded.service.stop()
  await checkLedger(fleet, answered)
  const [{ bytes }] = await query(
    postgres.url,
    'select sum(pg_total_relation_size(relid)) bytes from pg_stat_user_tables',
  )
  return [...rows, { work: 'PostgreSQL, a receipt', ours: { name: '', unit: 'bytes', samples: [bytes / answered] } }]
}

if (soak) {
  const rows = await soakRows(fleet, growing(corpus, AT_ONCE, WORKLOADS['4 KB']), options.quick ? 5000 : 1_000_000)
  printRows("The gateway's resident memory on Valkey and PostgreSQL", rows)
} else {
  printRows(`The gateway on Valkey and PostgreSQL: follow-up requests, ${AT_ONCE} at a time`, await throughputRows())
  printRows('The index in Valkey', await indexCostRows(valkey, store, options.quick ? 5000 : 200_000))
}
await fleet.service.stop()
await Promise.all([valkey.service.stop(), postgres.stop()])
