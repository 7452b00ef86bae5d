// What accounts must do on either database.
import test from 'ava'
import Big from 'big.js'
import fc from 'fast-check'
import { sql } from 'kysely'
import { Tariff } from '../../src/billing/tariff.ts'
import { presetFor } from '../../src/cache/presets.ts'
import { openDatabase } from '../../src/ledger/database/location.ts'
import { copyLedger } from '../../src/ledger/index.ts'
import { openSqlLedger } from '../../src/ledger/ledger.ts'
import { thisHost } from '../../src/ledger/receipts/host.ts'
import { appendAll, DAY, HOUR, MARCH, MINUTE, open, receipt, scratchLedger } from '../ledger/support.ts'
import { sum } from './support.ts'

const ZONES = [
  'UTC',
  'Europe/Berlin',
  'Asia/Kathmandu',
  'America/St_Johns',
  'Australia/Lord_Howe',
  'Pacific/Kiritimati',
]
const PRICES = [{ input: 3.83, output: 19.12 }, { input: 0.37, output: 1.11 }, null]
const TEXTS = ['ann', `"'\\ -- $1`, 'é\u{1f600}', 'a.b']

/** Around the ends of February and March and a change of the clocks, on every quarter of an hour. */
const calls = fc
  .record({
    day: fc.constantFrom(0, 28, 31),
    quarter: fc.integer({ min: -60, max: 20 }),
    ms: fc.constantFrom(-1, 0),
    model: fc.constantFrom('a', 'b'),
    price: fc.constantFrom(...PRICES),
    output: fc.nat(90_000),
    written: fc.constantFrom(0, 0, 777),
    labels: fc.dictionary(fc.constantFrom('user', ...TEXTS), fc.constantFrom(...TEXTS), {
      maxKeys: 2,
      noNullPrototype: true,
    }),
  })
  .map(({ day, quarter, ms, ...rest }) => receipt({ ...rest, time: MARCH + day * DAY + quarter * 15 * MINUTE + ms }))

const localOf = (timeZone) => {
  const format = new Intl.DateTimeFormat('sv-SE', { timeZone, dateStyle: 'short' })
  return (time) => format.format(time)
}
const costOf = (some) => sum(some.map(({ cost }) => cost?.total ?? 0))

