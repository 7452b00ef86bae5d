import type { BodyInput } from '../json/body.ts'
import { invalid } from '../json/path.ts'
import { isObject } from '../json/values.ts'
import type { Endpoint } from '../prompt/conversation.ts'

export interface CountRequest {
  endpoint: Endpoint
  body: BodyInput
  /** Whose tokenized text may be reused. It never changes the count. */
  tenant?: string | undefined
}

export interface CallRequest<E extends Endpoint = Endpoint> {
  endpoint: E
  body: BodyInput
  /** Whose cache this is. No tenant gets a hit from another's prompt. */
  tenant: string
  /** When the request began, in epoch milliseconds. If omitted, now. */
  at?: number | undefined
  /** The receipt's id. If omitted, a new UUID. */
  id?: string | undefined
  labels?: Record<string, string> | undefined
}

export interface RecordRequest<E extends Endpoint = Endpoint> extends CallRequest<E> {
  /** The engine's or provider's usage in its own shape, or the whole reply that holds it. */
  usage?: object | null | undefined
}

/** The last moment that a `Date` can hold. */
const LATEST_TIME = 8.64e15
const MAX_TENANT = 1024

export function checkArguments(request: unknown, example: string): void {
  if (!isObject(request)) throw invalid(['request'], `must be an object such as ${example}`)
}

/** Half a surrogate pair is refused: read as U+FFFD, it would make two tenants one. */
export function checkTenant(tenant: unknown): void {
  if (typeof tenant !== 'string' || tenant === '' || tenant.length > MAX_TENANT || !tenant.isWellFormed()) {
    throw invalid(['tenant'], `must be a string of 1 to ${MAX_TENANT} characters`)
  }
}

export function checkCallRequest(request: CallRequest): void {
  checkArguments(request, '{ endpoint, body, tenant }')
  const { tenant, at, id, labels } = request
  checkTenant(tenant)
  if (at !== undefined && !(typeof at === 'number' && at >= 0 && at <= LATEST_TIME)) {
    throw invalid(['at'], 'must be a time in epoch milliseconds')
  }
  if (id !== undefined && (typeof id !== 'string' || id === '')) throw invalid(['id'], 'must be a string, not empty')
  if (labels === undefined) return
  if (!isObject(labels)) throw invalid(['labels'], 'must be an object of strings')
  for (const name in labels) if (typeof labels[name] !== 'string') throw invalid(['labels', name], 'must be a string')
}
