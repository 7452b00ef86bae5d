import type { MarkedPosition } from '../cache/cache-keys.ts'
import type { Policy } from '../cache/policy.ts'
import type { ReportedCounts, TokenCounts } from '../prompt/counts.ts'
import type { Scale } from './scale.ts'

/** Whose cache counts are billed: the index's, the engine's own, or the lesser of the two. */
export const CACHED_FROM = ['index', 'upstream', 'confirmed'] as const
export type CachedFrom = (typeof CACHED_FROM)[number]

export type CacheCounts = Pick<TokenCounts, 'cacheRead' | 'cacheWrite' | 'cacheWriteByTtl'>

/** What the index found. Positions are in the prompt's own tokens. */
export interface IndexResult {
  readonly policy: Policy
  readonly scale: Scale
  readonly matchedTokens: number
  /** The markers whose prefixes were stored. */
  readonly markers: readonly MarkedPosition[]
}

/** The cache counts by the index alone. */
export function predictCounts(found: IndexResult): CacheCounts {
  const read = found.scale(found.matchedTokens)
  return countsAfterRead(found, read < found.policy.minTokens ? 0 : read)
}

/** Each marker pays, at its own lifetime's rate, for what lies between it and whatever came before. */
function countsAfterRead({ policy, scale, markers }: IndexResult, cacheRead: number): CacheCounts {
  const cacheWriteByTtl = noWrites(policy)
  let covered = cacheRead
  for (const { position, ttl } of markers) {
    const end = scale(position)
    if (end < policy.minTokens || end <= covered) continue
    cacheWriteByTtl[ttl] = (cacheWriteByTtl[ttl] ?? 0) + end - covered
    covered = end
  }
  return { cacheRead, cacheWrite: covered - cacheRead, cacheWriteByTtl }
}

function noWrites(policy: Policy): Record<string, number> {
  const byTtl: Record<string, number> = {}
  if (policy.stores === 'markers') for (const ttl in policy.lifetimes) byTtl[ttl] = 0
  return byTtl
}

/** The cache counts that are billed. A count that the engine did not report comes from the index. */
export function chooseCounts(
  cachedFrom: CachedFrom,
  found: IndexResult,
  predicted: CacheCounts,
  reported: Readonly<ReportedCounts>,
  input: number,
): CacheCounts {
  const { policy } = found
  if (cachedFrom === 'index' || policy.stores === 'nothing') return predicted
  const upstream = cachedFrom === 'upstream'

  const cacheRead = Math.min(reported.cacheRead ?? predicted.cacheRead, upstream ? input : predicted.cacheRead)
  if (policy.stores === 'blocks') return { ...predicted, cacheRead }

  const room = input - cacheRead
  const ours = upstream ? countsAfterRead(found, cacheRead) : predicted
  const cacheWrite = Math.min(reported.cacheWrite ?? ours.cacheWrite, upstream ? room : ours.cacheWrite)
  const split = (upstream && reported.cacheWriteByTtl) || ours.cacheWriteByTtl
  return { cacheRead, cacheWrite, cacheWriteByTtl: spread(cacheWrite, split, found) }
}

/** Whose count of the read was billed. `confirmed` is ours, which the engine's has borne out. */
export function billedFrom(cachedFrom: CachedFrom, predicted: number, reported: number | null): CachedFrom {
  if (cachedFrom === 'index' || reported === null) return 'index'
  return cachedFrom === 'confirmed' && reported >= predicted ? 'confirmed' : 'upstream'
}

/** Fits a split by lifetime to a total. What the split does not account for goes with the last marker. */
function spread(total: number, split: Readonly<Record<string, number>>, found: IndexResult): Record<string, number> {
  const byTtl = noWrites(found.policy)
  const offered = Object.keys(byTtl)
  let left = total
  for (const ttl of offered) {
    byTtl[ttl] = Math.min(split[ttl] ?? 0, left)
    left -= byTtl[ttl]
  }
  const rest = found.markers.at(-1)?.ttl ?? (offered[0] as string)
  byTtl[rest] = (byTtl[rest] ?? 0) + left
  return byTtl
}