export function accountsContract(name: string, newLocation: (t) => string | Promise<string>) {
  const contract = (title, body) => test.serial(`${name}: ${title}`, async (t) => body(t, await newLocation(t)))

  contract(
    'a credit is added once, a refund given once, and both outlast retention and a copy',
    async (t, location) => {
      const [ledger, other] = [await open(t, location), await open(t, location)]
      const [before, refundedBefore] = [receipt({ time: Date.now() - 5 }), receipt({ time: Date.now() - 5 })]
      await appendAll(ledger, [before, refundedBefore])
      await ledger.refund(refundedBefore.id)
      t.is(await ledger.prepaidBalance('acme'), null)
      await new Promise((resolve) => setTimeout(resolve, 2))

      const credit = { amount: '20.50', reference: 'pi_1' }
      const added = await Promise.all([ledger, other, ledger].map((each) => each.addCredit('acme', credit)))
      t.deepEqual(added.map(({ repeated }) => repeated).sort(), [false, true, true])
      await t.throwsAsync(ledger.addCredit('acme', { ...credit, amount: 2 }), {
        message: /^reference was already used/,
      })
      t.false((await ledger.addCredit('rival', credit)).repeated)

      const [kept, returned] = [receipt({ time: Date.now() }), receipt({ time: Date.now(), output: 5 })]
      await appendAll(ledger, [kept, returned])
      await Promise.all([ledger.refund(returned.id, { note: 'Sorry' }), other.refund(returned.id)])
      const balance = Big('20.5').minus(kept.cost.total).toFixed()
      t.is(await ledger.prepaidBalance('acme'), balance)
      t.deepEqual(
        (await ledger.audit({ tenant: 'acme' })).map(({ action }) => action),
        ['refund.added', 'credit.added', 'refund.added'],
      )

      // The minute of the first credit holds calls from before it, and from after.
      const { clock } = thisHost
      Object.assign(thisHost, { clock: { ...clock, now: () => Date.now() + 2 * DAY } })
      const later = await openSqlLedger(location, { spool: false })
      t.is(await later.prune(Infinity).finally(() => Object.assign(thisHost, { clock })), 4)
      await later.close()
      await ledger.updateTenant('acme', { discount: '0.15', timeZone: 'Asia/Tokyo' })
      const backup = scratchLedger(t)
      for (const _ of [1, 2]) await copyLedger(location, backup)
      const copy = await open(t, backup)
      t.deepEqual([await ledger.prepaidBalance('acme'), await copy.prepaidBalance('acme')], [balance, balance])
      t.deepEqual(await copy.statement('acme'), await ledger.statement('acme'))
      t.deepEqual(await copy.listTenants(), await ledger.listTenants())

      await ledger.eraseTenant('acme')
      await copyLedger(location, backup)
      for (const each of [ledger, copy]) {
        t.deepEqual([await each.listEntries('acme'), (await each.getTenant('acme')).prepaidSince], [[], null])
        t.is(await each.prepaidBalance('rival'), '20.5')
      }
    },
  )

  contract('a refund follows a recovered receipt that is replaced', async (t, location) => {
    const ledger = await open(t, location)
    await ledger.addCredit('acme', { amount: 5 })
    const call = { id: 'cut', time: Date.now() }
    await ledger.append(receipt({ ...call, status: 'recovered', output: 10 }))
    await ledger.refund('cut')
    const backup = scratchLedger(t)
    await copyLedger(location, backup)
    await ledger.append(receipt({ ...call, output: 5000 }))
    await copyLedger(location, backup)
    for (const each of [ledger, await open(t, backup)]) {
      t.is(await each.prepaidBalance('acme'), '5')
      t.is((await each.listEntries('acme')).length, 3)
      t.is((await each.statement('acme')).total, '0.00')
    }
  })

  contract(
    'statements, days and labels agree with a plain sum in any zone, before and after retention',
    async (t, location) => {
      const ledger = await open(t, location)
      const sent = fc.sample(calls, { seed: 23, numRuns: 400 })
      await appendAll(ledger, sent)
      for (const stage of ['receipts', 'totals alone']) {
        for (const timeZone of ZONES) {
          const local = localOf(timeZone)
          await ledger.updateTenant('acme', { timeZone })
          const march = sent.filter(({ time }) => local(time).startsWith('2026-03'))
          const { lines, total, calls: count, saved } = await ledger.statement('acme', '2026-03')
          t.deepEqual([total, count], [Big(costOf(march)).toFixed(2), march.length], `${timeZone}, ${stage}`)
          t.is(Big(sum(lines.map(({ amount }) => amount))).toFixed(2), total)
          t.is(
            saved,
            Big(sum(march.map(({ cost }) => cost?.withoutCache ?? 0)))
              .minus(costOf(march))
              .toFixed(2),
          )
          t.true(
            lines.every(({ rate, tokens, amount }) => Big(rate).times(tokens).div(1e6).minus(amount).abs().lt('0.01')),
          )
          const output = march.filter(({ model, rates }) => model === 'b' && rates?.output === '1.11')
          t.is(
            lines.find(({ model, kind, rate }) => model === 'b' && kind === 'output' && rate === '1.11').tokens,
            output.reduce((all, { tokens }) => all + tokens.output, 0),
          )

          const label = TEXTS[ZONES.indexOf(timeZone) % TEXTS.length]
          for (const [unit, length] of [
            ['day', 10],
            ['month', 7],
          ] as const) {
            const keyOf = (time, value) => JSON.stringify([local(time).slice(0, length), value ?? null])
            const expected = {}
            for (const { time, labels, cost } of sent) {
              expected[keyOf(time, labels[label])] = sum([expected[keyOf(time, labels[label])] ?? 0, cost?.total ?? 0])
            }
            const groups = await ledger.totalsBy([unit, `label:${label}`], { timeZone })
            const found = groups.map((group) => [keyOf(group[unit], group[`label:${label}`]), group.cost.total])
            t.deepEqual(Object.fromEntries(found), expected, `${unit}, ${timeZone}, ${stage}`)
            t.true(groups.every((group) => local(group[unit] - 1) < local(group[unit])))
          }
        }
        await ledger.prune(Date.now())
      }
      t.is((await ledger.list()).entries.length, 0)
      const hours = await ledger.totalsBy(['hour'], { timeZone: 'Asia/Kathmandu' })
      t.true(hours.every(({ hour }) => hour % HOUR === 15 * MINUTE))
      t.is(costOf(hours), costOf(sent))
    },
  )

  contract(
    'a statement splits writes by their rates, and finds the rates of receipts from before they were kept',
    async (t, location) => {
      const ledger = await open(t, location)
      const tariff = new Tariff({ input: 3, output: 15 }, presetFor('explicit', 'any'))
      const counts = {
        input: 3e6,
        cacheRead: 0,
        cacheWrite: 3e6,
        cacheWriteByTtl: { '5m': 1e6, '1h': 2e6 },
        output: 0,
        reasoning: 0,
      }
      const both = () => receipt({ tokens: { ...counts, billed: 1 }, rates: tariff.rates, cost: tariff.cost(counts) })
      await ledger.append(both())
      const { database } = await openDatabase(location, false)
      await sql`update cachemeter_receipts set rates = ''`.execute(database.db).finally(() => database.close())
      await appendAll(ledger, [both(), both()])
      const lines = async () =>
        (await ledger.statement('acme', '2026-03')).lines.map(({ kind, rate, amount }) => [kind, rate, amount])
      t.deepEqual(await lines(), [
        ['cache_write', '6', '36.00'],
        ['cache_write', '3.75', '11.25'],
      ])
      await ledger.prune(Date.now())
      t.deepEqual(await lines(), [
        ['cache_write', '6', '24.00'],
        ['cache_write', '3.75', '7.50'],
        ['other', null, '15.75'],
      ])
    },
  )
}
