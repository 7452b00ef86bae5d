interface Entry<V> {
  value: V
  bytes: number
  used: boolean
}

/** Dropping a sixteenth at a time spreads the cost of walking past the map's deleted entries. */
const KEPT_SHARE = 15 / 16

/**
 * A map within a number of bytes. The oldest entries go first, unless they were used since they were last passed over.
 *
 * Every request makes some twenty calls to these maps. `lru-cache` took three times as long for them, as each of its
 * calls reorders lists that are cold in the processor's caches.
 */
export class BoundedMap<K, V> {
  bytes = 0
  readonly #entries = new Map<K, Entry<V>>()
  readonly #maxBytes: number

  constructor(maxBytes: number) {
    this.#maxBytes = maxBytes
  }

  get(key: K): V | undefined {
    const entry = this.#entries.get(key)
    if (entry === undefined) return undefined
    entry.used = true
    return entry.value
  }

  /** A value that would push out most of the others is not kept. It gives the value that it replaces. */
  set(key: K, value: V, bytes: number): V | undefined {
    if (bytes > this.#maxBytes / 2) {
      this.delete(key)
      return undefined
    }
    const entry = this.#entries.get(key)
    const replaced = entry?.value
    this.bytes += bytes
    if (entry === undefined) this.#entries.set(key, { value, bytes, used: false })
    else {
      this.bytes -= entry.bytes
      entry.value = value
      entry.bytes = bytes
      entry.used = true
    }
    if (this.bytes > this.#maxBytes) this.#makeRoom(key)
    return replaced
  }

  delete(key: K): void {
    this.bytes -= this.#entries.get(key)?.bytes ?? 0
    this.#entries.delete(key)
  }

  deleteWhere(goes: (value: V) => boolean): void {
    for (const [key, { value }] of this.#entries) if (goes(value)) this.delete(key)
  }

  #makeRoom(newest: K): void {
    for (const [key, entry] of this.#entries) {
      if (this.bytes <= this.#maxBytes * KEPT_SHARE) return
      this.#entries.delete(key)
      if (entry.used || key === newest) this.#entries.set(key, entry)
      else this.bytes -= entry.bytes
      entry.used = false
    }
  }
}
