import { firstReaching, type Scale, scaled } from '../../billing/scale.ts'
import type { Tariff } from '../../billing/tariff.ts'
import type { Policy } from '../../cache/policy.ts'
import { scaleOf } from '../../meter/bill.ts'
import type { KeyedRequest } from '../../meter/look-up.ts'
import type { Countable } from '../../meter/measured.ts'
import type { CacheMeter } from '../../meter/meter.ts'
import type { Model } from '../../meter/models.ts'
import { promptScale } from '../../misses/classify/diagnose.ts'
import type { Conversation } from '../../prompt/conversation.ts'
import { toPrompt } from '../../prompt/prompt.ts'
import { entryOf } from '../tally.ts'
import type { SimulatedCall } from './simulated-cache.ts'

/** A request of the log as it was sent and counted. */
export interface SentRequest extends SimulatedCall {
  readonly conversation: Conversation
  readonly model: Model
  readonly tariff: Tariff
  /** The input in its usage, if it has one, and our own count of it. */
  readonly reportedInput: number | null
  readonly ownInput: number
}

/** How a request's positions count as billed tokens. */
export interface TokenScale {
  readonly input: number
  readonly scale: Scale
  /** The first position that reaches the policy's minimum. */
  readonly shortest: number
  readonly tariff: Tariff
}

/** A request as it might have been sent and served. */
export type Variant = TokenScale & Pick<KeyedRequest, 'policy' | 'cacheKeys' | 'promptTokens'>

const REWRITTEN_PARTS = 4

/** Measures the variants of a log's requests with the meter's own tokenizer, template and counts. */
export class Variants {
  readonly #meter: CacheMeter
  /** Each variant goes on from its last request, which in most logs is the turn before. */
  readonly #last = new Map<string, Countable & { tenant: string }>()
  readonly #byTerms = new Map<string, Tariff>()
  readonly #byTariff = new WeakMap<Tariff, Tariff>()

  constructor(meter: CacheMeter) {
    this.#meter = meter
  }

  async measure(
    { scope: { tenant }, at }: SimulatedCall,
    conversation: Conversation,
    model: Model,
    variant: string,
  ): Promise<Countable> {
    const { endpoint, body } = conversation
    if (model.template) return this.#meter.measure({ endpoint, body, tenant }, at, model)
    // Without a template, the parts are all there is to measure, and the conversation has been read already.
    const { planner } = this.#meter.services
    const prompt = toPrompt(conversation, model.policy, model.laterSystem)
    const last = this.#last.get(variant)
    const keepFrom = Math.max(0, prompt.parts.length - REWRITTEN_PARTS)
    const resumed =
      last?.model === model &&
      last.tenant === tenant &&
      planner.resume(last, prompt, model, tenant, { minShared: 1, repeated: 0 }, keepFrom)
    const plan = await (resumed || planner.plan(prompt, model, tenant, keepFrom))
    const measured = { conversation, model, prompt, plan, rendering: undefined, tenant }
    this.#last.set(variant, measured)
    return measured
  }

  /** A logged count grows and shrinks with our own. */
  count(sent: SentRequest, keyed: KeyedRequest, tariff: Tariff = sent.tariff): Variant {
    const { reportedInput, ownInput } = sent
    const { policy, cacheKeys, promptTokens, ownCount } = keyed
    const input =
      reportedInput === null
        ? ownCount.count
        : ownInput === 0
          ? reportedInput
          : scaled(ownCount.count, ownInput, reportedInput)
    const scale = promptScale(sent, scaleOf(keyed, input, this.#meter.services))
    const shortest = firstReaching(scale, promptTokens, policy.minTokens)
    return { policy, cacheKeys, promptTokens, input, scale, shortest, tariff }
  }

  /** Every cache keeps a sum for each tariff, so thousands of models with the same terms must share one. */
  sharedTariff(tariff: Tariff, policy: Policy): Tariff {
    const find = (): Tariff => entryOf(this.#byTerms, JSON.stringify([tariff.rates, policy]), () => tariff)
    return entryOf(this.#byTariff, tariff, find)
  }
}
