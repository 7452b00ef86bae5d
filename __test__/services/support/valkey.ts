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

/** Three primaries, each with a third of the slots. */
export async function startValkeyCluster(): Promise<ValkeyCluster> {
  const nodes: Valkey[] = []
  for (let shard = 0; shard < 3; shard++) {
    const busPort = await freePort()
    const node = await startValkey({ args: ['--cluster-enabled', 'yes', '--cluster-port', `${busPort}`] })
    const firstSlot = (of: number) => Math.floor((SLOTS * of) / 3)
    await node.call('CLUSTER', 'ADDSLOTSRANGE', firstSlot(shard), firstSlot(shard + 1) - 1)
    await node.call('CLUSTER', 'SET-CONFIG-EPOCH', shard + 1)
    for (const earlier of nodes) await earlier.call('CLUSTER', 'MEET', LOOPBACK, node.port, busPort)
    nodes.push(node)
  }
  for (const node of nodes) {
    await waitUntil('the cluster to form', async () =>
      (await node.call('CLUSTER', 'INFO')).includes('cluster_state:ok'),
    )
  }
  return { url: (nodes[0] as Valkey).url, nodes, stop: () => Promise.all(nodes.map((node) => node.service.stop())) }
}
