import { Hono } from 'hono'
import type { Ledger, Limits } from '../../ledger/types.ts'
import { Bucket } from '../../limits/bucket.ts'
import type { Leases } from '../../limits/leases.ts'
import type { Auth } from '../auth.ts'
import { headersOf } from '../http/client.ts'
import { PRIVATE } from './usage.ts'

/** `GET /v1/limits`: the caller's own limits and its tenant's, with what is left of each. */
export function limitsRoute({ ledger, auth, leases }: { ledger: Ledger; auth: Auth; leases: Leases }): Hono {
  const standing = async (tenant: string, keyId: string | undefined, limits: Limits | null): Promise<object> => {
    const all = limits ? leases.of({ tenant, keyId }, limits, Date.now()) : []
    const buckets = all.filter((lease) => lease instanceof Bucket)
    if (buckets.length > 0) await leases.refill(buckets)
    const left = (wanted: Bucket['unit']): number | undefined => {
      const bucket = buckets.find(({ unit }) => unit === wanted)
      return bucket && Math.max(0, bucket.left(Date.now()))
    }
    const balance = await ledger.balance({ tenant, keyId }, limits)
    return { limits, ...balance, remainingRequests: left('requests'), remainingTokens: left('tokens') }
  }
  return new Hono().get('/v1/limits', async (c) => {
    const { tenant, keyId, limits = null, tenantLimits, expiresAt } = await auth.caller(headersOf(c.req.raw))
    const key = keyId === undefined ? null : { id: keyId, expiresAt, ...(await standing(tenant, keyId, limits)) }
    return c.json({ tenant: { name: tenant, ...(await standing(tenant, undefined, tenantLimits)) }, key }, 200, PRIVATE)
  })
}
