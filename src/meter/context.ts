import type { CacheKeys } from '../cache/cache-keys.ts'
import type { ConversationCache } from '../cache/conversations/conversation-cache.ts'
import type { Breakpoint } from '../cache/markers.ts'
import type { MediaSpan } from '../cache/plan.ts'
import type { Planner } from '../cache/planner.ts'
import type { Policy } from '../cache/policy.ts'
import type { Match, Store } from '../cache/stores/store.ts'
import type { BoundedMap } from '../misses/bounded-map.ts'
import type { RecentRequests } from '../misses/search/recent-requests.ts'
import type { CallTrace } from '../misses/trace.ts'
import type { Conversation } from '../prompt/conversation.ts'
import type { Prompt } from '../prompt/prompt.ts'
import type { TenantSecrets } from '../upstream/request/tenant-secrets.ts'
import type { Measured, TokenCount } from './measured.ts'
import type { Model } from './models.ts'
import type { MeterOptions } from './options.ts'
import type { ReuseCredit } from './reuse-credit.ts'
import type { CustomerPrices } from './tariffs.ts'
import type { Turn } from './turn.ts'

/** Once an engine has reported a count of cached tokens, a reply of its without one reused none. */
export interface CountingEngine {
  reportsCache: boolean
}

/** What all calls of a meter share. */
export interface Services {
  readonly planner: Planner
  readonly store: Store
  readonly conversations: ConversationCache<Turn>
  readonly recent: RecentRequests
  /** What engines have counted for a prompt's media, by the key of the last. */
  readonly mediaCounts: BoundedMap<string, number>
  readonly reuseCredit: ReuseCredit
  /** The models whose engines have been seen to count cached tokens, for calls that name no replica. */
  readonly counting: WeakMap<Model, CountingEngine>
  readonly secret: string
  secretsOf: (tenant: string) => TenantSecrets
  readonly onReceipt: MeterOptions['onReceipt']
  /** Set by the gateway. */
  maxMedia?: number
  closed: boolean
}

/** All that `begin` found out. */
export interface CallContext {
  readonly policy: Policy
  readonly prompt: Prompt
  readonly breakpoints: readonly Breakpoint[]
  readonly cacheKeys: CacheKeys
  readonly match: Match
  readonly trace: CallTrace
  readonly at: number
  readonly tenant: string
  readonly labels: Record<string, string>
  /** Set by the gateway, for a tenant with terms of its own. */
  customer?: CustomerPrices
  readonly conversation: Conversation
  readonly model: Model
  readonly measured: Measured
  /** The length of what was matched, and our count of the request. With markers and a template, the two differ. */
  readonly promptTokens: number
  readonly ownCount: TokenCount
  readonly media: readonly MediaSpan[]
  /** How much of the match was stored since the engine was last seen to lose its cache. */
  readonly warmTokens: number
}
