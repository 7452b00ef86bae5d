import { text } from 'node:stream/consumers'
import test from 'ava'
import Big from 'big.js'
import fc from 'fast-check'
import { sumAmounts } from '../../src/ledger/database/amounts.ts'
import { entriesCsv, totalsCsvPieces } from '../../src/ledger/reports/csv.ts'
import { parseFilter } from '../../src/ledger/reports/query.ts'
import { DAY, expectedTotals, HOUR, MARCH, receipt } from './support.ts'

test('sums equal those of a decimal library', (t) => {
  const amounts = fc.array(fc.stringMatching(/^-?[1-9]\d{0,20}(\.\d{1,30})?$|^-?0\.\d{0,30}[1-9]$|^0$/))
  const check = (list) =>
    void t.is(sumAmounts(list.join()), list.reduce((sum, one) => sum.plus(one), new Big(0)).toFixed())
  fc.assert(fc.property(amounts, check), { seed: 1, numRuns: 500 })
})

test('times are read as people write them, and doubtful ones are refused', (t) => {
  const forms = [
    '2026-03-01',
    ' 2026-03-01 00:00 ',
    '2026-03-01T00:00:00.000Z',
    '2026-03-01T05:30+05:30',
    '2026-03-01T01:00 0100',
  ]
  for (const from of [...forms, String(MARCH), String(MARCH / 1000), '25h'])
    t.is(parseFilter({ from }, MARCH + DAY + HOUR).from, MARCH, from)
  for (const from of ['03/01/2026', '2026-02-30', '2026-13-01', '2026-03-01T25:00', '20260301', '2026', 'yesterday']) {
    t.throws(() => parseFilter({ from }), { message: /^from must be a time/ }, from)
  }
  t.throws(() => parseFilter({ from: '1d', to: '2d' }), { message: /later than to/ })
})

test('no name can become a formula in a spreadsheet', async (t) => {
  const cells = {
    '=1+1': "'=1+1",
    '@x': "'@x",
    ' -2': "' -2",
    'a;=1': `"a;'=1"`,
    'a\n+1': `"a\n'+1"`,
    'a,"b"': '"a,""b"""',
    'gpt-oss': 'gpt-oss',
  }
  for (const [model, cell] of Object.entries(cells)) {
    const { value } = await entriesCsv([[{ ...receipt({ model }), keyId: 'key' }]], 'tenant').next()
    t.true(value?.startsWith('\ufeffid,time,') && value.includes(`,key,${cell},chat,`), model)
  }
})

test('a negative saving stays a number', async (t) => {
  const group: any = { model: '-x', ...expectedTotals([receipt({ cacheRead: 0, written: 1000 })]) }
  t.regex(await text(totalsCsvPieces([group], ['model'], 'tenant')), /\r\n'-x,1,.*,-0\.00383\r\n$/)
})
