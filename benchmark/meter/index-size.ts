import { randomFillSync, randomInt } from 'node:crypto'
import { MemoryStore } from '../../dist/src/cache/stores/memory-store.js'
import { KEY_BYTES } from '../../src/cache/stores/store.ts'
import { median } from '../support/table.ts'

/** A prompt of 100,000 tokens. */
const BLOCKS = 64
const PROMPT_BYTES = BLOCKS * KEY_BYTES
const BATCH = 100
const scope = { model: 'any', tenant: 'acme' }

/** Looks up prompts chosen at random among all that are held, so that a large index is cold in the processor's caches. */
export async function lookup(held: number): Promise<Record<string, number>> {
  const prompts = Math.ceil(held / BLOCKS)
  const keys = randomFillSync(new Uint8Array(prompts * PROMPT_BYTES))
  const keysOf = (prompt: number): Uint8Array => keys.subarray(prompt * PROMPT_BYTES, (prompt + 1) * PROMPT_BYTES)
  const store = new MemoryStore(2 ** 31)
  const before = process.memoryUsage.rss()
  for (let prompt = 0; prompt < prompts; prompt++) {
    store.commit({ scope, keys: keysOf(prompt), ttlSeconds: [600], tokens: [1568], at: 0, capacityTokens: undefined })
  }
  const bytes = (process.memoryUsage.rss() - before) / store.stats().entries

  /** Microseconds for a prompt of `known` stored blocks and `fresh` new ones. */
  const time = (known: number, fresh: number): number => {
    const batches = Array.from({ length: 1000 }, () => {
      const queries = Array.from({ length: BATCH }, () => {
        const query = randomFillSync(new Uint8Array((known + fresh) * KEY_BYTES))
        query.set(keysOf(randomInt(prompts)).subarray(0, known * KEY_BYTES))
        return query
      })
      const start = performance.now()
      for (const query of queries) {
        if (store.lookup({ scope, keys: query, rule: 'run', at: 0 }).depth !== known) throw new Error('a wrong match')
      }
      return ((performance.now() - start) * 1000) / BATCH
    })
    return median(batches)
  }
  return { followUp: time(BLOCKS, 1), parted: time(BLOCKS / 2 - 5, BLOCKS / 2 + 5), bytes }
}
