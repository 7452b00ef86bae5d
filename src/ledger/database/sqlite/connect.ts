import { closeSync, existsSync, mkdirSync, openSync } from 'node:fs'
import { dirname } from 'node:path'
import { setTimeout as sleep } from 'node:timers/promises'
import {
  type CompiledQuery,
  type DatabaseConnection,
  type Driver,
  Kysely,
  type QueryResult,
  SqliteAdapter,
  SqliteIntrospector,
  SqliteQueryCompiler,
} from 'kysely'
import { mapInTurns } from '../../turns.ts'
import { BUSY_MS, SqliteThread } from './thread.ts'

/** `synchronous = full` syncs the log at each commit, so a commit outlives a power cut too. */
const PRAGMAS = ['journal_mode = wal', 'synchronous = full', 'fullfsync = on', 'journal_size_limit = 67108864']

/** Makes an empty file that only its owner can read. SQLite gives its side files the same mode. */
export function createPrivately(path: string): void {
  // Closing any descriptor of a file drops all of this process's locks on it, so an existing one is never opened.
  if (existsSync(path)) return
  mkdirSync(dirname(path), { recursive: true, mode: 0o700 })
  closeSync(openSync(path, 'a', 0o600))
}

/** Kysely over one connection, whose thread starts with the first query. */
export function connect<Tables>(path: string): Kysely<Tables> {
  return new Kysely({
    dialect: {
      createDriver: () => new ThreadDriver(path),
      createAdapter: () => new SqliteAdapter(),
      createQueryCompiler: () => new SqliteQueryCompiler(),
      createIntrospector: (db) => new SqliteIntrospector(db),
    },
  })
}

class ThreadDriver implements Driver, DatabaseConnection {
  readonly #path: string
  #thread: SqliteThread | undefined
  /** The first holds the connection, and the rest wait for it. */
  readonly #queue: (() => void)[] = []

  constructor(path: string) {
    this.#path = path
  }

  async init(): Promise<void> {}

  acquireConnection(): Promise<DatabaseConnection> {
    return new Promise((resolve) => {
      if (this.#queue.push(() => resolve(this)) === 1) resolve(this)
    })
  }

  async releaseConnection(): Promise<void> {
    this.#queue.shift()
    this.#queue[0]?.()
  }

  /** A transaction that began as a reader would fail at once, rather than wait, if another process wrote first. */
  async beginTransaction(): Promise<void> {
    await this.#run('begin immediate')
  }

  async commitTransaction(): Promise<void> {
    await this.#run('commit')
  }

  async rollbackTransaction(): Promise<void> {
    await this.#run('rollback')
  }

  async executeQuery<Row>({ sql, parameters }: CompiledQuery): Promise<QueryResult<Row>> {
    const result = await this.#run(sql, parameters)
    if ('slices' in result) return { rows: (await mapInTurns(result.slices, (json) => JSON.parse(json), 1)).flat() }
    return 'rows' in result ? { rows: result.rows as Row[] } : { rows: [], numAffectedRows: BigInt(result.changes) }
  }

  async *streamQuery<Row>(query: CompiledQuery): AsyncIterableIterator<QueryResult<Row>> {
    yield await this.executeQuery(query)
  }

  async destroy(): Promise<void> {
    await this.acquireConnection()
    await this.#thread?.close()
  }

  async #run(sql: string, parameters: readonly unknown[] = []): ReturnType<SqliteThread['run']> {
    if (!this.#thread || this.#thread.ended) this.#thread = await start(this.#path)
    try {
      return await this.#thread.run(sql, parameters)
    } catch (error) {
      // libsql leaves such a statement running, and until it ends, later writes would succeed without being committed.
      if (isBusy(error)) await this.#thread.close()
      throw error
    }
  }
}

function isBusy(error: unknown): boolean {
  const { code, message } = error as NodeJS.ErrnoException
  return code?.startsWith('SQLITE_BUSY') === true || message.includes('database is locked')
}

async function start(path: string): Promise<SqliteThread> {
  const deadline = Date.now() + BUSY_MS
  for (;;) {
    const thread = new SqliteThread(path)
    try {
      for (const pragma of PRAGMAS) await thread.run(`pragma ${pragma}`, [])
      return thread
    } catch (error) {
      await thread.close()
      // When two processes switch a new file to WAL at once, SQLite fails one instead of making it wait.
      if (!isBusy(error) || Date.now() > deadline) throw error
      await sleep(Math.random() * 50)
    }
  }
}
