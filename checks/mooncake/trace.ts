import { hash, randomUUID } from 'node:crypto'
import { readLines } from '../../benchmark/support/corpus.ts'
import { KEY_BYTES, type Store } from '../../src/cache/stores/store.ts'

export const BLOCK_TOKENS = 512
const NO_EXPIRY_SECONDS = [365 * 24 * 3600]

export interface TraceRequest {
  readonly at: number
  readonly outputTokens: number
  /** A key for each block, the last partial one included. A block's id already stands for its whole prefix. */
  readonly keys: Uint8Array
}

export function readTrace(folder: string, name: string): TraceRequest[] {
  return readLines(folder, `mooncake-${name}`).map((line) => {
    const request: { timestamp: number; output_length: number; hash_ids: number[] } = JSON.parse(line)
    const keys = Buffer.concat(request.hash_ids.map((id) => hash('sha256', `${id}`, 'buffer').subarray(0, KEY_BYTES)))
    return { at: request.timestamp, outputTokens: request.output_length, keys }
  })
}

/** A cache of so many blocks, as a model of its own in a store. */
export class TraceCache {
  readonly #store: Store
  readonly #scope = { model: `mooncake ${randomUUID()}`, tenant: 'trace' }
  readonly #capacityTokens: number | undefined

  constructor(store: Store, blocks: number | undefined) {
    this.#store = store
    this.#capacityTokens = blocks && blocks * BLOCK_TOKENS
  }

  /** Gives how many blocks were cached, and caches them all. */
  async serve({ keys, at }: TraceRequest): Promise<number> {
    const [scope, capacityTokens] = [this.#scope, this.#capacityTokens]
    const { depth, degraded } = await this.#store.lookup({ scope, keys, rule: 'run', at })
    const commit = { scope, keys, ttlSeconds: NO_EXPIRY_SECONDS, tokens: [BLOCK_TOKENS], at, capacityTokens }
    if (degraded || !(await this.#store.commit(commit))) throw new Error('The store did not answer')
    return depth
  }

  async clear(): Promise<void> {
    await this.#store.clear({ model: this.#scope.model })
  }
}
