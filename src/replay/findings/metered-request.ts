import type { Amount } from '../../billing/money.ts'
import type { Receipt } from '../../billing/receipt.ts'
import { firstReaching, type Scale } from '../../billing/scale.ts'
import type { Tariff } from '../../billing/tariff.ts'
import type { Breakpoint } from '../../cache/markers.ts'
import type { CallContext } from '../../meter/context.ts'
import type { Model } from '../../meter/models.ts'
import { tariffAt } from '../../meter/tariffs.ts'
import { describeMiss } from '../../misses/classify/describe.ts'
import { type BilledCounts, type Diagnosis, promptScale } from '../../misses/classify/diagnose.ts'
import type { Overlap } from '../../misses/compare/compare.ts'
import { Outline } from '../../misses/compare/outline.ts'
import { lostCostOf } from '../../misses/lost-cost.ts'
import type { Miss } from '../../misses/miss.ts'
import { cachePosition, type Pairing } from '../../misses/search/pairing.ts'
import type { PlannedRequest, RequestOutline } from '../../misses/search/request.ts'
import type { Conversation } from '../../prompt/conversation.ts'
import type { LogPlace } from '../import/read.ts'

/** Two requests with their text, and how they overlap. */
export interface RequestPair extends Overlap {
  readonly before: RequestOutline
  readonly after: MeteredRequest
}

/** A request of a log with its text, its receipt and the causes of its miss. */
export class MeteredRequest extends Outline<PlannedRequest & { readonly model: Model }> {
  readonly context: CallContext
  readonly receipt: Receipt
  readonly number: number
  readonly place: LogPlace
  readonly breakpoints: readonly Breakpoint[]
  readonly pairing: Pairing | undefined
  readonly diagnoses: readonly Diagnosis[]
  readonly #scale: Scale
  #tariff: Tariff | undefined
  #shortest: number | undefined

  constructor(context: CallContext, receipt: Receipt, number: number, place: LogPlace) {
    const { trace, measured } = context
    super(measured, trace.outline.read)
    this.context = context
    this.receipt = receipt
    this.number = number
    this.place = place
    this.breakpoints = context.breakpoints
    this.pairing = trace.pairing
    this.diagnoses = trace.diagnoses
    this.#scale = promptScale(context, (trace.counts as BilledCounts).scale)
  }

  /** Undefined unless the earlier request's text is still kept. */
  get pair(): RequestPair | undefined {
    if (!this.pairing?.before) return undefined
    const { before, continues, differences, shared, sameTokens } = this.pairing
    return { before, after: this, continues, differences, shared, sameTokens }
  }

  get tariff(): Tariff {
    this.#tariff ??= tariffOf(this.model, this.conversation, this.receipt.time, this.receipt.tokens.input)
    return this.#tariff
  }

  /** The first position that reaches the policy's minimum. */
  get shortest(): number {
    this.#shortest ??= firstReaching(
      (position) => this.scaled(position),
      this.plan.promptTokens,
      this.model.policy.minTokens,
    )
    return this.#shortest
  }

  /** A position in the prompt as a count of billed tokens. */
  scaled(position: number): number {
    return this.#scale(cachePosition(this.context.trace.request, position))
  }

  costOf({ lostTokens }: Diagnosis): Amount | null {
    return lostCostOf(this.receipt, lostTokens)
  }

  describe(diagnosis: Diagnosis): Miss {
    return describeMiss(diagnosis, this.receipt, this.model.policy)
  }
}

export function tariffOf(model: Model, { body }: Conversation, at: number, input: number): Tariff {
  return model.tariffFor?.({ at, input, request: body.value }) ?? tariffAt(model.priceList, at)
}
