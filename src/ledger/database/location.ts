import { resolve } from 'node:path'
import { CachemeterError } from '../../errors.ts'
import { type Database, IN_MEMORY, reasonOf } from './database.ts'
import { migrate } from './migrations.ts'
import type { LedgerRow } from './tables.ts'

export const DEFAULT_LEDGER = 'cachemeter.db'

const PRIVATE_CA = '. For a private CA, add sslrootcert=/path/to/ca.pem to the URL, or set PGSSLROOTCERT'

/** The ledger that a command uses: its flag, else `CACHEMETER_LEDGER`, else its settings', else the default file. */
export function chooseLedger(flag: string | undefined, configured: string | undefined): string {
  return flag ?? (process.env.CACHEMETER_LEDGER || configured) ?? DEFAULT_LEDGER
}

/** Connects to an SQLite path or a PostgreSQL URL, and brings its schema up to date. */
export async function openDatabase(location: string, create: boolean): Promise<{ database: Database; row: LedgerRow }> {
  const scheme = /^([a-z][a-z\d+.-]+):\/\//i.exec(location)?.[1]?.toLowerCase()
  const isPostgres = scheme === 'postgres' || scheme === 'postgresql'
  if (!isPostgres && (scheme !== undefined || location === '')) {
    throw new CachemeterError('invalid_config', 'ledger must be the path of an SQLite file, or a postgres:// URL')
  }
  const shown = isPostgres ? withoutSecrets(location) : location === IN_MEMORY ? location : resolve(location)
  let database: Database | undefined
  try {
    database = isPostgres ? await openPostgres(location, shown) : await openSqlite(shown, create)
    return { database, row: await migrate(database, create) }
  } catch (cause) {
    await database?.close()
    if (cause instanceof CachemeterError) throw cause
    const reason = reasonOf(cause)
    const hint = isPostgres && /certificate/i.test(reason) ? PRIVATE_CA : ''
    throw new CachemeterError('unavailable', `cannot open the ledger ${shown}: ${reason}${hint}`, { cause })
  }
}

async function openSqlite(path: string, create: boolean): Promise<Database> {
  const { SqliteDatabase } = await import('./sqlite/database.ts')
  return new SqliteDatabase(path, create)
}

async function openPostgres(url: string, shown: string): Promise<Database> {
  const [{ PostgresDatabase }, { loadPg }] = await Promise.all([
    import('./postgres/database.ts'),
    import('./postgres/pool.ts'),
  ])
  return new PostgresDatabase(await loadPg(), url, shown)
}

/** A password may stand before the host or among the parameters. Where it is unclear which, nothing is shown. */
function withoutSecrets(url: string): string {
  if (/\?.*@/s.test(url)) return 'postgres://…'
  return url.replace(/\/\/.*@/s, '//').replace(/\?.*/s, '')
}
