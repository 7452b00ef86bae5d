import type { Receipt } from '../billing/receipt.ts'
import { CachemeterError } from '../errors.ts'
import { MissFinder } from '../misses/finder.ts'
import type { Miss } from '../misses/miss.ts'
import type { Itemized, Seen } from '../misses/seen.ts'
import { readUsage } from '../protocols/usage/write.ts'
import { ListedMeter } from '../providers/listed-meter.ts'
import { Bill, OTHER_MODELS } from './bill.ts'
import { Clock } from './clock.ts'
import { Families, type Family } from './findings/families.ts'
import { Findings, type Fixable } from './findings/findings.ts'
import { unreadOf, WriteWatch } from './findings/writes.ts'
import { logLine, Repairs } from './fixes/repairs.ts'
import { Log, type SortedLogOptions } from './import/log.ts'
import type { LoggedRequest, LoggedUsage, LogPlace, LogProblem } from './import/read.ts'
import type { ReplaySettings } from './replay-requests.ts'
import type { Report } from './report/report.ts'
import { chooseFixes, fixesToTry, stepsOf } from './simulate/offers.ts'
import { Setups } from './simulate/setups.ts'
import { Trials } from './simulate/trials.ts'
import { VariantPlanner } from './simulate/variant-planner.ts'
import { familiesShown, Verdicts } from './simulate/verdicts.ts'
import { addCosts } from './tally.ts'

export interface ReplayOptions extends Omit<SortedLogOptions, 'onBytes'>, Pick<ReplaySettings, 'onFixed'> {
  meter?: Parameters<typeof ListedMeter.open>[0] | undefined
  /** False meters the log and no more, in one reading. */
  findings?: boolean | undefined
  onProblem?: ((problem: LogProblem) => void) | undefined
  onMisses?: ((misses: Miss[], request: LogPlace) => void) | undefined
  /** Told the bytes read so far and in all, over every reading. The total grows if one more is needed. */
  onProgress?: ((done: number, total: number) => void) | undefined
}

/** Calls that can be read any number of times, in the same order. */
export type Source = Pick<Log, 'read' | 'size' | 'assumptions'>

const DEFAULT_TENANT = 'default'
const MAX_PROBLEMS_KEPT = 100
/** V8 lets its heap grow to several times what is live, so this decides the peak memory. */
const RECENT_TEXT_BYTES = 96 * 1024 * 1024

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
  const listed = await ListedMeter.open(options.meter ?? {})
  try {
    return await new Replay(source, listed, options).run()
  } finally {
    await listed.meter.close()
  }
}

/** One call of a reading. Those with a prompt are numbered. */
type Step =
  | { readonly request: LoggedRequest; readonly number: number; readonly at: number }
  | { readonly usage: LoggedUsage; readonly at: number }
  | LogProblem

class Replay {
  readonly #source: Source
  readonly #listed: ListedMeter
  readonly #options: ReplayOptions
  /** List prices change with the date, so a log without times is priced as today's. */
  readonly #start = Date.now()
  readonly #families = new Families()
  readonly #findings = new Findings()
  readonly #writes = new WriteWatch()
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
    const bill = await this.#meter()
    const { summary, models, timeline, assumptions } = bill.finish()
    const families = this.#families.finish()
    const writes = this.#writes.all()
    const fixables = this.#findings.finish(writes)
    const fromUsage = this.#options.findings === false ? undefined : bill.usageFindings()

