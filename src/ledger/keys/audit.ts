import { randomBytes } from 'node:crypto'
import type { Db } from '../database/database.ts'
import { indexed } from '../receipts/rows.ts'
import { checkPageSize, DEFAULT_PAGE } from '../reports/list.ts'
import type { AuditEntry, AuditQuery } from '../types.ts'
import { invalidField } from './limits.ts'

/** The row stays locked until the transaction ends, so revisions become visible in order. */
export async function nextRevision(transaction: Db): Promise<number> {
  const { key_revision } = await transaction
    .updateTable('cachemeter_ledger')
    .set((row) => ({ key_revision: row('key_revision', '+', 1) }))
    .returning('key_revision')
    .executeTakeFirstOrThrow()
  return key_revision
}

/** Runs in the transaction of the change, so that there is never one without the other. */
export async function audit(
  transaction: Db,
  revision: number,
  { actor, action, tenant, keyId, details }: Omit<AuditEntry, 'id' | 'time'>,
): Promise<void> {
  const id = `audit_${randomBytes(8).toString('hex')}`
  const names = { actor: indexed(actor), tenant: indexed(tenant), key_id: keyId }
  await transaction
    .insertInto('cachemeter_audit')
    .values({ id, time: Date.now(), revision, action, ...names, details: JSON.stringify(details) })
    .execute()
}

export async function listAudit(db: Db, { tenant, limit = DEFAULT_PAGE, after }: AuditQuery): Promise<AuditEntry[]> {
  checkPageSize(limit)
  const all = db.selectFrom('cachemeter_audit').selectAll()
  let query = tenant === undefined ? all : all.where('tenant', '=', indexed(tenant))
  if (after !== undefined) {
    const last = await all.where('id', '=', indexed(after)).executeTakeFirst()
    if (!last) throw invalidField('after', 'must be the id of a change')
    query = query.where((row) => row(row.refTuple('time', 'revision'), '<', row.tuple(last.time, last.revision)))
  }
  const rows = await query.orderBy('time', 'desc').orderBy('revision', 'desc').limit(limit).execute()
  return rows.map(({ revision: _, key_id: keyId, details, ...row }) => ({
    ...row,
    keyId,
    details: JSON.parse(details),
  }))
}
