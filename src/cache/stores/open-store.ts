import { randomBytes } from 'node:crypto'
import { MemoryStore } from './memory-store.ts'
import { invalidStore, parseAddress } from './redis/address.ts'
import type { Store } from './store.ts'

export interface OpenedStore {
  store: Store
  /** Keys every hash, so that nobody can compute a key from a guess at a prompt. */
  secret: string
  /** False for one that was made for this process. */
  secretLasts: boolean
}

export async function openStore(setting: string | undefined, maxBytes: number): Promise<OpenedStore> {
  // A secret from a file often brings the file's last line break with it.
  const secret = process.env.CACHEMETER_SECRET?.trim()
  if (setting === undefined && (await isClusterWorker())) {
    throw invalidStore(
      "must be given in a node:cluster worker: each worker would keep its own index, and bill the others' hits as " +
        "misses. Give a Redis URL, or 'memory' if each tenant always reaches the same worker",
    )
  }
  if (setting === undefined || setting === 'memory') {
    return {
      store: new MemoryStore(maxBytes),
      secret: secret || randomBytes(32).toString('hex'),
      secretLasts: Boolean(secret),
    }
  }

  const address = parseAddress(setting)
  if (!secret) {
    throw invalidStore(
      'is shared, so every node must hash prompts with the same secret: set CACHEMETER_SECRET, for example to the ' +
        'output of `openssl rand -hex 32`',
    )
  }
  const { RedisStore } = await import('./redis/redis-store.ts')
  return { store: await RedisStore.open(address, secret, maxBytes), secret, secretLasts: true }
}

/** A worker always has a channel to its primary. Without one, node:cluster and the sockets it loads are not needed. */
async function isClusterWorker(): Promise<boolean> {
  return process.send !== undefined && (await import('node:cluster')).default.isWorker
}
