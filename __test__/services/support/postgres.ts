import { execFile, execFileSync } from 'node:child_process'
import { randomBytes } from 'node:crypto'
import { chownSync } from 'node:fs'
import { promisify } from 'node:util'
import pg from 'pg'
import { findProgram, freePort, LOOPBACK, startService, tempFolder, waitUntil } from './process.ts'

const run = promisify(execFile)

/** PostgreSQL refuses to run as root. */
function unprivileged(): { uid?: number; gid?: number } {
  if (process.getuid?.() !== 0) return {}
  const [uid, gid] = ['-u', '-g'].map((flag) => Number(execFileSync('id', [flag, 'nobody'], { encoding: 'utf8' })))
  return { uid, gid }
}

/** Runs one statement on a connection of its own, and gives the rows. */
export async function query(url: string, text: string, values: unknown[] = []) {
  const client = new pg.Client({ connectionString: url, connectionTimeoutMillis: 5000 })
  await client.on('error', () => {}).connect()
  try {
    return (await client.query(text, values)).rows
  } finally {
    await client.end()
  }
}

function signalIfAlive(pid: number, signal: NodeJS.Signals): boolean {
  try {
    return process.kill(pid, signal)
  } catch {
    return false
  }
}

/**
 * A real server on loopback, with a new data folder. It keeps its port and data across restarts. Killing it loses nothing
 * without `fsync`, and with it a restart first syncs every file of every database, which takes minutes on a busy disk.
 */
export async function startPostgres({ fsync = false } = {}) {
  const owner = unprivileged()
  const folder = tempFolder('postgres')
  if (owner.uid !== undefined) chownSync(folder, owner.uid, owner.gid as number)
  const options = { ...owner, cwd: folder }
  const setUp = ['-D', folder, '-U', 'cachemeter', '-A', 'trust', '-E', 'UTF8', '--no-locale', '--no-sync']
  await run(findProgram('initdb'), setUp, options)

  const port = await freePort()
  const urlOf = (database: string) => `postgres://cachemeter@${LOOPBACK}:${port}/${database}`
  const url = urlOf('postgres')
  const service = await startService({
    ...options,
    program: findProgram('postgres'),
    args: [
      '-D',
      folder,
      '-h',
      LOOPBACK,
      '-p',
      String(port),
      '-k',
      '',
      '-c',
      'shared_buffers=64MB',
      '-c',
      `fsync=${fsync}`,
    ],
    ready: () => query(url, 'select 1'),
    stopSignal: 'SIGQUIT',
  })

  /** Each connection is a process of its own. The parent is stopped first, so that it starts no more. */
  let frozen: number[] = []
  async function freeze(): Promise<void> {
    service.signal('SIGSTOP')
    const { stdout } = await run('pgrep', ['-P', String(service.pid)])
    frozen = stdout.trim().split('\n').map(Number)
    for (const pid of frozen) signalIfAlive(pid, 'SIGSTOP')
  }
  function thaw(): void {
    for (const pid of frozen.splice(0)) signalIfAlive(pid, 'SIGCONT')
    service.signal('SIGCONT')
  }
  process.prependListener('exit', thaw)

  return {
    url,
    port,
    /** The URL of a new, empty database. */
    async createDatabase(): Promise<string> {
      const name = `test_${randomBytes(6).toString('hex')}`
      await query(url, `create database ${name}`)
      return urlOf(name)
    },
    /** The server keeps its connections and answers nothing, until `thaw`. */
    freeze,
    thaw,
    /** `kill -9` of the server and all its processes. */
    async kill(): Promise<void> {
      await freeze()
      for (const pid of frozen.splice(0)) signalIfAlive(pid, 'SIGKILL')
      await service.kill()
    },
    /** Starts again after `kill`, and waits for crash recovery. It refuses while the dead still hold its memory. */
    async start(): Promise<void> {
      await waitUntil('PostgreSQL to start again', () => service.start())
    },
    async stop(): Promise<void> {
      thaw()
      await service.stop()
    },
  }
}
