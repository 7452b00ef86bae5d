import { Tariff } from '../../billing/tariff.ts'
import type { Breakpoint } from '../../cache/markers.ts'
import { type BlockPolicy, type Policy, policySignature } from '../../cache/policy.ts'
import { presetFor } from '../../cache/presets.ts'
import { withExtendedRetention } from '../../cache/retention.ts'
import type { Model } from '../../meter/models.ts'
import { formatSeconds } from '../../misses/advice.ts'
import type { Conversation } from '../../prompt/conversation.ts'
import { markedParts, PLACEMENTS } from '../../providers/placements.ts'
import { splitAt } from '../findings/fixed-end.ts'
import type { Setup } from '../report/report.ts'
import { entryOf } from '../tally.ts'
import type { TriedModel, VariantPlanner } from './variant-planner.ts'
import { type Call, type Variant, WhatIf } from './what-if.ts'

export interface TriedSetup extends Setup {
  readonly cache: WhatIf
}

const RIVALS = [presetFor('automatic', ''), presetFor('explicit', ''), presetFor('none', '')]
const AN_HOUR = 3600

function longerLived(policy: BlockPolicy): BlockPolicy {
  return withExtendedRetention(policy) ?? { ...policy, ttlSeconds: Math.max(policy.ttlSeconds, AN_HOUR) }
}

/** A log's text as it is, served under each policy, lifetime and placement of markers. */
export class Setups {
  readonly #tried = new Map<string, TriedSetup>()
  readonly #planner: VariantPlanner
  readonly #caches: ReadonlySet<string>
  readonly #rivalModels = new WeakMap<Model, Map<Policy, TriedModel>>()
  readonly #rivalTariffs = new WeakMap<Tariff, Map<Policy, Tariff>>()

  /** Only calls to `caches` are tried, since a report shows few of the thousands of models that a log may name. */
  constructor(planner: VariantPlanner, caches: ReadonlySet<string>) {
    this.#planner = planner
    this.#caches = caches
  }

  get all(): TriedSetup[] {
    return [...this.#tried.values()]
  }

  async add(call: Call, conversation: Conversation, model: Model, asSent: Variant): Promise<void> {
    if (!this.#caches.has(model.cacheName)) return
    for (const rival of RIVALS) {
      const own = rival.stores === model.policy.stores
      const sent = rival.stores === 'markers' ? splitAt(conversation, call.family.shape.end) : conversation
      // Where nothing can be cached, the keys do not matter.
      const isTooShort = !own && 2 * call.input < (rival.stores === 'blocks' ? rival.blockTokens : rival.minTokens)
      const planned = (own && sent === conversation) || rival.stores === 'nothing' || isTooShort
      const tried = own ? model : this.#underRival(model, rival)
      const { prompt, plan } = planned ? asSent : await this.#planner.plan(sent, tried, call.scope.tenant, rival.preset)
      const tariff = own ? asSent.tariff : this.#rivalTariff(asSent.tariff, rival)
      this.#serveEach(call, { policy: tried.policy, tariff, prompt, plan, breakpoints: [] })
    }
  }

  close(): void {
    for (const { cache } of this.all) cache.close()
  }

  #serveEach(call: Call, variant: Variant): void {
    const { policy, tariff, prompt, plan } = variant
    const serve = (lifetime: Setup['lifetime'], placement: Setup['placement'], tried: Variant): void => {
      const make = (): TriedSetup => ({ policy: policy.preset, lifetime, placement, cache: new WhatIf() })
      entryOf(this.#tried, `${policy.preset} ${lifetime} ${placement}`, make).cache.serve(call, tried)
    }
    if (policy.stores === 'nothing') {
      serve(null, null, variant)
      return
    }
    if (policy.stores === 'blocks') {
      const longer = longerLived(policy)
      serve(formatSeconds(policy.ttlSeconds), null, variant)
      if (longer.ttlSeconds > policy.ttlSeconds)
        serve(formatSeconds(longer.ttlSeconds), null, { ...variant, policy: longer })
      return
    }
    const path = call.family.shape.end?.path
    serve(null, 'none', variant)
    for (const placement of PLACEMENTS) {
      if (placement === 'none') continue
      // A family without a known shared prefix shares its tools and system prompt, if anything.
      const known = placement !== 'shared-prefix' || path !== undefined
      const parts = markedParts(known ? placement : 'system', prompt.parts, prompt.sections.messages[0], path)
      for (const [ttl, { seconds }] of Object.entries(policy.lifetimes)) {
        const breakpoints = parts.map((part): Breakpoint => ({ part, ttl, seconds, path: [] }))
        serve(ttl, placement, { policy, tariff, prompt, plan, breakpoints })
      }
    }
  }

  /** One object for each, since a plan is resumed only under the same one. */
  #underRival(model: Model, policy: Policy): TriedModel {
    const rivals = entryOf(this.#rivalModels, model, () => new Map())
    return entryOf(rivals, policy, () => ({ ...model, keySpace: `${policySignature(policy)}\n${model.name}`, policy }))
  }

  /** The model's input and output rates, with the rival's own multiples. */
  #rivalTariff(own: Tariff, rival: Policy): Tariff {
    const tariffs = entryOf(this.#rivalTariffs, own, () => new Map())
    const price = own.rates ? { input: own.rates.input, output: own.rates.output } : undefined
    return entryOf(tariffs, rival, () => new Tariff(price, rival))
  }
}
