/** A call's token counts, free of any wire format. */
export interface TokenCounts {
  /** The whole prompt, cache reads and writes included. */
  input: number
  cacheRead: number
  cacheWrite: number
  /** `cacheWrite` by lifetime, such as `{ '5m': 500, '1h': 1000 }`. Empty under a policy without write prices. */
  cacheWriteByTtl: Record<string, number>
  /** Reasoning included. */
  output: number
  reasoning: number
}

/** What an engine said. Null is unknown, never zero. */
export type ReportedCounts = { [Name in keyof TokenCounts]: TokenCounts[Name] | null } & { served?: Served }

export const MODALITIES = ['audio', 'image', 'video'] as const
export type Modality = (typeof MODALITIES)[number]

/** The part of a call's counts that is of one modality. `input` includes `cacheRead`. */
export type MediaCounts = Partial<Record<Modality, Pick<TokenCounts, 'input' | 'cacheRead' | 'output'>>>

/** What a provider's reply says of its price, beyond the token counts. */
export interface Served {
  model?: string | undefined
  /** Such as `flex`, `priority` or `batch`. */
  tier?: string | undefined
  speed?: string | undefined
  region?: string | undefined
  /** The provider's URL or name, which tells a reseller from the model's maker. */
  host?: string | undefined
  /** US dollars, where a router says what it charged. */
  statedCost?: string | undefined
  media?: MediaCounts | undefined
  webSearches?: number | undefined
  /** The provider's inner requests. Their sum is the bill, and the outer counts are only some of them. */
  iterations?: readonly Readonly<ReportedCounts>[] | undefined
  /** Set for a request that was never sent as it stands, whose cache counts only the index can give. */
  cacheUnknown?: boolean | undefined
  /** The name of a cache count that the usage holds and that no reader knows. */
  unknownCount?: string | undefined
}
