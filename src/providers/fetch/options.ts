import * as v from 'valibot'
import type { MissReason } from '../../billing/miss-reasons.ts'
import type { Receipt } from '../../billing/receipt.ts'
import type { MeterOptions } from '../../meter/options.ts'
import { checkSettings, meterEntries, modelEntries, nonEmptyText } from '../../meter/schema.ts'
import type { Miss } from '../../misses/miss.ts'
import type { Assumption } from '../list-prices.ts'

/** What `meterFetch` knows of a call beyond its receipt. */
export interface CallDetails {
  /** The receipt's `missReason`, or `provider_miss` where its rules promised a hit and the provider reported none. */
  reason: MissReason | 'provider_miss'
  /** Where and why the request parts from the earlier one that it should have matched. Empty for a healthy call. */
  misses: Miss[]
  /** The preset and list price that were chosen. Null for a model that `models` names or prices. */
  assumed: Assumption | null
}

export interface MeterFetchOptions extends Pick<MeterOptions, 'models' | 'store' | 'maxMemoryBytes' | 'maxThreads'> {
  /** Sees each call once its reply has ended. */
  onReceipt?: ((receipt: Receipt, details: CallDetails) => unknown) | undefined
  /** Sees each fault in the metering; the call itself goes on. If omitted, a process warning for each kind. */
  onError?: ((error: Error) => unknown) | undefined
  /** A file to append each call to, for `cachemeter replay`. */
  log?: string | undefined
  /** Whose cache a call uses, such as a workspace's name. If omitted, `default`. */
  tenant?: string | ((request: { url: URL; headers: Headers }) => string) | undefined
  /** Sends the requests. If omitted, the global `fetch`. */
  fetch?: typeof fetch | undefined
}

const callback = v.optional(v.function('must be a function'))

const schema = v.strictObject({
  ...meterEntries,
  models: v.optional(v.record(nonEmptyText, v.strictObject(modelEntries))),
  onReceipt: callback,
  onError: callback,
  fetch: callback,
  log: v.optional(nonEmptyText),
  tenant: v.optional(v.union([nonEmptyText, v.function()], 'must be a string or a function')),
})

export function checkOptions(options: MeterFetchOptions): void {
  checkSettings(schema, options)
}
