import { type Context, Hono } from 'hono'
import { CachemeterError } from '../../errors.ts'
import { TERM_NAMES } from '../../ledger/accounts/terms.ts'
import { invalidField } from '../../ledger/keys/limits.ts'
import type {
  AddedEntry,
  ApiKey,
  ChangeOptions,
  CreditRequest,
  KeyRequest,
  Ledger,
  Tenant,
  TenantChanges,
} from '../../ledger/types.ts'
import type { Auth } from '../auth.ts'
import { headersOf } from '../http/client.ts'
import type { Uploads } from '../http/uploads.ts'
import { balanceReply, statementReply } from './account.ts'
import { fieldsOf, parametersOf } from './input.ts'
import { PRIVATE, usageRoutes } from './usage.ts'

export interface AdminRouteOptions {
  readonly ledger: Ledger
  readonly auth: Auth
  readonly uploads: Uploads
  /** Resolves once this gateway has dropped what it held of the tenants that were erased. */
  forgotten(): Promise<void>
}

const TENANT_FIELDS = ['limits', 'expiresAt', ...TERM_NAMES]
const KEY_FIELDS = ['name', 'admin', 'owner', 'limits', 'expiresAt']

/** `/admin`, for admin keys alone. Mount it at the root; it throws its errors. */
export function adminRoutes({ ledger, auth, uploads, forgotten }: AdminRouteOptions): Hono {
  const authenticate = (request: Request) => auth.admin(headersOf(request))
  const bodyOf = <T>(c: Context, fields: readonly string[]): Promise<T> => fieldsOf<T>(uploads, c.req.raw, '', fields)
  const showKey = async (key: ApiKey) => ({ ...key, ...(await ledger.balance({ ...key, keyId: key.id }, key.limits)) })
  const showTenant = async (tenant: Tenant) => ({
    ...tenant,
    ...(await ledger.balance({ tenant: tenant.name }, tenant.limits)),
    balance: await ledger.prepaidBalance(tenant.name),
  })
  const added = async (c: Context, entry: AddedEntry): Promise<Response> =>
    c.json({ ...entry, balance: await ledger.prepaidBalance(entry.tenant) }, entry.repeated ? 200 : 201)
  const list = (c: Context, data: object[]): Response => c.json({ object: 'list', data })
  const by = (c: Context): ChangeOptions => ({ actor: c.get('actor') })

  return new Hono<{ Variables: { actor: string } }>()
    .use('/admin/*', async (c, next) => {
      const { keyId, tenant } = await authenticate(c.req.raw)
      c.set('actor', keyId ?? tenant)
      c.header('cache-control', PRIVATE['cache-control'])
      await next()
    })
    .post('/admin/keys', async (c) => {
      const { secret, ...key } = await ledger.createKey(await bodyOf<KeyRequest>(c, ['tenant', ...KEY_FIELDS]), by(c))
      return c.json({ key: secret, ...key }, 201)
    })
    .get('/admin/keys', async (c) => list(c, await ledger.listKeys(parametersOf(c.req.raw, ['tenant']))))
    .get('/admin/keys/:id', async (c) => c.json(await showKey(await ledger.getKey(c.req.param('id')))))
    .patch('/admin/keys/:id', async (c) =>
      c.json(await showKey(await ledger.updateKey(c.req.param('id'), await bodyOf(c, KEY_FIELDS), by(c)))),
    )
    .delete('/admin/keys/:id', async (c) => c.json(await ledger.revokeKey(c.req.param('id'), by(c))))
    .get('/admin/tenants', async (c) => list(c, await ledger.listTenants()))
    .get('/admin/tenants/:name', async (c) => c.json(await showTenant(await ledger.getTenant(c.req.param('name')))))
    .put('/admin/tenants/:name', async (c) => {
      const changes = await bodyOf<TenantChanges>(c, TENANT_FIELDS)
      if (Object.keys(changes).length === 0) throw invalidField('limits', 'is required. Send null for none')
      return c.json(await showTenant(await ledger.updateTenant(c.req.param('name'), changes, by(c))))
    })
    .patch('/admin/tenants/:name', async (c) => {
      const changes = await bodyOf<TenantChanges>(c, TENANT_FIELDS)
      return c.json(
        await showTenant(await ledger.updateTenant(c.req.param('name'), changes, { ...by(c), mergeLimits: true })),
      )
    })
    .post('/admin/tenants/:name/credits', async (c) => {
      const credit = await bodyOf<CreditRequest>(c, ['amount', 'reference', 'note'])
      return added(c, await ledger.addCredit(c.req.param('name'), credit, by(c)))
    })
    .get('/admin/tenants/:name/credits', (c) => balanceReply(c, ledger, c.req.param('name')))
    .get('/admin/tenants/:name/statement', (c) => statementReply(c, ledger, c.req.param('name')))
    .post('/admin/usage/:id/refund', async (c) => {
      const { note } = await bodyOf<{ note?: string }>(c, ['note'])
      return added(c, await ledger.refund(c.req.param('id'), { ...by(c), note }))
    })
    .delete('/admin/tenants/:name', async (c) => {
      const name = c.req.param('name')
      const erased = await ledger.eraseTenant(name, by(c))
      await forgotten().catch((cause) => {
        throw new CachemeterError('unavailable', 'the store still holds some of this tenant: erase it again', { cause })
      })
      return c.json({ name, erased: true, ...erased })
    })
    .get('/admin/audit', async (c) => {
      const { limit, ...query } = parametersOf(c.req.raw, ['tenant', 'limit', 'after'])
      return list(c, await ledger.audit({ ...query, limit: limit ? Number(limit) : undefined }))
    })
    .route('/', usageRoutes({ ledger, authenticate, audience: 'operator' })) as unknown as Hono
}
