import Big from 'big.js'
import type { Receipt } from '../billing/receipt.ts'
import type { CallContext } from '../meter/context.ts'
import { describePolicy, type ListedMeter } from '../providers/listed-meter.ts'
import type { Clock } from './clock.ts'
import type { Report, Totals } from './report/report.ts'
import { addTotals, entryOf, noTotals, totalsOf } from './tally.ts'
import { Timeline } from './timeline.ts'

/** What a log cost, by model and over time. */
export class Bill {
  readonly #models = new Map<string, Totals>()
  readonly #byClock = new Timeline()
  /** For the requests before the first that has a time. */
  readonly #fromStart = new Timeline()
  readonly #clock: Clock
  readonly #counts = { providerBilled: 0, estimated: 0, withoutOutput: 0, heldElsewhere: 0 }

  constructor(clock: Clock) {
    this.#clock = clock
  }

  add({ model, conversation }: CallContext, receipt: Receipt): void {
    const totals = totalsOf(receipt)
    addTotals(entryOf(this.#models, receipt.model, noTotals), totals)
    if (this.#clock.isSet) this.#byClock.add(receipt.time, totals)
    else this.#fromStart.add(receipt.time - this.#clock.start, totals)
    if (receipt.reported.cacheRead !== null && model.cachedFrom !== 'index') this.#counts.providerBilled++
    if (receipt.estimated) this.#counts.estimated++
    if (receipt.reported.input === null && receipt.tokens.output === 0) this.#counts.withoutOutput++
    if (conversation.history.length > 0) this.#counts.heldElsewhere++
  }

  finish(listed: ListedMeter): Pick<Report, 'summary' | 'models' | 'timeline' | 'assumptions'> {
    const models = [...this.#models]
      .map(([model, totals]) => ({ model, policy: describePolicy(listed.meter.model(model).policy), ...totals }))
      .sort((a, b) => new Big(b.cost ?? 0).cmp(a.cost ?? 0) || b.input - a.input)
    const summary = models.reduce(addTotals, noTotals())
    const { isSet } = this.#clock
    const share = (count: number): string =>
      count === summary.requests ? 'every request' : `${count.toLocaleString('en-US')} of the requests`
    const { providerBilled, estimated, withoutOutput, heldElsewhere } = this.#counts
    const assumptions = [
      ...models.map(({ model }) => listed.assumed(model) && `${model}: ${listed.assumed(model)}`),
      summary.cost !== null &&
        models.some(({ cost }) => cost === null) &&
        'Costs leave out the models without a price.',
      providerBilled && `The provider's own cache counts are the bill for ${share(providerBilled)} (--cached-from).`,
      estimated && `Input is estimated for ${share(estimated)}, for want of usage or the model's own --tokenizer.`,
      withoutOutput && `Output is left out for ${share(withoutOutput)}, for want of usage.`,
      heldElsewhere && `History that the provider holds cannot be compared, in ${share(heldElsewhere)}.`,
      ...this.#clock.assumptions(),
    ].filter((sentence): sentence is string => Boolean(sentence))
    return { summary, models, timeline: (isSet ? this.#byClock : this.#fromStart).periods(!isSet), assumptions }
  }
}
