import type { ConversationCache } from '../cache/conversations/conversation-cache.ts'
import type { MediaSpan } from '../cache/plan.ts'
import type { Planner } from '../cache/planner.ts'
import type { Store } from '../cache/stores/store.ts'
import type { BoundedMap } from '../misses/bounded-map.ts'
import type { Outcome } from '../misses/miss-reason.ts'
import type { RecentRequests } from '../misses/recent-requests.ts'
import type { Conversation } from '../prompt/conversation.ts'
import type { TenantSecrets } from '../upstream/request/tenant-secrets.ts'
import type { Measured, TokenCount } from './measured.ts'
import type { Model } from './models.ts'
import type { MeterOptions } from './options.ts'
import type { Turn } from './turn.ts'

/** What all calls of a meter share. */
export interface Services {
  readonly planner: Planner
  readonly store: Store
  readonly conversations: ConversationCache<Turn>
  readonly recent: RecentRequests
  /** What engines have counted for a prompt's media, by the key of the last. */
  readonly mediaCounts: BoundedMap<string, number>
  readonly secret: string
  secretsOf: (tenant: string) => TenantSecrets
  readonly onReceipt: MeterOptions['onReceipt']
  /** Set by a caller that explains misses itself: the models whose calls are still compared with earlier ones. */
  comparesRequests?: (model: Model) => boolean
  /** Set by the gateway. */
  maxMedia?: number
  closed: boolean
}

/** All that `begin` found out. */
export interface CallContext extends Outcome {
  readonly at: number
  readonly tenant: string
  readonly labels: Record<string, string>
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
