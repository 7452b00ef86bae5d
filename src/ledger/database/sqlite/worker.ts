import type { MessagePort } from 'node:worker_threads'
import type Sqlite from 'libsql'

export type Question = [sql: string, parameters: readonly unknown[]]
/** A long result comes as JSON in `slices`, which can be parsed a few at a time. */
export type QueryAnswer =
  { rows: unknown[] } | { slices: string[] } | { changes: number } | { error: string; code: string | undefined }

/**
 * Answers each question in turn, until it is sent null. A thread runs this function's source, so it must use nothing
 * from outside itself. That way the thread needs no file and no loader, from TypeScript or from the build.
 */
export function answerQuestions(port: MessagePort, connection: Sqlite.Database): void {
  const MAX_STATEMENTS = 100
  const SLICE_ROWS = 500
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
      if (!statement.reader) return port.postMessage({ changes: statement.run(parameters).changes })
      const rows = statement.all(parameters)
      if (rows.length <= SLICE_ROWS) return port.postMessage({ rows })
      const slices: string[] = []
      for (let at = 0; at < rows.length; at += SLICE_ROWS) slices.push(JSON.stringify(rows.slice(at, at + SLICE_ROWS)))
      port.postMessage({ slices })
    } catch (error) {
      const { message, code } = error as NodeJS.ErrnoException
      port.postMessage({ error: message, code })
    }
  })
}
