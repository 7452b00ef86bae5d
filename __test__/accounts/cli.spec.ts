import test from 'ava'
import { open, receipt, scratchLedger } from '../ledger/support.ts'
import { runCli } from '../support/cli.ts'

test('the commands run a month, and refuse a mistyped tenant', async (t) => {
  const path = scratchLedger(t)
  const ledger = await open(t, path)
  const run = (...args) => runCli([...args, '--ledger', path])
  const late = receipt({ time: Date.UTC(2026, 1, 28, 23, 30), output: 1e6, labels: { user: '\u001b[31m' } })
  await ledger.append(late)
  const mistyped = await Promise.all([
    run('tenants', 'set', 'acne', '--spend', '5'),
    run('credits', 'add', 'acne', '5'),
    run('statement', 'acne'),
  ])
  for (const { status, stderr } of mistyped) t.deepEqual([status, /there is no tenant acne/.test(stderr)], [2, true])

  const [set, created, added] = await Promise.all([
    run('tenants', 'set', 'acme', '--discount', '15%', '--time-zone', 'Europe/Berlin', '--spend', '$1,000', '--json'),
    run('tenants', 'set', 'new', '--create', '--prices', '{"m": {"input": 1, "output": 2}}'),
    run('credits', 'add', 'acme', '1,000', '--reference', 'r'),
  ])
  t.like(set.json, { discount: '0.15', timeZone: 'Europe/Berlin', limits: { spend: '1000' } })
  t.regex(created.stdout, /own prices for m/)
  t.is(added.stdout, 'Added $1000. The balance of acme is $1000.\n')
  t.is((await run('refund', late.id)).stdout, 'Refunded $19.144904 to acme.\n')
  const [listed, statement, page, months] = await Promise.all([
    run('credits', 'list', 'acme'),
    run('statement', 'acme', '--month', '2026-03'),
    run('statement', 'acme', '--month', '2026-03', '--html'),
    run('usage', '--by', 'month,label:user', '--tz', 'Europe/Berlin', '--from', '2026-03-01'),
  ])
  t.regex(listed.stdout, /is \$1019\.144904\.\n.*\n.* refund .*\n.* credit +r +1000\n$/)
  t.regex(statement.stdout, /Output +1,000,000 +19\.12 +19\.12\nTotal +19\.14\n/)
  t.regex(page.stdout, /^<!doctype html>.*2026-03-01 to 2026-03-31, Europe\/Berlin/s)
  t.regex(months.stdout, /^Month \(Europe\/Berlin\) +label:user .*\n2026-03 +\\u001b\[31m +1 /)
})
