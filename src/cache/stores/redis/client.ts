import { isIP } from 'node:net'
import { setTimeout as sleep } from 'node:timers/promises'
import type { Cluster, Redis, RedisOptions } from 'ioredis'
import { CachemeterError, messageOf } from '../../../errors.ts'
import { type Endpoint, invalidStore, type RedisAddress } from './address.ts'
import { REFUND_SCRIPT, SPEND_SCRIPT } from './budget.ts'
import { COMMIT_SCRIPT } from './entries.ts'

type Library = Pick<typeof import('ioredis'), 'Redis' | 'Cluster'>

interface Scripts {
  commitEntries(count: number, names: readonly string[], entries: readonly string[]): Promise<unknown>
  spend(count: number, keys: readonly string[], values: readonly (string | number)[]): Promise<string[]>
  refund(count: number, keys: readonly string[], names: readonly string[]): Promise<unknown>
}

export type Client = (Redis | Cluster) & Scripts

const SCRIPTS = {
  commitEntries: { lua: COMMIT_SCRIPT },
  spend: { lua: SPEND_SCRIPT },
  refund: { lua: REFUND_SCRIPT },
}

/** A gateway and its Redis are often started together. */
const START_PATIENCE_MS = 3000
const RECONNECT_MS = 200
const CONNECT_TIMEOUT_MS = 2000
/** A connection that owes an answer for this much longer than any call waits is replaced. */
const SILENCE_MS = 5000

/** Connects to a single node, or to the cluster that it turns out to belong to. */
export async function connect(address: RedisAddress): Promise<Client> {
  const library = await import(/* webpackIgnore: true */ /* turbopackIgnore: true */ 'ioredis').catch(
    (cause: NodeJS.ErrnoException) => {
      if (cause.code !== 'ERR_MODULE_NOT_FOUND') throw cause
      throw invalidStore('is a Redis URL, which needs the ioredis package: npm install ioredis')
    },
  )
  const giveUpAt = Date.now() + START_PATIENCE_MS
  for (let attempt = 1; ; attempt++) {
    try {
      return await connectThrough(library, address, address.nodes[(attempt - 1) % address.nodes.length] as Endpoint)
    } catch (error) {
      if (error instanceof CachemeterError) throw error
      const why = describeFailure(error, address)
      if (/^(WRONGPASS|NOAUTH|NOPERM|ERR)/.test(why))
        throw invalidStore(`was refused by Redis at ${address.label}: ${why}`)
      if (attempt >= address.nodes.length && Date.now() > giveUpAt) throw unavailable(address, error)
      await sleep(RECONNECT_MS)
    }
  }
}

async function connectThrough(library: Library, address: RedisAddress, endpoint: Endpoint): Promise<Client> {
  const options = nodeOptions(address, endpoint)
  const node = await ready(
    new library.Redis({
      ...options,
      ...endpoint,
      db: address.db,
      lazyConnect: true,
      scripts: SCRIPTS,
      // A call that cannot be sent now is answered from the node's own index, and must not be sent later.
      enableOfflineQueue: false,
      autoResendUnfulfilledCommands: false,
      maxRetriesPerRequest: 0,
      retryStrategy: () => RECONNECT_MS,
      // After a failover the same name leads to the new primary.
      reconnectOnError: ({ message }) => message.includes('READONLY'),
    }),
  )
  const inCluster = await isInCluster(node as Redis).catch((error) => {
    node.disconnect()
    throw error
  })
  if (!inCluster) return node
  node.disconnect()
  return ready(
    new library.Cluster([...address.nodes], {
      lazyConnect: true,
      scripts: SCRIPTS,
      enableOfflineQueue: false,
      maxRedirections: 4,
      clusterRetryStrategy: () => RECONNECT_MS,
      redisOptions: options,
      // Certificates name hosts, not their addresses.
      dnsLookup: (host, done) => done(null, host),
    }),
  )
}

/** `-@dangerous` takes INFO away from a user, and some proxies have no HELLO. */
async function isInCluster(node: Redis): Promise<boolean> {
  try {
    return (await node.info('cluster')).includes('cluster_enabled:1')
  } catch (error) {
    if (!messageOf(error).startsWith('NOPERM')) throw error
    return Object.values((await node.call('HELLO')) as object).includes('cluster')
  }
}

function nodeOptions({ username, password, tls, timeoutMs }: RedisAddress, { host }: Endpoint): RedisOptions {
  return {
    username,
    password,
    tls: tls ? { servername: isIP(host) ? undefined : host } : undefined,
    connectionName: 'cachemeter',
    connectTimeout: CONNECT_TIMEOUT_MS,
    socketTimeout: timeoutMs + SILENCE_MS,
    disconnectTimeout: RECONNECT_MS,
  }
}

/** The reason for a failed connection comes as an event, and so does a refused database, which fails nothing else. */
async function ready(client: Redis | Cluster): Promise<Client> {
  let failure: unknown
  client.on('error', (error: unknown) => {
    failure ??= error
  })
  await client.connect().catch((error) => {
    failure ??= error
  })
  if (failure === undefined) return client as Client
  client.disconnect()
  throw failure
}

/** The client's errors carry the failed command, and a server may quote one, so neither is passed on as it is. */
export function describeFailure(error: unknown, { password }: RedisAddress): string {
  const message = messageOf(error) || String((error as NodeJS.ErrnoException).code)
  if (/enableOfflineQueue|maxRetriesPerRequest/.test(message)) return 'not connected'
  return password ? message.replaceAll(password, '***') : message
}

export function unavailable(address: RedisAddress, error: unknown): CachemeterError {
  return new CachemeterError(
    'unavailable',
    `Redis at ${address.label} is unavailable: ${describeFailure(error, address)}`,
  )
}
