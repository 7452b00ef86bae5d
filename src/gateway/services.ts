import type { SqlLedger } from '../ledger/ledger.ts'
import type { LedgerNode } from '../ledger/receipts/node.ts'
import type { Leases } from '../limits/leases.ts'
import type { CacheMeter } from '../meter/meter.ts'
import type { Auth } from './auth.ts'
import type { Engines } from './engines.ts'
import type { History } from './history/history.ts'
import type { Uploads } from './http/uploads.ts'
import type { MediaGuard } from './media-urls.ts'
import type { GatewayLog, GatewayOptions } from './options.ts'
import type { Metrics } from './telemetry/metrics.ts'
import type { Tracing } from './tracing/index.ts'

/** What all calls of a gateway share. */
export interface CallServices {
  readonly meter: CacheMeter
  readonly ledger: SqlLedger
  readonly node: LedgerNode
  readonly engines: Engines
  readonly history: History
  readonly auth: Auth
  readonly leases: Leases
  readonly uploads: Uploads
  readonly media: MediaGuard
  readonly metrics: Metrics
  readonly tracing: Tracing | undefined
  readonly log: GatewayLog
  readonly onReceipt: GatewayOptions['onReceipt']
}
