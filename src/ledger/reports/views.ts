import type { ApiKey, LedgerEntry, Tenant, Totals } from '../types.ts'

/**
 * Whom a report is for. An engine without a salt shares its cache among tenants, so a tenant gets none of the
 * engine's own counts, nor the index's beside the billed ones, nor a sum of the difference. Replicas and their load
 * are the operator's business too.
 */
export type Audience = 'operator' | 'tenant'

export function entryForTenant(
  entry: LedgerEntry,
): Omit<LedgerEntry, 'reported' | 'predicted' | 'replica' | 'queueMs' | 'firstTokenMs'> {
  const { reported: _reported, predicted: _predicted, ...visible } = entry
  const { replica: _replica, queueMs: _queueMs, firstTokenMs: _firstTokenMs, ...rest } = visible
  return rest
}

export function totalsForTenant<T extends Totals>(totals: T): Omit<T, 'unconfirmed'> {
  const { unconfirmed: _unconfirmed, ...visible } = totals
  return visible
}

/** The share of input tokens that were read from the cache, or null where there was no input. */
export function hitRate({ tokens }: { tokens: { input: number; cacheRead: number } }): number | null {
  return tokens.input === 0 ? null : tokens.cacheRead / tokens.input
}

/** Such as `2026-03-01 09:30:00`, in UTC. */
export function formatTime(time: number): string {
  return new Date(time).toISOString().slice(0, -'.000Z'.length).replace('T', ' ')
}

export function roleOf({ admin, owner }: ApiKey): 'admin' | 'owner' | 'tenant' {
  return admin ? 'admin' : owner ? 'owner' : 'tenant'
}

/** A key also stops when its tenant expires. */
export function expiryOf(key: ApiKey, tenant: Tenant | undefined): number | null {
  const earlier = Math.min(key.expiresAt ?? Infinity, tenant?.expiresAt ?? Infinity)
  return earlier === Infinity ? null : earlier
}
