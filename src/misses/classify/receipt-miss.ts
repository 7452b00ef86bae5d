import type { MissReason } from '../../billing/miss-reasons.ts'
import type { Receipt } from '../../billing/receipt.ts'
import { CHANGE_OF } from '../compare/difference.ts'
import type { BilledCounts, Diagnosis, TracedCall } from './diagnose.ts'

/** Shared, since most calls end so. */
const NO_MISS = { missReason: 'none' } as const

/** A receipt's `missReason` and `miss`, from a call's first cause. */
export function receiptMiss(
  call: TracedCall,
  counts: BilledCounts,
  first: Diagnosis | undefined,
): Pick<Receipt, 'missReason' | 'miss'> {
  if (!first)
    return counts.cacheRead > 0 && call.request.match.depth > 0
      ? NO_MISS
      : { missReason: reasonWithoutCause(call, counts) }
  const { cause, path, offset, lostTokens } = first
  return { missReason: reasonOf(first, call.pairing?.continues === true), miss: { cause, path, offset, lostTokens } }
}

/** A `missReason` names the section that changed, wherever there is a name for that. */
function reasonOf({ cause, differences }: Diagnosis, continues: boolean): MissReason {
  const section = differences[0]?.section
  if (!section || cause === 'tools_reordered' || cause === 'history_trimmed') return cause
  return section === 'messages' && !continues ? cause : CHANGE_OF[section]
}

/** Nothing was lost, since no earlier request shares enough to be cached. */
function reasonWithoutCause({ pairing, request }: TracedCall, { cacheRead, rulesAssumed }: BilledCounts): MissReason {
  if (!pairing) return request.match.depth > 0 ? 'none' : 'first_seen'
  return cacheRead > 0 || rulesAssumed ? 'none' : 'below_minimum'
}
