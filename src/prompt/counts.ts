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
export type ReportedCounts = { [Name in keyof TokenCounts]: TokenCounts[Name] | null }
