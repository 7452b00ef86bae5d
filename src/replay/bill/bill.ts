import Big from 'big.js'
import type { Amount } from '../../billing/money.ts'
import type { Receipt } from '../../billing/receipt.ts'
import { formatCount } from '../../html/format.ts'
import { billUsage } from '../../meter/bill-usage.ts'
import type { CallContext } from '../../meter/context.ts'
import { checkTenant } from '../../meter/request.ts'
import { readUsage } from '../../protocols/usage/write.ts'
import { describePolicy, type ListedMeter } from '../../providers/listed-meter.ts'
import { DEFAULT_TENANT, type LogEntry } from '../import/entry.ts'
import type { Log } from '../import/log.ts'
import type { LoggedUsage } from '../import/read.ts'
import type { Report, Totals } from '../report/report.ts'
import { entryOf, ReceiptSum } from '../tally.ts'
import { Calendar } from './calendar.ts'
import type { Clock } from './clock.ts'
import type { GroupName, Views } from './group.ts'
import { ChargeSum, Groups } from './groups.ts'
import { Timeline } from './timeline.ts'
import type { BilledUsage } from './types.ts'

/** The row that adds up the models beyond the costliest. */
export const OTHER_MODELS = '(other models)'
const MAX_MODELS = 100
const MAX_MODELS_DESCRIBED = 20
const MAX_NOTES = 50

export interface ViewOptions {
  by?: readonly GroupName[] | undefined
  timeZone?: string | undefined
}