    // Each trial has an index of its own. The tokenized text stays.
    await this.#listed.meter.services.store.clear({})
    const planner = new VariantPlanner(this.#listed.meter.services.planner)
    const compared = models.filter(({ model }) => model !== OTHER_MODELS)
    const shown = [...compared, ...familiesShown(families)]
    const setups = new Setups(planner, new Set(shown.map(({ model }) => this.#listed.meter.model(model).cacheName)))
    const tryOut = (fixes: readonly Fixable[], withSetups?: Setups): Promise<Trials> =>
      this.#try(new Trials(this.#listed.meter, planner, fixes, withSetups), families.length > 0)
    const first = await tryOut(fixesToTry(fixables), setups)
    setups.close()
    const offers = await chooseFixes(first, families, tryOut)
    // Writes that another fix gets read are no finding of their own.
    const stands = ({ finding }: Fixable): boolean => finding.cause !== 'never_read' || finding.actionable !== false
    const findings = [...fixables.filter(stands).map(({ finding }) => finding), ...(fromUsage?.findings ?? [])]
    const verdicts = new Verdicts(setups, offers, this.#listed)
    const [ours, theirs] = [unreadOf(writes), fromUsage?.unreadWrites]

    return {
      summary,
      models,
      findings,
      fixes: stepsOf(offers, findings, families),
      example: await this.#repair(offers.fixes),
      unreadWrites: {
        writes: ours.writes + (theirs?.writes ?? 0),
        tokens: ours.tokens + (theirs?.tokens ?? 0),
        extraCost: addCosts(ours.extraCost, theirs?.extraCost),
      },
      families: verdicts.describe(families),
      comparisons: compared.flatMap(({ model }) => verdicts.compare(model, families, findings)),
      timeline,
      assumptions,
      badLines: this.#badLines,
    }
  }

  async #meter(): Promise<Bill> {
    const clock = this.#newClock()
    const bill = new Bill(clock, this.#listed, this.#source)
    const { meter } = this.#listed
    // The finder has whole requests to compare. Only a receipt can tell of an eviction, or of what a template rewrote.
    meter.services.comparesRequests = ({ capacityTokens, template }) => (capacityTokens ?? template) !== undefined
    const explain = this.#options.findings === false ? undefined : this.#explainer()
    for (const step of this.#read(clock)) {
      if ('problem' in step) {
        this.#report(step)
        continue
      }
      const { file, line } = 'usage' in step ? step.usage : step.request
      try {
        if ('usage' in step) bill.addUsage(step.usage, step.at)
        else {
          const { endpoint, body, usage, tenant = DEFAULT_TENANT } = step.request
          const reported = readUsage(usage)
          const call = await meter.begin({ endpoint, body, tenant, at: step.at, id: 'replayed' })
          const receipt = await call.settleWith(reported, false)
          bill.add(call.context, receipt)
          explain?.(await meter.itemize(call), receipt, step.number, { file, line })
        }
      } catch (error) {
        // Settings that do not fit a model are no fault of the line.
        if (!(error instanceof CachemeterError) || error.status >= 500) throw error
        this.#report({ file, line, problem: error.message })
      }
    }
    return bill
  }

  /** What it keeps of recent requests goes when the first reading ends. */
  #explainer(): (request: Itemized, receipt: Receipt, number: number, place: LogPlace) => void {
    const finder = new MissFinder(RECENT_TEXT_BYTES)
    const places = new WeakMap<Seen, LogPlace>()
    return (request, receipt, number, place) => {
      const pairing = finder.add(request, receipt)
      const { seen, comparison, misses } = pairing
      const family = this.#families.add(number, pairing)
      places.set(seen, place)
      this.#writes.add(seen, family, place)
      this.#findings.add(pairing, family, {
        request: place,
        earlier: (comparison && places.get(comparison.before)) ?? null,
      })
      if (misses.length > 0) this.#options.onMisses?.(misses, place)
    }
  }

  async #try(trials: Trials, reads: boolean): Promise<Trials> {
    for (const [request, at, family] of reads ? this.#metered() : []) {
      await trials.add(request, request.tenant ?? DEFAULT_TENANT, at, family)
    }
    trials.close()
    return trials
  }

  /** Hands each repaired request over. With nobody to take them, it reads only as far as the first. */
  async #repair(fixes: readonly Fixable[]): Promise<Report['example']> {
    const { onFixed } = this.#options
    const repairs = new Repairs(this.#listed.meter, fixes)
    for (const [request, , family] of onFixed || fixes.length > 0 ? this.#metered() : []) {
      const fixed = repairs.repair(request, family)
      if (onFixed) await onFixed(logLine(request, fixed))
      else if (repairs.example) break
    }
    return repairs.example
  }

  /** The requests that the first reading could meter. */
  *#metered(): Generator<[request: LoggedRequest, at: number, family: Family]> {
    for (const step of this.#read(this.#newClock())) {
      if (!('request' in step)) continue
      const family = this.#families.of(step.number, step.request.body.value.model as string)
      if (family) yield [step.request, step.at, family]
    }
  }

  *#read(clock: Clock): Generator<Step> {
    const { findings, onFixed, onProgress } = this.#options
    const readings = Math.max(++this.#readings, findings === false ? 1 : onFixed ? 3 : 2)
    const onBytes = (count: number): void => {
      this.#bytesRead += count
      onProgress?.(this.#bytesRead, readings * this.#source.size)
    }
    let number = 0
    for (const item of this.#source.read(onBytes)) {
      if ('problem' in item) yield item
      else if ('body' in item) yield { request: item, number: number++, at: clock.next(item.time) }
      else yield { usage: item, at: clock.next(item.time) }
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
