import { createHmac } from 'node:crypto'
import { LRUCache } from 'lru-cache'

const MAX_TENANTS = 256

/** Gives each tenant a salt that keeps it apart in the engine's own cache, without telling the engine who it is. */
export function cacheSalts(secret: string): (tenant: string) => string {
  const salts = new LRUCache<string, string>({
    max: MAX_TENANTS,
    memoMethod: (tenant) => createHmac('sha256', secret).update(`cache salt ${tenant}`).digest('base64url'),
  })
  return (tenant) => salts.get(tenant) ?? salts.memo(tenant)
}
