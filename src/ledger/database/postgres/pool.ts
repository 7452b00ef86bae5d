import { Kysely, PostgresDialect, type PostgresPool } from 'kysely'
import type Pg from 'pg'
import { systemClock, within } from '../../../clock.ts'
import { CachemeterError } from '../../../errors.ts'
import type { Db } from '../database.ts'

const CONNECT_MS = 5000
/** A node that vanishes in a transaction must not keep its locks, or no key could be revoked. */
const BEGIN = 'begin; set local idle_in_transaction_session_timeout = 5000'

export async function loadPg(): Promise<typeof Pg> {
  try {
    return (await import(/* webpackIgnore: true */ /* turbopackIgnore: true */ 'pg')).default
  } catch (cause) {
    if ((cause as NodeJS.ErrnoException).code !== 'ERR_MODULE_NOT_FOUND') throw cause
    throw new CachemeterError('invalid_config', 'a PostgreSQL ledger needs the pg package: npm install pg', { cause })
  }
}

/** What libpq's tools also take from the environment. */
const TLS_VARIABLES = { sslmode: 'PGSSLMODE', sslrootcert: 'PGSSLROOTCERT', sslcert: 'PGSSLCERT', sslkey: 'PGSSLKEY' }
const TLS_MODES = new Set<string | null>(['prefer', 'require', 'verify-ca', 'verify-full', 'no-verify'])

/** pg reads these files' names only from the URL, and takes the CA `system` for a file. */
function withTlsSettings(url: string): string {
  const [base = '', ...query] = url.split('?')
  const given = new URLSearchParams(query.join('?'))
  const settings = new URLSearchParams(given)
  for (const [name, variable] of Object.entries(TLS_VARIABLES)) {
    const value = process.env[variable]
    if (value && !given.has(name)) settings.set(name, value)
  }
  const isOff = settings.get('sslmode') === 'disable'
  if (isOff) for (const name of ['sslrootcert', 'sslcert', 'sslkey']) settings.delete(name)
  else if (settings.get('sslrootcert') === 'system') {
    settings.delete('sslrootcert')
    if (!settings.has('sslmode')) settings.set('sslmode', 'verify-full')
  } else if (!given.has('sslmode') && !TLS_MODES.has(settings.get('sslmode'))) return url
  return `${base}?${settings}`
}

/** Kysely over a pool that outlives the server's restarts, and drops a connection that has stopped answering. */
export function connect(pg: typeof Pg, url: string, size: number, answerMs: number): Db {
  const types = new pg.TypeOverrides()
  types.setTypeParser(pg.types.builtins.INT8, Number)
  const pool = new pg.Pool({
    connectionString: withTlsSettings(url),
    fallback_application_name: 'cachemeter',
    max: size,
    connectionTimeoutMillis: CONNECT_MS,
    keepAlive: true,
    allowExitOnIdle: true,
    types,
  })
  // A lost connection fails its query, or the next one. Unheard, the event would also end the process.
  pool.on('error', () => {})
  pool.on('connect', (client) => client.on('error', () => {}))

  const checkOut = async () => {
    const client = await pool.connect()
    let broken: unknown
    return {
      async query(text: string, values: unknown[]): Promise<unknown> {
        if (broken) throw broken
        try {
          return await within(systemClock, answerMs, client.query(text === 'begin' ? BEGIN : text, values))
        } catch (error) {
          if (!(error instanceof pg.DatabaseError) || error.severity !== 'ERROR') broken = error
          throw error
        }
      },
      release: () => client.release(broken !== undefined),
    }
  }
  return new Kysely({
    dialect: new PostgresDialect({ pool: { connect: checkOut, end: () => pool.end() } as PostgresPool }),
  })
}
