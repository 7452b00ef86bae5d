import { isDeepStrictEqual } from 'node:util'
import { Command, Option } from 'commander'
import { messageOf } from '../errors.ts'
import type { Gateway, GatewayLog } from '../gateway/index.ts'
import { LOG_LEVELS, type LogLevel } from '../gateway/settings.ts'
import { chooseLedger } from '../ledger/database/location.ts'
import { checkSettings, nonEmptyText, wholeNumber } from '../meter/schema.ts'
import type { Config } from './config.ts'
import { addEngineFlags, type EngineFlags, readEngineSettings } from './engine-flags.ts'

interface Flags extends EngineFlags {
  host?: string
  port?: string
  ledger?: string
  logLevel?: LogLevel
}

const DEFAULT_HOST = '127.0.0.1'
const DEFAULT_PORT = 8787
const STANDARD_OUTPUT = 1
const RELOADED: readonly string[] = ['models', 'upstream', 'logLevel', 'drainSeconds'] satisfies (keyof Config)[]

export function command(): Command {
  const description = 'Serve Chat Completions, Responses and Messages over an engine, with keys and a usage log.'
  return addEngineFlags(new Command('serve').description(description), 'a JSON file of settings, read again on SIGHUP')
    .option('--host <address>', `the address to listen on (default: ${DEFAULT_HOST})`)
    .option('--port <number>', `the port to listen on, or 0 for any (default: ${DEFAULT_PORT})`)
    .option('--ledger <path>', 'an SQLite file or a PostgreSQL URL for keys and usage (default: cachemeter.db)')
    .addOption(new Option('--log-level <level>', 'what to log (default: info)').choices(LOG_LEVELS))
    .addHelpText('after', '\nExample:\n  cachemeter serve --upstream http://127.0.0.1:8000/v1')
    .action(serve)
}

async function serve(flags: Flags): Promise<void> {
  const first = await readSettings(flags)
  const [{ createGateway }, { createLog }, { HttpServer }] = await Promise.all([
    import('../gateway/index.ts'),
    import('../gateway/log.ts'),
    import('../gateway/server.ts'),
  ])
  let { host = DEFAULT_HOST, port = DEFAULT_PORT, logLevel = 'info', drainSeconds, ...settings } = first
  const log = createLog(logLevel, STANDARD_OUTPUT)
  const server = new HttpServer()
  const url = await server.listen(host, port)
  const starting = createGateway({ ...settings, log })

  // One at a time, and only after the start, so that the last file to be read is the one in force.
  let reloading: Promise<unknown> = starting.catch(() => {})
  const reload = async (): Promise<void> => {
    const [gateway, next] = [await starting, await readSettings(flags)]
    await gateway.configure({ models: next.models, upstream: next.upstream })
    drainSeconds = next.drainSeconds
    log.level = next.logLevel ?? 'info'
    reportModels(gateway, log)
    reportIgnored(first, next, log)
    log.info({}, 'reloaded')
  }
  process.on('SIGHUP', () => {
    reloading = reloading.then(reload).catch((error) => log.error({ problem: messageOf(error) }, 'not reloaded'))
  })

  const gateway = await starting.catch(async (error) => {
    await server.close()
    throw error
  })
  if (gateway.firstKey) showFirstKey(gateway.firstKey, url)
  reportModels(gateway, log)
  server.serve(gateway.listener)
  const stopping = untilStopped(() => void gateway.close({ drainSeconds: 0 }).catch(() => {}))
  log.info({ url, dashboard: `${url}/dashboard`, ledger: gateway.ledger.location }, 'listening')

  log.info({ signal: await stopping }, 'draining')
  await server.close(gateway.close({ drainSeconds }))
  log.info({}, 'stopped')
}

/** Flags win over the environment, and the environment over the file. */
async function readSettings(flags: Flags): Promise<Config> {
  const config = await readEngineSettings(flags)
  const port = flags.port === undefined ? config.port : /^\d+$/.test(flags.port) ? Number(flags.port) : Number.NaN
  if (port !== undefined) checkSettings(wholeNumber(0, 65_535), port, ['--port'])
  // Node takes an empty host to mean every address.
  if (flags.host !== undefined) checkSettings(nonEmptyText, flags.host, ['--host'])
  return {
    ...config,
    host: flags.host ?? config.host,
    port,
    store: process.env.CACHEMETER_STORE || config.store,
    ledger: chooseLedger(flags.ledger, config.ledger),
    logLevel: flags.logLevel ?? config.logLevel,
  }
}

/** Resolves with the first signal to stop. Each later one calls `hurry`. */
function untilStopped(hurry: () => void): Promise<NodeJS.Signals> {
  let stopped = false
  return new Promise((resolve) => {
    const stop = (signal: NodeJS.Signals): void => {
      if (stopped) hurry()
      stopped = true
      resolve(signal)
    }
    process.on('SIGTERM', stop).on('SIGINT', stop)
  })
}

/** Not through the log, which is often shipped and kept. */
function showFirstKey(key: string, url: string): void {
  process.stderr.on('error', () => {})
  process.stderr.write(
    `\nThis is the first start, so here is an admin key for the tenant "default". It is shown only once.\n\n  ${key}\n\n` +
      `Sign in with it at ${url}/dashboard to make keys for your users, or run:\n` +
      '  cachemeter keys create --tenant NAME (and the same --config or --ledger)\n\n',
  )
}

function reportModels({ meter }: Gateway, log: GatewayLog): void {
  const all = meter.models()
  const unpriced = all.filter((model) => !model.rates).map((model) => model.id)
  const borrowing = all.filter((model) => !model.ownTokenizer).map((model) => model.id)
  log.info({ models: all.map((model) => model.id) }, 'serving')
  if (unpriced.length > 0) log.warn({ models: unpriced }, 'these models have no price, so their receipts have no cost')
  if (borrowing.length > 0) {
    log.warn(
      { models: borrowing },
      'these models have no tokenizer of their own, so prefixes are measured in o200k tokens',
    )
  }
}

function reportIgnored(first: Config, next: Config, log: GatewayLog): void {
  const keys = Object.keys({ ...first, ...next }) as (keyof Config)[]
  const settings = keys.filter((key) => !RELOADED.includes(key) && !isDeepStrictEqual(first[key], next[key]))
  if (settings.length > 0) log.warn({ settings }, 'these settings change only at a restart')
}
