import { FairLru, type Slot } from '../../cache/fair-lru.ts'
import type { HistoryEntry, HistoryLimits, HistoryStore } from './store.ts'

interface Stored {
  readonly key: string
  readonly text: string
}

/** V8 takes two bytes a character once a string holds one beyond Latin-1. */
const BYTES_PER_CHARACTER = 2
const ENTRY_OVERHEAD_BYTES = 256
const MAX_SWEEP_MS = 60_000

const keyOf = (tenant: string, id: string): string => `${tenant.length} ${tenant}${id}`
const sizeOf = ({ key, text }: Stored): number =>
  (text.length + key.length) * BYTES_PER_CHARACTER + ENTRY_OVERHEAD_BYTES

export class MemoryHistory implements HistoryStore {
  readonly #limits: HistoryLimits
  readonly #slots = new Map<string, Slot<Stored>>()
  readonly #order = new FairLru<Stored>()
  readonly #sweeper: NodeJS.Timeout

  constructor(limits: HistoryLimits) {
    this.#limits = limits
    // Expired text leaves memory even if nobody asks for it again.
    const sweep = (): void => this.#removeBefore(this.#expiredBefore())
    this.#sweeper = setInterval(sweep, Math.min(limits.ttlSeconds * 1000, MAX_SWEEP_MS)).unref()
  }

  async get(tenant: string, ids: readonly string[]): Promise<(string | undefined)[]> {
    this.#removeBefore(this.#expiredBefore(), tenant)
    return ids.map((id) => {
      const stored = this.#slots.get(keyOf(tenant, id))?.item
      if (stored) this.#set(tenant, stored)
      return stored?.text
    })
  }

  async put(tenant: string, entries: readonly HistoryEntry[]): Promise<void> {
    for (const [id, text] of entries) this.#set(tenant, { key: keyOf(tenant, id), text })
    const order = this.#order
    while (order.next && order.weight > this.#limits.maxBytes) this.#remove(order.next.item.key)
  }

  async delete(tenant: string, ids: readonly string[]): Promise<void> {
    for (const id of ids) this.#remove(keyOf(tenant, id))
  }

  async forget(tenant: string): Promise<void> {
    this.#removeBefore(Infinity, tenant)
  }

  async close(): Promise<void> {
    clearInterval(this.#sweeper)
    this.#removeBefore(Infinity)
  }

  #set(tenant: string, stored: Stored): void {
    const size = sizeOf(stored)
    this.#remove(stored.key)
    if (size <= this.#limits.maxBytes)
      this.#slots.set(stored.key, this.#order.add(tenant, stored, size, performance.now()))
  }

  #remove(key: string): void {
    const slot = this.#slots.get(key)
    if (slot) this.#order.remove(slot, sizeOf(slot.item))
    this.#slots.delete(key)
  }

  #removeBefore(time: number, tenant?: string): void {
    for (const { item } of this.#order.before(time, tenant)) this.#remove(item.key)
  }

  #expiredBefore(): number {
    return performance.now() - this.#limits.ttlSeconds * 1000
  }
}
