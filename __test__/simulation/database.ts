// A real SQLite database in this thread, reached in simulated time, with a database server's faults.
import { Kysely, SqliteAdapter, SqliteIntrospector, SqliteQueryCompiler } from 'kysely'
import Sqlite from 'libsql'
import type { Process, Timeline } from './time.ts'

/** A transaction whose client has gone silent is rolled back after this long. */
const IDLE_IN_TRANSACTION_MS = 5000

/** Outlasts a run, since compiling statements would take most of its time. */
export class Storage {
  readonly #connection = new Sqlite(':memory:')
  readonly #statements = new Map()
  writes = 0

  run(sql: string, parameters: readonly unknown[] = []) {
    if (sql === 'rollback' && !this.#connection.inTransaction) return { rows: [] }
    const statement = this.#statements.get(sql) ?? this.#connection.prepare(sql)
    this.#statements.set(sql, statement)
    if (!/^\s*(select|begin)|cachemeter_(nodes|leases|buckets)/.test(sql)) this.writes++
    if (statement.reader) return { rows: statement.all(parameters) }
    return { rows: [], numAffectedRows: BigInt(statement.run(parameters).changes) }
  }

  all(sql: string): any[] {
    return this.run(sql).rows
  }

  /** A client that needs no simulated time. */
  direct() {
    return kyselyOver(() => async (sql, parameters) => this.run(sql, parameters))
  }
}

export class Server {
  stalledUntil = 0
  /** Until then, a write fails and is certain to have changed nothing. */
  failingUntil = 0
  /** Until then, a write may be answered with an error, and commit all the same, perhaps much later. */
  doubtfulUntil = 0
  readonly storage: Storage
  readonly #time: Timeline
  readonly #random
  #holder: any
  #waiting: (() => void)[] = []

  constructor(storage: Storage, time: Timeline, random) {
    this.storage = storage
    this.#time = time
    this.#random = random
  }

  get inTransaction(): boolean {
    return this.#holder !== undefined
  }

  connect(owner: Process): any {
    return kyselyOver(() => {
      const session = { broken: false, stopIdling: () => {} }
      return (sql, parameters) =>
        new Promise((resolve, reject) => {
          const time = this.#time
          const fail = (error) => time.after(1, () => reject(error), owner)
          if (session.broken) return void fail(new Error('the connection is lost'))
          const writes = !/^\s*(select|begin|rollback)/.test(sql)
          const commits = sql === 'commit' || (writes && this.#holder !== session)
          let delay = Math.max(this.#random.between(0, 2), this.stalledUntil - time.now)
          if (commits && time.now < this.doubtfulUntil && this.#random.chance(0.5)) {
            session.broken = true
            fail(new Error('no answer'))
            delay += this.#random.between(0, sql === 'commit' ? 3000 : 15_000)
          }
          const execute = () => {
            if (this.#holder && this.#holder !== session) return void this.#waiting.push(execute)
            try {
              if (writes && time.now < this.failingUntil) throw new Error('the disk is full')
              const result = this.#execute(session, sql, parameters)
              if (!session.broken) time.after(1, () => resolve(result), owner)
            } catch (error) {
              fail(error)
            }
          }
          time.after(delay, execute)
        })
    })
  }

  #execute(session, sql, parameters) {
    if (session.rolledBack) throw new Error('the transaction was rolled back')
    const result = this.storage.run(sql, parameters)
    session.stopIdling()
    if (sql === 'begin') this.#holder = session
    if (sql === 'commit' || sql === 'rollback') this.#release()
    else if (this.#holder) {
      session.stopIdling = this.#time.after(IDLE_IN_TRANSACTION_MS, () => {
        session.rolledBack = true
        this.storage.run('rollback')
        this.#release()
      })
    }
    return result
  }

  #release() {
    this.#holder = undefined
    for (const execute of this.#waiting.splice(0)) this.#time.after(0, execute)
  }
}

/** `openSession` gives the function that runs one connection's statements. */
function kyselyOver(openSession): any {
  const nothing = async () => {}
  const driver = {
    init: nothing,
    destroy: nothing,
    releaseConnection: nothing,
    async acquireConnection() {
      const run = openSession()
      return { run, executeQuery: ({ sql, parameters }) => run(sql, parameters) }
    },
    beginTransaction: ({ run }) => run('begin'),
    commitTransaction: ({ run }) => run('commit'),
    rollbackTransaction: ({ run }) => run('rollback'),
  }
  const dialect = {
    createDriver: () => driver as any,
    createAdapter: () => new SqliteAdapter(),
    createQueryCompiler: () => new SqliteQueryCompiler(),
    createIntrospector: (db) => new SqliteIntrospector(db),
  }
  return new Kysely({ dialect })
}
