import { Counter, collectDefaultMetrics, Gauge, Histogram, type LabelValues, Registry } from 'prom-client'
import type { CallEndpoint, Receipt } from '../../billing/receipt.ts'
import type { Engine } from '../../scheduler/engine.ts'
import { REPLICA_GAUGES, readReplicas } from './replica-metrics.ts'

/** The state that is read at each scrape. */
export interface Readings {
  openCalls: number
  inflightBytes: number
  ledgerUp: boolean
  spooled: number
  storeUp: boolean
  engines: readonly Engine[]
}

const TOTALS = {
  input_tokens_total: 'Input tokens of billed calls, cached or not.',
  cache_read_tokens_total: 'Input tokens billed as read from the cache.',
  cache_write_tokens_total: 'Input tokens billed as written to the cache.',
  output_tokens_total: 'Output tokens of billed calls.',
  predicted_cached_tokens_total: 'Cached tokens by the index, in calls where the engine gave its own count.',
  reported_cached_tokens_total: "Cached tokens by the engine's own count.",
  unconfirmed_cached_tokens_total: "Tokens billed as cached beyond the engine's own count.",
  degraded_calls_total: "Calls billed from this node's own index while the shared store was out of reach.",
} as const
type Totals = Record<keyof typeof TOTALS, number>
const TOTAL_NAMES = Object.keys(TOTALS) as (keyof Totals)[]

/** Counts in plain numbers, which prom-client reads at a scrape: its own `inc` hashes the labels on every call. */
class Tally {
  count = 0
  readonly children = new Map<string | number, Tally>()

  at(label: string | number): Tally {
    let child = this.children.get(label)
    if (!child) {
      child = new Tally()
      this.children.set(label, child)
    }
    return child
  }

  *samples([name, ...rest]: readonly string[], labels: LabelValues<string> = {}): Generator<Sample> {
    if (name === undefined) yield [labels, this.count]
    else for (const [value, child] of this.children) yield* child.samples(rest, { ...labels, [name]: value })
  }
}

type Sample = readonly [labels: LabelValues<string>, value: number]

export type MetricSnapshot = Awaited<ReturnType<Registry['getMetricsAsJSON']>>

/** Those of OpenTelemetry's GenAI durations: from 10 ms, doubling, to 82 s. */
const WAIT_BUCKETS = Array.from({ length: 14 }, (_, index) => (10 * 2 ** index) / 1000)

let processRegistry: Registry | undefined

