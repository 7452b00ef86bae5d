import type { CachedFrom } from '../billing/counts.ts'
import type { CallStatus, Receipt } from '../billing/receipt.ts'
import type { CacheKeys } from '../cache/cache-keys.ts'
import type { Policy } from '../cache/policy.ts'
import type { Conversation } from '../prompt/conversation.ts'
import type { ReportedCounts, TokenCounts } from '../prompt/counts.ts'
import type { LoadedTokenizer } from '../tokenizer/index.ts'
import type { EngineProfile } from '../upstream/profile.ts'

/** What relaying needs of the meter's call. */
export interface ForwardedCall {
  readonly id: string
  readonly settled: boolean
  readonly context: {
    readonly at: number
    readonly conversation: Conversation
    readonly cacheKeys: CacheKeys
    readonly model: {
      readonly policy: Policy
      readonly cachedFrom: CachedFrom
      readonly tokenizer: LoadedTokenizer
      readonly engine: EngineProfile
    }
  }
  commit(): Promise<void>
  predictUsage(input: number): Promise<TokenCounts | undefined>
  /** The cache count of a reply that has ended, which is 0 where its engine is known to leave that out. */
  finalCacheRead(reported: Readonly<ReportedCounts>): number | null
  settle(): Promise<Receipt>
  settleWith(reported: Readonly<ReportedCounts>, estimated: boolean, status: CallStatus): Promise<Receipt>
  provisionalWith(reported: Readonly<ReportedCounts>): Promise<Receipt>
  /** Ends it with no bill. `prefilled` says that the client has left the engine's work on its prompt unpaid. */
  abandon(prefilled: boolean): void
}
