import { type RawBuilder, type SqlBool, sql } from 'kysely'
import type { Database, Db } from '../database/database.ts'
import { SPANS } from '../reports/periods.ts'
import { rollUp } from './roll-up.ts'

/** Bounds how long one statement keeps writers waiting. */
const DELETED_AT_ONCE = 2000
/** Receipts wait for a webhook until no gateway has had it in its settings for this long. */
const WEBHOOK_KEPT_MS = 7 * SPANS.day
/** A recovered receipt outlasts the others. Were it gone, its final one, from a late spool, would be billed as well. */
const RECOVERED_KEPT_MS = 90 * SPANS.day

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

/** Deletes the receipts of the whole days before `time`, once they are in the totals and webhooks have sent them, and counts them. */
export async function prune(database: Database, time: number, now: number, stopped: () => boolean): Promise<number> {
  const { db } = database
  const before = time - (time % SPANS.day)
  while (!stopped() && (await rollUp(database))) {}
  await db.updateTable('cachemeter_ledger').set({ pruned_before: before }).where('pruned_before', '<', before).execute()
  const sent = (cursor: string): RawBuilder<SqlBool> => sql`not exists (
    select 1 from cachemeter_webhooks where served_at > ${now - WEBHOOK_KEPT_MS} and ${sql.ref(cursor)} < seq)`
  // Alerts stay, so that none is raised twice.
  await sql`delete from cachemeter_events where time < ${before} and type in ('receipt', 'entry') and ${sent('last_event')}`.execute(
    db,
  )
  const totalled = sql`seq + 0 <= (select totalled_seq from cachemeter_ledger)`
  const expired = sql`time < ${before} and (status <> 'recovered' or time < ${before - RECOVERED_KEPT_MS})`
  return deleteReceipts(db, sql`${expired} and ${totalled} and ${sent('last_receipt')}`, stopped)
}
