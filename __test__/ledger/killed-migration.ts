// Upgrades a ledger, and is killed after the given number of versions, before anything is committed.
import pg from 'pg'
import { MIGRATIONS, migrate } from '../../src/ledger/database/migrations.ts'
import { PostgresDatabase } from '../../src/ledger/database/postgres/database.ts'
import { SqliteDatabase } from '../../src/ledger/database/sqlite/database.ts'

const [location, versions] = process.argv.slice(2)
const database = location.startsWith('postgres')
  ? new PostgresDatabase(pg, location, location)
  : new SqliteDatabase(location, false)
await migrate(database, false, [
  ...MIGRATIONS.slice(0, Number(versions)),
  async () => void process.kill(process.pid, 'SIGKILL'),
])
