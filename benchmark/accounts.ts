// What credit, prices and labels cost a call, and how quick a statement is over a million receipts.
// With CACHEMETER_BENCH_POSTGRES set to the URL of an empty database, the statement is measured there.
import { join } from 'node:path'
import { request } from 'undici'
import { tempFolder } from '../__test__/services/support/process.ts'
import { startServe } from '../__test__/services/support/serve.ts'
import { startEngine } from '../__test__/support/engine.ts'
import { openLedger } from '../src/ledger/index.ts'
import { fill, Traffic, timed } from './ledger/traffic.ts'
import { benchmarkArguments } from './support/corpus.ts'
import { printRows } from './support/table.ts'

const { quick } = benchmarkArguments()
const RECEIPTS = quick ? 10_000 : 1_000_000
const ROUNDS = quick ? 1 : 9
const CALLS = quick ? 100 : 1500
const CALLERS = 32

async function calls(): Promise<void> {
  const engine = await startEngine()
  const models = { model: { price: { input: 3.83, output: 19.12 } } }
  const { url, key, service } = await startServe({ models, upstream: { urls: [engine.url] } })
  const send = async (secret: string, method: string, path: string, body?: object): Promise<string> => {
    const reply = await request(url + path, { method, headers: { 'x-api-key': secret }, body: JSON.stringify(body) })
    const text = await reply.body.text()
    if (reply.statusCode > 299) throw new Error(text)
    return text
  }
  const cpu = async (): Promise<number> =>
    Number(/^process_cpu_seconds_total (\S+)/m.exec(await send(key, 'GET', '/metrics'))?.[1])
  await send(key, 'PATCH', '/admin/tenants/budget', { limits: { spend: '1000000', period: 'month' } })
  await send(key, 'POST', '/admin/tenants/prepaid/credits', { amount: '1000000' })
  await send(key, 'PATCH', '/admin/tenants/discount', { discount: '0.15' })
  const samples: Record<string, number[]> = { plain: [], budget: [], prepaid: [], discount: [], labelled: [] }
  const keys = new Map<string, string>()
  for (const tenant in samples) keys.set(tenant, JSON.parse(await send(key, 'POST', '/admin/keys', { tenant })).key)
  // The first round warms up.
  for (let round = 0; round <= ROUNDS; round++) {
    for (const [tenant, secret] of keys) {
      const before = await cpu()
      let left = CALLS
      const caller = async (): Promise<void> => {
        while (left-- > 0) {
          const user = tenant === 'labelled' ? `user ${left % 100}` : undefined
          const body = { model: 'model', max_tokens: 100, user, messages: [{ role: 'user', content: 'Hello' }] }
          await send(secret, 'POST', '/v1/chat/completions', body)
        }
      }
      await Promise.all(Array.from({ length: CALLERS }, caller))
      if (round > 0) samples[tenant]?.push((((await cpu()) - before) * 1e6) / CALLS)
      engine.requests.length = 0
    }
  }
  await Promise.all([service.stop(), engine.close()])
  const side = (name: string) => ({ name, unit: 'µs', samples: samples[name] as number[] })
  printRows(`The gateway's CPU for a short call, ${CALLERS} callers`, [
    { work: 'Prepaid credit', ours: side('prepaid'), against: side('budget') },
    { work: 'A discount', ours: side('discount'), against: side('plain') },
    { work: 'One of 100 users', ours: side('labelled'), against: side('plain') },
  ])
}

async function statements(location: string): Promise<void> {
  const ledger = await openLedger(location, { spool: false })
  const traffic = await Traffic.create(ledger, 1)
  const tenant = traffic.largestTenant
  const lastDay = Date.UTC(2026, 0, 31)
  await fill(location, traffic, RECEIPTS, lastDay)
  const rows = []
  for (const timeZone of ['UTC', 'Asia/Kathmandu']) {
    await ledger.updateTenant(tenant, { timeZone })
    if ((await ledger.statement(tenant, '2026-01')).calls !== RECEIPTS) throw new Error('the statement lacks calls')
    rows.push(await timed(`A statement in ${timeZone}`, ROUNDS, () => ledger.statement(tenant, '2026-01')))
    rows.push(await timed(`Totals by day in ${timeZone}`, ROUNDS, () => ledger.totalsBy(['day'], { tenant, timeZone })))
  }
  printRows(`One tenant's month of ${RECEIPTS.toLocaleString('en-US')} receipts, 2 keys, 4 models`, rows)
  await ledger.close()
}

await calls()
await statements(process.env.CACHEMETER_BENCH_POSTGRES ?? join(tempFolder('bench'), 'usage.db'))
