import { isDeepStrictEqual } from 'node:util'
import test from 'ava'
import fc from 'fast-check'
import { sql } from 'kysely'
import { openDatabase } from '../../src/ledger/database/location.ts'
import { migrate } from '../../src/ledger/database/migrations.ts'
import { copyLedger, openLedger } from '../../src/ledger/index.ts'
import { rollUp } from '../../src/ledger/receipts/roll-up.ts'
import { cases } from '../support/cases.ts'
import {
  appendAll,
  DAY,
  eventually,
  everything,
  expectedTotals,
  HOUR,
  MARCH,
  MINUTE,
  open,
  receipt,
  scratchLedger,
} from './support.ts'

async function openInside(t, location) {
  const { database } = await openDatabase(location, true)
  t.teardown(() => database.close())
  return database
}

/** Times crowd around the starts of minutes, hours and days, where totals change their source. */
const times = fc
  .tuple(fc.nat(3), fc.constantFrom(0, 1, 23), fc.constantFrom(0, 1, 59), fc.constantFrom(-1, 0, 1, 30_000))
  .map(([days, hours, minutes, ms]) => MARCH + days * DAY + hours * HOUR + minutes * MINUTE + ms)
const tenants = fc.constantFrom('acme', 'Zeta', 'é')
const models = fc.constantFrom('a', 'b')
const keyIds = fc.constantFrom('key_1', 'key_2')
const reasons = fc.constantFrom('none', 'expired')
const receipts = fc
  .record({
    time: times,
    tenant: tenants,
    model: models,
    keyId: fc.option(keyIds),
    missReason: reasons,
    input: fc.integer({ min: 2000, max: 2_000_000 }),
    cacheRead: fc.nat(1000),
    written: fc.constantFrom(0, 1000),
    engine: fc.option(fc.nat(1000)),
    price: fc.constantFrom(
      null,
      { input: 3.83, output: 19.12 },
      { input: 0.1 + 0.2, output: '0.000000000000000000000000000007' },
      { input: '1', cachedInput: '1.5', output: '98765432109876543210' },
    ),
  })
  .map(receipt)
const maybe = (arbitrary) => fc.option(arbitrary, { nil: undefined, freq: 2 })
const filters = fc.record({
  from: maybe(times),
  to: maybe(times),
  tenant: maybe(tenants),
  model: maybe(models),
  keyId: maybe(keyIds),
  missReason: maybe(reasons),
})

function matches({ from = 0, to = Infinity, ...names }, one) {
  return (
    one.time >= from &&
    one.time < to &&
    Object.entries(names).every(([name, value]) => value === undefined || one[name] === value)
  )
}

function groupValue(one, grouping) {
  const span = { minute: MINUTE, hour: HOUR, day: DAY }[grouping]
  return span ? Math.floor(one.time / span) * span : one[grouping]
}

