import { randomBytes } from 'node:crypto'
import { type ColumnDataType, type CreateTableBuilder, sql } from 'kysely'
import { CachemeterError } from '../../errors.ts'
import { addMissColumns } from '../receipts/misses.ts'
import type { Database, Db } from './database.ts'
import type { LedgerRow } from './tables.ts'

export type Migration = (db: Db, kind: Database['kind']) => Promise<void>

/** Version N is the result of the first N. A released migration never changes: add another. */
export const MIGRATIONS: readonly Migration[] = [createTables, addLimits, addMissColumns, addStatus, addAccounts]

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
  return database.migrations.transaction().execute(async (db) => {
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
  const byId = (name: string): Table => db.schema.createTable(name).addColumn('id', 'text', (id) => id.primaryKey())
  await byId('cachemeter_nodes')
    .$call(required('text', 'machine'))
    .$call(required('bigint', 'pid', 'beat'))
    .execute()
  await byId('cachemeter_open_calls')
    .$call(required('text', 'node', 'tenant', 'receipt'))
    .execute()
}

async function addStatus(db: Db, kind: Database['kind']): Promise<void> {
  const amount = kind === 'sqlite' ? 'text' : 'numeric'
  const typed = (type: string, names: string): string => names.replace(/\w+/g, `$& ${type} not null`)
  const cell = 'span, time, tenant, key_id, model, miss_reason'
  const counts = 'calls, priced_calls, input, cache_read, cache_write, output, reasoning, billed, unconfirmed_tokens'
  const amounts = 'cost, without_cache, unconfirmed_discount'
  const statements = [
    "alter table cachemeter_receipts add column status text not null default ''",
    "alter table cachemeter_receipts add column origin text not null default ''",
    "create index cachemeter_unfinished on cachemeter_receipts (status, time, seq) where status not in ('', 'completed')",
    'create index cachemeter_receipts_by_cost on cachemeter_receipts ((coalesce(cast(cost as double precision), -1)), seq)',
    'create index cachemeter_receipts_by_input on cachemeter_receipts (input, seq)',
    'create index cachemeter_receipts_by_loss on cachemeter_receipts (lost_tokens, seq) where lost_tokens > 0',

    'alter table cachemeter_totals rename to cachemeter_totals_3',
    `create table cachemeter_totals (
      ${typed('bigint', `span, time, ${counts}`)}, ${typed(amount, amounts)},
      ${typed('text', 'tenant, key_id, model, miss_reason, status, origin')},
      constraint cachemeter_totals_cell primary key (${cell}, status, origin)
    ) ${kind === 'sqlite' ? 'without rowid' : ''}`,
    `insert into cachemeter_totals (${cell}, status, origin, ${counts}, ${amounts})
      select ${cell}, '', '', ${counts}, ${amounts} from cachemeter_totals_3`,
    'drop table cachemeter_totals_3',
    'create index cachemeter_totals_by_tenant on cachemeter_totals (tenant, span, time)',

    'alter table cachemeter_tenants add column erased_at bigint',
    `update cachemeter_tenants set erased_at = (
      select max(time) from cachemeter_audit where action = 'tenant.erased' and tenant = cachemeter_tenants.tenant
    ) where erased is not null`,
    'create table cachemeter_erased_keys (id text primary key)',
    `insert into cachemeter_erased_keys select distinct key_id from cachemeter_audit
      where key_id is not null and key_id not in (select id from cachemeter_keys)`,

    "alter table cachemeter_open_calls add column key_id text not null default ''",
    'alter table cachemeter_open_calls add column time bigint not null default 0',
    'alter table cachemeter_open_calls add column version bigint not null default 0',
    'alter table cachemeter_open_calls add column unpaid_model text',
    'alter table cachemeter_nodes add column spool text',
    'alter table cachemeter_leases add column expires bigint',
  ]
  for (const statement of statements) await sql.raw(statement).execute(db)
}

async function addAccounts(db: Db, kind: Database['kind']): Promise<void> {
  const amount = kind === 'sqlite' ? 'text' : 'numeric'
  const serial = kind === 'sqlite' ? 'integer primary key autoincrement' : 'bigserial primary key'
  const typed = (type: string, names: string): string => names.replace(/\w+/g, `$& ${type} not null`)
  const [dimensions, added] = ['tenant, key_id, model, miss_reason, status, origin', 'rates, labels, prepaid']
  const counts = 'calls, priced_calls, input, cache_read, cache_write, output, reasoning, billed, unconfirmed_tokens'
  const amounts = 'cost, without_cache, unconfirmed_discount'
  const kept = `span, time, ${dimensions}, ${counts}, ${amounts}`
  const statements = [
    'alter table cachemeter_keys add column owner bigint not null default 0',
    'alter table cachemeter_tenants add column terms text',
    'alter table cachemeter_tenants add column prepaid_from bigint',
    ...added.split(', ').map((name) => `alter table cachemeter_receipts add column ${name} text not null default ''`),

    'alter table cachemeter_totals rename to cachemeter_totals_4',
    `create table cachemeter_totals (
      ${typed('bigint', `span, time, ${counts}`)}, ${typed(amount, amounts)}, ${typed('text', `${dimensions}, ${added}`)},
      constraint cachemeter_totals_group primary key (span, time, ${dimensions}, ${added})
    ) ${kind === 'sqlite' ? 'without rowid' : ''}`,
    `insert into cachemeter_totals (${kept}, ${added}) select ${kept}, '', '', '' from cachemeter_totals_4`,
    'drop table cachemeter_totals_4',
    'create index cachemeter_totals_by_tenant on cachemeter_totals (tenant, span, time)',

    `create table cachemeter_entries (id text primary key, ${typed('bigint', 'time, revision')},
      ${typed('text', 'tenant, name, kind')}, amount ${amount} not null, reference text, note text)`,
    'create index cachemeter_entries_by_tenant on cachemeter_entries (tenant, time)',
    'create index cachemeter_refunds on cachemeter_entries (kind, reference)',
    `create table cachemeter_events (seq ${serial}, id text not null unique, time bigint not null,
      ${typed('text', 'type, tenant, data')}, receipt_seq bigint)`,
    'create index cachemeter_removed_receipts on cachemeter_events (receipt_seq) where receipt_seq is not null',
    `create table cachemeter_webhooks (id text primary key, node text not null,
      ${typed('bigint', 'served_at, first_receipt, last_receipt, last_event')})`,
  ]
  for (const statement of statements) await sql.raw(statement).execute(db)
}
