export interface HistoryLimits {
  readonly ttlSeconds: number
  readonly maxBytes: number
}

export type HistoryEntry = readonly [id: string, text: string]

/** Keeps text by tenant and id for a while. One that is out of reach throws `unavailable`. */
export interface HistoryStore {
  /** Each id's text, in order. Reading an entry renews its lifetime. */
  get(tenant: string, ids: readonly string[]): Promise<(string | undefined)[]>
  put(tenant: string, entries: readonly HistoryEntry[]): Promise<void>
  delete(tenant: string, ids: readonly string[]): Promise<void>
  /** Deletes all of a tenant's entries. */
  forget(tenant: string): Promise<void>
  close(): Promise<void>
}
