import { sql } from 'kysely'
import type { Database } from './database.ts'
import type { Sink } from './group-writer.ts'
import { RECEIPT_COLUMNS } from './tables.ts'

/** No receipt has this id in its column: see `indexed`. */
const PROBE_ID = '\ufffdprobe'
const PROBE_ROW = Object.entries(RECEIPT_COLUMNS).map(([name, type]) =>
  name === 'id' ? PROBE_ID : type === 'text' ? '' : 0,
)

/** Writes straight to the database. */
export function directSink(database: Database): Sink {
  const names = sql.raw(Object.keys(RECEIPT_COLUMNS).join())
  return {
    write: (json) => database.insertReceipts(json),
    // Writes what a receipt would, through to the disk, and leaves nothing behind.
    probe: async () => {
      await database.insertReceipts('[]')
      await database.db.transaction().execute(async (transaction) => {
        const row = database.rowsFrom(JSON.stringify([PROBE_ROW]), RECEIPT_COLUMNS)
        await sql`insert into cachemeter_receipts (${names}) ${row}`.execute(transaction)
        await transaction.deleteFrom('cachemeter_receipts').where('id', '=', PROBE_ID).execute()
      })
    },
  }
}
