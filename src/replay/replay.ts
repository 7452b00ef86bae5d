import { CachemeterError } from '../errors.ts'
import { readUsage } from '../protocols/usage/write.ts'
import { ListedMeter } from '../providers/listed-meter.ts'
import type { Analysis, AnalysisOptions, Analyzed, NumberedRequest } from './analysis.ts'
import { Bill, type ViewOptions } from './bill/bill.ts'
import { Clock } from './bill/clock.ts'
import { DEFAULT_TENANT } from './import/entry.ts'
import { Log, type SortedLogOptions } from './import/log.ts'
import type { LoggedRequest, LoggedUsage, LogPlace, LogProblem } from './import/read.ts'
import type { Report } from './report/report.ts'

export interface ReplayOptions extends Omit<SortedLogOptions, 'onBytes'>, AnalysisOptions, ViewOptions {
  meter?: Parameters<typeof ListedMeter.open>[0] | undefined
  /** False meters the log and no more, in one reading. */
  findings?: boolean | undefined
  onProblem?: ((problem: LogProblem) => void) | undefined
  /** Told the bytes read so far and in all, over every reading. The total grows if one more is needed. */
  onProgress?: ((done: number, total: number) => void) | undefined
}

/** Calls that can be read any number of times, in the same order. */
export type Source = Pick<Log, 'read' | 'size' | 'assumptions'>

const MAX_PROBLEMS_KEPT = 100
/** A fix is learned from two whole requests. V8 lets its heap grow to several times what is live, so this is small. */
const KEPT_REQUESTS = { keptBytes: 32 * 1024 * 1024 }

/** Meters logs (`-` is standard input) as one stream of requests, and explains their misses. */
export async function replay(paths: readonly string[], options: ReplayOptions = {}): Promise<Report> {
  const log = await Log.open(paths, options)
  try {
    return await replaySource(log, options)
  } finally {
    await log.close()
  }
}

export async function replaySource(source: Source, options: ReplayOptions): Promise<Report> {
  const listed = await ListedMeter.open(options.meter ?? {}, options.findings === false ? undefined : KEPT_REQUESTS)
  try {
    return await new Replay(source, listed, options).run()
  } finally {
    await listed.meter.close()
  }
}

class Replay {
  readonly #source: Source
  readonly #listed: ListedMeter
  readonly #options: ReplayOptions
  /** List prices change with the date, so a log without times is priced as today's. */
  readonly #start = Date.now()
  readonly #badLines: Report['badLines'] = { count: 0, first: [] }
  #lastProblem = ''
  #bytesRead = 0
  #readings = 0

  constructor(source: Source, listed: ListedMeter, options: ReplayOptions) {
    this.#source = source
    this.#listed = listed
    this.#options = options
  }

  async run(): Promise<Report> {
    const analysis = this.#options.findings === false ? undefined : await this.#openAnalysis()
    const bill = await this.#meter(analysis)
    const { summary, models, timeline, assumptions, ...views } = bill.finish(analysis !== undefined)
    const analyzed = (await analysis?.finish({ summary, models })) ?? nothingAnalyzed()
    return { summary, models, ...views, ...analyzed, timeline, assumptions, badLines: this.#badLines }
  }

  async #openAnalysis(): Promise<Analysis> {
    const { Analysis } = await import('./analysis.ts')
    const log = { requests: () => this.#requests(), promptAt: async () => undefined }
    return new Analysis(this.#listed, log, this.#options)
  }

  async #meter(analysis: Analysis | undefined): Promise<Bill> {
    const clock = this.#newClock()
    const bill = new Bill(clock, this.#listed, this.#source, this.#options)
    const { meter } = this.#listed
    let number = 0
    for (const item of this.#read()) {
      if ('problem' in item) {
        this.#report(item)
        continue
      }
      const at = clock.next(item.time)
      try {
        if (!('body' in item)) bill.addUsage(item, at, analysis)
        else {
          const numbered = { request: item, number: number++, at }
          const { endpoint, body, usage, tenant = DEFAULT_TENANT } = item
          const reported = readUsage(usage)
          const call = await meter.begin({ endpoint, body, tenant, at, id: 'replayed' })
          const receipt = await call.settleWith(reported, false)
          bill.addRequest(item, call.context, receipt, (await analysis?.addRequest(numbered, call, receipt)) ?? null)
        }
      } catch (error) {
        this.#reportFault(item, error)
      }
    }
    return bill
  }

  *#requests(): Generator<NumberedRequest> {
    const clock = this.#newClock()
    let number = 0
    for (const item of this.#read()) {
      if ('problem' in item) continue
      const at = clock.next(item.time)
      if ('body' in item) yield { request: item, number: number++, at }
    }
  }

  #read(): Iterable<LoggedRequest | LoggedUsage | LogProblem> {
    const { findings, onFixed, onProgress } = this.#options
    const readings = Math.max(++this.#readings, findings === false ? 1 : onFixed ? 3 : 2)
    return this.#source.read((count) => {
      this.#bytesRead += count
      onProgress?.(this.#bytesRead, readings * this.#source.size)
    })
  }

  #newClock(): Clock {
    return new Clock(this.#start, this.#options.spacingSeconds ?? 1)
  }

  #reportFault({ file, line }: LogPlace, error: unknown): void {
    // Settings that do not fit a model are no fault of the line.
    if (!(error instanceof CachemeterError) || error.status >= 500) throw error
    this.#report({ file, line, problem: error.message })
  }

  /** Every turn of a conversation would repeat its line's fault. */
  #report(problem: LogProblem): void {
    const key = JSON.stringify(problem)
    if (key === this.#lastProblem) return
    this.#lastProblem = key
    if (this.#badLines.count++ < MAX_PROBLEMS_KEPT) this.#badLines.first.push(problem)
    this.#options.onProblem?.(problem)
  }
}

function nothingAnalyzed(): Analyzed {
  const unreadWrites = { writes: 0, tokens: 0, extraCost: null }
  return { findings: [], coverage: null, fixes: [], example: null, unreadWrites, families: [], comparisons: [] }
}
