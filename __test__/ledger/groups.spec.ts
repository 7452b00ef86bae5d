import test from 'ava'
import { systemClock } from '../../src/clock.ts'
import { openDatabase } from '../../src/ledger/database/location.ts'
import { ReceiptQueue } from '../../src/ledger/receipts/queue.ts'
import { encodeReceipt } from '../../src/ledger/receipts/rows.ts'
import { receipt } from './support.ts'

test('receipts that come together share a commit, and none is lost or answered early', async (t) => {
  const { database } = await openDatabase(':memory:', true)
  t.teardown(() => database.close())
  let commits = 0
  database.checkPresent = () => void commits++
  const queue = new ReceiptQueue(database, undefined, systemClock, undefined)
  const add = async (id) => {
    t.is(await queue.add(encodeReceipt(receipt({ id }), null), false), 'database')
    t.truthy(await database.db.selectFrom('cachemeter_receipts').select('id').where('id', '=', id).executeTakeFirst())
  }
  await Promise.all(Array.from({ length: 1500 }, (_, index) => add(`call ${index}`)))
  await queue.flush()
  t.is(commits, 2)
})
