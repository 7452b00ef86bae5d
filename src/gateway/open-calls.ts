/**
 * Calls in progress, by id.
 *
 * A `Map` under churn leaves a chain of outgrown tables that still hold their entries. Once one of them is in V8's old
 * space, every later call is copied there too: 8 KB a request. So the map holds only a slot, which is emptied.
 */
export class OpenCalls<Call> {
  readonly #slots = new Map<string, { call: Call | undefined }>()

  get size(): number {
    return this.#slots.size
  }

  get(id: string): Call | undefined {
    return this.#slots.get(id)?.call
  }

  add(id: string, call: Call): void {
    this.#slots.set(id, { call })
  }

  delete(id: string): void {
    const slot = this.#slots.get(id)
    if (slot) slot.call = undefined
    this.#slots.delete(id)
  }

  all(): Call[] {
    return [...this.#slots.values()].flatMap(({ call }) => call ?? [])
  }
}
