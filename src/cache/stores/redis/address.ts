import { CachemeterError } from '../../../errors.ts'

export interface Endpoint {
  readonly host: string
  readonly port: number
}

/** What a `store` URL says. */
export interface RedisAddress {
  /** The URL's own host, then each `node` parameter. Any one of them is enough to find a cluster. */
  readonly nodes: readonly Endpoint[]
  /** Host and port, for messages. The URL itself may hold a password, and is never shown. */
  readonly label: string
  readonly tls: boolean
  readonly username: string | undefined
  readonly password: string | undefined
  readonly db: number
  /** How long a call waits for Redis before it goes on without. */
  readonly timeoutMs: number
}

const TLS_BY_SCHEME: Record<string, boolean> = { 'redis:': false, 'rediss:': true, 'valkey:': false, 'valkeys:': true }
const DEFAULT_PORT = 6379
const DEFAULT_TIMEOUT_MS = 250
const MAX_TIMEOUT_MS = 60_000
const ENCODE_HINT = 'Percent-encode any of @ : / ? # % in the password'

export function invalidStore(problem: string): CachemeterError {
  return new CachemeterError('invalid_config', `store ${problem}`, { param: 'store' })
}

export function parseAddress(setting: string): RedisAddress {
  const url = URL.parse(setting)
  const tls = TLS_BY_SCHEME[url?.protocol ?? '']
  // An unencoded password ends the host early and leaves its @ behind; what was read as the host is then a secret.
  if (!url?.hostname || tls === undefined || url.hash || `${url.pathname}${url.search}`.includes('@')) {
    throw invalidStore(`must be 'memory' or a URL such as redis://:password@host:6379. ${ENCODE_HINT}`)
  }
  if (!/^(\/\d{0,5})?$/.test(url.pathname)) throw invalidStore('has a path that is not a database number')
  for (const name of url.searchParams.keys()) {
    if (name !== 'node' && name !== 'timeoutMs') throw invalidStore('has a parameter that is not node or timeoutMs')
  }
  const timeoutMs = Number(url.searchParams.get('timeoutMs') ?? DEFAULT_TIMEOUT_MS)
  if (!(timeoutMs >= 1 && timeoutMs <= MAX_TIMEOUT_MS)) {
    throw invalidStore(`has a timeoutMs that is not from 1 to ${MAX_TIMEOUT_MS}`)
  }
  return {
    nodes: [url.host, ...url.searchParams.getAll('node')].map(parseEndpoint),
    label: `${url.hostname}:${url.port || DEFAULT_PORT}`,
    tls,
    username: decode(url.username),
    password: decode(url.password),
    db: Number(url.pathname.slice(1)),
    timeoutMs,
  }
}

function parseEndpoint(text: string): Endpoint {
  const url = URL.parse(`redis://${text}`)
  if (!url?.hostname || url.host !== text) throw invalidStore('has a node that is not host:port')
  return { host: url.hostname.replace(/^\[|\]$/g, ''), port: Number(url.port || DEFAULT_PORT) }
}

function decode(text: string): string | undefined {
  try {
    return decodeURIComponent(text) || undefined
  } catch {
    throw invalidStore(`has a stray % in its user or password. ${ENCODE_HINT}`)
  }
}
