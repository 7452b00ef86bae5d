import { CachemeterError, messageOf } from '../errors.ts'
import { nextRevision } from './audit.ts'
import type { Database } from './database.ts'
import { openDatabase } from './location.ts'
import { rollUp } from './roll-up.ts'
import { RECEIPT_COLUMNS, type ReceiptRow } from './tables.ts'
import { combineTotals, totalsBy } from './totals.ts'
import { inTurns } from './turns.ts'
import type { Totals } from './types.ts'

const KEYS_AT_ONCE = 500
const RECEIPTS_AT_ONCE = 2000

export interface CopyResult {
  /** How many were read from the source. Those that the destination had already are left as they are. */
  keys: number
  receipts: number
  source: { location: string; totals: Totals }
  destination: { location: string; totals: Totals }
}

/**
 * Adds one ledger's keys and receipts to another. Gateways may be using either, and a second run adds only what is new.
 *
 * ```ts
 * const { receipts } = await copyLedger('cachemeter.db', 'postgres://billing@db/cachemeter')
 * ```
 */
export async function copyLedger(
  from: string,
  to: string,
  onProgress?: (receipts: number) => void,
): Promise<CopyResult> {
  const { database: source } = await openDatabase(from, false)
  let destination: Database | undefined
  try {
    destination = (await openDatabase(to, true)).database
    if (destination.location === source.location && source.kind === 'sqlite') {
      throw new CachemeterError('invalid_config', `the source and the destination are both ${source.location}`)
    }
    const keys = await copyKeys(source, destination)
    await copyAdministration(source, destination)
    const pruned = await copyPrunedTotals(source, destination)
    const receipts = await copyReceipts(source, destination, pruned, onProgress)
    while (await rollUp(destination)) {}
    return { keys, receipts, source: await summary(source), destination: await summary(destination) }
  } catch (cause) {
    if (cause instanceof CachemeterError) throw cause
    throw new CachemeterError('unavailable', `the copy stopped, and can be run again: ${messageOf(cause)}`, { cause })
  } finally {
    await Promise.all([source.close(), destination?.close()])
  }
}

async function summary(database: Database): Promise<CopyResult['source']> {
  return { location: database.location, totals: combineTotals(await totalsBy(database, [], {})) }
}

/** A key that is revoked on either side ends up revoked. */
async function copyKeys(source: Database, destination: Database): Promise<number> {
  const keys = await source.reports.selectFrom('cachemeter_keys').selectAll().orderBy('revision').execute()
  for (let start = 0; start < keys.length; start += KEYS_AT_ONCE) {
    await destination.db.transaction().execute(async (transaction) => {
      const revision = await nextRevision(transaction)
      await transaction
        .insertInto('cachemeter_keys')
        .values(keys.slice(start, start + KEYS_AT_ONCE).map((key) => ({ ...key, revision })))
        .onConflict((conflict) =>
          conflict.column('id').doUpdateSet(({ fn }) => ({
            revision,
            revoked: fn.coalesce('cachemeter_keys.revoked', 'excluded.revoked'),
          })),
        )
        .execute()
    })
  }
  return keys.length
}

/** Where both have limits for a tenant, the destination's hold. */
async function copyAdministration(source: Database, destination: Database): Promise<void> {
  const tenants = await source.reports.selectFrom('cachemeter_tenants').selectAll().execute()
  const changes = await source.reports.selectFrom('cachemeter_audit').selectAll().execute()
  for await (const rows of inTurns(tenants)) {
    await destination.db.transaction().execute(async (transaction) => {
      const revision = await nextRevision(transaction)
      const values = rows.map((row) => ({ ...row, erased: null, revision }))
      await transaction
        .insertInto('cachemeter_tenants')
        .values(values)
        .onConflict((known) => known.doNothing())
        .execute()
    })
  }
  for await (const rows of inTurns(changes)) {
    await destination.db
      .insertInto('cachemeter_audit')
      .values(rows)
      .onConflict((known) => known.doNothing())
      .execute()
  }
}

/**
 * Copies the totals that stand for pruned receipts, unless the destination has its own for that key, model and period.
 * Gives the time before which receipts are not to be copied.
 */
async function copyPrunedTotals(source: Database, destination: Database): Promise<number> {
  const prunedBefore = async ({ db }: Database): Promise<number> =>
    (await db.selectFrom('cachemeter_ledger').select('pruned_before').executeTakeFirstOrThrow()).pruned_before
  // What the destination has pruned is in its totals already, and would count twice.
  const before = Math.max(await prunedBefore(source), await prunedBefore(destination))
  if (before === 0) return 0
  for (const database of [source, destination]) while (await rollUp(database)) {}
  const totals = await source.reports.selectFrom('cachemeter_totals').selectAll().where('time', '<', before).execute()
  await destination.db.updateTable('cachemeter_ledger').set({ pruned_before: before }).execute()
  for await (const rows of inTurns(totals)) {
    await destination.db
      .insertInto('cachemeter_totals')
      .values(rows)
      .onConflict((known) => known.doNothing())
      .execute()
  }
  return before
}

async function copyReceipts(
  source: Database,
  destination: Database,
  from: number,
  onProgress?: (receipts: number) => void,
): Promise<number> {
  const names = Object.keys(RECEIPT_COLUMNS) as (keyof ReceiptRow)[]
  const settled = source.reports
    .selectFrom('cachemeter_receipts')
    .selectAll()
    .where('time', '>=', from)
    .where('seq', '<=', await source.settledSeq())
  let copied = 0
  for (let last = 0; ; ) {
    const rows = await settled.where('seq', '>', last).orderBy('seq').limit(RECEIPTS_AT_ONCE).execute()
    const final = rows.at(-1)
    if (!final) return copied
    await destination.insertReceipts(JSON.stringify(rows.map((row) => names.map((name) => row[name]))))
    last = final.seq
    copied += rows.length
    onProgress?.(copied)
  }
}