/** What a log cost, by model and over time. */
export class Bill {
  readonly #models = new Map<string, ReceiptSum>()
  readonly #byClock = new Timeline()
  /** For the requests before the first that has a time. */
  readonly #fromStart = new Timeline()
  readonly #clock: Clock
  readonly #listed: ListedMeter
  readonly #log: Pick<Log, 'assumptions'>
  readonly #calendar: Calendar
  readonly #total = new ChargeSum()
  readonly #groups: Record<'asked' | 'days' | 'projects' | 'sessions', Groups>
  readonly #conversations = new Map<string, number>()
  /** How many receipts have each note. */
  readonly #notes = new Map<string, number>()
  readonly #counts = {
    providerBilled: 0,
    estimated: 0,
    withoutOutput: 0,
    heldElsewhere: 0,
    withoutPrompt: 0,
    uncounted: 0,
    predicted: 0,
    unpriced: 0,
  }

  constructor(clock: Clock, listed: ListedMeter, log: Pick<Log, 'assumptions'>, { by = [], timeZone }: ViewOptions) {
    this.#calendar = new Calendar(timeZone)
    this.#groups = {
      asked: new Groups(by),
      days: new Groups(['day']),
      projects: new Groups(['project']),
      sessions: new Groups(['session']),
    }
    this.#clock = clock
    this.#listed = listed
    this.#log = log
  }

  addRequest(entry: LogEntry, { model, conversation }: CallContext, receipt: Receipt, missCost: Amount | null): void {
    this.#add(entry, receipt, missCost)
    if (receipt.cachedFrom === 'index' && model.cachedFrom !== 'index') this.#counts.predicted++
    if (receipt.estimated && receipt.reported.input === null) this.#counts.estimated++
    if (receipt.reported.input === null && receipt.tokens.output === 0) this.#counts.withoutOutput++
    if (conversation.history.length > 0) this.#counts.heldElsewhere++
  }

  /** Bills a call whose prompt the log does not hold. */
  addUsage(call: LoggedUsage, at: number, analysis: { addUsage(call: BilledUsage): Amount | null } | undefined): void {
    const { tenant = DEFAULT_TENANT, file, line, replyTime, session, agent } = call
    checkTenant(tenant)
    const model = this.#listed.meter.model(call.model)
    const receipt = billUsage(model, { id: 'replayed', at, tenant, endpoint: 'chat', reported: readUsage(call.usage) })
    const known = this.#conversations
    const conversation =
      session === undefined ? undefined : entryOf(known, JSON.stringify([tenant, session, agent]), () => known.size)
    const { tokens, rates } = receipt
    const billed = {
      file,
      line,
      at,
      timed: call.time !== undefined,
      replyTime,
      model,
      conversation,
      tokens,
      rates,
      inRange: true,
    }
    this.#add(call, receipt, analysis?.addUsage(billed) ?? null)
    this.#counts.withoutPrompt++
  }

  #add({ project, session }: Pick<LogEntry, 'project' | 'session'>, receipt: Receipt, missCost: Amount | null): void {
    const { time, model, tenant, tokens, cost } = receipt
    const day = this.#clock.isSet ? this.#calendar.dayOf(time) : null
    const charge = {
      day,
      model,
      tenant,
      project,
      session,
      requests: 1,
      first: time,
      last: time,
      tokens,
      cost,
      missCost,
    }
    for (const groups of [this.#total, ...Object.values(this.#groups)]) groups.add(charge)
    entryOf(this.#models, receipt.model, () => new ReceiptSum()).add(receipt)
    if (this.#clock.isSet) this.#byClock.add(receipt.time, receipt.tokens)
    else this.#fromStart.add(receipt.time - this.#clock.start, receipt.tokens)
    if (receipt.cachedFrom !== 'index')
      this.#counts[receipt.reported.cacheRead === null ? 'uncounted' : 'providerBilled']++
    if (!receipt.cost) this.#counts.unpriced++
    for (const note of receipt.notes ?? []) {
      if (this.#notes.size < MAX_NOTES || this.#notes.has(note)) this.#notes.set(note, (this.#notes.get(note) ?? 0) + 1)
    }
  }

  finish(explained: boolean): Views & Pick<Report, 'summary' | 'models' | 'timeline' | 'assumptions'> {
    const all = [...this.#models]
      .map(([model, { totals }]) => ({ model, totals, cost: new Big(totals.cost ?? 0) }))
      .sort((a, b) => b.cost.cmp(a.cost) || b.totals.input - a.totals.input || (a.model < b.model ? -1 : 1))
    const sumOf = (rows: typeof all): Totals => ReceiptSum.of(rows.map(({ totals }) => totals))
    const models = all.slice(0, MAX_MODELS).map(({ model, totals }) => {
      const { policy, rulesAssumed } = this.#listed.meter.model(model)
      return { model, policy: rulesAssumed ? `the provider's own` : describePolicy(policy), ...totals }
    })
    const summary = sumOf(all)
    const assumptions = this.#assumptions(
      models.map(({ model }) => model),
      summary,
    )
    if (all.length > MAX_MODELS) models.push({ model: OTHER_MODELS, policy: '', ...sumOf(all.slice(MAX_MODELS)) })
    const { isSet } = this.#clock
    const { asked, days, projects, sessions } = this.#groups
    const breakdown = {
      timeZone: this.#calendar.timeZone,
      total: this.#total.totals(explained),
      days: days.rows(explained),
      projects: projects.rows(explained, 50),
      projectCount: projects.size,
      sessions: sessions.rows(explained, 50),
      sessionCount: sessions.size,
    }
    return {
      summary,
      models,
      groups: asked.rows(explained),
      breakdown,
      leftOut: [],
      timeline: (isSet ? this.#byClock : this.#fromStart).periods(!isSet),
      assumptions,
    }
  }

  #assumptions(models: string[], summary: Totals): string[] {
    const share = (count: number): string =>
      count === summary.requests ? 'every request' : `${formatCount(count)} of the requests`
    const { providerBilled, estimated, withoutOutput, heldElsewhere, withoutPrompt, uncounted, predicted, unpriced } =
      this.#counts
    const ofModels = models.slice(0, MAX_MODELS_DESCRIBED).map((model) => {
      const assumed = this.#listed.assumed(model)
      return assumed && `${model}: ${assumed}`
    })
    const unsaid = [...this.#notes].filter(([note]) => !ofModels.some((said) => said.includes(note))).sort()
    const undescribed = this.#models.size - ofModels.length
    return [
      ...this.#log.assumptions(),
      withoutPrompt &&
        `The log lacks the whole prompt for ${share(withoutPrompt)}. Usage and times give their bill and show an expiry or a change of model, but not an edit that broke the cache: cachemeter record logs the prompts.`,
      ...ofModels,
      undescribed > 0 && `${formatCount(undescribed)} cheaper models are not described here.`,
      summary.cost !== null && unpriced && 'Costs leave out the models without a price.',
      ...unsaid.map(([note, count]) => `${note.slice(0, -1)} (${share(count)}).`),
      providerBilled && `The provider's own cache counts are the bill for ${share(providerBilled)} (--cached-from).`,
      uncounted &&
        `The usage has no cache count for ${share(uncounted)}, which is billed as no hit. If the logger dropped the count, the real bill is lower.`,
      predicted && `Cache counts are predicted, and no bill of a provider's, for ${share(predicted)}.`,
      estimated && `Input is estimated for ${share(estimated)}, for want of usage or the model's own --tokenizer.`,
      withoutOutput && `Output is left out for ${share(withoutOutput)}, for want of usage.`,
      heldElsewhere && `History that the provider holds cannot be compared, in ${share(heldElsewhere)}.`,
      ...this.#clock.assumptions(),
    ].filter((sentence): sentence is string => Boolean(sentence))
  }
}
