import { hash, randomBytes } from 'node:crypto'
import { sql } from 'kysely'
import { CachemeterError } from '../../errors.ts'
import { checkTenant } from '../../meter/request.ts'
import type { Db } from '../database/database.ts'
import type { KeyRow } from '../database/tables.ts'
import type { ApiKey, AuditEntry, KeyChanges, KeyRequest, NewKey } from '../types.ts'
import { audit, nextRevision } from './audit.ts'
import { decodeLimits, encodeLimits, invalidField, parseExpiry, parseLimits } from './limits.ts'

export const SECRET_PREFIX = 'cm_'
export const SECRET_BYTES = 24
const MAX_NAME = 200

/** A secret is 192 random bits, so a slow hash would add nothing. */
export function hashOf(secret: string): string {
  return hash('sha256', secret, 'hex')
}

export function keyOf({ id, tenant, name, admin, owner, hint, created, revoked, limits, expires }: KeyRow): ApiKey {
  return {
    id,
    tenant,
    name,
    admin: admin === 1,
    owner: owner === 1,
    hint,
    created,
    revoked,
    limits: decodeLimits(limits),
    expiresAt: expires,
  }
}

/** Two tenants that look alike in a list would be a costly slip. */
function checkText(param: string, text: string): void {
  if (text === text.trim() && !/[\p{Cc}\p{Cs}]/u.test(text)) return
  throw new CachemeterError('invalid_request', `${param} must have no control characters, and no space at either end`, {
    param,
  })
}

export function checkTenantName(tenant: string): void {
  checkTenant(tenant)
  checkText('tenant', tenant)
  // Clients drop these from a URL's path, so no route could name the tenant.
  if (tenant === '.' || tenant === '..') throw invalidField('tenant', 'must not be . or ..')
}

/** The columns that `changes` sets, once all of it has been checked. */
function columnsOf({ name, admin, owner, limits, expiresAt }: KeyChanges): Partial<KeyRow> {
  if (name != null && (typeof name !== 'string' || name.length > MAX_NAME)) {
    throw invalidField('name', `must be at most ${MAX_NAME} characters`)
  }
  if (name) checkText('name', name)
  if (admin !== undefined && typeof admin !== 'boolean') throw invalidField('admin', 'must be true or false')
  if (owner !== undefined && typeof owner !== 'boolean') throw invalidField('owner', 'must be true or false')
  return {
    ...(name !== undefined && { name: name || null }),
    ...(admin !== undefined && { admin: Number(admin) }),
    ...(owner !== undefined && { owner: Number(owner) }),
    ...(limits !== undefined && { limits: encodeLimits(parseLimits(limits)) }),
    ...(expiresAt !== undefined && { expires: parseExpiry(expiresAt) }),
  }
}

function auditKey(transaction: Db, actor: string, action: AuditEntry['action'], row: KeyRow): Promise<void> {
  const { id: keyId, tenant, admin, owner, limits, expiresAt } = keyOf(row)
  const details = { admin, ...(owner && { owner }), limits, expiresAt }
  return audit(transaction, row.revision, { actor, action, tenant, keyId, details })
}

export interface KeyCreation {
  readonly actor: string
  /** Makes it only if there has never been a key. */
  readonly first?: boolean
  /** A secret that the caller derived, so that asking twice makes one key. */
  readonly secret?: string | undefined
}

export async function createKey(db: Db, request: KeyRequest, creation: KeyCreation): Promise<NewKey | undefined> {
  checkTenantName(request.tenant)
  const columns = columnsOf(request)
  if ((columns.expires ?? Infinity) <= Date.now())
    throw invalidField('expiresAt', 'is in the past, so the key would never work')
  const { actor, first, secret = SECRET_PREFIX + randomBytes(SECRET_BYTES).toString('hex') } = creation
  return db.transaction().execute(async (transaction) => {
    const revision = await nextRevision(transaction)
    const keys = transaction.selectFrom('cachemeter_keys').selectAll().limit(1)
    const other = await (first ? keys : keys.where('hash', '=', hashOf(secret))).executeTakeFirst()
    if (other) return first ? undefined : { ...keyOf(other), secret }
    const row: KeyRow = {
      id: `key_${randomBytes(6).toString('hex')}`,
      hash: hashOf(secret),
      tenant: request.tenant,
      name: null,
      admin: 0,
      owner: 0,
      hint: secret.slice(-4),
      created: Date.now(),
      revoked: null,
      limits: null,
      expires: null,
      revision,
      ...columns,
    }
    await transaction.insertInto('cachemeter_keys').values(row).execute()
    await auditKey(transaction, actor, 'key.created', row)
    return { ...keyOf(row), secret }
  })
}

export async function listKeys(db: Db, tenant: string | undefined): Promise<ApiKey[]> {
  if (tenant?.includes('\0')) return []
  const all = db.selectFrom('cachemeter_keys').selectAll().orderBy('created').orderBy('revision')
  return (await (tenant === undefined ? all : all.where('tenant', '=', tenant)).execute()).map(keyOf)
}

/** Takes the secret too, since that is what one has of a key that has leaked. */
export async function findKey(db: Db, idOrSecret: string): Promise<KeyRow> {
  const bySecret = idOrSecret.startsWith(SECRET_PREFIX)
  const row = await db
    .selectFrom('cachemeter_keys')
    .selectAll()
    .where(bySecret ? 'hash' : 'id', '=', bySecret ? hashOf(idOrSecret) : idOrSecret.replaceAll('\0', '?'))
    .executeTakeFirst()
  if (row) return row
  throw new CachemeterError(
    'not_found',
    bySecret ? 'there is no such key' : `there is no key with the id ${idOrSecret}`,
  )
}

/** Refuses an expiry in the past that would end every admin key that still works. `ends` says which keys it ends. */
export async function keepAnAdmin(transaction: Db, expires: number, ends: (key: KeyRow) => boolean): Promise<void> {
  const now = Date.now()
  if (expires > now) return
  const { rows } = await sql<KeyRow>`
    select * from cachemeter_keys where admin = 1 and revoked is null and coalesce(expires > ${now}, true)
    and tenant not in (select name from cachemeter_tenants where expires <= ${now})`.execute(transaction)
  if (rows.length === 0 || !rows.every(ends)) return
  throw invalidField('expiresAt', 'is in the past, which would leave no admin key that works')
}

function changeKey(db: Db, id: string, actor: string, columns: Partial<KeyRow>): Promise<ApiKey> {
  return db.transaction().execute(async (transaction) => {
    const revision = await nextRevision(transaction)
    const before = await findKey(transaction, id)
    // Revoking twice changes nothing.
    if (columns.revoked && before.revoked !== null) return keyOf(before)
    const row = { ...before, ...columns, revision }
    if (columns.expires) await keepAnAdmin(transaction, columns.expires, (key) => key.id === row.id)
    await transaction
      .updateTable('cachemeter_keys')
      .set({ ...columns, revision })
      .where('id', '=', row.id)
      .execute()
    await auditKey(transaction, actor, columns.revoked ? 'key.revoked' : 'key.updated', row)
    return keyOf(row)
  })
}

export async function updateKey(db: Db, id: string, changes: KeyChanges, actor: string): Promise<ApiKey> {
  return changeKey(db, id, actor, columnsOf(changes))
}

export function revokeKey(db: Db, idOrSecret: string, actor: string): Promise<ApiKey> {
  return changeKey(db, idOrSecret, actor, { revoked: Date.now() })
}
