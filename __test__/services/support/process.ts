import { type ChildProcess, spawn } from 'node:child_process'
import { once } from 'node:events'
import { accessSync, constants, mkdtempSync, rmSync } from 'node:fs'
import { type AddressInfo, connect, createServer } from 'node:net'
import { tmpdir } from 'node:os'
import { delimiter, join } from 'node:path'
import { setTimeout as sleep } from 'node:timers/promises'

export const LOOPBACK = '127.0.0.1'
const KEPT_OUTPUT = 16_384

const running = new Map<ChildProcess, NodeJS.Signals>()
const folders: string[] = []

// Whatever a failed test leaves behind goes with its process. ava ends a worker that timed out with SIGTERM.
process.on('exit', () => {
  for (const [child, signal] of running) child.kill(signal)
  for (const folder of folders) rmSync(folder, { recursive: true, force: true, maxRetries: 5 })
})
for (const signal of ['SIGINT', 'SIGTERM'] as const) process.once(signal, () => process.exit(1))

/** The path of the first of these programs on the PATH. A missing program is a failure, never a reason to skip. */
export function findProgram(...names: string[]): string {
  const directories = (process.env.PATH ?? '').split(delimiter).filter(Boolean)
  const found = names.flatMap((name) => directories.map((directory) => join(directory, name))).find(isExecutable)
  if (!found) throw new Error(`${names.join(' or ')} is not on the PATH. Install it from Debian or conda-forge.`)
  return found
}

function isExecutable(path: string): boolean {
  try {
    accessSync(path, constants.X_OK)
    return true
  } catch {
    return false
  }
}

/** A loopback port that nothing listens on, for programs that cannot take port 0 or must come back on the same one. */
export async function freePort(): Promise<number> {
  const server = createServer().listen(0, LOOPBACK)
  await once(server, 'listening')
  const { port } = server.address() as AddressInfo
  await once(server.close(), 'close')
  return port
}

/** A new folder, removed when the process ends. */
export function tempFolder(name: string): string {
  const folder = mkdtempSync(join(tmpdir(), `cachemeter-${name}-`))
  folders.push(folder)
  return folder
}

export function acceptsConnections(port: number): Promise<boolean> {
  const socket = connect(port, LOOPBACK)
  return once(socket, 'connect')
    .then(
      () => true,
      () => false,
    )
    .finally(() => socket.destroy())
}

/** Polls until `check` gives something truthy. A check that throws counts as not yet. */
export async function waitUntil<T>(what: string, check: () => T | Promise<T>, timeoutMs = 30_000) {
  const deadline = Date.now() + timeoutMs
  let cause: unknown
  do {
    try {
      const result = await check()
      if (result) return result
    } catch (error) {
      cause = error
    }
    await sleep(25)
  } while (Date.now() < deadline)
  throw new Error(`Waited ${timeoutMs} ms in vain for ${what}`, { cause })
}

export interface ServiceOptions {
  /** A path, from `findProgram` or `process.execPath`. */
  program: string
  args: readonly string[]
  /** Polled until truthy, with what the program has printed so far. */
  ready(output: string): unknown
  /** Added to this process's environment. */
  env?: NodeJS.ProcessEnv
  cwd?: string
  uid?: number
  gid?: number
  /** What `stop` sends: SIGKILL unless the program has children to take with it. */
  stopSignal?: NodeJS.Signals
  timeoutMs?: number
}

/** A program on loopback that a test can kill, freeze and start again with the same arguments. */
export class Service {
  readonly #options: ServiceOptions
  #child: ChildProcess | undefined
  /** The end of what its latest run printed, on either stream. */
  output = ''

  constructor(options: ServiceOptions) {
    this.#options = options
  }

  get pid(): number | undefined {
    return this.#child?.pid
  }

  async start(): Promise<this> {
    const { program, args, ready, env, cwd, uid, gid, stopSignal = 'SIGKILL', timeoutMs } = this.#options
    const child = spawn(program, args, { env: { ...process.env, ...env }, cwd, uid, gid, stdio: 'pipe' })
    this.#child = child
    this.output = ''
    for (const stream of [child.stdout, child.stderr]) {
      stream.setEncoding('utf8').on('data', (text: string) => {
        this.output = (this.output + text).slice(-KEPT_OUTPUT)
      })
    }
    await once(child, 'spawn')
    running.set(child, stopSignal)
    let closed = false
    child.once('exit', () => running.delete(child))
    child.once('close', () => {
      closed = true
    })
    try {
      await waitUntil(`${program} to be ready`, () => closed || ready(this.output), timeoutMs)
      if (closed) throw new Error(`It ended with ${child.signalCode ?? `status ${child.exitCode}`}`)
    } catch (cause) {
      await this.stop()
      throw new Error(`${program} did not start:\n${this.output}`, { cause })
    }
    return this
  }

  /** Sends a signal and does not wait: SIGSTOP freezes the program, SIGCONT thaws it. */
  signal(signal: NodeJS.Signals): void {
    this.#child?.kill(signal)
  }

  /** Sends a signal and waits for the program to end. */
  async kill(signal: NodeJS.Signals = 'SIGKILL'): Promise<void> {
    const child = this.#child
    if (!child || !running.has(child)) return
    child.kill(signal)
    await once(child, 'exit')
  }

  stop(): Promise<void> {
    return this.kill(this.#options.stopSignal)
  }
}

export function startService(options: ServiceOptions): Promise<Service> {
  return new Service(options).start()
}
