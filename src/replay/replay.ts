import { CachemeterError } from '../errors.ts'
import type { MeterOptions } from '../meter/options.ts'
import { readUsage } from '../protocols/usage/read.ts'
import type { ListedMeter } from '../providers/listed-meter.ts'
import { ListedModels } from '../providers/listed-models.ts'
import type { Analysis, AnalysisOptions, Analyzed, NumberedRequest } from './analysis.ts'
import { Bill, type ViewOptions } from './bill/bill.ts'
import { LogClock } from './bill/clock.ts'
import { DEFAULT_TENANT } from './import/entry.ts'
import { RequestLog, type SortedLogOptions } from './import/log.ts'
import type { LoggedRequest, LoggedUsage, LogPlace, LogProblem } from './import/read.ts'
import type { Report } from './report/report.ts'

export interface ReplayOptions extends Omit<SortedLogOptions, 'onScanned'>, AnalysisOptions, ViewOptions {
  meter?: MeterOptions | undefined
  /** False meters the log and no more, in one reading. */
  findings?: boolean | undefined
  onProblem?: ((problem: LogProblem) => void) | undefined
  /** Told the bytes read so far and in all: first of the files, and then over every reading of their prompts. */
  onProgress?: ((done: number, total: number) => void) | undefined
}

/** Calls that can be read any number of times, in the same order. */
export type CallSource = Pick<RequestLog, 'read' | 'size' | 'assumptions' | 'context' | 'promptAt'>

const MAX_PROBLEMS_KEPT = 100
/** A fix is learned from two whole requests. V8 lets its heap grow to several times what is live, so this is small. */
const KEPT_REQUESTS = { keptBytes: 32 * 1024 * 1024 }
/** No cache keeps a prompt for longer, so older calls have no effect on those from `from` on. */
const WARMING_MS = 24 * 3_600_000

/** Meters logs (`-` is standard input) as one stream of requests, and explains their misses. */
export async function replay(paths: readonly string[], options: ReplayOptions = {}): Promise<Report> {
  const log = await RequestLog.open(paths, { ...options, onScanned: options.onProgress })
  try {
    return await replaySource(log, options)
  } finally {
    await log.close()
  }
}

export async function replaySource(source: CallSource, options: ReplayOptions): Promise<Report> {
  const replay = new Replay(source, await ListedModels.load(options.meter ?? {}), options)
  try {
    return await replay.run()
  } finally {
    await replay.close()
  }
}

class Replay {
  readonly #source: CallSource
  readonly #models: ListedModels
  /** Opened for the first prompt. */
  #listed: ListedMeter | undefined
  readonly #options: ReplayOptions
  /** List prices change with the date, so a log without times is priced as today's. */
  readonly #start = Date.now()
  readonly #badLines: Report['badLines'] = { count: 0, first: [] }
  #lastProblem = ''
  #bytesRead = 0
  #readings = 0

  constructor(source: CallSource, models: ListedModels, options: ReplayOptions) {
    this.#source = source
    this.#models = models
    this.#options = options
  }

  async run(): Promise<Report> {
    const analysis = this.#options.findings === false ? undefined : await this.#openAnalysis()
    const bill = await this.#meter(analysis)
    const { summary, models, timeline, assumptions, ...views } = bill.finish(analysis !== undefined)
    const analyzed = (await analysis?.finish({ summary, models })) ?? nothingAnalyzed()
    return { summary, models, ...views, ...analyzed, timeline, assumptions, badLines: this.#badLines }
  }

  async close(): Promise<void> {
    await this.#listed?.meter.close()
  }

  async #openMeter(): Promise<void> {
    const { ListedMeter } = await import('../providers/listed-meter.ts')
    this.#listed = await ListedMeter.open(
      this.#models,
      this.#options.findings === false ? { off: true } : KEPT_REQUESTS,
    )
  }

  async #openAnalysis(): Promise<Analysis> {
    const { Analysis } = await import('./analysis.ts')
    const log = { requests: () => this.#requests(), promptAt: (place: LogPlace) => this.#source.promptAt(place) }
    return new Analysis(log, this.#options)
  }

  async #meter(analysis: Analysis | undefined): Promise<Bill> {
    const clock = this.#newClock()
    const bill = new Bill(clock, this.#models, this.#source, this.#options)
    const { from = Number.NEGATIVE_INFINITY, to = Number.POSITIVE_INFINITY } = this.#options
    let number = 0
    for (const item of this.#read()) {
      if ('problem' in item) {
        this.#report(item)
        continue
      }
      const at = clock.next(item.time)
      const inRange = this.#inRange(at)
      if (!inRange) this.#source.context.leftOut.add('out_of_range')
      if (at >= to || at < from - WARMING_MS) continue
      // Outside the `try`, since a tokenizer that does not load is no fault of the line.
      if ('body' in item && !this.#listed) await this.#openMeter()
      try {
        if (!('body' in item)) bill.addUsage(item, at, inRange, analysis)
        else {
          const listed = this.#listed as ListedMeter
          const numbered = inRange && { request: item, number: number++, at }
          const { endpoint, body, usage, tenant = DEFAULT_TENANT } = item
          const reported = readUsage(usage)
          const call = await listed.meter.begin({ endpoint, body, tenant, at, id: 'replayed' })
          const receipt = await call.settleWith(reported, false)
          if (numbered)
            bill.addRequest(
              item,
              call.context,
              receipt,
              (await analysis?.addRequest(listed, numbered, call, receipt)) ?? null,
            )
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
      if ('body' in item && this.#inRange(at)) yield { request: item, number: number++, at }
    }
  }

  #read(): Iterable<LoggedRequest | LoggedUsage | LogProblem> {
    const { onFixed, onProgress } = this.#options
    const readings = Math.max(++this.#readings, onFixed ? 2 : 1)
    return this.#source.read((count) => {
      this.#bytesRead += count
      onProgress?.(this.#bytesRead, readings * this.#source.size)
    })
  }

  #inRange(at: number): boolean {
    const { from, to } = this.#options
    return (from === undefined || at >= from) && (to === undefined || at < to)
  }

  #newClock(): LogClock {
    return new LogClock(this.#start, this.#options.spacingSeconds ?? 1)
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
