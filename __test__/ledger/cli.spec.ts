import { existsSync } from 'node:fs'
import { dirname, join } from 'node:path'
import test from 'ava'
import { runCli, scratchFile } from '../support/cli.ts'
import { appendAll, DAY, expectedTotals, MARCH, open, receipt, scratchLedger } from './support.ts'

test('keys create prints the key alone, into the ledger that the settings name', async (t) => {
  const config = scratchFile(t, 'settings.json', { ledger: 'data/usage.db' })
  const { stdout } = await runCli(['keys', 'create', '--tenant', 'acme', '--config', config])
  t.regex(stdout, /^cm_[0-9a-f]{48}\n$/)
  const path = join(dirname(config), 'data/usage.db')
  const ledger = await open(t, path)
  const key: any = await ledger.authenticate(stdout.trim())
  t.like(key, { tenant: 'acme', admin: false })
  t.is((await runCli(['keys', '--ledger', path, 'revoke', key.id])).status, 0)
  const listed = await runCli(['keys', 'list'], { env: { CACHEMETER_LEDGER: path } })
  t.regex(listed.stdout, new RegExp(`${key.id} +acme +\\.{3}${key.hint} +tenant .* revoked`))
})

test('usage lists, totals and exports, with the discount that the engine did not confirm', async (t) => {
  const path = scratchLedger(t)
  const sent = [receipt({ engine: 17_000 }), receipt({ time: MARCH + DAY, tenant: 'other', model: 'red\u001b[31m' })]
  await appendAll(await open(t, path), sent)
  const usage = (...flags) => runCli(['usage', '--ledger', path, ...flags])
  const [table, json, csv] = await Promise.all([
    usage('--limit', '1'),
    usage('--by', 'day', '--to', '2026-03-02', '--json'),
    usage('--csv'),
  ])
  t.regex(table.stdout, /red\\u001b\[31m .* 0\.04042944\nFor older calls, add --after .*Unconfirmed +\$0\.002872 /s)
  t.deepEqual(json.json, { data: [{ day: MARCH, ...expectedTotals([sent[0]]) }], totals: expectedTotals([sent[0]]) })
  t.regex(csv.stdout, /reported_cache_read_tokens.*\r\n.*\r\n.*,20000,17000,+completed,,,\r\n$/)
})

test('a mistyped ledger is an error, and is not created', async (t) => {
  const path = scratchLedger(t)
  const { status, stderr } = await runCli(['usage', '--ledger', path])
  t.is(status, 2)
  t.regex(stderr, /there is no ledger at/)
  t.false(existsSync(path))
})

test('a filter that would be passed over is refused', async (t) => {
  const [empty, stray] = await Promise.all([
    runCli(['usage', '--tenant', '']),
    runCli(['usage', 'copy', 'a.db', '--to', 'b.db']),
  ])
  t.regex(empty.stderr, /--tenant is empty/)
  t.regex(stray.stderr, /it has no --to/)
})
