import { parentPort, workerData } from 'node:worker_threads'
import Sqlite from 'libsql'
import { LRUCache } from 'lru-cache'

export type Question = [sql: string, parameters: readonly unknown[]]
export type Answer = { rows: unknown[] } | { changes: number } | { error: string; code: string | undefined }

const { path, busyMs } = workerData as { path: string; busyMs: number }
const connection = new Sqlite(path, { timeout: busyMs })
const statements = new LRUCache<string, Sqlite.Statement>({ max: 100, memoMethod: (sql) => connection.prepare(sql) })

function answer([sql, parameters]: Question): Answer {
  try {
    // After some failures SQLite has rolled back already, and the failure is what should be reported.
    if (sql === 'rollback' && !connection.inTransaction) return { changes: 0 }
    const statement = statements.memo(sql)
    return statement.reader ? { rows: statement.all(parameters) } : { changes: statement.run(parameters).changes }
  } catch (error) {
    const { message, code } = error as NodeJS.ErrnoException
    return { error: message, code }
  }
}

parentPort?.on('message', (question: Question | null) => {
  if (question) return parentPort?.postMessage(answer(question))
  statements.clear()
  connection.close()
  parentPort?.close()
})
