import { Redis } from 'ioredis'
import { findProgram, freePort, LOOPBACK, type Service, startService, tempFolder, waitUntil } from './process.ts'

const SLOTS = 16_384

export interface Valkey {
  url: string
  port: number
  service: Service
  /** Sends one command on a connection of its own. */
  call(command: string, ...args: (string | number)[]): Promise<any>
}

export interface ValkeyCluster {
  url: string
  nodes: Valkey[]
  addReplica(primary: Valkey): Promise<void>
  stop(): Promise<unknown>
}

/** A server that keeps nothing on disk, so that it comes back empty after a kill. */
export async function startValkey({
  args = [],
  password,
}: {
  args?: string[]
  password?: string
} = {}): Promise<Valkey> {
  const port = await freePort()
  const service = await startService({
    program: findProgram('valkey-server'),
    args: [
      '--bind',
      LOOPBACK,
      '--port',
      `${port}`,
      '--save',
      '',
      ...(password ? ['--requirepass', password] : []),
      ...args,
    ],
    cwd: tempFolder('valkey'),
    ready: (output) => output.includes('Ready to accept connections'),
  })
  const call = async (command: string, ...rest: (string | number)[]) => {
    const client = new Redis({ host: LOOPBACK, port, password, retryStrategy: () => null }).on('error', () => {})
    return client.call(command, ...rest).finally(() => client.disconnect())
  }
  const credentials = password ? `:${encodeURIComponent(password)}@` : ''
  return { url: `redis://${credentials}${LOOPBACK}:${port}`, port, service, call }
}

async function joinCluster(members: readonly Valkey[], args: string[]): Promise<Valkey> {
  const busPort = await freePort()
  const node = await startValkey({ args: ['--cluster-enabled', 'yes', '--cluster-port', `${busPort}`, ...args] })
  await node.call('CLUSTER', 'SET-CONFIG-EPOCH', members.length + 1)
  for (const member of members) await member.call('CLUSTER', 'MEET', LOOPBACK, node.port, busPort)
  return node
}

/** Three primaries, each with a third of the slots. */
export async function startValkeyCluster(args: string[] = []): Promise<ValkeyCluster> {
  const nodes: Valkey[] = []
  const firstSlot = (shard: number) => Math.floor((SLOTS * shard) / 3)
  for (let shard = 0; shard < 3; shard++) {
    const node = await joinCluster(nodes, args)
    await node.call('CLUSTER', 'ADDSLOTSRANGE', firstSlot(shard), firstSlot(shard + 1) - 1)
    nodes.push(node)
  }
  for (const { call } of nodes) {
    await waitUntil('the cluster to form', async () => (await call('CLUSTER', 'INFO')).includes('cluster_state:ok'))
  }
  return {
    url: (nodes[0] as Valkey).url,
    nodes,
    async addReplica(primary) {
      const replica = await joinCluster(nodes, args)
      nodes.push(replica)
      const id = await primary.call('CLUSTER', 'MYID')
      await waitUntil('the replica to meet its primary', () => replica.call('CLUSTER', 'REPLICATE', id))
      await waitUntil('the replica to catch up', async () => (await replica.call('INFO')).includes('link_status:up'))
      for (const { call } of nodes)
        await waitUntil('the news to spread', async () => (await call('CLUSTER', 'REPLICAS', id)).length)
    },
    stop: () => Promise.all(nodes.map((node) => node.service.stop())),
  }
}
