import { readdirSync, statSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import test from 'ava'
import pg from 'pg'
import { openDatabase } from '../../src/ledger/database/location.ts'
import { openLedger } from '../../src/ledger/index.ts'
import { rollUp } from '../../src/ledger/receipts/roll-up.ts'
import { accountsContract } from '../accounts/contract.ts'
import { ledgerContract } from '../ledger/contract.ts'
import { killMigration, opensWhole, unzipped, version5OpensWhole } from '../ledger/earlier-versions.ts'
import {
  appendAll,
  eventually,
  everything,
  expectedTotals,
  open,
  receipt,
  scratchLedger,
  startWriter,
} from '../ledger/support.ts'
import { runCli, scratchFile, scratchFolder } from '../support/cli.ts'
import { query, startPostgres } from './support/postgres.ts'

let postgres
test.before(async () => {
  postgres = await startPostgres()
})
test.after.always(() => postgres?.stop())

ledgerContract('SQLite', scratchLedger)
ledgerContract('PostgreSQL', () => postgres.createDatabase())
accountsContract('PostgreSQL', () => postgres.createDatabase())

const some = (count) => Array.from({ length: count }, () => receipt())
const delivered = (ledger) => eventually(() => ledger.status().problem === null && ledger.status().spooled === 0)

for (const [fault, begin, end] of [
  ['killed', 'kill', 'start'],
  ['frozen', 'freeze', 'thaw'],
] as const) {
  test.serial(`while PostgreSQL is ${fault}, receipts wait on disk and known keys work`, async (t) => {
    const spool = join(scratchFolder(t), 'spool')
    const ledger = await open(t, await postgres.createDatabase(), { spool })
    const [key, revoked] = [await ledger.createKey({ tenant: 'acme' }), await ledger.createKey({ tenant: 'acme' })]
    await ledger.revokeKey(revoked.id)
    await ledger.createFirstKey({ tenant: 'default' })
    const sent = [some(50), some(50), some(50), some(50)]
    await appendAll(ledger, sent[0])

    await postgres[begin]()
    try {
      await appendAll(ledger, sent[1])
      await appendAll(ledger, sent[2])
      t.like(ledger.status(), { healthy: true, spooled: 100 })
      t.truthy(ledger.status().problem)
      await t.throwsAsync(ledger.authenticate(revoked.secret), { code: 'unavailable' })
      t.like(await ledger.authenticate(key.secret), { id: key.id })
      t.deepEqual(
        readdirSync(spool).map((name) => statSync(join(spool, name)).mode & 0o777),
        [0o600, 0o600, 0o600],
      )
    } finally {
      await postgres[end]()
    }
    await appendAll(ledger, sent[3])
    await delivered(ledger)
    t.deepEqual(await ledger.totals(), expectedTotals(sent.flat()))
    t.is(await ledger.authenticate(revoked.secret), undefined)
  })
}

test.serial('a version 1 ledger opens whole after its migration was killed, in SQLite and in PostgreSQL', async (t) => {
  const [path, url] = [scratchLedger(t), await postgres.createDatabase()]
  writeFileSync(path, unzipped('version-1.db.gz'))
  await query(url, unzipped('version-1.sql.gz').toString())
  for (const location of [path, url]) {
    for (const afterVersion of [2, 3, 4]) await killMigration(t, location, afterVersion)
    await opensWhole(t, location)
  }
})

test.serial('a version 5 database opens whole', async (t) => {
  const url = await postgres.createDatabase()
  await query(url, unzipped('version-5.sql.gz').toString())
  await version5OpensWhole(t, url)
})

test.serial('past the grace period no key works, and a node does not start', async (t) => {
  const url = await postgres.createDatabase()
  const ledger = await open(t, url, { keyGraceSeconds: 0 })
  const key: any = await ledger.createFirstKey({ tenant: 'acme' })
  await postgres.kill()
  try {
    await eventually(() =>
      ledger.authenticate(key.secret).then(
        () => false,
        (error) => error.status === 503,
      ),
    )
    const error = await t.throwsAsync(openLedger(`${url.replace('@', ':hunter2@')}?password=hunter2`))
    t.regex(error.message, /cannot open the ledger postgres:\/\/127\.0\.0\.1.*ECONNREFUSED/)
    t.notRegex(error.message, /hunter2/)
  } finally {
    await postgres.start()
  }
  t.like(await ledger.authenticate(key.secret), { id: key.id })
})

test.serial('kill -9 of writers and of PostgreSQL, in turn, loses none and doubles none', async (t) => {
  const [url, spool] = [await postgres.createDatabase(), scratchFolder(t)]
  const [first, second] = [startWriter(t, url, spool), startWriter(t, url, spool)]
  await Promise.all([first.confirmMore(500), second.confirmMore(500)])
  await postgres.kill()
  await Promise.all([first.confirmMore(6000), second.confirmMore(6000)])
  await first.kill()
  await postgres.start()
  // The second dies as it delivers.
  const count = async () => Number((await query(url, 'select count(*) from cachemeter_receipts'))[0].count)
  const before = await count()
  await eventually(async () => (await count()) > before)
  await second.kill()

  const other = await open(t, await postgres.createDatabase(), { spool })
  const ledger = await open(t, url, { spool })
  await delivered(ledger)
  const stored = await everything(ledger)
  const ids = new Set(stored.map(({ id }) => id))
  t.deepEqual(
    [...first.confirmed, ...second.confirmed].filter((id) => !ids.has(id)),
    [],
  )
  t.is(ids.size, stored.length)
  t.deepEqual(await ledger.totals(), expectedTotals(stored))
  t.is((await other.totals()).calls, 0)
  t.log(`${first.confirmed.length + second.confirmed.length} confirmed, ${stored.length} stored`)
})

test.serial('a receipt that commits after a later one is still totalled', async (t) => {
  const url = await postgres.createDatabase()
  const [slow, quick] = [await open(t, url), await open(t, url)]
  const { database } = await openDatabase(url, false)
  t.teardown(() => database.close())
  // The slow receipt takes its number, and then waits for this lock.
  const gate = new pg.Client(url)
  await gate.connect()
  t.teardown(() => gate.end())
  await gate.query(`
    create function hold() returns trigger language plpgsql as $$ begin perform pg_advisory_xact_lock(7); return new; end $$;
    create trigger hold before insert on cachemeter_receipts for each row when (new.tenant = 'slow') execute function hold();
    select pg_advisory_lock(7)`)
  const sent = [receipt({ tenant: 'slow' }), receipt()]
  const held = slow.append(sent[0])
  await eventually(async () => (await gate.query('select 1 from pg_locks where not granted')).rowCount)
  await quick.append(sent[1])
  await t.throwsAsync(rollUp(database), { message: /lock timeout/ })
  await gate.query('select pg_advisory_unlock(7)')
  await held
  await rollUp(database)
  t.deepEqual(await quick.totals(), expectedTotals(sent))
})

test.serial('a spool that cannot be made stops the start', async (t) => {
  const spool = scratchFile(t, 'a file', 'text')
  await t.throwsAsync(openLedger(await postgres.createDatabase(), { spool }), {
    message: /cannot open the spool.*CACHEMETER_SPOOL/,
  })
})

test.serial('the commands move a ledger to PostgreSQL and read it there', async (t) => {
  const [path, url] = [scratchLedger(t), await postgres.createDatabase()]
  const old = await open(t, path)
  const key = await old.createKey({ tenant: 'acme' })
  await appendAll(old, some(3), key.id)
  const env = { CACHEMETER_LEDGER: url }
  t.regex((await runCli(['usage', 'copy', path], { env })).stdout, /^Copied 1 key and 3 receipts/)
  t.deepEqual((await runCli(['usage', '--json'], { env })).json.totals, await old.totals())
  t.deepEqual((await runCli(['keys', 'list', '--json'], { env })).json, await old.listKeys())
})

// It outwaits SQLite's lock, which is too slow for `npm test`.
test('SQLite: after waiting in vain for a lock, later receipts are still committed', async (t) => {
  const path = scratchLedger(t)
  const ledger = await open(t, path)
  const { database } = await openDatabase(path, false)
  t.teardown(() => database.close())
  await database.db
    .transaction()
    .execute(() => t.throwsAsync(ledger.createKey({ tenant: 'acme' }), { code: 'unavailable' }))
  await ledger.append(receipt())
  t.is((await (await open(t, path)).totals()).calls, 1)
})
