import Big from 'big.js'
import { Calendar } from '../../billing/calendar.ts'
import type { Amount } from '../../billing/money.ts'
import type { Receipt } from '../../billing/receipt.ts'
import type { CallContext } from '../../meter/context.ts'
import { describePolicy, type ListedModels } from '../../providers/listed-models.ts'
import type { RequestLog } from '../import/log.ts'
import type { LoggedRequest, LoggedUsage } from '../import/read.ts'
import type { Report, Totals } from '../report/report.ts'
import { entryOf } from '../tally.ts'
import { Assumptions } from './assumptions.ts'
import type { LogClock } from './clock.ts'
import type { GroupName, Views } from './group.ts'
import { ChargeSum, Groups } from './groups.ts'
import { CostTimeline } from './timeline.ts'
import { loggedCostOf, type MissCosts, type NotedCharge, UsageBiller } from './usage-biller.ts'

/** The row that adds up the models beyond the costliest. */
export const OTHER_MODELS = '(other models)'
const MAX_MODELS = 100
const MAX_BREAKDOWN_ROWS = 50

export interface ViewOptions {
  by?: readonly GroupName[] | undefined
  /** An IANA name, for the days. If omitted, the machine's own. */
  timeZone?: string | undefined
  /** Epoch milliseconds. A call at `to` is left out. */
  from?: number | undefined
  to?: number | undefined
}

/** What a log cost: in all, by model, over time and in each view. */
export class Bill {
  readonly #clock: LogClock
  readonly #listed: ListedModels
  readonly #log: Pick<RequestLog, 'assumptions' | 'context'>
  readonly #calendar: Calendar
  readonly #usage: UsageBiller
  readonly #assumed = new Assumptions()
  readonly #models = new Map<string, ChargeSum>()
  readonly #asked: Groups | undefined
  readonly #days = new Groups(['day'])
  readonly #projects = new Groups(['project'])
  readonly #sessions = new Groups(['session'])
  readonly #byClock = new CostTimeline()
  /** For the requests before the first that has a time. */
  readonly #fromStart = new CostTimeline()

