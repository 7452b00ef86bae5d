import type { Rates } from '../../billing/rates.ts'
import type { TokenCounts } from '../../prompt/counts.ts'
import type { BillableModel } from '../../providers/listed-models.ts'
import type { LogPlace } from '../import/read.ts'

/** A call whose prompt the log does not hold, with the counts and rates that it was billed by. */
export interface BilledUsage extends LogPlace {
  readonly at: number
  /** False where `at` is assumed. */
  readonly timed: boolean
  /** When its reply began, where the log says. */
  readonly replyTime: number | undefined
  readonly model: BillableModel
  /** Equal for the calls of one tenant's conversation. A subagent has its own. Undefined where the log names none. */
  readonly conversation: number | undefined
  readonly tokens: Omit<TokenCounts, 'reasoning'>
  /** Equal rates are one object. */
  readonly rates: Rates | null
  /** False for a call before `from`. It is in no figure, and only shows what the cache held. */
  readonly inRange: boolean
}
