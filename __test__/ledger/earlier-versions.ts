// The fixtures were written by the releases that they are named for. Never make them again: add others for each new version.
import { spawn } from 'node:child_process'
import { once } from 'node:events'
import { readFileSync } from 'node:fs'
import { gunzipSync } from 'node:zlib'
import { compiled } from '../support/cli.ts'
import { DAY, everything, expectedTotals, MARCH, open, receipt } from './support.ts'

const read = (name) => readFileSync(new URL(`fixtures/${name}`, import.meta.url))
export const unzipped = (name) => gunzipSync(read(name))

export async function killMigration(t, location, afterVersion) {
  const script = compiled('__test__/ledger/killed-migration.ts')
  const child = spawn(process.execPath, [script, location, afterVersion], {
    stdio: 'inherit',
  })
  t.deepEqual(await once(child, 'exit'), [null, 'SIGKILL'])
}

export async function opensWhole(t, location) {
  const { keys, entries } = JSON.parse(read('version-1.json').toString())
  const ledger = await open(t, location)
  const stored = await everything(ledger)
  t.like(stored, entries)
  t.false(stored.some((entry) => 'miss' in entry))
  t.like(await ledger.totals(), expectedTotals(entries))
  t.like(
    await ledger.listKeys(),
    keys.map(({ secret: _, ...key }) => key),
  )
  for (const { secret, id, revoked } of keys) t.is((await ledger.authenticate(secret))?.id, revoked ? undefined : id)
  await ledger.append(receipt())
  t.is((await ledger.totals()).calls, entries.length + 1)
}

export const version3 = JSON.parse(read('version-3.json').toString())

/** It has limits, misses, pruned days, an erased tenant, and the open stream of a gateway that died. */
export async function version3OpensWhole(t, location) {
  const { keys, entries, totals, tenants, audit } = version3
  const ledger = await open(t, location)
  t.deepEqual(
    (await everything(ledger)).map(({ id, status }) => [id, status]),
    entries.map(({ id }) => [id, null]),
  )
  t.like(await everything(ledger), entries)
  t.like(await ledger.totals(), totals)
  t.like(await ledger.listTenants(), tenants)
  t.like(await ledger.audit(), audit)
  for (const { secret, ...key } of keys) t.like(await ledger.authenticate(secret), key)
  await ledger.append(receipt({ tenant: 'gone', time: MARCH + 20 * DAY }))
  t.is((await ledger.totals({ tenant: 'gone' })).calls, 0)
}

/** It has a prepaid tenant with its own terms, an owner key, a refund, labels, every status and a pruned day. */
export async function version5OpensWhole(t, location) {
  const stored = JSON.parse(read('version-5.json').toString())
  const ledger = await open(t, location)
  t.like(await everything(ledger), stored.entries)
  t.like(await ledger.totals(), stored.totals)
  t.like(await ledger.totalsBy(['label:user']), stored.byUser)
  t.like(await ledger.listTenants(), stored.tenants)
  t.like(await ledger.audit(), stored.audit)
  t.like(await ledger.listEntries('acme'), stored.accountEntries)
  t.like(await ledger.statement('acme', stored.statement.month), stored.statement)
  for (const { secret, ...key } of stored.keys) t.like(await ledger.authenticate(secret), key)
  t.true((await ledger.addCredit('acme', { amount: '20', reference: 'payment-1' })).repeated)
  t.is(await ledger.prepaidBalance('acme'), stored.balance)
}
