import { type Context, Hono } from 'hono'
import { invalidField } from '../../ledger/keys/limits.ts'
import { OwnKeys } from '../../ledger/keys/owners.ts'
import { statementCsv } from '../../ledger/reports/csv.ts'
import { DEFAULT_PAGE } from '../../ledger/reports/list.ts'
import type { Ledger } from '../../ledger/types.ts'
import { PAGE_HEADERS } from '../dashboard/layout.ts'
import { statementDocument } from '../dashboard/statement.ts'
import { headersOf } from '../http/client.ts'
import type { CallServices } from '../services.ts'
import { fieldsOf, parametersOf } from './input.ts'
import { csvResponse, PRIVATE } from './usage.ts'

/** A tenant's own balance, statements and keys. Mount it at the root; it throws its errors. */
export function accountRoutes({ ledger, auth, uploads }: CallServices): Hono {
  const tenantOf = async (c: Context): Promise<string> => (await auth.caller(headersOf(c.req.raw))).tenant
  const keysOf = async (c: Context): Promise<OwnKeys> => {
    const keys = new OwnKeys(ledger, await auth.caller(headersOf(c.req.raw)))
    parametersOf(c.req.raw, [])
    return keys
  }
  return new Hono()
    .get('/v1/balance', async (c) => balanceReply(c, ledger, await tenantOf(c)))
    .get('/v1/statement', async (c) => statementReply(c, ledger, await tenantOf(c)))
    .post('/v1/keys', async (c) => {
      const keys = await keysOf(c)
      const request = await fieldsOf<object>(uploads, c.req.raw, await tenantOf(c), ['name', 'limits', 'expiresAt'])
      const { secret, ...key } = await keys.create(request)
      return c.json({ key: secret, ...key }, 201, PRIVATE)
    })
    .get('/v1/keys', async (c) => c.json({ object: 'list', data: await (await keysOf(c)).list() }, 200, PRIVATE))
    .get('/v1/keys/:id', async (c) => {
      const key = await (await keysOf(c)).get(c.req.param('id'))
      return c.json({ ...key, ...(await ledger.balance({ ...key, keyId: key.id }, key.limits)) }, 200, PRIVATE)
    })
    .delete('/v1/keys/:id', async (c) => c.json(await (await keysOf(c)).revoke(c.req.param('id')), 200, PRIVATE))
}

export async function balanceReply(c: Context, ledger: Ledger, tenant: string): Promise<Response> {
  const { limit: sent, after } = parametersOf(c.req.raw, ['limit', 'after'])
  const limit = sent ? Number(sent) : DEFAULT_PAGE
  const entries = await ledger.listEntries(tenant, { limit, after: after || undefined })
  return c.json({ balance: await ledger.prepaidBalance(tenant), entries }, 200, PRIVATE)
}

export async function statementReply(c: Context, ledger: Ledger, tenant: string): Promise<Response> {
  const { month, format = 'json' } = parametersOf(c.req.raw, ['month', 'format'])
  if (!['json', 'csv', 'html'].includes(format)) throw invalidField('format', 'must be json, csv or html')
  const statement = await ledger.statement(tenant, month)
  if (format === 'csv') return csvResponse(`statement-${statement.month}.csv`, [statementCsv(statement)].values())
  return format === 'html' ? c.html(statementDocument(statement), 200, PAGE_HEADERS) : c.json(statement, 200, PRIVATE)
}
