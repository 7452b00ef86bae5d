import cluster from 'node:cluster'
import { availableParallelism } from 'node:os'
import { Command, Option } from 'commander'
import { CachemeterError } from '../errors.ts'
import type { GatewayLog } from '../gateway/index.ts'
import { DEFAULT_DRAIN_SECONDS, LOG_LEVELS, type LogLevel } from '../gateway/settings.ts'
import { chooseLedger } from '../ledger/database/location.ts'
import { checkSettings, nonEmptyText, wholeNumber } from '../meter/schema.ts'
import { type Config, DEFAULT_HOST, DEFAULT_PORT, workersSchema } from './config.ts'
import { addEngineFlags, type EngineFlags, readEngineSettings } from './flags/engine.ts'

interface Flags extends EngineFlags {
  host?: string
  port?: string
  ledger?: string
  workers?: string
  logLevel?: LogLevel
}

const STANDARD_OUTPUT = 1
/** A process manager may run `serve` in a cluster of its own. */
const IS_WORKER = cluster.isWorker && process.env.CACHEMETER_FIRST_WORKER !== undefined

export function command(): Command {
  const description =
    'Run the gateway: Chat Completions, Responses and Messages in front of your engine, with API keys and billing.'
  return addEngineFlags(
    new Command('serve').summary('run the gateway in front of your engine').description(description),
    'a JSON file of settings, read again on SIGHUP',
  )
    .option('--host <address>', `the address to listen on (default: ${DEFAULT_HOST})`)
    .option('--port <number>', `the port to listen on, or 0 for any (default: ${DEFAULT_PORT})`)
    .option('--ledger <path>', 'an SQLite file or a PostgreSQL URL for keys and usage (default: cachemeter.db)')
    .option('--workers <count>', 'the number of worker processes, or auto for one per core (default: 1)')
    .addOption(new Option('--log-level <level>', 'what to log (default: info)').choices(LOG_LEVELS))
    .addHelpText('after', '\nExample:\n  cachemeter serve --upstream http://127.0.0.1:8000/v1')
    .action(serve)
}

async function serve(flags: Flags): Promise<void> {
  if (!IS_WORKER) return run(flags)
  // Its channel to the primary would keep it alive, and a signal meant for the primary would end it.
  process.on('SIGUSR2', () => {})
  await run(flags).finally(() => cluster.worker?.disconnect())
}

async function run(flags: Flags): Promise<void> {
  const read = (): Promise<Config> => readSettings(flags)
  const config = await read()
  const log = (await import('../gateway/telemetry/log.ts')).createLog(config.logLevel ?? 'info', STANDARD_OUTPUT)
  const workers = workerCount(config)
  if (workers > 1 && cluster.isPrimary) return supervise(workers, config, log)

  const { Instance } = await import('./serve/instance.ts')
  const joins = IS_WORKER && process.env.CACHEMETER_FIRST_WORKER === ''
  // Each core has a worker of its own.
  const starting = Instance.start(workers > 1 ? { maxThreads: 1, ...config } : config, log, joins)
  const reload = (): void => void starting.then((instance) => instance.reload(read)).catch(() => {})
  process.on('SIGHUP', reload)
  const instance = await starting
  if (IS_WORKER) {
    await (await import('./serve/worker.ts')).runWorker(instance, reload)
    return
  }
  process.on('SIGUSR2', () => log.warn({}, 'there are no workers to replace'))
  const { url, gateway } = instance
  await runUntilStopped(
    log,
    { url, ledger: gateway.ledger.location },
    () => instance.stop(),
    () => instance.hurry(),
  )
}

async function supervise(workers: number, { drainSeconds }: Config, log: GatewayLog): Promise<void> {
  const { Primary } = await import('./serve/primary.ts')
  const primary = new Primary(workers, drainSeconds ?? DEFAULT_DRAIN_SECONDS, log)
  process.on('SIGHUP', () => primary.reload())
  const ready = await primary.start()
  if (!ready) {
    await primary.stop()
    throw new CachemeterError('invalid_config', 'a worker could not start')
  }
  process.on('SIGUSR2', () => primary.replaceAll())
  const stop = (): Promise<void> => primary.stop()
  await runUntilStopped(log, { url: ready.url, ledger: ready.ledger, workers }, stop, stop)
}

/** Workers share their state as a fleet does. */
function workerCount({ workers = 1, store = 'memory', ledger }: Config): number {
  const count = workers === 'auto' ? availableParallelism() : workers
  const refuse = (problem: string): never => {
    throw new CachemeterError('invalid_config', `${count} workers need ${problem}`, { param: 'workers' })
  }
  if (count > 1 && store === 'memory') {
    refuse(
      'a store to share their cache through. Start Valkey with "valkey-server --bind 127.0.0.1", or "docker run -d -p ' +
        '127.0.0.1:6379:6379 valkey/valkey". Then run "npm install ioredis", set store to redis://127.0.0.1:6379, and ' +
        'set CACHEMETER_SECRET to a long random text',
    )
  }
  if (count > 1 && ledger === ':memory:') refuse('a ledger that they can share: an SQLite file, or PostgreSQL')
  return count
}

/** Flags win over the environment, and the environment over the file. */
async function readSettings(flags: Flags): Promise<Config> {
  const config = await readEngineSettings(flags)
  const port = flags.port === undefined ? config.port : /^\d+$/.test(flags.port) ? Number(flags.port) : Number.NaN
  if (port !== undefined) checkSettings(wholeNumber(0, 65_535), port, ['--port'])
  // Node takes an empty host to mean every address.
  if (flags.host !== undefined) checkSettings(nonEmptyText, flags.host, ['--host'])
  const workers = /^\d+$/.test(flags.workers ?? '') ? Number(flags.workers) : flags.workers
  if (workers !== undefined) checkSettings(workersSchema, workers, ['--workers'])
  return {
    ...config,
    workers: (workers as Config['workers']) ?? config.workers,
    host: flags.host ?? config.host,
    port,
    store: process.env.CACHEMETER_STORE || config.store,
    ledger: chooseLedger(flags.ledger, config.ledger),
    logLevel: flags.logLevel ?? config.logLevel,
  }
}

/** The first signal calls `stop`, and each later one `hurry`. */
async function runUntilStopped(
  log: GatewayLog,
  where: { url: string; ledger: string; workers?: number },
  stop: () => Promise<void>,
  hurry: () => unknown,
): Promise<void> {
  let signals = 0
  const signal = await new Promise<NodeJS.Signals>((resolve) => {
    const heard = (signal: NodeJS.Signals): unknown => (++signals === 1 ? resolve(signal) : hurry())
    process.on('SIGTERM', heard).on('SIGINT', heard)
    log.info({ ...where, dashboard: `${where.url}/dashboard` }, 'listening')
  })
  log.info({ signal }, 'draining')
  await stop()
  log.info({}, 'stopped')
}
