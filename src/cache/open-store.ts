import { randomBytes } from 'node:crypto'
import { MemoryStore } from './memory-store.ts'
import type { Store } from './store.ts'

export interface OpenedStore {
  store: Store
  /** Keys every hash, so that nobody can compute a key from a guess at a prompt. */
  secret: string
}

export async function openStore(_setting: string | undefined, maxBytes: number): Promise<OpenedStore> {
  return { store: new MemoryStore(maxBytes), secret: process.env.CACHEMETER_SECRET || randomBytes(32).toString('hex') }
}
