import type { MessagePort } from 'node:worker_threads'
import type Sqlite from 'libsql'

export type Question = [sql: string, parameters: readonly unknown[]]
export type Answer = { rows: unknown[] } | { changes: number } | { error: string; code: string | undefined }

/**
 * Answers each question in turn, until it is sent null. A thread runs this function's source, so it must use nothing
 * from outside itself. That way the thread needs no file and no loader, from TypeScript or from the build.
 */
export function answerQuestions(port: MessagePort, connection: Sqlite.Database): void {
  const MAX_STATEMENTS = 100
  const statements = new Map<string, Sqlite.Statement>()
  port.on('message', (question: Question | null) => {
    if (question === null) {
      connection.close()
      return port.close()
    }
    const [sql, parameters] = question
    try {
      // After some failures SQLite has rolled back already, and the failure is what should be reported.
      if (sql === 'rollback' && !connection.inTransaction) return port.postMessage({ changes: 0 })
      if (statements.size > MAX_STATEMENTS) statements.clear()
      const statement = statements.get(sql) ?? connection.prepare(sql)
      statements.set(sql, statement)
      port.postMessage(
        statement.reader ? { rows: statement.all(parameters) } : { changes: statement.run(parameters).changes },
      )
    } catch (error) {
      const { message, code } = error as NodeJS.ErrnoException
      port.postMessage({ error: message, code })
    }
  })
}