/** What every ledger must do. `create` gives the location of a new, empty one. */
export function ledgerContract(kind, create) {
  const contract = (title, run) => test.serial(`${kind}: ${title}`, async (t) => run(t, await create(t)))

  contract('a receipt comes back whole, whatever its names hold', async (t, location) => {
    const ledger = await open(t, location)
    const odd = [
      'nul\0',
      'half \ud800',
      '\ufffd',
      '字'.repeat(5000),
      `${'字'.repeat(5000)}!`,
      `'; drop table "x"; --\\u0000`,
      '007',
      '🙂',
    ]
    const sent = [
      receipt({ endpoint: 'messages', written: 1500, engine: 17_000, estimated: true, missReason: 'expired' }),
      receipt({ endpoint: 'responses', price: null, degraded: true, time: MARCH + 0.5, labels: { team: 'search' } }),
      ...odd.map((text) => receipt({ id: text, tenant: text, model: text, keyId: text, labels: { [text]: text } })),
    ]
    await appendAll(ledger, sent)
    for (const one of sent) t.deepEqual(await ledger.find(one.id), { keyId: null, ...one })
    for (const text of odd) {
      t.is((await ledger.totals({ tenant: text, model: text, keyId: text })).calls, 1)
      t.deepEqual(
        (await everything(ledger, { tenant: text })).map(({ id }) => id),
        [text],
      )
    }
    t.is(await ledger.find(sent[0].id, { tenant: 'other' }), undefined)
  })

  contract('a receipt counts once, and a malformed one harms no other', async (t, location) => {
    const [one, other] = await Promise.all([open(t, location), open(t, location)])
    const first = receipt()
    const refused = [receipt({ time: Number.NaN }), { ...receipt(), cost: { ...first.cost, total: '1e3' } }].map(
      (bad) => t.throwsAsync(one.append(bad), { code: 'invalid_usage' }),
    )
    await Promise.all([one.append(first), one.append(first), other.append(first), ...refused])
    await other.append(receipt({ id: first.id, time: MARCH + DAY, output: 1 }))
    t.deepEqual(await one.totals(), expectedTotals([first]))
    t.true(one.healthy)
  })

  contract('lists and totals equal a plain count, before, during and after rolling up', async (t, location) => {
    const ledger = await open(t, location)
    const [inside, rival] = [await openInside(t, location), await openInside(t, location)]
    const groupings = fc.subarray(['day', 'tenant', 'hour', 'model', 'keyId', 'missReason', 'minute'], { maxLength: 2 })
    const all: any[] = []
    const check = fc.asyncProperty(filters, groupings, async (filter, by) => {
      const wanted = all.filter((one) => matches(filter, one))
      t.deepEqual(await ledger.totals(filter), expectedTotals(wanted))
      t.true(isDeepStrictEqual(await everything(ledger, filter), wanted.toSorted((a, b) => a.time - b.time).reverse()))
      const groups = await ledger.totalsBy(by as any, filter)
      t.is(
        groups.reduce((sum, { calls }) => sum + calls, 0),
        wanted.length,
      )
      for (const group of groups) {
        t.like(group, expectedTotals(wanted.filter((one) => by.every((name) => groupValue(one, name) === group[name]))))
      }
    })
    for (const seed of [1, 2, 3]) {
      const more = fc.sample(receipts, { seed, numRuns: 150 })
      await appendAll(ledger, more)
      all.push(...more)
      await fc.assert(check, { seed, numRuns: cases(15) })
      await Promise.all([rollUp(inside), rollUp(rival), fc.assert(check, { seed: -seed, numRuns: cases(15) })])
    }
    const stored = await sql<any>`select sum(calls) as calls from cachemeter_totals group by span`.execute(inside.db)
    t.deepEqual(
      stored.rows.map(({ calls }) => Number(calls)),
      [450, 450, 450],
    )
  })

  contract('receipts of many groups are rolled up in several steps, each once', async (t, location) => {
    const [ledger, inside] = [await open(t, location), await openInside(t, location)]
    const sent = Array.from({ length: 2400 }, (_, index) => receipt({ time: MARCH, model: `m${index >> 1}` }))
    await appendAll(ledger, sent)
    const stored = async () => {
      const { rows } = await sql<any>`select sum(calls) as calls from cachemeter_totals group by span`.execute(
        inside.db,
      )
      return rows.map(({ calls }) => Number(calls))
    }
    t.true(await rollUp(inside, 10_000))
    t.true((await stored())[0] <= 1000)
    t.deepEqual(await ledger.totals(), expectedTotals(sent))
    while (await rollUp(inside, 10_000)) {}
    t.deepEqual(await stored(), [2400, 2400, 2400])
    t.deepEqual(await ledger.totals(), expectedTotals(sent))
  })

  contract('pages miss nothing and repeat nothing while calls go on', async (t, location) => {
    const ledger = await open(t, location)
    const sent = Array.from({ length: 2100 }, (_, index) => receipt({ time: MARCH + Math.floor(index / 700) }))
    await appendAll(ledger, sent)
    const seen: string[] = []
    for (let page: any; page?.hasMore !== false; await ledger.append(receipt({ time: MARCH + 2 }))) {
      page = await ledger.list({ limit: 300, after: seen.at(-1) })
      seen.push(...page.entries.map(({ id }) => id))
    }
    t.deepEqual(seen, sent.map(({ id }) => id).reverse())
    t.is((await everything(ledger)).length, 2107)
    await t.throwsAsync(ledger.list({ tenant: 'other', after: seen[0] }), { code: 'invalid_request' })
    for (const limit of [0, 1001, 1.5, Number.NaN])
      await t.throwsAsync(ledger.list({ limit }), { message: /limit must be/ })
  })

  contract('a key works everywhere at once, and stops everywhere when revoked', async (t, location) => {
    const [here, there] = await Promise.all([open(t, location), open(t, location)])
    t.is(await there.authenticate('cm_unknown'), undefined)
    const { secret, ...key } = await here.createKey({ tenant: 'acme', name: 'bot' })
    const kept = await here.createKey({ tenant: 'ops', admin: true })
    for (const ledger of [here, there]) t.deepEqual(await ledger.authenticate(secret), key)
    t.like(await there.authenticate(kept.secret), { tenant: 'ops', admin: true })
    t.deepEqual(await there.listKeys({ tenant: 'acme' }), [key])

    const revoked = await here.revokeKey(key.id)
    t.is(await here.authenticate(secret), undefined)
    await eventually(async () => (await there.authenticate(secret)) === undefined)
    t.deepEqual(await there.revokeKey(secret), revoked)
    t.truthy(await there.authenticate(kept.secret))
    await t.throwsAsync(here.revokeKey('key_none'), { code: 'not_found' })
    for (const tenant of ['', ' acme', 'a\nb', 'x'.repeat(1025)])
      await t.throwsAsync(here.createKey({ tenant }), { code: 'invalid_request' })
    const { rows } = await sql`select * from cachemeter_keys`.execute((await openInside(t, location)).db)
    t.false(JSON.stringify(rows).includes(secret.slice(3, -4)))
  })

  contract('nodes that start at once share one schema and make one first key', async (t, location) => {
    const nodes = await Promise.all(Array.from({ length: 4 }, () => open(t, location)))
    const keys = await Promise.all(nodes.map((node) => node.createFirstKey({ tenant: 'default' })))
    t.is(keys.filter(Boolean).length, 1)
    t.is(new Set(nodes.map(({ secret }) => secret)).size, 1)
  })

  contract('a migration is all or nothing, and a newer schema is refused', async (t, location) => {
    await t.throwsAsync(openLedger(location, { create: false }), { message: /there is no ledger at/ })
    const inside = await openInside(t, location)
    const addColumn = (db) => db.schema.alterTable('cachemeter_keys').addColumn('quota', 'integer').execute()
    const fail = () => Promise.reject(new Error('halfway'))
    const idle = Array(98).fill(async () => {})
    await t.throwsAsync(migrate(inside, true, [...idle, addColumn, fail]), { message: 'halfway' })
    t.is((await migrate(inside, true, [...idle, addColumn])).version, 99)
    await t.throwsAsync(openLedger(location), {
      code: 'invalid_config',
      message: /schema version 99.*upgrade cachemeter/,
    })
  })

  contract('while it cannot be written it says so, and it recovers by itself', async (t, location) => {
    const said: string[] = []
    const ledger = await open(t, location, {
      log: { info: (text) => said.push(text), warn: (text) => said.push(text) },
    })
    const { db } = await openInside(t, location)
    await sql`alter table cachemeter_receipts rename to elsewhere`.execute(db)
    await t.throwsAsync(ledger.append(receipt()), { code: 'unavailable' })
    t.like(ledger.status(), { healthy: false })
    await sql`alter table elsewhere rename to cachemeter_receipts`.execute(db)
    await eventually(() => ledger.healthy)
    const later = receipt()
    await ledger.append(later)
    t.deepEqual(await ledger.totals(), expectedTotals([later]))
    t.regex(said.join('\n'), /^the ledger cannot be written: .*cachemeter_receipts.*\nthe ledger can be written again$/)
  })

  contract('closing waits for receipts on their way, and refuses later ones', async (t, location) => {
    const ledger = await open(t, location)
    const written = appendAll(ledger, [receipt(), receipt()])
    await ledger.close()
    await written
    await t.throwsAsync(ledger.append(receipt()), { message: /closed/ })
    t.is((await (await open(t, location)).totals()).calls, 2)
  })

  contract('a copy from SQLite brings keys and receipts, and can be run again', async (t, location) => {
    const path = scratchLedger(t)
    const old = await open(t, path)
    const [kept, leaked] = [await old.createKey({ tenant: 'acme' }), await old.createKey({ tenant: 'acme' })]
    await appendAll(old, [
      ...fc.sample(receipts, { seed: 4, numRuns: 100 }),
      ...Array.from({ length: 2000 }, () => receipt()),
      receipt({ model: 'nul\0' }),
    ])
    t.like(await copyLedger(path, location), { keys: 2, receipts: 2101 })

    const moved = await open(t, location)
    await moved.revokeKey(leaked.id)
    await old.append(receipt())
    const { source, destination } = await copyLedger(path, location)
    t.deepEqual(destination.totals, source.totals)
    t.true(isDeepStrictEqual(await everything(moved), await everything(old)))
    t.like(await moved.authenticate(kept.secret), { id: kept.id })
    t.is(await moved.authenticate(leaked.secret), undefined)
  })
}
