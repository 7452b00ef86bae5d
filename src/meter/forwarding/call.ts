import type { Receipt } from '../../billing/receipt.ts'
import type { Cuts } from '../../cache/cuts.ts'
import type { Conversation } from '../../conversation/conversation.ts'
import type { TokenCounts } from '../../conversation/counts.ts'
import type { Model } from '../models.ts'

/** What forwarding needs of a `MeteredCall`, which imports this folder for its own methods. */
export interface ForwardedCall {
  readonly id: string
  readonly cacheSalt: string
  readonly begun: {
    readonly at: number
    readonly conversation: Conversation
    readonly model: Model
    readonly cuts: Cuts
  }
  forwarded: boolean
  commit(): Promise<void>
  foresee(input: number): Promise<TokenCounts | undefined>
  settle(usage: object | null, options: { estimated: boolean }): Promise<Receipt>
  abort(): void
}
