import { type SqlBool, sql } from 'kysely'
import { CachemeterError, messageOf } from '../errors.ts'
import type { Database, Db } from './database/database.ts'
import { openDatabase } from './database/location.ts'
import { type LedgerRow, RECEIPT_COLUMNS, type ReceiptRow } from './database/tables.ts'
import { nextRevision } from './keys/audit.ts'
import { removeReceipts, rollUp, upsertTotals } from './receipts/roll-up.ts'
import { isErased, writeReceipts } from './receipts/write.ts'
import { combineTotals, totalsBy } from './reports/totals.ts'
import { inTurns } from './turns.ts'
import type { Totals } from './types.ts'

const RECEIPTS_AT_ONCE = 2000

export interface CopyResult {
  /** How many were read from the source, whether or not the destination had them already. */
  keys: number
  receipts: number
  source: { location: string; totals: Totals }
  destination: { location: string; totals: Totals }
}

/**
 * Makes one ledger equal to another in all that the other holds. What only the destination holds stays. Gateways may be
 * using either, and it can be run any number of times.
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
  const { database: source, row } = await openDatabase(from, false)
  let destination: Database | undefined
  try {
    destination = (await openDatabase(to, true)).database
    if (destination.location === source.location && source.kind === 'sqlite') {
      throw new CachemeterError('invalid_config', `the source and the destination are both ${source.location}`)
    }
    await copyTenants(source, destination)
    const keys = await copyKeys(source, destination)
    await eraseAsTheSourceDid(destination)
    await copyRows(source, destination, 'cachemeter_audit')
    await copyEntries(source, destination)
    const pruned = await copyPrunedTotals(source, destination, row)
    const receipts = await copyReceipts(source, destination, pruned, onProgress)
    await dropWithdrawn(source, destination, row, pruned)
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

/** Gateways on the destination hear of a change by its revision. */
function change(
  destination: Database,
  write: (transaction: Db, revision: number) => Promise<unknown>,
): Promise<unknown> {
  return destination.db
    .transaction()
    .execute(async (transaction) => write(transaction, await nextRevision(transaction)))
}

/** Every column of `row`, set to the value that was to be inserted. */
function overwriting(row: object): object {
  return Object.fromEntries(Object.keys(row).map((name) => [name, sql.ref(`excluded.${name}`)]))
}

/** For a table whose rows never change. */
async function copyRows(
  source: Database,
  { db }: Database,
  table: 'cachemeter_audit' | 'cachemeter_erased_keys' | 'cachemeter_entries',
): Promise<void> {
  for await (const rows of inTurns(await source.reports.selectFrom(table).selectAll().execute())) {
    await db
      .insertInto(table)
      .values(rows)
      .onConflict((known) => known.doNothing())
      .execute()
  }
}

/** A tenant is prepaid from its earliest credit on either side. Those from before it was erased go. */
async function copyEntries(source: Database, destination: Database): Promise<void> {
  const dropErased = async (transaction: Db): Promise<void> => {
    for (const table of ['cachemeter_entries', 'cachemeter_events'].map(sql.table)) {
      await sql`delete from ${table} where time < (
        select erased_at from cachemeter_tenants as erased where erased.tenant = ${table}.tenant)`.execute(transaction)
    }
  }
  // A tenant of the same name since may have used a reference again.
  await change(destination, dropErased)
  await copyRows(source, destination, 'cachemeter_entries')
  const first = sql`(select min(time) from cachemeter_entries where tenant = cachemeter_tenants.tenant and kind = 'credit')`
  await change(destination, async (transaction, revision) => {
    await dropErased(transaction)
    await sql`update cachemeter_tenants set prepaid_from = ${first}, revision = ${revision}
      where coalesce(prepaid_from, 0) <> coalesce(${first}, 0)`.execute(transaction)
  })
}

/** A tenant that only the destination has erased stays erased. */
async function copyTenants(source: Database, destination: Database): Promise<void> {
  await copyRows(source, destination, 'cachemeter_erased_keys')
  const [sent, held] = [sql`coalesce(excluded.erased_at, 0)`, sql`coalesce(cachemeter_tenants.erased_at, 0)`]
  const erased = sql<number>`case when ${sent} > ${held} then excluded.erased else cachemeter_tenants.erased end`
  for await (const rows of inTurns(await source.reports.selectFrom('cachemeter_tenants').selectAll().execute())) {
    await change(destination, (transaction, revision) =>
      transaction
        .insertInto('cachemeter_tenants')
        .values(rows.map((row) => ({ ...row, erased: row.erased && revision, revision })))
        .onConflict((known) =>
          known
            .column('tenant')
            .doUpdateSet({ ...overwriting(rows[0] as object), erased })
            .where(sql<SqlBool>`${sent} >= ${held}`),
        )
        .execute(),
    )
  }
}

