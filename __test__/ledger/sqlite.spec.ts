import { readdirSync, readFileSync, rmSync, statSync, writeFileSync } from 'node:fs'
import { dirname, join } from 'node:path'
import test from 'ava'
import { openLedger } from '../../src/ledger/index.ts'
import { scratchFile, scratchFolder } from '../support/cli.ts'
import { opensWhole, unzipped, version3OpensWhole, version5OpensWhole } from './earlier-versions.ts'
import { everything, expectedTotals, open, receipt, scratchLedger, startWriter } from './support.ts'

test('a version 1 file opens whole', async (t) => {
  const path = scratchLedger(t)
  writeFileSync(path, unzipped('version-1.db.gz'))
  await opensWhole(t, path)
})

test('a version 3 file opens whole', async (t) => {
  const path = scratchLedger(t)
  writeFileSync(path, unzipped('version-3.db.gz'))
  await version3OpensWhole(t, path)
})

test('a version 5 file opens whole', async (t) => {
  const path = scratchLedger(t)
  writeFileSync(path, unzipped('version-5.db.gz'))
  await version5OpensWhole(t, path)
})

test('kill -9 of two processes on one file loses no confirmed receipt', async (t) => {
  const path = scratchLedger(t)
  const writers = [startWriter(t, path), startWriter(t, path)]
  await Promise.all(writers.map((writer) => writer.confirmMore(300)))
  await Promise.all(writers.map((writer) => writer.kill()))
  const ledger = await open(t, path)
  const stored = await everything(ledger)
  const ids = new Set(stored.map(({ id }) => id))
  t.deepEqual(
    writers.flatMap(({ confirmed }) => confirmed).filter((id) => !ids.has(id)),
    [],
  )
  t.deepEqual(await ledger.totals(), expectedTotals(stored))
})

const posix = process.platform === 'win32' ? test.skip : test

posix("files and new folders are their owner's alone", async (t) => {
  const path = join(scratchFolder(t), 'new folder', 'usage?.db')
  await (await open(t, path)).append(receipt())
  const modeOf = (file) => statSync(file).mode & 0o777
  t.is(modeOf(dirname(path)), 0o700)
  t.deepEqual(
    readdirSync(dirname(path)).map((name) => modeOf(join(dirname(path), name))),
    [0o600, 0o600, 0o600],
  )
})

posix('a receipt is not confirmed into a deleted file', async (t) => {
  const path = scratchLedger(t)
  const ledger = await open(t, path)
  rmSync(path)
  await t.throwsAsync(ledger.append(receipt()), { code: 'unavailable' })
  t.regex(ledger.status().problem as string, /deleted or replaced/)
})

test('what is not a ledger is named, and left as it is', async (t) => {
  const notes = 'These are notes, and not a database.\n'.repeat(20)
  const path = scratchFile(t, 'notes.txt', notes)
  await t.throwsAsync(openLedger(path), { message: /cannot open the ledger .*notes\.txt: .*not a database/ })
  t.is(readFileSync(path, 'utf8'), notes)
  await t.throwsAsync(openLedger(dirname(path)), { message: /it is not a file/ })
  for (const location of ['', 'mysql://user:hunter2@db/x']) {
    await t.throwsAsync(openLedger(location), {
      message: 'ledger must be the path of an SQLite file, or a postgres:// URL',
    })
  }
})
