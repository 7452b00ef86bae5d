import { createHmac } from 'node:crypto'
import { LRUCache } from 'lru-cache'
import type { SummarySeal } from '../../prompt/conversation.ts'
import { summarySeal } from './summary-seal.ts'
import { tagFrom } from './tenant-tag.ts'

/** What keeps a tenant apart in the engine's own cache, without telling the engine who it is. */
export interface TenantSecrets {
  readonly cacheSalt: string
  /** The tenant `default` has none, so that one person's prompts stay as they are. */
  readonly tag: string | undefined
  readonly seal: SummarySeal
}

const MAX_TENANTS = 256
const UNTAGGED_TENANT = 'default'

export function tenantSecrets(secret: string): (tenant: string) => TenantSecrets {
  const digest = (text: string): Buffer => createHmac('sha256', secret).update(text).digest()
  const known = new LRUCache<string, TenantSecrets>({
    max: MAX_TENANTS,
    memoMethod: (tenant) => ({
      cacheSalt: digest(`cache salt ${tenant}`).toString('base64url'),
      tag: tenant === UNTAGGED_TENANT ? undefined : tagFrom(digest(`tenant tag ${tenant}`)),
      seal: summarySeal(digest(`summary key ${tenant}`)),
    }),
  })
  return (tenant) => known.get(tenant) ?? known.memo(tenant)
}
