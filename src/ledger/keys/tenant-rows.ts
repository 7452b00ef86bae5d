import { NO_TERMS } from '../accounts/terms.ts'
import type { Db } from '../database/database.ts'
import type { TenantRow } from '../database/tables.ts'
import { indexed } from '../receipts/rows.ts'
import type { Tenant } from '../types.ts'
import { decodeLimits } from './limits.ts'

export function tenantOf(row: Partial<TenantRow> & { name: string }): Tenant {
  const { name, limits = null, expires = null, terms, prepaid_from: prepaidSince = null } = row
  return {
    name,
    limits: decodeLimits(limits),
    expiresAt: expires,
    ...NO_TERMS,
    ...JSON.parse(terms ?? '{}'),
    prepaidSince,
  }
}

/** Sets columns of a tenant's row, which it makes if need be. Gateways read the row again for its new revision. */
export function touchTenant(
  transaction: Db,
  name: string,
  columns: Partial<TenantRow> & { revision: number },
): Promise<TenantRow> {
  return transaction
    .insertInto('cachemeter_tenants')
    .values({ tenant: indexed(name), name: name.replaceAll('\0', '?'), ...columns })
    .onConflict((conflict) => conflict.column('tenant').doUpdateSet(columns))
    .returningAll()
    .executeTakeFirstOrThrow()
}
