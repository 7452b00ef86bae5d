import { formatPath } from '../json/path.ts'
import { adviceFor } from './advice.ts'
import { CAUSES } from './causes.ts'
import { newTokensOf } from './compare.ts'
import { type Difference, isMechanical, locate } from './difference.ts'
import { lostCostOf } from './lost-cost.ts'
import type { Cause, Miss } from './miss.ts'
import { serving } from './policy-faults.ts'
import type { Seen, SeenPair } from './seen.ts'

/** A miss, and the differences behind it. One that the policy caused has none. */
export interface Diagnosis {
  readonly miss: Miss
  readonly differences: Difference[]
}

export const NOWHERE = { path: null, offset: null, before: null, after: null, changed: null } as const

/** A shorter stretch loses a block only when it happens to straddle the end of one. */
export const MIN_LOSS = 32
/** How far our scaled count may be from a provider's own without anything having been missed. */
const SCALING_ERROR = 0.02
const CACHE_CAUSES: readonly Cause[] = ['evicted', 'upstream_miss', 'template_changed', 'cache_off']

/**
 * Every reason why the later request read less than the two share, in prompt order. With `thorough`, a difference is
 * named even if it cost nothing this time.
 */
export function diagnose(comparison: SeenPair, thorough = false): Diagnosis[] {
  const ofCache = diagnoseCache(comparison.after)
  // An eviction is named only where an earlier request held all that was missed. An upstream may miss beside an edit.
  const isWhole = ofCache.some(({ miss }) => miss.cause !== 'upstream_miss')
  return isWhole ? ofCache : [...ofCache, ...diagnoseRequests(comparison, thorough)]
}

function diagnoseRequests(comparison: SeenPair, thorough: boolean): Diagnosis[] {
  const { after, differences, shared } = comparison
  const { tokens, reported } = after.receipt
  const { faults, reach, storedWithin } = serving(comparison)
  const lostBetween = (from: number, to: number): number => {
    const lost = after.scaled(to) - Math.max(tokens.cacheRead, after.scaled(from))
    return lost > (reported.cacheRead ? SCALING_ERROR * after.scaled(to) : 0) ? lost : 0
  }
  const byBlocks = after.model.policy.stores === 'blocks'
  const markedUpTo = after.plan.end(after.breakpoints.at(-1)?.part ?? after.last)

  const newTokens = newTokensOf(comparison)

  const found = new Map<string, Diagnosis>()
  for (const difference of differences) {
    const { cause, position, size, section, detail } = difference
    const key = `${cause} ${section} ${detail} ${isInText(after, difference) ? difference.part : ''}`
    if (found.get(key)?.differences.push(difference)) continue
    const slight = byBlocks && shared.position - position - size < MIN_LOSS
    const lostTokens = slight && !thorough ? 0 : Math.max(0, lostBetween(storedWithin(position), reach - newTokens))
    const harmless = position >= markedUpTo || (isMechanical(difference) && slight && tokens.cacheRead > 0)
    if (lostTokens === 0 && (!thorough || harmless)) continue
    const miss = {
      cause,
      ...locate(after, difference),
      ...loss(after, lostTokens),
      fix: adviceFor(difference, after.model.policy),
    }
    found.set(key, { miss, differences: [difference] })
  }

  // No marker could have stood between the fixed text and what varies before it.
  const isMisplaced = differences.some(({ cause }) => cause === 'varying_prefix')
  const unserved = faults.flatMap(({ cause, path, reach, fix }) => {
    if (isMisplaced && cause === 'marker_on_varying_part') return []
    const lostTokens = lostBetween(0, reach - newTokens)
    const miss = { cause, ...NOWHERE, path: formatPath(path), ...loss(after, lostTokens), fix }
    return lostTokens > 0 ? { miss, differences: [] } : []
  })
  return [...found.values(), ...unserved]
}

/** Such a difference has a place of its own. Those among the tools, or along the history, are one fault. */
export function isInText(after: Seen, difference: Difference): boolean {
  if (after.prompt.parts[difference.part]?.kind !== 'text') return false
  if (difference.section === 'system' || difference.cause === 'varying_prefix') return true
  // Items in another order have no one place.
  return difference.part === after.opening && isMechanical(difference) && difference.change !== undefined
}

export function loss({ receipt }: Seen, missed: number): Pick<Miss, 'lostTokens' | 'lostCost'> {
  const lostTokens = Math.min(missed, receipt.tokens.input - receipt.tokens.cacheRead)
  return { lostTokens, lostCost: lostCostOf(receipt, lostTokens) }
}

/** Whether no change to the requests would have helped. */
export function isOfCache(cause: Cause): boolean {
  return CACHE_CAUSES.includes(cause)
}

/** A miss that no request shows: only the index or the usage knows of it, so it is taken from the receipt. */
export function diagnoseCache(seen: Seen): Diagnosis[] {
  const { miss } = seen.receipt
  if (!miss || !isOfCache(miss.cause) || (miss.lostTokens === 0 && miss.cause !== 'cache_off')) return []
  const { cause, lostTokens } = miss
  return [{ miss: { cause, ...NOWHERE, ...loss(seen, lostTokens), fix: CAUSES[cause].fix }, differences: [] }]
}
