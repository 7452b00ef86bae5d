import { AggregatorRegistry } from 'prom-client'
import type { MetricSnapshot } from '../../gateway/telemetry/metrics.ts'

/** The metrics of all workers as one. What a worker counted stays in the sums after it has gone, so no counter falls. */
export class FleetMetrics {
  readonly #latest = new Map<number, MetricSnapshot>()
  #ofExited: MetricSnapshot = []

  record(worker: number, metrics: MetricSnapshot): void {
    this.#latest.set(worker, metrics)
  }

  async exited(worker: number): Promise<void> {
    const counted = (this.#latest.get(worker) ?? []).filter(({ type }) => String(type) !== 'gauge')
    this.#ofExited = await AggregatorRegistry.aggregate([this.#ofExited, counted]).getMetricsAsJSON()
    this.#latest.delete(worker)
  }

  text(): Promise<string> {
    const all = [...this.#latest.values(), this.#ofExited]
    const total = (name: string, model: unknown): number =>
      all
        .flatMap((metrics) => metrics.find((metric) => metric.name === `cachemeter_${name}_tokens_total`)?.values ?? [])
        .reduce((sum, { labels, value }) => sum + (labels.model === model ? value : 0), 0)
    for (const metric of all.flat()) {
      if (metric.name.endsWith('_up')) metric.aggregator = 'min'
      // The workers share one spool.
      if (metric.name === 'cachemeter_spooled_receipts') metric.aggregator = 'max'
      if (metric.name !== 'cachemeter_cache_hit_ratio') continue
      metric.aggregator = 'first'
      for (const sample of metric.values) {
        sample.value = total('cache_read', sample.labels.model) / (total('input', sample.labels.model) || 1)
      }
    }
    return AggregatorRegistry.aggregate(all).metrics()
  }
}
