import { type SqlBool, sql } from 'kysely'
import { checkTenant } from '../../meter/request.ts'
import type { Database, Db } from '../database/database.ts'
import type { TenantRow } from '../database/tables.ts'
import { deleteReceipts } from '../receipts/retention.ts'
import { indexed } from '../receipts/rows.ts'
import type { Erasure, Tenant, TenantChanges } from '../types.ts'
import { audit, nextRevision } from './audit.ts'
import { checkTenantName } from './keys.ts'
import { decodeLimits, encodeLimits, parseExpiry, parseLimits } from './limits.ts'

export function tenantOf({ name, limits, expires }: Pick<TenantRow, 'name' | 'limits' | 'expires'>): Tenant {
  return { name, limits: decodeLimits(limits), expiresAt: expires }
}

const unlimited = (name: string): Tenant => ({ name, limits: null, expiresAt: null })

/** A tenant is only a name, so one that has never been seen has no limits. */
export async function findTenant(db: Db, name: string): Promise<Tenant> {
  checkTenant(name)
  const row = await db
    .selectFrom('cachemeter_tenants')
    .selectAll()
    .where('tenant', '=', indexed(name))
    .executeTakeFirst()
  return row ? tenantOf(row) : unlimited(name)
}

/** Those with a key, a limit or an expiry, by name. */
export async function listTenants(db: Db): Promise<Tenant[]> {
  const keyed = await db.selectFrom('cachemeter_keys').select('tenant').distinct().execute()
  const tenants = new Map(keyed.map(({ tenant }) => [tenant, unlimited(tenant)]))
  for (const row of await db.selectFrom('cachemeter_tenants').selectAll().execute()) {
    if (row.limits !== null || row.expires !== null) tenants.set(row.name, tenantOf(row))
  }
  return [...tenants.values()].sort((a, b) => (a.name < b.name ? -1 : 1))
}

function upsert(transaction: Db, name: string, columns: Partial<TenantRow> & { revision: number }): Promise<TenantRow> {
  return transaction
    .insertInto('cachemeter_tenants')
    .values({ tenant: indexed(name), name: name.replaceAll('\0', '?'), ...columns })
    .onConflict((conflict) => conflict.column('tenant').doUpdateSet(columns))
    .returningAll()
    .executeTakeFirstOrThrow()
}

export async function updateTenant(db: Db, name: string, changes: TenantChanges, actor: string): Promise<Tenant> {
  checkTenantName(name)
  const columns = {
    ...(changes.limits !== undefined && { limits: encodeLimits(parseLimits(changes.limits)) }),
    ...(changes.expiresAt !== undefined && { expires: parseExpiry(changes.expiresAt) }),
  }
  return db.transaction().execute(async (transaction) => {
    const revision = await nextRevision(transaction)
    const tenant = tenantOf(await upsert(transaction, name, { ...columns, revision }))
    const details = { limits: tenant.limits, expiresAt: tenant.expiresAt }
    await audit(transaction, revision, { actor, action: 'tenant.updated', tenant: name, keyId: null, details })
    return tenant
  })
}

/** Its keys go first, and from then on none of its receipts is taken. If it is cut short, it can be run again. */
export async function eraseTenant(database: Database, name: string, actor: string, now: number): Promise<Erasure> {
  checkTenant(name)
  const { db } = database
  const ofTenant = sql<SqlBool>`tenant = ${indexed(name)}`
  const keys = await db.transaction().execute(async (transaction) => {
    const revision = await nextRevision(transaction)
    const held = sql`from cachemeter_keys where tenant = ${name.replaceAll('\0', '\u0001')}`
    await sql`insert into cachemeter_erased_keys select id ${held}`.execute(transaction)
    const keys = Number((await sql`delete ${held}`.execute(transaction)).numAffectedRows)
    await upsert(transaction, name, { limits: null, expires: null, erased: revision, erased_at: now, revision })
    await audit(transaction, revision, { actor, action: 'tenant.erased', tenant: name, keyId: null, details: { keys } })
    return keys
  })
  // A write that began before that may not have seen it.
  await database.settledSeq()
  await db.deleteFrom('cachemeter_open_calls').where(ofTenant).execute()
  const receipts = await deleteReceipts(db, ofTenant)
  await db.transaction().execute(async (transaction) => {
    // A roll-up that read these receipts then writes nothing.
    await nextRevision(transaction)
    await transaction.deleteFrom('cachemeter_totals').where(ofTenant).execute()
  })
  return { keys, receipts }
}
