import type { CachedFrom } from '../billing/counts.ts'
import type { Receipt } from '../billing/receipt.ts'
import type { CacheKeys } from '../cache/cache-keys.ts'
import type { Policy } from '../cache/policy.ts'
import type { Conversation } from '../prompt/conversation.ts'
import type { ReportedCounts, TokenCounts } from '../prompt/counts.ts'
import type { LoadedTokenizer } from '../tokenizer/index.ts'
import type { EngineProfile } from '../upstream/profile.ts'

/** What relaying needs of the meter's call. */
export interface ForwardedCall {
  readonly id: string
  readonly promptTokens: number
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
  settle(): Promise<Receipt>
  settleWith(reported: Readonly<ReportedCounts>, estimated: boolean, answered: boolean): Promise<Receipt>
  draftWith(reported: Readonly<ReportedCounts>): Receipt
  abort(): void
}
