import { randomBytes } from 'node:crypto'
import { type ColumnDataType, type CreateTableBuilder, sql } from 'kysely'
import { CachemeterError } from '../errors.ts'
import type { Database, Db } from './database.ts'
import { addMissColumns } from './misses.ts'
import type { LedgerRow } from './tables.ts'

export type Migration = (db: Db, kind: Database['kind']) => Promise<void>

/** Version N is the result of the first N. A released migration never changes: add another. */
export const MIGRATIONS: readonly Migration[] = [createTables, addLimits, addMissColumns]

/** Brings the schema up to date in one transaction. Any number of nodes may do so at once. */
export async function migrate(database: Database, create: boolean, migrations = MIGRATIONS): Promise<LedgerRow> {
  const read = async (db: Db): Promise<LedgerRow | undefined> => {
    if (!(await database.hasTable(db, 'cachemeter_ledger'))) return undefined
    const row = await db.selectFrom('cachemeter_ledger').selectAll().executeTakeFirstOrThrow()
    if (row.version <= migrations.length) return row
    throw new CachemeterError(
      'invalid_config',
      `the ledger ${database.location} has schema version ${row.version}, and this release knows ${migrations.length} at most: upgrade cachemeter`,
    )
  }

  const found = await read(database.db)
  if (found?.version === migrations.length) return found
  if (!found && !create) throw noLedger(database.location)
  return database.db.transaction().execute(async (db) => {
    await database.lockSchema(db)
    for (const migration of migrations.slice((await read(db))?.version ?? 0)) await migration(db, database.kind)
    return db
      .updateTable('cachemeter_ledger')
      .set({ version: migrations.length })
      .returningAll()
      .executeTakeFirstOrThrow()
  })
}

export function noLedger(location: string): CachemeterError {
  return new CachemeterError('not_found', `there is no ledger at ${location}: name yours with --ledger or --config`)
}

type Table = CreateTableBuilder<string, string>

function required(type: ColumnDataType, ...names: string[]): (table: Table) => Table {
  return (table) => names.reduce((built, name) => built.addColumn(name, type, (column) => column.notNull()), table)
}

export async function createTables(db: Db, kind: Database['kind']): Promise<void> {
  // SQLite's `numeric` would round to a double.
  const amount = kind === 'sqlite' ? 'text' : 'numeric'
  const table = (name: string): Table => db.schema.createTable(name)
  const dimensions = required('text', 'tenant', 'key_id', 'model', 'miss_reason')
  const counts = required(
    'bigint',
    'input',
    'cache_read',
    'cache_write',
    'output',
    'reasoning',
    'billed',
    'unconfirmed_tokens',
  )

  await table('cachemeter_ledger')
    .$call(required('bigint', 'version', 'key_revision', 'totalled_seq'))
    .$call(required('text', 'id', 'secret'))
    .execute()
  const [id, secret] = [randomBytes(8).toString('hex'), randomBytes(32).toString('hex')]
  await db
    .insertInto('cachemeter_ledger')
    .values({ version: 0, key_revision: 0, totalled_seq: 0, id, secret } as LedgerRow)
    .execute()

  await table('cachemeter_keys')
    .addColumn('id', 'text', (column) => column.primaryKey())
    .addColumn('hash', 'text', (column) => column.notNull().unique())
    .$call(required('text', 'tenant', 'hint'))
    .addColumn('name', 'text')
    .$call(required('bigint', 'admin', 'created', 'revision'))
    .addColumn('revoked', 'bigint')
    .execute()
  await db.schema.createIndex('cachemeter_keys_by_revision').on('cachemeter_keys').column('revision').execute()

  await table('cachemeter_receipts')
    // Without `autoincrement`, SQLite would reuse the numbers of deleted receipts, which count as totalled.
    .addColumn('seq', kind === 'sqlite' ? 'integer' : 'bigserial', (column) =>
      kind === 'sqlite' ? column.primaryKey().autoIncrement() : column.primaryKey(),
    )
    .addColumn('id', 'text', (column) => column.notNull().unique())
    .$call(required('bigint', 'time'))
    .$call(dimensions)
    .$call(counts)
    .addColumn('cost', amount)
    .addColumn('without_cache', amount)
    .addColumn('unconfirmed_discount', amount)
    .$call(required('text', 'details'))
    .execute()
  // The other filters ride along, so that looking for a rare model or key reads only the index.
  const order = ['time', 'seq', 'key_id', 'model', 'miss_reason']
  for (const [name, columns] of Object.entries({ time: order, tenant: ['tenant', ...order] })) {
    await db.schema.createIndex(`cachemeter_receipts_by_${name}`).on('cachemeter_receipts').columns(columns).execute()
  }

  await table('cachemeter_totals')
    .$call(required('bigint', 'span', 'time'))
    .$call(dimensions)
    .$call(required('bigint', 'calls', 'priced_calls'))
    .$call(counts)
    .$call(required(amount, 'cost', 'without_cache', 'unconfirmed_discount'))
    .addPrimaryKeyConstraint('cachemeter_totals_key', ['span', 'time', 'tenant', 'key_id', 'model', 'miss_reason'])
    .modifyEnd(kind === 'sqlite' ? sql`without rowid` : sql``)
    .execute()
}

async function addLimits(db: Db): Promise<void> {
  const table = (name: string, ...key: string[]): Table =>
    db.schema
      .createTable(name)
      .$call(required('text', ...key))
      .addPrimaryKeyConstraint(`${name}_key`, key)

  await db.schema.alterTable('cachemeter_keys').addColumn('limits', 'text').execute()
  await db.schema.alterTable('cachemeter_keys').addColumn('expires', 'bigint').execute()
  await db.schema
    .alterTable('cachemeter_ledger')
    .addColumn('pruned_before', 'bigint', (column) => column.notNull().defaultTo(0))
    .execute()
  await db.schema
    .createIndex('cachemeter_totals_by_tenant')
    .on('cachemeter_totals')
    .columns(['tenant', 'span', 'time'])
    .execute()

  await table('cachemeter_tenants', 'tenant')
    .$call(required('text', 'name'))
    .$call(required('bigint', 'revision'))
    .addColumn('limits', 'text')
    .addColumn('expires', 'bigint')
    .addColumn('erased', 'bigint')
    .execute()
  await db.schema.createIndex('cachemeter_tenants_by_revision').on('cachemeter_tenants').column('revision').execute()
  await table('cachemeter_audit', 'id')
    .$call(required('bigint', 'time', 'revision'))
    .$call(required('text', 'actor', 'action', 'tenant', 'details'))
    .addColumn('key_id', 'text')
    .execute()
  await table('cachemeter_leases', 'quota', 'node').$call(required('text', 'amount')).execute()
  await table('cachemeter_buckets', 'quota')
    .$call(required('text', 'level'))
    .$call(required('bigint', 'time'))
    .execute()
  await createJournal(db)
}

/** The spool has these tables too. */
export async function createJournal(db: Pick<Db, 'schema'>): Promise<void> {
  const table = (name: string): Table =>
    db.schema
      .createTable(name)
      .ifNotExists()
      .addColumn('id', 'text', (column) => column.primaryKey())
  await table('cachemeter_nodes')
    .$call(required('text', 'machine'))
    .$call(required('bigint', 'pid', 'beat'))
    .execute()
  await table('cachemeter_open_calls')
    .$call(required('text', 'node', 'tenant', 'receipt'))
    .execute()
}
