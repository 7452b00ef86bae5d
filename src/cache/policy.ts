import type { PromptRules } from '../prompt/prompt.ts'

export const PRESET_NAMES = ['automatic', 'explicit', 'none', 'anthropic', 'openai'] as const
export type PresetName = (typeof PRESET_NAMES)[number]

export interface Lifetime {
  readonly seconds: number
  /** What a written token costs, as a multiple of the input rate. */
  readonly writeMultiple: number
}

interface CommonRules extends PromptRules {
  readonly preset: PresetName
  /** Under this count, scaled to the engine's, nothing is read or written. */
  readonly minTokens: number
  /** What a cached token costs, as a multiple of the input rate. */
  readonly readMultiple: number
}

/** Stores every whole block, and matches the longest run of them from the start. */
export interface BlockPolicy extends CommonRules {
  readonly stores: 'blocks'
  readonly blockTokens: number
  readonly ttlSeconds: number
}

/** Stores the prefix up to each marker, and matches the deepest stored prefix near one. */
export interface MarkerPolicy extends CommonRules {
  readonly stores: 'markers'
  /** Whose rules place the markers and say what too many of them mean. */
  readonly markerRules: 'anthropic' | 'openai'
  readonly maxMarkers: number
  /** How many positions a marker reaches back, its own included. */
  readonly lookback: number
  /** By the `ttl` that a marker names. The first serves a marker that names none. */
  readonly lifetimes: Readonly<Record<string, Lifetime>>
}

export interface NoCachePolicy extends CommonRules {
  readonly stores: 'nothing'
}

export type Policy = BlockPolicy | MarkerPolicy | NoCachePolicy

/**
 * What of a policy goes into its keys. Prices are left out, so a new price keeps the cache. So are the rules that only
 * shape the prompt: they show in its tokens.
 */
export function policySignature(policy: Policy): string {
  return policy.stores === 'blocks' ? `blocks ${policy.blockTokens} ${policy.ttlSeconds}` : policy.stores
}
