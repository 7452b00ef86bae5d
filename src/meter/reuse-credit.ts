import { createHmac } from 'node:crypto'
import { KEY_BYTES, type Scope, type Store } from '../cache/stores/store.ts'

/** How long a tenant gets no credit for the engine's reuse, after one of its clients left a prefill unpaid. */
export const UNPAID_GUARD_MS = 3_600_000

/**
 * Whether a tenant may be credited with what the engine reused beyond our index. Without this guard, a client could send
 * a prompt, leave, and then buy that prefill at the cached rate. It is an entry in the store, so a fleet shares it.
 */
export class ReuseCredit {
  readonly #store: Store
  readonly #secret: string

  constructor(store: Store, secret: string) {
    this.#store = store
    this.#secret = secret
  }

  withhold(scope: Scope, at: number): void {
    const ttlSeconds = [UNPAID_GUARD_MS / 1000]
    this.#store.commit({ ...this.#entryOf(scope), ttlSeconds, tokens: [0], at, capacityTokens: undefined })
  }

  /** A store that is out of reach may hold a guard. */
  async isGranted(scope: Scope, at: number): Promise<boolean> {
    const { depth, degraded } = await this.#store.lookup({ ...this.#entryOf(scope), rule: 'run', at })
    return depth === 0 && !degraded
  }

  /** Under a model name of its own, so that the model's `capacityTokens` never evicts it. */
  #entryOf({ model, tenant }: Scope): { scope: Scope; keys: Uint8Array } {
    const digest = createHmac('sha256', this.#secret).update(JSON.stringify(['unpaid', model, tenant]))
    return { scope: { model: '\nunpaid', tenant }, keys: digest.digest().subarray(0, KEY_BYTES) }
  }
}
