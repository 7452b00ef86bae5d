import type { Receipt } from '../../billing/receipt.ts'
import type { CacheKeys } from '../../cache/cache-keys.ts'
import type { Model } from '../../meter/models.ts'
import type { Conversation } from '../../prompt/conversation.ts'
import type { TokenCounts } from '../../prompt/counts.ts'

/** What forwarding needs of a `MeteredCall`, which imports this folder for its own methods. */
export interface ForwardedCall {
  readonly id: string
  readonly cacheSalt: string
  readonly context: {
    readonly at: number
    readonly conversation: Conversation
    readonly model: Model
    readonly cacheKeys: CacheKeys
  }
  forwarded: boolean
  commit(): Promise<void>
  predictUsage(input: number): Promise<TokenCounts | undefined>
  settle(usage: object | null, options: { estimated: boolean }): Promise<Receipt>
  abort(): void
}
