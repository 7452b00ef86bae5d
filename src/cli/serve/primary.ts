import cluster, { type Worker } from 'node:cluster'
import { setTimeout as sleep } from 'node:timers/promises'
import type { GatewayLog } from '../../gateway/options.ts'
import { FleetMetrics } from './fleet-metrics.ts'
import type { FromWorker, ToWorker } from './messages.ts'

type Ready = Extract<FromWorker, { type: 'ready' }>

const FIRST_RESTART_MS = 100
const LAST_RESTART_MS = 30_000
/** A worker that takes longer is shown with its last figures. */
const MEASURE_MS = 2000

const exitOf = (worker: Worker): Promise<unknown> => new Promise((resolve) => worker.once('exit', resolve))

/** Keeps a number of workers serving on one port. It holds no state of any call: they share a store and a ledger. */
export class Primary {
  readonly #count: number
  readonly #drainMs: number
  readonly #log: GatewayLog
  readonly #metrics = new FleetMetrics()
  /** The workers that take connections. */
  readonly #serving = new Set<Worker>()
  readonly #measuring = new Map<string, () => void>()
  #replacing: Promise<unknown> = Promise.resolve()
  #stopping = false
  #scrapes = 0

  constructor(count: number, drainSeconds: number, log: GatewayLog) {
    this.#count = count
    this.#drainMs = drainSeconds * 1000
    this.#log = log
  }

  /** Undefined if a worker could not start, which has said why. */
  async start(): Promise<Ready | undefined> {
    // The first alone, so that a mistake in the settings is reported once.
    const first = await this.#fork(true)
    const others = first ? await Promise.all(Array.from({ length: this.#count - 1 }, () => this.#fork(false))) : []
    return others.every(Boolean) ? first : undefined
  }

  reload(): void {
    for (const worker of this.#serving) this.#tell(worker, { type: 'reload' })
  }

  /** Starts a new worker before it retires each old one, so that there is always one to take a connection. */
  replaceAll(): void {
    this.#replacing = this.#replacing.then(async () => {
      for (const old of [...this.#serving]) {
        if (!this.#serving.has(old)) continue
        if (!(await this.#fork(false))) return this.#log.error({}, 'workers not replaced')
        this.#serving.delete(old)
        this.#tell(old, { type: 'retire' })
        // A long stream keeps its worker, and does not hold up the next.
        await Promise.race([exitOf(old), sleep(this.#drainMs, undefined, { ref: false })])
      }
      this.#log.info({}, 'workers replaced')
    })
  }

  /** Resolves once every worker has exited. Called again, it cuts their open calls. */
  async stop(): Promise<void> {
    this.#stopping = true
    const workers = this.#all()
    for (const worker of workers) this.#tell(worker, { type: 'stop' })
    await Promise.all(workers.map(exitOf))
  }

  #all(): Worker[] {
    return (Object.values(cluster.workers ?? {}) as Worker[]).filter((worker) => !worker.isDead())
  }

  #fork(first: boolean): Promise<Ready | undefined> {
    if (this.#stopping) return Promise.resolve(undefined)
    const worker = cluster.fork({ CACHEMETER_FIRST_WORKER: first ? '1' : '' })
    return new Promise((resolve) => {
      worker.on('error', () => {})
      worker.on('message', (message: FromWorker) => {
        if (message.type === 'scrape') return void this.#scrape(worker, message.id)
        if (message.type === 'measured') {
          this.#metrics.record(worker.id, message.metrics)
          return this.#measuring.get(`${worker.id} ${message.id}`)?.()
        }
        this.#serving.add(worker)
        // It was not yet listening for messages when the others were told.
        if (this.#stopping) this.#tell(worker, { type: 'stop' })
        resolve(message)
      })
      worker.on('exit', (status, signal) => {
        resolve(undefined)
        this.#metrics.exited(worker.id)
        if (!this.#serving.delete(worker) || this.#stopping) return
        this.#log.warn({ worker: worker.process.pid, status, signal }, 'worker exited')
        this.#restart()
      })
    })
  }

  async #restart(): Promise<void> {
    for (let waitMs = FIRST_RESTART_MS; ; waitMs = Math.min(2 * waitMs, LAST_RESTART_MS)) {
      await sleep(waitMs, undefined, { ref: false })
      if (this.#stopping || (await this.#fork(false))) return
    }
  }

  async #scrape(asker: Worker, id: number): Promise<void> {
    const scrape = ++this.#scrapes
    const measure = async (worker: Worker): Promise<void> => {
      const name = `${worker.id} ${scrape}`
      this.#tell(worker, { type: 'measure', id: scrape })
      const measured = new Promise<void>((resolve) => this.#measuring.set(name, resolve))
      await Promise.race([measured, sleep(MEASURE_MS, undefined, { ref: false })])
      this.#measuring.delete(name)
    }
    await Promise.all(this.#all().map(measure))
    this.#tell(asker, { type: 'scraped', id, text: await this.#metrics.text() })
  }

  /** A worker that has just died needs no message. */
  #tell(worker: Worker, message: ToWorker): void {
    worker.send(message, () => {})
  }
}
