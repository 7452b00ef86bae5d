// The one way that a receipt enters the database: an upsert by call id. Any write can be repeated, or arrive late.
import { type CompiledQuery, type RawBuilder, type SqlBool, sql } from 'kysely'
import { adjustRefunds } from '../accounts/entries.ts'
import { recordRemoved } from '../accounts/events.ts'
import type { Columns, Database, Db } from '../database/database.ts'
import { type ProvisionalRow, RECEIPT_COLUMNS } from '../database/tables.ts'
import { removeReceipts } from './roll-up.ts'
import { type EncodedRow, fieldOf } from './rows.ts'

/** What one write holds. No call has two provisional rows in it. */
export interface ReceiptBatch {
  /** A JSON array of `count` encoded receipts. */
  readonly receipts: string
  readonly count: number
  readonly provisional: readonly ProvisionalRow[]
}

/** A write that failed, and may be in the database all the same. */
export class WriteInDoubt extends Error {}

const PROVISIONAL_COLUMNS = {
  id: 'text',
  node: 'text',
  tenant: 'text',
  key_id: 'text',
  time: 'integer',
  version: 'integer',
  receipt: 'text',
  unpaid_model: 'text',
} as const satisfies Columns
const PROVISIONAL_NAMES = Object.keys(PROVISIONAL_COLUMNS) as (keyof typeof PROVISIONAL_COLUMNS)[]
/** No receipt has this id in its column: see `indexed`. */
const PROBE_ID = '\ufffdprobe'
const PROBE_ROW = Object.entries(RECEIPT_COLUMNS).map(([name, type]) =>
  name === 'id' ? PROBE_ID : type === 'text' ? '' : 0,
)

/** Whether a row of `table` is from before its tenant was erased, or from a key that was erased with it. */
export function isErased(table: string, time: RawBuilder<unknown> = sql.ref(`${table}.time`)): RawBuilder<SqlBool> {
  const key = sql.ref(`${table}.key_id`)
  return sql`exists (
    select 1 from cachemeter_tenants as erased
    where erased.tenant = ${sql.ref(`${table}.tenant`)} and erased.erased_at is not null and (
      ${key} in (select id from cachemeter_erased_keys)
      or (${time} < erased.erased_at and ${key} not in (select id from cachemeter_keys))))`
}

export async function writeBatch(database: Database, { receipts, count, provisional }: ReceiptBatch): Promise<void> {
  database.checkPresent()
  if (provisional.length > 0) await writeProvisional(database, provisional)
  if (count > 0) await writeReceipts(database, database.db, receipts, count)
}

/** A final receipt replaces a recovered one, as does a recovered one that came further. Any other repeat is ignored. */
export async function writeReceipts(database: Database, db: Db, json: string, count: number): Promise<void> {
  if ((await insert(database, db, json)) === count) return
  try {
    const rows = new Map((JSON.parse(json) as EncodedRow[]).map((row) => [fieldOf(row, 'id') as string, row]))
    const replaces = (id: string, billed: number): boolean => {
      const row = rows.get(id) as EncodedRow
      return fieldOf(row, 'status') !== 'recovered' || (fieldOf(row, 'billed') as number) > billed
    }
    const outdated = (await recoveredAmong(database, db, [...rows.keys()])).filter((row) =>
      replaces(row.id, row.billed),
    )
    if (outdated.length === 0) return
    await inTransaction(db, async (transaction) => {
      const replacements = JSON.stringify(outdated.map(({ id }) => rows.get(id)))
      await removeRecovered(database, transaction, outdated, replacements)
    })
  } catch (cause) {
    throw new WriteInDoubt('a recovered receipt could not be replaced', { cause })
  }
}

/** Writes what a receipt would, through to the disk, and leaves nothing behind. */
export async function probeWriting(database: Database): Promise<void> {
  database.checkPresent()
  await database.db.transaction().execute(async (transaction) => {
    await insert(database, transaction, JSON.stringify([PROBE_ROW]))
    await transaction.deleteFrom('cachemeter_receipts').where('id', '=', PROBE_ID).execute()
  })
}

const inserts = new WeakMap<Database, CompiledQuery>()

async function insert(database: Database, db: Db, json: string): Promise<number> {
  let query = inserts.get(database)
  if (!query) {
    const names = Object.keys(RECEIPT_COLUMNS)
    // Rows from an older spool end before the status, and only those of a copy name their origin.
    const defaults: Record<string, string> = {
      status: "coalesce(status, '')",
      origin: "coalesce(origin, case when status is null then '' else (select id from cachemeter_ledger) end)",
      rates: "coalesce(rates, '')",
      labels: "coalesce(labels, '')",
      prepaid: `coalesce(prepaid,
        (select 'yes' from cachemeter_tenants as payer where payer.tenant = sent.tenant and prepaid_from <= sent.time), '')`,
    }
    query = sql`
      insert into cachemeter_receipts (${sql.raw(names.join())})
      select ${sql.raw(names.map((name) => defaults[name] ?? name).join())}
      from (${database.rowsFrom('', RECEIPT_COLUMNS)}) as sent where ${database.beforeInsert} and not ${isErased('sent')}
      on conflict (id) do nothing`.compile(db)
    inserts.set(database, query)
  }
  return Number((await db.executeQuery({ ...query, parameters: [json] })).numAffectedRows)
}

async function writeProvisional(database: Database, rows: readonly ProvisionalRow[]): Promise<void> {
  const { db } = database
  const json = JSON.stringify(rows.map((row) => PROVISIONAL_NAMES.map((name) => row[name])))
  await sql`
    insert into cachemeter_open_calls (${sql.raw(PROVISIONAL_NAMES.join())})
    select * from (${database.rowsFrom(json, PROVISIONAL_COLUMNS)}) as sent
    where ${database.beforeInsert} and not ${isErased('sent')}
    on conflict (id) do update set receipt = excluded.receipt, version = excluded.version, unpaid_model = excluded.unpaid_model
    where excluded.version > cachemeter_open_calls.version`.execute(db)

  const withdrawn = rows.flatMap(({ id, receipt }) => (receipt === '' ? id : []))
  const recovered = withdrawn.length > 0 ? await recoveredAmong(database, db, withdrawn) : []
  if (recovered.length > 0) await inTransaction(db, (transaction) => removeRecovered(database, transaction, recovered))
}

type Identified = { readonly id: string }

function isRecovered(database: Database, ids: readonly string[]): RawBuilder<SqlBool> {
  const listed = database.rowsFrom(JSON.stringify(ids.map((id) => [id])), { id: 'text' })
  return sql`id in (${listed}) and status = 'recovered'`
}

function recoveredAmong(database: Database, db: Db, ids: string[]): Promise<(Identified & { billed: number })[]> {
  return db.selectFrom('cachemeter_receipts').select(['id', 'billed']).where(isRecovered(database, ids)).execute()
}

/** Webhooks send a correction for each, and a refund follows what its call now costs. */
async function removeRecovered(
  database: Database,
  transaction: Db,
  rows: readonly Identified[],
  replacements?: string,
): Promise<void> {
  const ids = rows.map(({ id }) => id)
  await recordRemoved(transaction, await removeReceipts(database, transaction, isRecovered(database, ids)))
  if (replacements) await insert(database, transaction, replacements)
  await adjustRefunds(transaction, ids, Date.now())
}

function inTransaction(db: Db, work: (transaction: Db) => Promise<void>): Promise<void> {
  return db.isTransaction ? work(db) : db.transaction().execute(work)
}
