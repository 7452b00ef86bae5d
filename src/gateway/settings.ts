import * as v from 'valibot'
import { MAX_BODY_BYTES } from '../json/limits.ts'
import { EVENT_TYPES, type EventType } from '../ledger/types.ts'
import type { ModelOptions } from '../meter/options.ts'
import { maxQueueSeconds } from '../meter/router.ts'
import { meterEntries, modelEntries, nonEmptyText, wholeNumber } from '../meter/schema.ts'
import type { FallbackOptions, UpstreamOptions } from '../scheduler/engine.ts'

export const DEFAULT_DRAIN_SECONDS = 30
export const LOG_LEVELS = ['silent', 'error', 'warn', 'info', 'debug'] as const
export type LogLevel = (typeof LOG_LEVELS)[number]

export type { FallbackOptions, UpstreamOptions }

export interface ServedModelOptions extends ModelOptions {
  /** If omitted, the gateway's own `upstream`. */
  upstream?: UpstreamOptions | undefined
}

/** What a running gateway can replace. */
export interface ServedModels {
  /** By name; `'*'` matches every other model. If omitted, the models that `upstream` lists, with no price. */
  models?: Record<string, ServedModelOptions> | undefined
  /** The engine of every model that names none. */
  upstream?: UpstreamOptions | undefined
}

/** How long, and how much of, the Responses history is kept. */
export interface HistoryOptions {
  /** If omitted, 3600. */
  ttlSeconds?: number | undefined
  /** Over all tenants, in this process. 0 keeps nothing. If omitted, 128 MiB. */
  maxBytes?: number | undefined
}

export interface WebhookOptions {
  url: string
  /** The environment variable that holds the secret by which events are signed, in base64. */
  secretEnv: string
  /** If omitted, all of them. */
  events?: EventType[] | undefined
}

/** The gateway's options that JSON can hold. */
export interface GatewaySettings extends ServedModels {
  /** `'memory'` or a Redis URL. */
  store?: string | undefined
  /** An SQLite path, `':memory:'` or a PostgreSQL URL. If omitted, `cachemeter.db`. */
  ledger?: string | undefined
  /** The folder where receipts wait while PostgreSQL is down. If omitted, `CACHEMETER_SPOOL`, or `cachemeter-spool`. */
  spool?: string | undefined
  /** How long known keys keep working while the ledger cannot be asked about them. If omitted, 3600. */
  keyGraceSeconds?: number | undefined
  history?: HistoryOptions | undefined
  /** Receipts older than this many days are deleted, and their totals kept. If omitted, none is. */
  retentionDays?: number | undefined
  /** Where receipts, entries and warnings are sent. */
  webhooks?: WebhookOptions[] | undefined
  /** The hosts that media URLs may name, such as `cdn.example.com` or `*.example.com`. If omitted, only `data:` URLs pass. */
  mediaHosts?: string[] | undefined
  /** The origins whose pages may call the API, such as `https://app.example.com`. If omitted, none. */
  corsOrigins?: string[] | undefined
  /** The bytes of all request bodies in progress. A tenant gets half of what the others leave. If omitted, 256 MiB. */
  maxInflightBytes?: number | undefined
  /** How long a body may take to arrive. If omitted, 60. */
  uploadTimeoutSeconds?: number | undefined
  /** How long a client may leave a reply unread. If omitted, 120. */
  readTimeoutSeconds?: number | undefined
  maxMemoryBytes?: number | undefined
  maxThreads?: number | undefined
}

const A_DAY_IN_SECONDS = 24 * 3600
const BASE_URL = 'must be an http or https URL with no password or query, such as http://127.0.0.1:8000/v1'

export const baseUrl: v.GenericSchema<string> = v.pipe(
  v.string(BASE_URL),
  v.regex(/^https?:\/\/[^\s/?#@]+(\/[^\s?#]*)?$/, BASE_URL),
  v.url(BASE_URL),
)

const engineEntries = {
  urls: v.pipe(v.array(baseUrl, 'must be a list of URLs'), v.minLength(1, 'must hold a URL')),
  model: v.optional(nonEmptyText),
  apiKeyEnv: v.optional(
    v.pipe(v.string('must be a string'), v.regex(/^[A-Za-z_]\w*$/, 'must name an environment variable')),
  ),
  cacheSalt: v.optional(v.boolean('must be true or false')),
  timeoutSeconds: v.optional(wholeNumber(1, A_DAY_IN_SECONDS)),
}

const fallback = v.optional(v.array(v.strictObject(engineEntries), 'must be a list of upstreams'))
const upstream = v.optional(v.strictObject({ ...engineEntries, maxQueueSeconds, fallback }))

const MEDIA_HOST = /^(\*|((\*\.)?[A-Za-z\d.-]+|\[[A-Fa-f\d:]+\])(:\d{1,5})?)$/
const ORIGIN = /^(\*|https?:\/\/[^\s/?#@*]+)$/

function listOf(form: RegExp, problem: string): v.GenericSchema {
  return v.optional(v.array(v.pipe(v.string(problem), v.regex(form, problem)), 'must be a list'))
}

export const servedModelsEntries: v.ObjectEntries = {
  models: v.optional(v.record(nonEmptyText, v.strictObject({ ...modelEntries, upstream }))),
  upstream,
}

const WEBHOOK_URL = 'must be an http or https URL with no password'
const webhook = v.strictObject({
  url: v.pipe(v.string(WEBHOOK_URL), v.regex(/^https?:\/\/[^\s/?#@]+([/?]\S*)?$/, WEBHOOK_URL), v.url(WEBHOOK_URL)),
  secretEnv: v.pipe(v.string('must be a string'), v.regex(/^[A-Za-z_]\w*$/, 'must name an environment variable')),
  events: v.optional(v.array(v.picklist(EVENT_TYPES, `must be one of ${EVENT_TYPES.join(', ')}`), 'must be a list')),
})
const webhooks = v.pipe(
  v.array(webhook, 'must be a list'),
  v.check((list) => new Set(list.map(({ url }) => url)).size === list.length, 'must not name a URL twice'),
)

export const gatewayEntries: v.ObjectEntries = {
  ...servedModelsEntries,
  ...meterEntries,
  ledger: v.optional(nonEmptyText),
  spool: v.optional(nonEmptyText),
  keyGraceSeconds: v.optional(wholeNumber(0, 30 * A_DAY_IN_SECONDS)),
  retentionDays: v.optional(wholeNumber(1, 36_500)),
  webhooks: v.optional(webhooks),
  mediaHosts: listOf(MEDIA_HOST, 'must be a host such as cdn.example.com, cdn.example.com:8443 or *.example.com'),
  corsOrigins: listOf(ORIGIN, 'must be an origin with no path, such as https://app.example.com, or *'),
  maxInflightBytes: v.optional(wholeNumber(2 * MAX_BODY_BYTES)),
  uploadTimeoutSeconds: v.optional(wholeNumber(1, 300)),
  readTimeoutSeconds: v.optional(wholeNumber(1, A_DAY_IN_SECONDS)),
  history: v.optional(
    v.strictObject({
      ttlSeconds: v.optional(wholeNumber(1, 30 * A_DAY_IN_SECONDS)),
      maxBytes: v.optional(wholeNumber(0)),
    }),
  ),
}

/** The models as the meter takes them. */
export function withoutUpstreams(models: Record<string, ServedModelOptions>): Record<string, ModelOptions> {
  return Object.fromEntries(Object.entries(models).map(([name, { upstream: _, ...model }]) => [name, model]))
}
