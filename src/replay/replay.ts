import type { Receipt } from '../billing/receipt.ts'
import { CachemeterError } from '../errors.ts'
import type { MeterOptions } from '../meter/options.ts'
import { MissFinder } from '../misses/finder.ts'
import type { Miss } from '../misses/miss.ts'
import type { Itemized, Seen } from '../misses/seen.ts'
import { readUsage } from '../protocols/usage.ts'
import { ListedMeter } from '../providers/listed-meter.ts'
import { Bill } from './bill.ts'
import { Clock } from './clock.ts'
import { Families } from './families.ts'
import { Findings } from './findings.ts'
import { LogFile } from './log/file.ts'
import { type LoggedRequest, type LogOptions, type LogPlace, type LogProblem, readLog } from './log/read.ts'
import type { Report } from './report/report.ts'
import { Trials } from './trials.ts'
import { compareSetups, describeFamilies, fixesToTry, measureFixes } from './verdicts.ts'
import { unreadOf, WriteWatch } from './writes.ts'

export interface ReplayOptions extends Omit<LogOptions, 'onBytes'> {
  meter?: MeterOptions | undefined
  /** The time from one request to the next, for lines without one. Left out: a second. */
  spacingSeconds?: number | undefined
  /** False meters the log and no more, in one reading. */
  findings?: boolean | undefined
  onProblem?: ((problem: LogProblem) => void) | undefined
  onMisses?: ((misses: Miss[], request: LogPlace) => void) | undefined
  /** Told the bytes read so far and in all, over both readings. The total grows while a pipe is read. */
  onProgress?: ((done: number, total: number) => void) | undefined
}

const DEFAULT_TENANT = 'default'
const MAX_PROBLEMS_KEPT = 100
/** V8 lets its heap grow to several times what is live, so this decides the peak memory. */
const RECENT_TEXT_BYTES = 96 * 1024 * 1024

/** Meters logs (`-` is standard input) as one stream of requests, and explains their misses. */
export async function replay(paths: readonly string[], options: ReplayOptions = {}): Promise<Report> {
  const files = await Promise.all(paths.map((path) => LogFile.open(path, options.findings !== false)))
  const listed = await ListedMeter.open(options.meter ?? {})
  try {
    return await new Replay(files, listed, options).run()
  } finally {
    await Promise.all([listed.meter.close(), ...files.map((file) => file.close())])
  }
}

class Replay {
  readonly #files: readonly LogFile[]
  readonly #listed: ListedMeter
  readonly #options: ReplayOptions
  /** List prices change with the date, so a log without times is priced as today's. */
  readonly #start = Date.now()
  readonly #families = new Families()
  readonly #findings = new Findings()
  readonly #writes = new WriteWatch()
  readonly #badLines: Report['badLines'] = { count: 0, first: [] }
  /** How many requests had been read at the end of each file. */
  readonly #ends: number[] = []
  #lastProblem = ''
  #bytesRead = 0

  constructor(files: readonly LogFile[], listed: ListedMeter, options: ReplayOptions) {
    this.#files = files
    this.#listed = listed
    this.#options = options
  }

  async run(): Promise<Report> {
    const { meter } = this.#listed
    const { summary, models, timeline, assumptions } = await this.#meter()
    const families = this.#families.finish()
    const writes = this.#writes.all()
    const fixables = this.#findings.finish(writes)
    const findings = fixables.map(({ finding }) => finding)
    const tried = fixesToTry(fixables)
    const trials = new Trials(meter, tried)
    if (families.length > 0) await this.#try(trials)

    return {
      summary,
      models,
      findings,
      fixes: measureFixes(trials, tried, findings, families),
      unreadWrites: unreadOf(writes),
      families: describeFamilies(trials, families, this.#listed),
      comparisons: models.flatMap(({ model }) => compareSetups(trials, families, model, this.#listed)),
      timeline,
      assumptions,
      badLines: this.#badLines,
    }
  }

  async #meter(): Promise<ReturnType<Bill['finish']>> {
    const clock = this.#newClock()
    const bill = new Bill(clock)
    const explain = this.#options.findings === false ? undefined : this.#explainer()
    await this.#read(clock, this.#report.bind(this), async (request, number, at) => {
      const { endpoint, body, usage, tenant = DEFAULT_TENANT, file, line } = request
      try {
        const reported = readUsage(usage)
        const call = await this.#listed.meter.begin({ endpoint, body, tenant, at, id: 'replayed' })
        const receipt = await call.settleWith(reported, false)
        bill.add(call.context, receipt)
        explain?.(await this.#listed.meter.itemize(call), receipt, number, { file, line })
      } catch (error) {
        // Settings that do not fit a model are no fault of the line.
        if (!(error instanceof CachemeterError) || error.status >= 500) throw error
        this.#report({ file, line, problem: error.message })
      }
    })
    return bill.finish(this.#listed)
  }

  /** What it keeps of recent requests goes when the first reading ends. */
  #explainer(): (request: Itemized, receipt: Receipt, number: number, place: LogPlace) => void {
    const finder = new MissFinder(RECENT_TEXT_BYTES)
    const places = new WeakMap<Seen, LogPlace>()
    return (request, receipt, number, place) => {
      const pairing = finder.add(request, receipt)
      const { seen, comparison, diagnoses, misses } = pairing
      const family = this.#families.add(number, pairing)
      places.set(seen, place)
      this.#writes.add(seen, family, place)
      if (!comparison || misses.length === 0) return
      const example = { request: place, earlier: places.get(comparison.before) ?? null }
      for (const diagnosis of diagnoses) this.#findings.add(diagnosis, comparison, family, example)
      this.#options.onMisses?.(misses, place)
    }
  }

  async #try(trials: Trials): Promise<void> {
    // Each trial has an index of its own. The tokenized text stays.
    await this.#listed.meter.services.store.clear({})
    await this.#read(this.#newClock(), undefined, async (request, number, at) => {
      const family = this.#families.of(number, request.body.value.model as string)
      if (family) await trials.add(request, request.tenant ?? DEFAULT_TENANT, at, family)
    })
    trials.close()
  }

  async #read(
    clock: Clock,
    onProblem: ((problem: LogProblem) => void) | undefined,
    visit: (request: LoggedRequest, number: number, at: number) => Promise<void>,
  ): Promise<void> {
    const { endpoint, model, turns, findings, onProgress } = this.#options
    const onBytes = (count: number): void => {
      const size = this.#files.reduce((sum, file) => sum + (file.size ?? 0), 0)
      this.#bytesRead += count
      onProgress?.(this.#bytesRead, findings === false ? size : 2 * size)
    }
    for (const [index, file] of this.#files.entries()) {
      // A damaged file may give more or less the second time, which must not renumber the requests of the next.
      let number = this.#ends[index - 1] ?? 0
      for await (const item of readLog(file, { endpoint, model, turns, onBytes })) {
        if ('problem' in item) onProblem?.(item)
        else if (number !== this.#ends[index]) await visit(item, number++, clock.next(item.time))
      }
      this.#ends[index] ??= number
    }
  }

  #newClock(): Clock {
    return new Clock(this.#start, this.#options.spacingSeconds ?? 1)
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