  constructor(
    clock: LogClock,
    listed: ListedModels,
    log: Pick<RequestLog, 'assumptions' | 'context'>,
    { by, timeZone }: ViewOptions,
  ) {
    this.#clock = clock
    this.#listed = listed
    this.#log = log
    this.#calendar = new Calendar(timeZone)
    this.#asked = by?.length ? new Groups(by) : undefined
    this.#usage = new UsageBiller(
      (name) => listed.model(name),
      log.context.statedCosts,
      (charge) => this.#add(charge),
    )
  }

  addRequest(request: LoggedRequest, context: CallContext, receipt: Receipt, missCost: Amount | null): void {
    const { time, model, tenant, tokens, predicted, reported, notes } = receipt
    const { project, session } = request
    const cost = receipt.cost ?? loggedCostOf(request.loggedCost)
    const [day, isLogged] = [this.#dayOf(time), cost !== receipt.cost]
    this.#addToTimeline(time, tokens)
    this.#add({
      day,
      model,
      tenant,
      project,
      session,
      requests: 1,
      first: time,
      last: time,
      tokens,
      predicted,
      cost,
      missCost,
      notes,
      isLogged,
    })
    const assumed = this.#assumed
    if (receipt.cachedFrom !== 'index') assumed[reported.cacheRead === null ? 'uncounted' : 'providerBilled']++
    else if (context.model.cachedFrom !== 'index') assumed.predicted++
    if (receipt.estimated && reported.input === null) assumed.estimated++
    if (reported.input === null && tokens.output === 0) assumed.withoutOutput++
    if (context.conversation.history.length > 0) assumed.heldElsewhere++
  }

  /** Bills a call whose prompt the log does not hold. One that is not `inRange` is only shown to `misses`. */
  addUsage(call: LoggedUsage, at: number, inRange: boolean, misses: MissCosts | undefined): void {
    // A sum of calls must lie within one period of the timeline.
    const isCurrent = this.#clock.isSet
      ? this.#byClock.isCurrent(at)
      : this.#fromStart.isCurrent(at - this.#clock.start)
    if (inRange && !isCurrent) this.#usage.flush()
    const tokens = this.#usage.add(call, at, this.#dayOf(at), inRange, misses)
    if (!inRange) return
    this.#addToTimeline(at, tokens)
    const assumed = this.#assumed
    assumed.withoutPrompt++
    if (call.reported.cacheRead === null) assumed.uncounted++
    else assumed.providerBilled++
    if (call.estimatedOutput > 0) assumed.unfinishedReplies++
    assumed.estimatedOutput += call.estimatedOutput
  }

  #dayOf(at: number): string | null {
    return this.#clock.isSet ? this.#calendar.dayOf(at) : null
  }

  #addToTimeline(at: number, tokens: NotedCharge['tokens']): void {
    if (this.#clock.isSet) this.#byClock.add(at, tokens)
    else this.#fromStart.add(at - this.#clock.start, tokens)
  }

  #add(charge: NotedCharge): void {
    const [timeline, start] = charge.day === null ? [this.#fromStart, this.#clock.start] : [this.#byClock, 0]
    timeline.addCost(charge.first - start, Number(charge.cost?.total ?? 0), Number(charge.missCost))
    const sum = ChargeSum.of(charge)
    entryOf(this.#models, charge.model, () => new ChargeSum()).add(sum)
    for (const groups of [this.#asked, this.#days, this.#projects, this.#sessions]) groups?.add(charge, sum)
    this.#assumed.note(charge.notes, charge.requests)
    if (!charge.cost) this.#assumed.unpriced += charge.requests
    else if (charge.isLogged) this.#assumed.loggedCost += charge.requests
  }

  /** `explained` says whether misses were looked for. */
  finish(explained: boolean): Views & Pick<Report, 'summary' | 'models' | 'timeline' | 'assumptions'> {
    this.#usage.flush()
    const all = [...this.#models]
      .map(([model, sum]) => ({ model, sum, totals: sum.totals(), cost: new Big(sum.cost ?? 0) }))
      .sort((a, b) => b.cost.cmp(a.cost) || b.totals.input - a.totals.input || (a.model < b.model ? -1 : 1))
    const sumOf = (rows: typeof all): ChargeSum => rows.reduce((total, { sum }) => total.add(sum), new ChargeSum())
    const models = all.slice(0, MAX_MODELS).map(({ model, totals }) => {
      const { policy, rulesAssumed } = this.#listed.model(model)
      return { model, policy: rulesAssumed ? `the provider's own` : describePolicy(policy), ...totals }
    })
    if (all.length > MAX_MODELS)
      models.push({ model: OTHER_MODELS, policy: '', ...sumOf(all.slice(MAX_MODELS)).totals() })
    const total = sumOf(all)
    const summary: Totals = total.totals()
    const leftOut = this.#log.context.leftOut.list()
    const { isSet } = this.#clock
    return {
      summary,
      models,
      groups: this.#asked?.rows(explained) ?? [],
      breakdown: {
        timeZone: this.#calendar.timeZone,
        total: total.row(explained),
        days: this.#days.rows(explained),
        projects: this.#projects.rows(explained, MAX_BREAKDOWN_ROWS),
        projectCount: this.#projects.size,
        sessions: this.#sessions.rows(explained, MAX_BREAKDOWN_ROWS),
        sessionCount: this.#sessions.size,
      },
      leftOut,
      timeline: (isSet ? this.#byClock : this.#fromStart).periods(!isSet),
      assumptions: [
        ...this.#log.assumptions(),
        ...(leftOut.length > 0 ? [`Skipped ${leftOut.map(({ description }) => description).join('; ')}.`] : []),
        ...this.#assumed.sentences(
          this.#listed,
          all.map(({ model, totals }) => ({ model, ...totals })),
          summary,
        ),
        ...this.#clock.assumptions(),
      ],
    }
  }
}
