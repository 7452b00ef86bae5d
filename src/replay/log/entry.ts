import { RequestBody } from '../../prompt/body.ts'
import type { Endpoint } from '../../prompt/conversation.ts'
import { isObject, type JsonObject } from '../../prompt/json.ts'
import { invalid } from '../../prompt/path.ts'
import { endpointNamed, inferEndpoint } from '../../protocols/infer-endpoint.ts'

/** One request of a log. */
export interface LogEntry {
  readonly endpoint: Endpoint
  /** The meter takes it as a `body`, with the digits and key order that were logged. */
  readonly body: RequestBody
  readonly usage: object | undefined
  /** Epoch milliseconds. */
  readonly time: number | undefined
  readonly tenant: string | undefined
}

export interface EntryOptions {
  /** For a line that names none. Left out: inferred from the body. */
  endpoint?: Endpoint | undefined
  /** For a body that names none. */
  model?: string | undefined
}

/** Our own format's key for the body, and those of OpenAI's and Anthropic's batch files. */
const BODY_KEYS = ['request', 'body', 'params']
const ISO_TIME = /^(\d{4}-\d\d-\d\d)(?:[T ](\d\d:\d\d(?::\d\d(?:[.,]\d+)?)?) ?(Z|UTC|[+-]\d\d(?::?\d\d)?)?)?$/i
/** As seconds these are the years 2001 to 2286; as milliseconds they would be early in 1970. */
const EPOCH_SECONDS = [1e9, 1e10] as const
const YEAR_5000 = 1e14

/**
 * Reads a bare body, `{ endpoint?, request, usage?, time?, tenant? }`, or a line of a batch file. Other keys are
 * ignored, so that a log from a later release opens too.
 */
export function readEntry(input: unknown, options: EntryOptions = {}): LogEntry {
  const line = RequestBody.from(input)
  const fields = line.value
  const bare = fields.messages != null || fields.input != null
  const key = bare ? undefined : BODY_KEYS.find((name) => fields[name] != null)
  const body = withModel(key ? bodyAt(line, key) : line, options.model)
  const { usage, time, tenant } = fields
  if (usage != null && !isObject(usage)) throw invalid(['usage'], 'must be an object')
  if (tenant != null && typeof tenant !== 'string' && !Number.isSafeInteger(tenant)) {
    throw invalid(['tenant'], 'must be a string')
  }
  return {
    endpoint: declaredEndpoint(fields, key) ?? options.endpoint ?? inferEndpoint(body.value),
    body,
    usage: usage ?? undefined,
    time: time == null ? undefined : readTime(time),
    tenant: tenant == null ? undefined : String(tenant),
  }
}

/** Many loggers keep a body as a string of JSON. */
function bodyAt(line: RequestBody, key: string): RequestBody {
  const value = line.value[key]
  if (typeof value === 'string') return RequestBody.from(value)
  if (!isObject(value)) throw invalid([key], 'must be a request body')
  return line.within(value, [key])
}

function withModel(body: RequestBody, model: string | undefined): RequestBody {
  return model === undefined || body.value.model != null ? body : body.edited({ ...body.value, model })
}

function declaredEndpoint(fields: JsonObject, bodyKey: string | undefined): Endpoint | undefined {
  if (fields.endpoint != null) return endpointNamed(fields.endpoint, 'endpoint')
  if (fields.custom_id == null) return undefined
  if (bodyKey === 'params') return 'messages'
  return fields.url == null ? undefined : endpointNamed(fields.url, 'url')
}

/** A time without a zone is UTC, so that a log reads alike everywhere. */
function readTime(time: unknown): number {
  let value = typeof time === 'string' && /^\d+(\.\d+)?$/.test(time) ? Number(time) : time
  if (typeof value === 'string') {
    const [, date, clock = '00:00', zone = 'Z'] = ISO_TIME.exec(value.trim()) ?? []
    const offset = /^[+-]/.test(zone) ? zone.replace(':', '').padEnd(5, '0') : 'Z'
    value = Date.parse(`${date}T${clock.replace(',', '.')}${offset}`)
  } else if (typeof value === 'number' && value >= EPOCH_SECONDS[0] && value < EPOCH_SECONDS[1]) value *= 1000
  if (typeof value === 'number' && value >= 0 && value < YEAR_5000) return value
  const found = JSON.stringify(time).slice(0, 40)
  throw invalid(['time'], `is ${found}, and must be like 2026-07-18T14:32:05Z, or epoch seconds or milliseconds`)
}