/** Prometheus metrics. A `model` label is always a key of `models`, never a name that a caller chose. */
export class Metrics {
  /** Set in a worker: gives the text for all workers together. */
  scrapeAll: (() => Promise<string>) | undefined
  readonly #registry = new Registry()
  readonly #totals = new Map<string, Totals>()
  readonly #calls = this.#tally('calls_total', 'Calls, by how they ended.', ['model', 'endpoint', 'status'])
  readonly #reasons = this.#tally('miss_reasons_total', 'Billed calls, by why the rest missed.', ['model', 'reason'])
  readonly #routes = this.#tally('routed_total', 'Calls, by why their replica was chosen.', ['url', 'reason'])
  readonly #overhead = new Histogram({
    name: 'cachemeter_overhead_seconds',
    help: 'What a billed call waited for the gateway: metering it, and writing its receipt.',
    buckets: [0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1, 5],
    registers: [this.#registry],
  })
  readonly #queueWait = new Histogram({
    name: 'cachemeter_queue_seconds',
    help: 'What a billed call waited here for the replica that served it.',
    labelNames: ['url'],
    buckets: [0.001, ...WAIT_BUCKETS],
    registers: [this.#registry],
  })
  readonly #firstToken = new Histogram({
    name: 'cachemeter_time_to_first_token_seconds',
    help: "From a billed call's arrival to the first bytes of its reply, which for a plain call is the whole of it.",
    labelNames: ['url', 'stream'],
    buckets: WAIT_BUCKETS,
    registers: [this.#registry],
  })

  constructor(read: () => Readings) {
    const byModel = (value: (totals: Totals) => number) => (): Sample[] =>
      [...this.#totals].map(([model, totals]) => [{ model }, value(totals)])
    const single = (name: string, help: string, value: (readings: Readings) => number | boolean): void =>
      this.#expose(Gauge, name, help, [], () => [[{}, Number(value(read()))]])

    for (const name of TOTAL_NAMES)
      this.#expose(
        Counter,
        name,
        TOTALS[name],
        ['model'],
        byModel((totals) => totals[name]),
      )
    const hitShare = byModel((totals) => totals.cache_read_tokens_total / (totals.input_tokens_total || 1))
    this.#expose(
      Gauge,
      'cache_hit_ratio',
      'The share of input tokens billed as cached since the start.',
      ['model'],
      hitShare,
    )
    single('open_calls', 'Calls in progress.', (now) => now.openCalls)
    single('inflight_bytes', 'The bytes of the request bodies in progress.', (now) => now.inflightBytes)
    single('ledger_up', 'Whether receipts can be stored.', (now) => now.ledgerUp)
    single('spooled_receipts', 'Receipts that wait on local disk for PostgreSQL.', (now) => now.spooled)
    single('store_up', 'Whether the store of prefixes answers.', (now) => now.storeUp)
    single('queued_calls', 'Calls that wait for a replica.', ({ engines }) =>
      engines.reduce((sum, { pool }) => sum + pool.scheduler.waiting, 0),
    )
    for (const [name, gauge] of Object.entries(REPLICA_GAUGES)) {
      const samples = (): Sample[] => [...readReplicas(gauge, read().engines)].map(([url, value]) => [{ url }, value])
      this.#expose(Gauge, name, gauge.help, ['url'], samples, gauge.aggregator)
    }
  }

  /** `model` is empty for a call that was refused before its model was known. */
  ended(model: string, endpoint: CallEndpoint, status: number): void {
    this.#calls.at(model).at(endpoint).at(status).count++
  }

  routed(url: string, reason: string): void {
    this.#routes.at(url).at(reason).count++
  }

  billed(model: string, { tokens, predicted, reported, degraded, missReason }: Receipt, overheadMs: number): void {
    const totals = this.#totalsOf(model)
    totals.input_tokens_total += tokens.input
    totals.cache_read_tokens_total += tokens.cacheRead
    totals.cache_write_tokens_total += tokens.cacheWrite
    totals.output_tokens_total += tokens.output
    if (degraded) totals.degraded_calls_total++
    if (reported.cacheRead !== null) {
      totals.predicted_cached_tokens_total += predicted.cacheRead
      totals.reported_cached_tokens_total += reported.cacheRead
      totals.unconfirmed_cached_tokens_total += Math.max(0, tokens.cacheRead - reported.cacheRead)
    }
    this.#reasons.at(model).at(missReason).count++
    this.#overhead.observe(overheadMs / 1000)
  }

  waited({ replica: url, queueMs = 0, firstTokenMs = 0 }: Receipt, streams: boolean): void {
    if (url === undefined) return
    this.#queueWait.observe({ url }, queueMs / 1000)
    this.#firstToken.observe({ url, stream: String(streams) }, firstTokenMs / 1000)
  }

  async scrape(): Promise<Response> {
    const text = await (this.scrapeAll?.() ?? this.#withNodes().metrics())
    return new Response(text, { headers: { 'content-type': this.#registry.contentType, 'cache-control': 'no-store' } })
  }

  snapshot(): Promise<MetricSnapshot> {
    return this.#withNodes().getMetricsAsJSON()
  }

  /** Node's own metrics start at the first scrape, and are shared by all gateways: their observers cannot be stopped. */
  #withNodes(): Registry {
    if (!processRegistry) {
      processRegistry = new Registry()
      collectDefaultMetrics({ register: processRegistry })
    }
    return Registry.merge([this.#registry, processRegistry])
  }

  #totalsOf(model: string): Totals {
    let totals = this.#totals.get(model)
    if (!totals) {
      totals = Object.fromEntries(TOTAL_NAMES.map((name) => [name, 0])) as Totals
      this.#totals.set(model, totals)
    }
    return totals
  }

  #tally(name: string, help: string, labelNames: string[]): Tally {
    const tally = new Tally()
    this.#expose(Counter, name, help, labelNames, () => tally.samples(labelNames))
    return tally
  }

  #expose(
    Kind: typeof Counter | typeof Gauge,
    name: string,
    help: string,
    labelNames: string[],
    samples: () => Iterable<Sample>,
    aggregator: 'sum' | 'max' | 'min' = 'sum',
  ): void {
    const collect = (): void => {
      metric.reset()
      for (const [labels, value] of samples()) metric.inc(labels, value)
    }
    const metric = new Kind({
      name: `cachemeter_${name}`,
      help,
      labelNames,
      registers: [this.#registry],
      aggregator,
      collect,
    })
  }
}
