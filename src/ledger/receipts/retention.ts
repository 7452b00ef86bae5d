import { type RawBuilder, type SqlBool, sql } from 'kysely'
import type { Database, Db } from '../database/database.ts'
import { SPANS } from '../reports/totals.ts'
import { rollUp } from './roll-up.ts'

/** Bounds how long one statement keeps writers waiting. */
const DELETED_AT_ONCE = 2000

export async function deleteReceipts(db: Db, which: RawBuilder<SqlBool>, stopped = () => false): Promise<number> {
  const some = db.selectFrom('cachemeter_receipts').select('seq').where(which).limit(DELETED_AT_ONCE)
  let deleted = 0
  for (let last = DELETED_AT_ONCE; last === DELETED_AT_ONCE && !stopped(); deleted += last) {
    last = Number(
      (await db.deleteFrom('cachemeter_receipts').where('seq', 'in', some).executeTakeFirst()).numDeletedRows,
    )
  }
  return deleted
}

/** Deletes the receipts of the whole days before `time`, once they are in the totals, and counts them. */
export async function prune(database: Database, time: number, stopped: () => boolean): Promise<number> {
  const { db } = database
  const before = time - (time % SPANS.day)
  while (!stopped() && (await rollUp(database))) {}
  await db.updateTable('cachemeter_ledger').set({ pruned_before: before }).where('pruned_before', '<', before).execute()
  return deleteReceipts(db, sql`time < ${before} and seq + 0 <= (select totalled_seq from cachemeter_ledger)`, stopped)
}
