import { LRUCache } from 'lru-cache'
import type { HistoryEntry, HistoryLimits, HistoryStore } from './store.ts'

type Shelf = LRUCache<string, string>

/** V8 takes two bytes a character once a string holds one beyond Latin-1. */
const BYTES_PER_CHARACTER = 2
const ENTRY_OVERHEAD_BYTES = 256
const MAX_SWEEP_MS = 60_000

const sizeOf = (text: string, id: string): number =>
  (text.length + id.length) * BYTES_PER_CHARACTER + ENTRY_OVERHEAD_BYTES

/** When full, it takes from the tenant that holds the most, so that a busy tenant cannot push out a quiet one. */
export class MemoryHistory implements HistoryStore {
  readonly #limits: HistoryLimits
  readonly #shelves = new Map<string, Shelf>()
  readonly #sweeper: NodeJS.Timeout
  #bytes = 0

  constructor(limits: HistoryLimits) {
    this.#limits = limits
    this.#sweeper = setInterval(() => this.#sweep(), Math.min(limits.ttlSeconds * 1000, MAX_SWEEP_MS)).unref()
  }

  async get(tenant: string, ids: readonly string[]): Promise<(string | undefined)[]> {
    const shelf = this.#shelves.get(tenant)
    return ids.map((id) => shelf?.get(id))
  }

  async put(tenant: string, entries: readonly HistoryEntry[]): Promise<void> {
    const shelf = this.#shelves.get(tenant) ?? this.#addShelf(tenant)
    for (const [id, text] of entries) {
      const size = sizeOf(text, id)
      shelf.delete(id)
      if (size > this.#limits.maxBytes) continue
      shelf.set(id, text, { size })
      this.#bytes += size
    }
    while (this.#bytes > this.#limits.maxBytes) this.#fullest().pop()
  }

  async delete(tenant: string, ids: readonly string[]): Promise<void> {
    for (const id of ids) this.#shelves.get(tenant)?.delete(id)
  }

  async forget(tenant: string): Promise<void> {
    this.#shelves.get(tenant)?.clear()
  }

  async close(): Promise<void> {
    clearInterval(this.#sweeper)
    this.#shelves.clear()
    this.#bytes = 0
  }

  #addShelf(tenant: string): Shelf {
    const shelf: Shelf = new LRUCache({
      maxSize: Number.MAX_SAFE_INTEGER,
      ttl: this.#limits.ttlSeconds * 1000,
      updateAgeOnGet: true,
      dispose: (text, id) => {
        this.#bytes -= sizeOf(text, id)
      },
    })
    this.#shelves.set(tenant, shelf)
    return shelf
  }

  #fullest(): Shelf {
    let fullest: Shelf | undefined
    for (const shelf of this.#shelves.values()) {
      if (!fullest || shelf.calculatedSize > fullest.calculatedSize) fullest = shelf
    }
    return fullest as Shelf
  }

  /** Expired text leaves memory even if nobody asks for it again. */
  #sweep(): void {
    for (const [tenant, shelf] of this.#shelves) {
      shelf.purgeStale()
      if (shelf.size === 0) this.#shelves.delete(tenant)
    }
  }
}
