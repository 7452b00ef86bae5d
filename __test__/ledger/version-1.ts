// The fixtures were written by the first release. Never make them again: add others for each new version.
import { spawn } from 'node:child_process'
import { once } from 'node:events'
import { readFileSync } from 'node:fs'
import { fileURLToPath } from 'node:url'
import { gunzipSync } from 'node:zlib'
import { everything, expectedTotals, open, receipt } from './support.ts'

const read = (name) => readFileSync(new URL(`fixtures/${name}`, import.meta.url))
export const unzipped = (name) => gunzipSync(read(name))

export async function killMigration(t, location, afterVersion) {
  const script = fileURLToPath(new URL('killed-migration.ts', import.meta.url))
  const child = spawn(process.execPath, ['--import', '@oxc-node/core/register', script, location, afterVersion], {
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
