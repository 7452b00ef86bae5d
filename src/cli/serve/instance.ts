import { isDeepStrictEqual } from 'node:util'
import { messageOf } from '../../errors.ts'
import { type OpenGateway, openGateway } from '../../gateway/gateway.ts'
import { HttpServer } from '../../gateway/http/server.ts'
import type { createLog } from '../../gateway/telemetry/log.ts'
import { type Config, DEFAULT_HOST, DEFAULT_PORT } from '../config.ts'

type ServeLog = ReturnType<typeof createLog>

const RELOADED: readonly string[] = ['models', 'upstream', 'tls', 'logLevel', 'drainSeconds'] satisfies (keyof Config)[]

/** One gateway on its port: all that `serve` runs in one process, or in each worker. */
export class Instance {
  readonly gateway: OpenGateway
  readonly url: string
  readonly #server: HttpServer
  readonly #first: Config
  readonly #log: ServeLog
  #drainSeconds: number | undefined
  #reloading: Promise<unknown> = Promise.resolve()

  /** One that `joins` others takes no connection until it can serve it. Any other takes the port first. */
  static async start(config: Config, log: ServeLog, joins: boolean): Promise<Instance> {
    const { host = DEFAULT_HOST, port = DEFAULT_PORT, tls, workers, logLevel, drainSeconds, ...settings } = config
    const server = await HttpServer.create(tls)
    let gateway: OpenGateway | undefined
    try {
      const taken = joins ? undefined : await server.listen(host, port)
      gateway = await openGateway({ ...settings, log })
      server.serve(gateway.listener)
      const url = taken ?? (await server.listen(host, port))
      if (gateway.firstKey) showFirstKey(gateway.firstKey, url)
      if (!joins) reportModels(gateway, log)
      return new Instance(gateway, url, server, config, log)
    } catch (error) {
      await server.close(gateway?.close({ drainSeconds: 0 }))
      throw error
    }
  }

  private constructor(gateway: OpenGateway, url: string, server: HttpServer, config: Config, log: ServeLog) {
    this.gateway = gateway
    this.url = url
    this.#server = server
    this.#first = config
    this.#log = log
    this.#drainSeconds = config.drainSeconds
  }

  /** One at a time, so that the last file to be read is the one in force. */
  reload(read: () => Promise<Config>): void {
    this.#reloading = this.#reloading
      .then(async () => this.#apply(await read()))
      .catch((error) => this.#log.error({ problem: messageOf(error) }, 'not reloaded'))
  }

  /** Leaves new connections to the other workers, and resolves once its own have ended. It refuses and cuts no call. */
  retire(): Promise<void> {
    return this.#server.retire()
  }

  stop(): Promise<void> {
    return this.#server.close(this.gateway.close({ drainSeconds: this.#drainSeconds }))
  }

  hurry(): void {
    this.gateway.close({ drainSeconds: 0 }).catch(() => {})
  }

  async #apply(next: Config): Promise<void> {
    const [first, log] = [this.#first, this.#log]
    const useCertificate = await this.#server.readCertificate(next.tls)
    await this.gateway.configure({ models: next.models, upstream: next.upstream })
    useCertificate()
    this.#drainSeconds = next.drainSeconds
    log.level = next.logLevel ?? 'info'
    reportModels(this.gateway, log)
    const keys = Object.keys({ ...first, ...next }) as (keyof Config)[]
    const settings = keys.filter((key) => !RELOADED.includes(key) && !isDeepStrictEqual(first[key], next[key]))
    if (Boolean(first.tls) !== Boolean(next.tls)) settings.push('tls')
    if (settings.length > 0) log.warn({ settings }, 'these settings change only at a restart')
    log.info({}, 'reloaded')
  }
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

function reportModels({ meter }: OpenGateway, log: ServeLog): void {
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
