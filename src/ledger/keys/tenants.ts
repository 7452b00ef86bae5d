import { type SqlBool, sql } from 'kysely'
import { checkTenant } from '../../meter/request.ts'
import { withTerms } from '../accounts/terms.ts'
import type { Database, Db } from '../database/database.ts'
import { deleteReceipts } from '../receipts/retention.ts'
import { indexed } from '../receipts/rows.ts'
import type { Erasure, Tenant, TenantChanges } from '../types.ts'
import { audit, nextRevision } from './audit.ts'
import { checkTenantName, keepAnAdmin } from './keys.ts'
import { encodeLimits, mergeLimits, parseExpiry, parseLimits } from './limits.ts'
import { tenantOf, touchTenant } from './tenant-rows.ts'

/** A tenant is only a name, so one that has never been seen has no limits. */
export async function findTenant(db: Db, name: string): Promise<Tenant> {
  checkTenant(name)
  const row = await db
    .selectFrom('cachemeter_tenants')
    .selectAll()
    .where('tenant', '=', indexed(name))
    .executeTakeFirst()
  return tenantOf(row ?? { name })
}

/** Whether the ledger holds anything of this name, so that a mistyped one can be told. */
export async function hasTenant(db: Db, name: string): Promise<boolean> {
  if (isSet(await findTenant(db, name))) return true
  const any = (table: string, held: string) => sql`exists (select 1 from ${sql.table(table)} where tenant = ${held})`
  const { rows } = await sql`select 1 where ${any('cachemeter_keys', name.replaceAll('\0', '\u0001'))}
    or ${any('cachemeter_receipts', indexed(name))} or ${any('cachemeter_totals', indexed(name))}`.execute(db)
  return rows.length > 0
}

const isSet = ({ name: _, ...settings }: Tenant): boolean => Object.values(settings).some((value) => value !== null)

/** Those with a key, a setting or a credit, by name. */
export async function listTenants(db: Db): Promise<Tenant[]> {
  const keyed = await db.selectFrom('cachemeter_keys').select('tenant').distinct().execute()
  const tenants = new Map(keyed.map(({ tenant }) => [tenant, tenantOf({ name: tenant })]))
  for (const row of await db.selectFrom('cachemeter_tenants').selectAll().execute()) {
    if (isSet(tenantOf(row))) tenants.set(row.name, tenantOf(row))
  }
  return [...tenants.values()].sort((a, b) => (a.name < b.name ? -1 : 1))
}

/** `merge` changes only the limits that are named, where otherwise they are replaced whole. */
export async function updateTenant(
  db: Db,
  name: string,
  changes: TenantChanges,
  { actor, merge }: { actor: string; merge: boolean },
): Promise<Tenant> {
  checkTenantName(name)
  return db.transaction().execute(async (transaction) => {
    const revision = await nextRevision(transaction)
    const before = await findTenant(transaction, name)
    const { limits: sent, expiresAt } = changes
    const limits = sent === undefined ? before.limits : merge ? mergeLimits(before.limits, sent) : parseLimits(sent)
    const expires = expiresAt === undefined ? before.expiresAt : parseExpiry(expiresAt)
    if (expiresAt != null) await keepAnAdmin(transaction, expires as number, (key) => key.tenant === name)
    const terms = Object.fromEntries(Object.entries(withTerms(before, changes)).filter(([, term]) => term !== null))
    const columns = { limits: encodeLimits(limits), expires, terms: JSON.stringify(terms), revision }
    const details = { limits, expiresAt: expires, ...terms }
    await audit(transaction, revision, { actor, action: 'tenant.updated', tenant: name, keyId: null, details })
    return tenantOf(await touchTenant(transaction, name, columns))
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
    const cleared = { limits: null, expires: null, terms: null, prepaid_from: null }
    await transaction.deleteFrom('cachemeter_entries').where(ofTenant).execute()
    await touchTenant(transaction, name, { ...cleared, erased: revision, erased_at: now, revision })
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
    await transaction.deleteFrom('cachemeter_events').where(ofTenant).execute()
  })
  return { keys, receipts }
}
