import * as v from 'valibot'
import type { Receipt } from '../billing/receipt.ts'
import type { Limits } from '../ledger/types.ts'
import type { GatewayLog } from '../upstream/log.ts'
import { type GatewaySettings, gatewayEntries } from './settings.ts'

/** Who made a request. */
export interface Caller {
  /** Whose cache, history and usage the request belongs to. */
  tenant: string
  /** Kept with each receipt. */
  keyId?: string | undefined
  /** Whether the caller may use `/admin` and read `/metrics`. */
  admin?: boolean | undefined
  /** The limits of `keyId`, which they need. Those of the tenant are kept in the ledger. */
  limits?: Limits | null | undefined
}

/** Gives the caller, or nothing for a 401. `key` is from `Authorization: Bearer` or `x-api-key`. */
export type Authenticate = (
  key: string | undefined,
  headers: Headers,
) => Caller | null | undefined | Promise<Caller | null | undefined>

export type { GatewayLog }

export interface GatewayOptions extends GatewaySettings {
  /** Takes the place of the ledger's keys. */
  authenticate?: Authenticate | undefined
  /** Sees each receipt once it is in the ledger. The reply's end waits for it, and its failure is only logged. */
  onReceipt?: ((receipt: Receipt) => unknown) | undefined
  /** If omitted, warnings and errors go to standard error as JSON lines. */
  log?: GatewayLog | undefined
}

const callback = v.optional(v.function('must be a function'))
const isLog = (log: unknown): boolean =>
  ['debug', 'info', 'warn', 'error'].every((level) => typeof Object(log)[level] === 'function')

export const optionsSchema: v.GenericSchema = v.strictObject({
  ...gatewayEntries,
  authenticate: callback,
  onReceipt: callback,
  log: v.optional(v.custom(isLog, 'must have debug, info, warn and error methods')),
})
