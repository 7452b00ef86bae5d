import type { Amount } from '../billing/money.ts'
import type { Receipt } from '../billing/receipt.ts'
import type { MeteredCall } from '../meter/call.ts'
import { MissFinder } from '../misses/finder.ts'
import type { Miss } from '../misses/miss.ts'
import type { Seen } from '../misses/seen.ts'
import type { ListedMeter } from '../providers/listed-meter.ts'
import { OTHER_MODELS } from './bill/bill.ts'
import type { BilledUsage } from './bill/types.ts'
import { Families, type Family } from './findings/families.ts'
import { Findings, type Fixable } from './findings/findings.ts'
import { UsageFindings } from './findings/usage-findings.ts'
import { unreadOf, WriteWatch } from './findings/writes.ts'
import { logLine, Repairs } from './fixes/repairs.ts'
import { DEFAULT_TENANT, type LogEntry } from './import/entry.ts'
import type { LoggedRequest, LogPlace } from './import/read.ts'
import type { Report } from './report/report.ts'
import { chooseFixes, fixesToTry, stepsOf } from './simulate/offers.ts'
import { Setups } from './simulate/setups.ts'
import { Trials } from './simulate/trials.ts'
import { VariantPlanner } from './simulate/variant-planner.ts'
import { familiesShown, Verdicts } from './simulate/verdicts.ts'
import { addCosts } from './tally.ts'

export interface AnalysisOptions {
  onFixed?: ((line: string) => unknown) | undefined
  onMisses?: ((misses: Miss[], request: LogPlace) => void) | undefined
}

/** A call with its prompt. Every reading of a log gives it the same number. */
export interface NumberedRequest {
  readonly request: LoggedRequest
  readonly number: number
  readonly at: number
}

/** The log, for a second look. */
export interface Rereader {
  /** Reads the calls with prompts again, in the same order. */
  requests(): Iterable<NumberedRequest>
  /** Rebuilds the request of a call that was billed from its usage, where its log holds the pieces. It is slow. */
  promptAt(place: LogPlace): Promise<LogEntry | undefined>
}

export type Analyzed = Pick<Report, 'findings' | 'fixes' | 'example' | 'unreadWrites' | 'families' | 'comparisons'>

/** V8 lets its heap grow to several times what is live, so this decides the peak memory. */
const RECENT_TEXT_BYTES = 96 * 1024 * 1024

/** Explains a log's misses. It sees each call once, in order of time, and gives what that call's misses cost. */
export class Analysis {
  readonly #listed: ListedMeter
  readonly #log: Rereader
  readonly #options: AnalysisOptions
  readonly #families = new Families()
  readonly #findings = new Findings()
  readonly #writes = new WriteWatch()
  readonly #fromUsage = new UsageFindings()
  readonly #places = new WeakMap<Seen, LogPlace>()
  #finder: MissFinder | undefined

  constructor(listed: ListedMeter, log: Rereader, options: AnalysisOptions) {
    this.#listed = listed
    this.#log = log
    this.#options = options
  }

  addUsage(call: BilledUsage): Amount | null {
    if (call.inRange) this.#fromUsage.add(call)
    return null
  }

  async addRequest({ request, number }: NumberedRequest, call: MeteredCall, receipt: Receipt): Promise<Amount | null> {
    const place = { file: request.file, line: request.line }
    this.#finder ??= new MissFinder(RECENT_TEXT_BYTES)
    const pairing = this.#finder.add(await this.#listed.meter.itemize(call), receipt)
    const { seen, comparison, misses } = pairing
    const family = this.#families.add(number, pairing)
    this.#places.set(seen, place)
    this.#writes.add(seen, family, place)
    this.#findings.add(pairing, family, {
      request: place,
      earlier: (comparison && this.#places.get(comparison.before)) ?? null,
    })
    if (misses.length > 0) this.#options.onMisses?.(misses, place)
    return misses[0]?.lostCost ?? null
  }

  async finish({ models }: Pick<Report, 'summary' | 'models'>): Promise<Analyzed> {
    this.#finder = undefined
    const families = this.#families.finish()
    const writes = this.#writes.all()
    const fixables = this.#findings.finish(writes)
    const fromUsage = this.#fromUsage.finish()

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
    const findings = [...fixables.filter(stands).map(({ finding }) => finding), ...fromUsage.findings]
    const verdicts = new Verdicts(setups, offers, this.#listed)
    const [ours, theirs] = [unreadOf(writes), fromUsage.unreadWrites]

    return {
      findings,
      fixes: stepsOf(offers, findings, families),
      example: await this.#repair(offers.fixes),
      unreadWrites: {
        writes: ours.writes + theirs.writes,
        tokens: ours.tokens + theirs.tokens,
        extraCost: addCosts(ours.extraCost, theirs.extraCost),
      },
      families: verdicts.describe(families),
      comparisons: compared.flatMap(({ model }) => verdicts.compare(model, families, findings)),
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
    for (const { request, number, at } of this.#log.requests()) {
      const family = this.#families.of(number, request.body.value.model as string)
      if (family) yield [request, at, family]
    }
  }
}
