import type { MetricSnapshot } from '../../gateway/telemetry/metrics.ts'

/** What the primary tells a worker. A second `stop` cuts the calls that are still open. */
export type ToWorker =
  | { readonly type: 'reload' | 'retire' | 'stop' }
  | { readonly type: 'measure'; readonly id: number }
  | { readonly type: 'scraped'; readonly id: number; readonly text: string }

/** What a worker tells the primary. Its last message is a `measured` with no `id`. */
export type FromWorker =
  | { readonly type: 'ready'; readonly url: string; readonly ledger: string }
  | { readonly type: 'scrape'; readonly id: number }
  | { readonly type: 'measured'; readonly id?: number; readonly metrics: MetricSnapshot }
