import { subtractAmounts } from '../billing/money.ts'
import { formatPath } from '../prompt/path.ts'
import { adviceFor } from './advice.ts'
import type { Comparison } from './compare.ts'
import { type Difference, isMechanical, locate } from './difference.ts'
import type { Miss } from './miss.ts'
import { serving } from './policy-faults.ts'
import type { Seen } from './seen.ts'

/** A miss, and the differences behind it. One that the policy caused has none. */
export interface Diagnosis {
  readonly miss: Miss
  readonly differences: Difference[]
}

export const NOWHERE = { path: null, offset: null, before: null, after: null, changed: null } as const

/** A shorter stretch loses a block only when it happens to straddle the end of one. */
const MIN_LOSS = 32
/** How far our scaled count may be from a provider's own without anything having been missed. */
const SCALING_ERROR = 0.02

/**
 * Every reason why the later request read less than the two share, in prompt order. With `thorough`, a difference is
 * named even if it cost nothing this time.
 */
export function diagnose(comparison: Comparison, thorough = false): Diagnosis[] {
  const { after, differences, shared } = comparison
  const { tokens, reported } = after.receipt
  const { faults, reach, storedWithin } = serving(comparison)
  const lostBetween = (from: number, to: number): number => {
    const lost = after.scaled(to) - Math.max(tokens.cacheRead, after.scaled(from))
    return lost > (reported.cacheRead ? SCALING_ERROR * after.scaled(to) : 0) ? lost : 0
  }
  const byBlocks = after.model.policy.stores === 'blocks'
  const markedUpTo = after.plan.end(after.breakpoints.at(-1)?.part ?? after.last)

  const found = new Map<string, Diagnosis>()
  for (const difference of differences) {
    const { cause, position, size, section, detail } = difference
    const key = `${cause} ${section} ${detail} ${isInText(after, difference) ? difference.part : ''}`
    if (found.get(key)?.differences.push(difference)) continue
    const slight = byBlocks && shared.position - position - size < MIN_LOSS
    const lostTokens = slight && !thorough ? 0 : lostBetween(storedWithin(position), reach)
    const harmless = position >= markedUpTo || (isMechanical(difference) && slight && tokens.cacheRead > 0)
    if (lostTokens === 0 && (!thorough || harmless)) continue
    const miss = { cause, ...locate(after, difference), ...loss(after, lostTokens), fix: adviceFor(difference) }
    found.set(key, { miss, differences: [difference] })
  }

  const unserved = faults.flatMap(({ cause, path, reach, fix }) => {
    const lostTokens = lostBetween(0, reach)
    const miss = { cause, ...NOWHERE, path: formatPath(path), ...loss(after, lostTokens), fix }
    return lostTokens > 0 ? { miss, differences: [] } : []
  })
  return [...found.values(), ...unserved]
}

/** Such a difference has a place of its own. Those among the tools, or along the history, are one fault. */
export function isInText(after: Seen, difference: Difference): boolean {
  if (after.prompt.parts[difference.part]?.kind !== 'text') return false
  return difference.section === 'system' || (difference.part === after.opening && isMechanical(difference))
}

/** The lost tokens come right after those that were read, so they are the first of any that were written. */
export function loss({ receipt, tariff }: Seen, missed: number): Pick<Miss, 'lostTokens' | 'lostCost'> {
  const { tokens, cost } = receipt
  const lostTokens = Math.min(missed, tokens.input - tokens.cacheRead)
  const mended = { ...tokens, cacheRead: tokens.cacheRead + lostTokens, cacheWriteByTtl: { ...tokens.cacheWriteByTtl } }
  let left = lostTokens
  for (const [ttl, written] of Object.entries(tokens.cacheWriteByTtl).reverse()) {
    const spared = Math.min(left, written)
    mended.cacheWriteByTtl[ttl] = written - spared
    mended.cacheWrite -= spared
    left -= spared
  }
  const cheaper = tariff.cost(mended)
  return { lostTokens, lostCost: cost && cheaper && subtractAmounts(cost.total, cheaper.total) }
}
