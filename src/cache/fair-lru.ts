/** An item's place among its tenant's, which run from oldest to newest. */
export interface Slot<T> {
  readonly item: T
  readonly time: number
  readonly holder: Holder<T>
  older: Slot<T> | undefined
  newer: Slot<T> | undefined
}

interface Holder<T> {
  readonly tenant: string
  weight: number
  /** Its index in the heap. */
  rank: number
  oldest: Slot<T> | undefined
  newest: Slot<T> | undefined
}

/**
 * The order of eviction where tenants share a bound: the oldest item of the tenant that holds the most goes first, so a
 * busy tenant cannot push out a quiet one. The caller says what each change weighs, since items may share memory.
 */
export class FairLru<T> {
  weight = 0
  readonly #holders = new Map<string, Holder<T>>()
  /** A binary heap, with the largest holder first. */
  readonly #heap: Holder<T>[] = []

  /** What to evict next. */
  get next(): Slot<T> | undefined {
    return this.#heap[0]?.oldest
  }

  add(tenant: string, item: T, weight: number, time: number): Slot<T> {
    let holder = this.#holders.get(tenant)
    if (!holder) {
      holder = { tenant, weight: 0, rank: this.#heap.length, oldest: undefined, newest: undefined }
      this.#holders.set(tenant, holder)
      this.#heap.push(holder)
    }
    const slot: Slot<T> = { item, time, holder, older: holder.newest, newer: undefined }
    if (holder.newest) holder.newest.newer = slot
    holder.oldest ??= slot
    holder.newest = slot
    this.grow(slot, weight)
    return slot
  }

  grow({ holder }: Slot<T>, weight: number): void {
    this.weight += weight
    holder.weight += weight
    this.#sift(holder)
  }

  remove(slot: Slot<T>, weight: number): void {
    const { holder, older, newer } = slot
    this.grow(slot, -weight)
    if (older) older.newer = newer
    else holder.oldest = newer
    if (newer) newer.older = older
    else holder.newest = older
    slot.older = slot.newer = undefined
    if (holder.oldest) return
    this.#holders.delete(holder.tenant)
    const last = this.#heap.pop() as Holder<T>
    last.rank = holder.rank
    if (last !== holder) this.#sift(last)
  }

  /** The slots from before `time`, of one tenant or of all. */
  before(time: number, tenant?: string): Slot<T>[] {
    const slots: Slot<T>[] = []
    for (const holder of tenant === undefined ? this.#heap : [this.#holders.get(tenant)])
      for (let slot = holder?.oldest; slot && slot.time < time; slot = slot.newer) slots.push(slot)
    return slots
  }

  #sift(holder: Holder<T>): void {
    const heap = this.#heap
    for (;;) {
      const { rank, weight } = holder
      const [parent, left, right] = [
        rank > 0 ? heap[(rank - 1) >> 1] : undefined,
        heap[2 * rank + 1],
        heap[2 * rank + 2],
      ]
      const child = left && right && right.weight > left.weight ? right : left
      const other = parent && parent.weight < weight ? parent : child && child.weight > weight ? child : undefined
      heap[rank] = other ?? holder
      if (!other) return
      holder.rank = other.rank
      other.rank = rank
    }
  }
}