/** A key that is revoked or erased on either side ends up so. */
async function copyKeys(source: Database, destination: Database): Promise<number> {
  const keys = await source.reports.selectFrom('cachemeter_keys').selectAll().orderBy('revision').execute()
  const revoked = sql<number>`coalesce(excluded.revoked, cachemeter_keys.revoked)`
  const dropErased = sql`delete from cachemeter_keys where id in (select id from cachemeter_erased_keys)`
  for await (const rows of inTurns(keys)) {
    await change(destination, async (transaction, revision) => {
      await transaction
        .insertInto('cachemeter_keys')
        .values(rows.map((key) => ({ ...key, revision })))
        .onConflict((known) => known.column('id').doUpdateSet({ ...overwriting(rows[0] as object), revoked }))
        .execute()
      await dropErased.execute(transaction)
    })
  }
  await change(destination, (transaction) => dropErased.execute(transaction))
  return keys.length
}

/** Removes what erased tenants had then. A tenant that has the same name since, or in the destination alone, stays. */
async function eraseAsTheSourceDid(destination: Database): Promise<void> {
  const some = sql<SqlBool>`seq in (
    select seq from cachemeter_receipts as held
    where tenant in (select tenant from cachemeter_tenants where erased_at is not null) and ${isErased('held')}
    limit ${RECEIPTS_AT_ONCE})`
  const removeSome = (transaction: Db): Promise<unknown[]> => removeReceipts(destination, transaction, some)
  while ((await destination.db.transaction().execute(removeSome)).length > 0) {}
}

/**
 * Copies the totals that stand for pruned receipts, and gives the time before which receipts are not to be copied.
 * Totals are kept by the ledger that first stored their calls, so of two versions the one with more calls is the later.
 */
async function copyPrunedTotals(source: Database, destination: Database, { id }: LedgerRow): Promise<number> {
  const prunedBefore = async ({ db }: Database): Promise<number> =>
    (await db.selectFrom('cachemeter_ledger').select('pruned_before').executeTakeFirstOrThrow()).pruned_before
  // What the destination has pruned is in its totals already, and would count twice.
  const before = Math.max(await prunedBefore(source), await prunedBefore(destination))
  if (before === 0) return 0
  for (const database of [source, destination]) while (await rollUp(database)) {}
  const totals = await source.reports.selectFrom('cachemeter_totals').selectAll().where('time', '<', before).execute()
  await change(destination, async (transaction) => {
    await transaction.updateTable('cachemeter_ledger').set({ pruned_before: before }).execute()
    // These alone can shrink, as final receipts replace them.
    await sql`delete from cachemeter_totals where time < ${before} and origin = ${id} and status = 'recovered'`.execute(
      transaction,
    )
  })
  const isLater = sql<SqlBool>`excluded.calls > cachemeter_totals.calls`
  for await (const rows of inTurns(totals)) {
    await change(destination, (transaction) => upsertTotals(destination, transaction, rows, isLater))
  }
  const erased = isErased('cachemeter_totals', sql`time + abs(span) - 1`)
  await change(destination, (transaction) => transaction.deleteFrom('cachemeter_totals').where(erased).execute())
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
    const json = JSON.stringify(rows.map((row) => names.map((name) => row[name])))
    await writeReceipts(destination, destination.db, json, rows.length)
    last = final.seq
    copied += rows.length
    onProgress?.(copied)
  }
}

/** The source takes back a recovered receipt if its gateway was only paused, and its client got nothing. */
async function dropWithdrawn(source: Database, destination: Database, ledger: LedgerRow, from: number): Promise<void> {
  const receipts = ({ reports }: Database) => reports.selectFrom('cachemeter_receipts').select('id')
  const recovered = receipts(destination).where('status', '=', 'recovered').where('origin', '=', ledger.id)
  for await (const rows of inTurns(await recovered.where('time', '>=', from).execute())) {
    const ids = rows.map(({ id }) => id)
    const kept = new Set((await receipts(source).where('id', 'in', ids).execute()).map(({ id }) => id))
    const gone = ids.filter((id) => !kept.has(id))
    if (gone.length === 0) continue
    await change(destination, (transaction) => removeReceipts(destination, transaction, sql`id in (${sql.join(gone)})`))
  }
}
