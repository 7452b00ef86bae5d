import { hash, randomBytes } from 'node:crypto'
import { CachemeterError } from '../errors.ts'
import { checkTenant } from '../meter/request.ts'
import type { Db } from './database.ts'
import type { KeyRow } from './tables.ts'
import type { ApiKey, KeyRequest, NewKey } from './types.ts'

export const SECRET_PREFIX = 'cm_'
const MAX_NAME = 200

/** A secret is 192 random bits, so a slow hash would add nothing. */
export function hashOf(secret: string): string {
  return hash('sha256', secret, 'hex')
}

export function keyOf({ id, tenant, name, admin, hint, created, revoked }: KeyRow): ApiKey {
  return { id, tenant, name, admin: admin === 1, hint, created, revoked }
}

/** The row stays locked until the transaction ends, so revisions become visible in order. */
export async function nextRevision(transaction: Db): Promise<number> {
  const { key_revision } = await transaction
    .updateTable('cachemeter_ledger')
    .set((row) => ({ key_revision: row('key_revision', '+', 1) }))
    .returning('key_revision')
    .executeTakeFirstOrThrow()
  return key_revision
}

/** Two tenants that look alike in a list would be a costly slip. */
function checkText(param: string, text: string): void {
  if (text === text.trim() && !/[\p{Cc}\p{Cs}]/u.test(text)) return
  throw new CachemeterError('invalid_request', `${param} must have no control characters, and no space at either end`, {
    param,
  })
}

function checkRequest({ tenant, name }: KeyRequest): void {
  checkTenant(tenant)
  checkText('tenant', tenant)
  if (name === undefined) return
  if (typeof name !== 'string' || name.length > MAX_NAME) {
    throw new CachemeterError('invalid_request', `name must be at most ${MAX_NAME} characters`, { param: 'name' })
  }
  checkText('name', name)
}

async function insertKey(transaction: Db, request: KeyRequest, revision: number): Promise<NewKey> {
  const secret = SECRET_PREFIX + randomBytes(24).toString('hex')
  const row: KeyRow = {
    id: `key_${randomBytes(6).toString('hex')}`,
    hash: hashOf(secret),
    tenant: request.tenant,
    name: request.name || null,
    admin: request.admin === true ? 1 : 0,
    hint: secret.slice(-4),
    created: Date.now(),
    revoked: null,
    revision,
  }
  await transaction.insertInto('cachemeter_keys').values(row).execute()
  return { ...keyOf(row), secret }
}

export async function createKey(db: Db, request: KeyRequest): Promise<NewKey> {
  checkRequest(request)
  return db
    .transaction()
    .execute(async (transaction) => insertKey(transaction, request, await nextRevision(transaction)))
}

export async function createFirstKey(db: Db, request: KeyRequest): Promise<NewKey | undefined> {
  checkRequest(request)
  return db.transaction().execute(async (transaction) => {
    const revision = await nextRevision(transaction)
    const other = await transaction.selectFrom('cachemeter_keys').select('id').limit(1).executeTakeFirst()
    return other ? undefined : insertKey(transaction, request, revision)
  })
}

export async function listKeys(db: Db, tenant: string | undefined): Promise<ApiKey[]> {
  if (tenant?.includes('\0')) return []
  const all = db.selectFrom('cachemeter_keys').selectAll().orderBy('created').orderBy('revision')
  return (await (tenant === undefined ? all : all.where('tenant', '=', tenant)).execute()).map(keyOf)
}

/** Takes the secret too, since that is what one has of a key that has leaked. Revoking twice changes nothing. */
export async function revokeKey(db: Db, idOrSecret: string): Promise<ApiKey> {
  const bySecret = idOrSecret.startsWith(SECRET_PREFIX)
  const row = await db.transaction().execute(async (transaction) => {
    const revision = await nextRevision(transaction)
    return transaction
      .updateTable('cachemeter_keys')
      .set(({ fn, val }) => ({ revoked: fn.coalesce('revoked', val(Date.now())), revision }))
      .where(bySecret ? 'hash' : 'id', '=', bySecret ? hashOf(idOrSecret) : idOrSecret.replaceAll('\0', '?'))
      .returningAll()
      .executeTakeFirst()
  })
  if (row) return keyOf(row)
  throw new CachemeterError(
    'not_found',
    bySecret ? 'there is no such key' : `there is no key with the id ${idOrSecret}`,
  )
}
