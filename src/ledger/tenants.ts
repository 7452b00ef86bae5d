import { type SqlBool, sql } from 'kysely'
import { checkTenant } from '../meter/request.ts'
import { audit, nextRevision } from './audit.ts'
import type { Db } from './database.ts'
import { checkTenantName } from './keys.ts'
import { decodeLimits, encodeLimits, parseExpiry, parseLimits } from './limits.ts'
import { deleteReceipts } from './retention.ts'
import { indexed } from './rows.ts'
import type { TenantRow } from './tables.ts'
import type { Erasure, Tenant, TenantChanges } from './types.ts'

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

/** Its keys go first, so that no new call comes while its receipts do. If it is cut short, it can be run again. */
export async function eraseTenant(db: Db, name: string, actor: string): Promise<Erasure> {
  checkTenant(name)
  const keys = await db.transaction().execute(async (transaction) => {
    const revision = await nextRevision(transaction)
    const held = transaction.deleteFrom('cachemeter_keys').where('tenant', '=', name.replaceAll('\0', '\u0001'))
    const keys = Number((await held.executeTakeFirst()).numDeletedRows)
    await upsert(transaction, name, { limits: null, expires: null, erased: revision, revision })
    await audit(transaction, revision, { actor, action: 'tenant.erased', tenant: name, keyId: null, details: { keys } })
    return keys
  })
  return { keys, receipts: await eraseUsage(db, name) }
}

/** Removes a tenant's open calls, receipts and totals, or those of some of its keys, and counts the receipts. */
export async function eraseUsage(db: Db, name: string, keyIds?: readonly string[]): Promise<number> {
  const ofTenant = sql<SqlBool>`tenant = ${indexed(name)}`
  const erased = keyIds ? sql<SqlBool>`${ofTenant} and key_id in (${sql.join(keyIds)})` : ofTenant
  if (!keyIds) await db.deleteFrom('cachemeter_open_calls').where(ofTenant).execute()
  const receipts = await deleteReceipts(db, erased)
  await db.transaction().execute(async (transaction) => {
    // A roll-up that read these receipts then writes nothing.
    await nextRevision(transaction)
    await transaction.deleteFrom('cachemeter_totals').where(erased).execute()
  })
  return receipts
}
