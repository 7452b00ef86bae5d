import type { Tariff } from '../../billing/tariff.ts'
import { findBreakpoints } from '../../cache/markers.ts'
import type { Policy } from '../../cache/policy.ts'
import { policyAskedFor } from '../../cache/retention.ts'
import type { CacheMeter } from '../../meter/meter.ts'
import { inputOfPrompt, tariffOf } from '../../misses/seen.ts'
import type { Conversation } from '../../prompt/conversation.ts'
import { readRequest } from '../../protocols/read.ts'
import { readUsage } from '../../protocols/usage/write.ts'
import type { Family } from '../findings/families.ts'
import type { Fixable } from '../findings/findings.ts'
import { applyFixes } from '../fixes/apply.ts'
import type { Remedy } from '../fixes/remedy.ts'
import type { LogEntry } from '../import/entry.ts'
import { entryOf } from '../tally.ts'
import type { Setups } from './setups.ts'
import type { VariantPlanner } from './variant-planner.ts'
import { type Call, type Variant, WhatIf } from './what-if.ts'

/** A further reading of a log. Each request is served as it is, and then with each fix added, from a cache for each. */
export class Trials {
  readonly fixes: readonly Fixable[]
  readonly asItIs: WhatIf = new WhatIf()
  /** One for each fix. */
  readonly steps: readonly WhatIf[]
  readonly #meter: CacheMeter
  readonly #planner: VariantPlanner
  readonly #setups: Setups | undefined
  readonly #byTerms = new Map<string, Tariff>()
  readonly #byTariff = new WeakMap<Tariff, Tariff>()

  constructor(meter: CacheMeter, planner: VariantPlanner, fixes: readonly Fixable[], setups?: Setups) {
    this.#meter = meter
    this.#planner = planner
    this.#setups = setups
    this.fixes = fixes
    this.steps = fixes.map(() => new WhatIf())
  }

  async add({ endpoint, body, usage }: LogEntry, tenant: string, at: number, family: Family): Promise<void> {
    const sent = readRequest(endpoint, body)
    const model = this.#meter.model(sent.model)
    const { policy, capacityTokens } = model
    const planned = await this.#planner.plan(sent, model, tenant, 'as it is')
    const reported = readUsage(usage)
    const { promptTokens } = planned.plan
    // As the meter counts a call without usage.
    const counting =
      reported.input === null && model.template ? this.#meter.countTokens({ endpoint, body, tenant }) : undefined
    const input = reported.input ?? (await counting?.catch(() => undefined))?.count ?? promptTokens
    const output = reported.output ?? reported.reasoning ?? 0
    const ofPrompt = inputOfPrompt(sent, planned.plan, input)
    const scope = { model: model.cacheName, tenant }
    const call: Call = {
      scope,
      at,
      family,
      capacityTokens,
      promptTokens,
      input: ofPrompt,
      otherInput: input - ofPrompt,
      output,
    }
    const tariff = this.#shared(tariffOf(model, { at, input, request: body.value }), policy)
    const variantOf = (request: Conversation, { prompt, plan }: Pick<Variant, 'prompt' | 'plan'>): Variant => {
      const breakpoints = policy.stores === 'markers' ? findBreakpoints(request, prompt.parts, policy) : []
      return { policy: policyAskedFor(policy, request), tariff, prompt, plan, breakpoints }
    }
    let variant = variantOf(sent, planned)
    this.asItIs.serve(call, variant)
    await this.#setups?.add(call, sent, model, variant)

    const remedies: Remedy[] = []
    for (const [step, fix] of this.fixes.entries()) {
      const remedy = fix.remedies.get(family)
      if (remedy) {
        remedies.push(remedy)
        const fixed = applyFixes(sent, model, remedies, family.shape)
        variant = variantOf(fixed, await this.#planner.plan(fixed, model, tenant, `fix ${step}`))
      }
      this.steps[step]?.serve(call, variant)
    }
  }

  /** Every cache keeps a sum for each tariff, so thousands of models with the same terms must share one. */
  #shared(tariff: Tariff, policy: Policy): Tariff {
    const find = (): Tariff => entryOf(this.#byTerms, JSON.stringify([tariff.rates, policy]), () => tariff)
    return entryOf(this.#byTariff, tariff, find)
  }

  close(): void {
    for (const cache of [this.asItIs, ...this.steps]) cache.close()
  }
}
