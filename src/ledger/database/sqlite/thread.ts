import { createRequire } from 'node:module'
import { Worker } from 'node:worker_threads'
import { answerQuestions, type QueryAnswer, type Question } from './worker.ts'

/** How long a statement waits for another process's lock. */
export const BUSY_MS = 5000

// A bundle in CommonJS has no import.meta.
const require = createRequire(import.meta.url ?? __filename)
const SOURCE = `
  const { parentPort, workerData: { library, path } } = require('node:worker_threads');
  (${answerQuestions})(parentPort, new (require(library))(path, { timeout: ${BUSY_MS} }))`

type Result = Exclude<QueryAnswer, { error: string }>

/** One SQLite connection on a thread of its own. It keeps the process alive only while it has work. */
export class SqliteThread {
  readonly #worker: Worker
  readonly #waiting: ((answer: QueryAnswer) => void)[] = []
  readonly #exited: Promise<void>
  #ended: string | undefined
  #closing = false

  constructor(path: string) {
    // Loaded here too, or Node would unload it with the last thread, under the library's own threads.
    require('libsql')
    this.#worker = new Worker(SOURCE, {
      eval: true,
      workerData: { library: require.resolve('libsql'), path },
      // The host's flags and preloads are not for this thread.
      execArgv: [],
      resourceLimits: { maxYoungGenerationSizeMb: 4 },
    })
    this.#worker.on('message', (answer: QueryAnswer) => {
      this.#waiting.shift()?.(answer)
      if (this.#waiting.length === 0 && !this.#closing) this.#worker.unref()
    })
    this.#worker.on('error', (error) => {
      this.#ended = error.message
    })
    this.#exited = new Promise((resolve) => {
      this.#worker.on('exit', () => {
        this.#ended ??= 'the database is closed'
        for (const tell of this.#waiting.splice(0)) tell({ error: this.#ended, code: undefined })
        resolve()
      })
    })
  }

  get ended(): boolean {
    return this.#ended !== undefined
  }

  run(...question: Question): Promise<Result> {
    if (this.#ended !== undefined) return Promise.reject(new Error(this.#ended))
    return new Promise((resolve, reject) => {
      this.#worker.postMessage(question)
      this.#worker.ref()
      this.#waiting.push((answer) =>
        'error' in answer ? reject(Object.assign(new Error(answer.error), { code: answer.code })) : resolve(answer),
      )
    })
  }

  close(): Promise<void> {
    this.#closing = true
    this.#worker.ref()
    this.#worker.postMessage(null)
    return this.#exited
  }
}
