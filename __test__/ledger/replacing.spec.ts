import test from 'ava'
import { copyLedger } from '../../src/ledger/index.ts'
import { entriesCsv } from '../../src/ledger/reports/csv.ts'
import { appendAll, DAY, everything, expectedTotals, HOUR, MARCH, open, receipt, scratchLedger } from './support.ts'

const rollUp = (ledger) => ledger.prune(0)

test('a final receipt replaces a recovered one whenever it comes, and nothing replaces a final one', async (t) => {
  for (const totalled of [false, true]) {
    const ledger = await open(t)
    const other = receipt({ status: 'recovered', output: 3 })
    await appendAll(ledger, [other, receipt({ id: 'one', status: 'recovered', output: 150, missReason: 'expired' })])
    if (totalled) await rollUp(ledger)
    await ledger.append(receipt({ id: 'one', status: 'recovered', output: 20 }))
    t.is((await ledger.find('one')).tokens.output, 150)
    const final = receipt({ id: 'one', output: 1000 })
    for (const late of [final, receipt({ id: 'one', status: 'recovered', output: 5000 }), receipt({ id: 'one' })]) {
      await ledger.append(late)
      await rollUp(ledger)
      t.like(await ledger.totals(), expectedTotals([other, final]))
    }
    t.like(await ledger.totalsBy(['status', 'missReason']), [
      { status: 'completed', missReason: 'none', calls: 1 },
      { status: 'recovered', missReason: 'none', calls: 1 },
    ])
    t.like(await everything(ledger, { status: 'recovered' }), [{ id: other.id }])
    t.is((await ledger.totalsBy(['missReason'])).length, 1)
  }
})

test('a final receipt that comes after retention passed its day is counted once, in a copy too', async (t) => {
  const [from, to] = [scratchLedger(t), scratchLedger(t)]
  const ledger = await open(t, from)
  const [other, never] = [receipt(), receipt({ status: 'recovered', output: 7 })]
  await appendAll(ledger, [other, never, receipt({ id: 'late', status: 'recovered', output: 150 })])
  t.is(await ledger.prune(MARCH + 30 * DAY), 1)
  await copyLedger(from, to)
  const final = receipt({ id: 'late', output: 1000 })
  await ledger.append(final)
  const expected = expectedTotals([other, never, final])
  t.like(await ledger.totals(), expected)
  t.like((await copyLedger(from, to)).destination.totals, expected)
  t.is(await ledger.prune(MARCH + 91 * DAY), 2)
  t.like(await ledger.totals(), expected)
})

test('every copy leaves the target equal to the source, and keeps what only the target has', async (t) => {
  const [from, to] = [scratchLedger(t), scratchLedger(t)]
  const [source, target] = [await open(t, from), await open(t, to)]
  const key = await source.createKey({ tenant: 'acme', admin: true, limits: { spend: '1' } })
  const leaver = await source.createKey({ tenant: 'leaver' })
  const own = receipt({ keyId: key.id })
  await appendAll(target, [own])
  await source.updateTenant('acme', { limits: { concurrency: 1 } })
  await appendAll(source, [receipt(), receipt({ id: 'late', status: 'recovered', output: 1 })], key.id)
  await appendAll(source, [receipt({ tenant: 'leaver' }), receipt({ tenant: 'leaver', time: Date.now() })], leaver.id)
  await appendAll(source, [receipt({ id: 'recent', status: 'recovered', time: MARCH + 5 * DAY })], key.id)
  await copyLedger(from, to)
  t.truthy(await target.authenticate(leaver.secret))

  await source.updateKey(key.id, { admin: false, limits: { spend: '2' } })
  await source.updateTenant('acme', { limits: null })
  await appendAll(source, [receipt({ time: MARCH + HOUR }), receipt({ id: 'late' })], key.id)
  await appendAll(source, [receipt({ id: 'recent', time: MARCH + 5 * DAY, output: 2000 })], key.id)
  await source.prune(MARCH + 2 * DAY)
  await source.eraseTenant('leaver')
  for (let run = 0; run < 2; run++) {
    await copyLedger(from, to)
    const [expected, copied] = [await source.totals(), await target.totals()]
    t.is(copied.calls, expected.calls + 1)
    t.is(copied.cost.total, expectedTotals([own, { ...own, cost: expected.cost }]).cost.total)
    t.deepEqual(await target.listKeys(), await source.listKeys())
    t.deepEqual(await target.listTenants(), await source.listTenants())
    t.deepEqual(await everything(target, { tenant: 'leaver' }), [])
    t.is(await (await open(t, to)).authenticate(leaver.secret), undefined)
  }
})

test('copying an old backup brings no erased tenant back', async (t) => {
  const [live, backup] = [scratchLedger(t), scratchLedger(t)]
  const ledger = await open(t, live)
  const key = await ledger.createKey({ tenant: 'acme' })
  await ledger.updateTenant('acme', { limits: { spend: '5' } })
  await appendAll(ledger, [receipt(), receipt({ time: MARCH + 3 * DAY })], key.id)
  await ledger.prune(MARCH + DAY)
  await copyLedger(live, backup)
  await ledger.eraseTenant('acme')
  await copyLedger(backup, live)
  t.deepEqual([await ledger.listKeys(), await ledger.listTenants(), (await ledger.totals()).calls], [[], [], 0])
})

test('calls sort alike whether they are few or many', async (t) => {
  const ledger = await open(t)
  const miss = (lostTokens) => ({ cause: 'expired', path: null, offset: null, lostTokens })
  const many = Array.from({ length: 20_100 }, (_, n) => receipt({ input: 20_000 + ((n * 7919) % 20_100) }))
  const few = [3, 0, 9].map((lost) =>
    receipt({ tenant: 'few', input: 19_000 + lost, miss: lost ? miss(lost) : undefined }),
  )
  await appendAll(ledger, [...many, ...few])
  const page = async (tenant, order, offset) =>
    (await ledger.browser.page({ tenant, order, offset, limit: 3 })).map(({ tokens }) => tokens.input)
  for (const order of ['cost', 'input']) t.deepEqual(await page('acme', order, 2), [40_097, 40_096, 40_095])
  for (const order of ['cost', 'input', 'lost']) t.deepEqual(await page('few', order, 0), [19_009, 19_003, 19_000])
})

test('CSV holds no terminal escape, and a tenant cannot be named as a step of a path', async (t) => {
  const pieces = []
  for await (const piece of entriesCsv([[receipt({ model: 'a\u001b[2J\u009b', keyId: null })]], 'tenant'))
    pieces.push(piece)
  t.regex(pieces.join(''), /,a\\u001b\[2J\\u009b,.*,completed\r\n$/)
  const ledger = await open(t)
  for (const tenant of ['.', '..']) await t.throwsAsync(ledger.createKey({ tenant }), { message: /must not be/ })
})
