import { Hono } from 'hono'
import { isRate } from '../../ledger/leases.ts'
import type { Ledger, Limits } from '../../ledger/types.ts'
import type { Auth } from '../auth.ts'
import { headersOf } from '../client.ts'
import type { Pools } from '../limits/pools.ts'
import { PRIVATE } from './usage.ts'

/** `GET /v1/limits`: the caller's own limits and its tenant's, with what is left of each. */
export function limitsRoute({ ledger, auth, pools }: { ledger: Ledger; auth: Auth; pools: Pools }): Hono {
  const standing = async (tenant: string, keyId: string | undefined, limits: Limits | null): Promise<object> => {
    const rates = limits ? pools.of(tenant, keyId, limits, Date.now()).filter(({ kind }) => isRate(kind)) : []
    if (rates.length > 0) await pools.refill(rates)
    const left = (wanted: string): number | undefined => {
      const pool = rates.find(({ kind }) => kind === wanted)
      return pool && Math.max(0, pool.rateLeft(Date.now()))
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
