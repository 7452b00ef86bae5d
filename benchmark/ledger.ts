// What a receipt costs to store, and how quick reports and the dashboard are on a million.
// With CACHEMETER_BENCH_POSTGRES set to the URL of an empty database, it measures that too.
import { mkdtempSync, rmSync, statSync } from 'node:fs'
import { tmpdir } from 'node:os'
import { join } from 'node:path'
import { print } from '../src/cli/print/output.ts'
import { dashboardRoutes } from '../src/gateway/dashboard/index.ts'
import { type Ledger, openLedger } from '../src/ledger/index.ts'
import { entriesCsv } from '../src/ledger/reports/csv.ts'
import { SPANS } from '../src/ledger/reports/periods.ts'
import { CacheMeter } from '../src/meter/meter.ts'
import { DAYS, fill, Traffic, timed as timedRounds } from './ledger/traffic.ts'
import { benchmarkArguments } from './support/corpus.ts'
import { printRows, type Row } from './support/table.ts'

const { quick } = benchmarkArguments()
const RECEIPTS = quick ? 10_000 : 1_000_000
const ROUNDS = quick ? 1 : 5
const CALLS_A_ROUND = quick ? 1000 : 10_000
const CALLERS = 64

const timed = (work: string, run: () => Promise<unknown>): Promise<Row> => timedRounds(work, ROUNDS, run)

/** Each caller checks its key and waits for its receipt, as a call does. The CPU is that of every thread. */
async function writing(ledger: Ledger, traffic: Traffic, secret: string): Promise<Row[]> {
  const [cpu, loop, rate]: [number[], number[], number[]] = [[], [], []]
  for (let round = 0; round < ROUNDS; round++) {
    const calls = Array.from({ length: CALLS_A_ROUND }, () => traffic.next(Date.now()))
    const [cpuBefore, loopBefore, start] = [process.cpuUsage(), performance.eventLoopUtilization(), performance.now()]
    const caller = async (): Promise<void> => {
      for (let entry = calls.pop(); entry; entry = calls.pop()) {
        await ledger.authenticate(secret)
        await ledger.append(entry, entry.keyId)
      }
    }
    await Promise.all(Array.from({ length: CALLERS }, caller))
    const { user, system } = process.cpuUsage(cpuBefore)
    cpu.push((user + system) / CALLS_A_ROUND)
    loop.push((performance.eventLoopUtilization(loopBefore).active * 1000) / CALLS_A_ROUND)
    rate.push((CALLS_A_ROUND * 1000) / (performance.now() - start))
  }
  const alone = await timed('A lone receipt, until durable', () => ledger.append(traffic.next(Date.now())))
  return [
    { work: `CPU of a key check and a receipt, ${CALLERS} callers`, ours: { name: '', unit: 'µs', samples: cpu } },
    { work: '  of which on the event loop', ours: { name: '', unit: 'µs', samples: loop } },
    { work: '  receipts a second', ours: { name: '', unit: '/s', samples: rate } },
    alone,
  ]
}

async function reading(ledger: Ledger, tenant: string): Promise<Row[]> {
  const authenticate = async (request: Request) => ({ tenant, admin: request.headers.get('x-api-key') === 'admin' })
  const dashboard = dashboardRoutes({ ledger, authenticate, meter: await CacheMeter.open({}) })
  const page = async (work: string, key: string, query: string): Promise<Row> => {
    const form = { method: 'POST', body: new URLSearchParams({ key }), headers: { 'sec-fetch-site': 'same-origin' } }
    const signedIn = await dashboard.request('/dashboard?action=sign-in', form)
    const headers = { cookie: signedIn.headers.get('set-cookie')?.split(';')[0] ?? '' }
    const load = async (): Promise<void> => {
      const response = await dashboard.request(`/dashboard?${query}`, { headers })
      if (!(await response.text()).includes('Export CSV')) throw new Error(`${work} failed with ${response.status}`)
    }
    return timed(`Dashboard: ${work}`, load)
  }
  const exportDay = async (): Promise<void> => {
    for await (const _ of entriesCsv(
      ledger.scan({ from: Date.now() - 3 * SPANS.day, to: Date.now() - 2 * SPANS.day }),
      'operator',
    ));
  }
  return [
    await page('overview, every tenant, all time', 'admin', 'range=all'),
    await page('overview, every tenant, 24 hours', 'admin', 'range=24h'),
    await page('overview, the largest tenant, 30 days', 'tenant', 'range=30d'),
    await page('calls', 'admin', 'view=calls'),
    await page('calls, with a filter that none matches', 'admin', 'view=calls&range=all&model=absent'),
    await timed('Totals between two odd times', () =>
      ledger.totals({ from: Date.now() - 20.123_456 * SPANS.day, to: Date.now() - 1e7 }),
    ),
    await timed(`CSV of a day (${Math.round(RECEIPTS / DAYS).toLocaleString('en-US')} receipts)`, exportDay),
  ]
}

async function measure(name: string, location: string, spool: string): Promise<void> {
  const ledger = await openLedger(location, { spool })
  try {
    const key = await ledger.createFirstKey({ tenant: 'bench' })
    if (!key) throw new Error(`${ledger.location} is not empty`)
    const traffic = await Traffic.create(ledger, 20)
    await fill(location, traffic, RECEIPTS, Date.now())
    const rows = [...(await reading(ledger, traffic.largestTenant)), ...(await writing(ledger, traffic, key.secret))]
    printRows(
      `${name}: ${RECEIPTS.toLocaleString('en-US')} receipts over ${DAYS} days, 20 tenants, 40 keys, 4 models`,
      rows,
    )
    if (name === 'SQLite')
      print(`On disk: ${Math.round(statSync(location).size / (await ledger.totals()).calls)} bytes a receipt`)
  } finally {
    await ledger.close()
  }
}

const folder = mkdtempSync(join(tmpdir(), 'cachemeter-bench-'))
try {
  await measure('SQLite', join(folder, 'usage.db'), folder)
  const postgres = process.env.CACHEMETER_BENCH_POSTGRES
  if (postgres) await measure('PostgreSQL (CPU leaves out the server)', postgres, folder)
} finally {
  rmSync(folder, { recursive: true, force: true })
}
