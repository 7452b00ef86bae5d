import type { MarkedPosition } from '../cache/cache-keys.ts'
import type { Policy } from '../cache/policy.ts'
import type { ReportedCounts, TokenCounts } from '../prompt/counts.ts'
import type { Scale } from './scale.ts'

/** Whose cache counts are billed: the index's, the engine's own, or the lesser of the two. */
export const CACHED_FROM = ['index', 'upstream', 'confirmed'] as const
export type CachedFrom = (typeof CACHED_FROM)[number]

/** The name for a provider's writes where neither it nor a policy gives one. */
export const DEFAULT_LIFETIME = '5m'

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

/** The whole blocks of the engine's own count. A tenant that is kept apart in the engine is billed no fewer as cached. */
export function reusedBlocks(policy: Policy, reported: number | null, input: number): number {
  if (policy.stores !== 'blocks' || reported === null) return 0
  const reused = Math.min(reported, input)
  const whole = reused - (reused % policy.blockTokens)
  return whole < policy.minTokens ? 0 : whole
}

/**
 * A provider's own cache counts, where what it leaves out is 0. Writes that it does not split by lifetime follow the
 * request's markers, if those are known.
 */
export function providerCounts(policy: Policy, reported: Readonly<ReportedCounts>, found?: IndexResult): CacheCounts {
  const input = reported.input ?? 0
  const cacheRead = Math.min(reported.cacheRead ?? 0, input)
  const cacheWrite = Math.min(reported.cacheWrite ?? 0, input - cacheRead)
  const cacheWriteByTtl = noWrites(policy)
  if (cacheWrite === 0) return { cacheRead, cacheWrite, cacheWriteByTtl }
  const split = reported.cacheWriteByTtl ?? (found ? countsAfterRead(found, cacheRead).cacheWriteByTtl : {})
  const rest = found?.markers.at(-1)?.ttl ?? Object.keys(cacheWriteByTtl)[0] ?? DEFAULT_LIFETIME
  let left = cacheWrite
  for (const [ttl, tokens] of Object.entries(split)) {
    if (tokens === 0) continue
    cacheWriteByTtl[ttl] = Math.min(tokens, left)
    left -= cacheWriteByTtl[ttl]
  }
  if (left > 0) cacheWriteByTtl[rest] = (cacheWriteByTtl[rest] ?? 0) + left
  return { cacheRead, cacheWrite, cacheWriteByTtl }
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
