import { Tariff } from '../billing/tariff.ts'
import { findBreakpoints } from '../cache/markers.ts'
import type { Planned, PlannedModel } from '../cache/planner.ts'
import { type Policy, policySignature } from '../cache/policy.ts'
import { presetFor } from '../cache/presets.ts'
import type { CacheMeter } from '../meter/meter.ts'
import type { Model } from '../meter/models.ts'
import { formatSeconds } from '../misses/advice.ts'
import { inputOfPrompt, tariffOf } from '../misses/seen.ts'
import type { Conversation } from '../prompt/conversation.ts'
import { toPrompt, withBlocksApart } from '../prompt/prompt.ts'
import { readRequest } from '../protocols/read.ts'
import { readUsage } from '../protocols/usage.ts'
import { PLACEMENTS } from '../providers/placements.ts'
import type { Family, FixedEnd } from './families.ts'
import type { Fixable } from './findings.ts'
import type { LogEntry } from './log/entry.ts'
import { longerLived, markersOn, partsFor, remark, type Shape } from './marking.ts'
import { splitAt } from './moves.ts'
import type { MarkerChange } from './remedy.ts'
import type { Setup } from './report/report.ts'
import { entryOf } from './tally.ts'
import { type Call, type Variant, WhatIf } from './what-if.ts'

export interface Trial extends Setup {
  readonly cache: WhatIf
}

type TriedModel = PlannedModel & Pick<Model, 'laterSystem'>

const REWRITTEN_PARTS = 4
const RIVALS = [presetFor('automatic', ''), presetFor('explicit', ''), presetFor('none', '')]

/**
 * The second reading of a log. Each request is served as it is, then with each fix added in turn, and then, with all
 * of them, under each policy, lifetime and placement. Every variant has a cache of its own.
 */
export class Trials {
  readonly asItIs: WhatIf = new WhatIf()
  /** One for each fix. */
  readonly steps: readonly WhatIf[]
  readonly #setups = new Map<string, Trial>()
  readonly #meter: CacheMeter
  readonly #fixes: readonly Fixable[]
  readonly #shapes = new Map<Family, Shape & { end: FixedEnd | undefined }>()
  readonly #rivalModels = new WeakMap<Model, Map<Policy, TriedModel>>()
  readonly #lastPlanned = new Map<string, Planned & { model: TriedModel; tenant: string }>()
  readonly #rivalTariffs = new WeakMap<Tariff, Map<Policy, Tariff>>()

  constructor(meter: CacheMeter, fixes: readonly Fixable[]) {
    this.#meter = meter
    this.#fixes = fixes
    this.steps = fixes.map(() => new WhatIf())
  }

  get setups(): Trial[] {
    return [...this.#setups.values()]
  }

  async add({ endpoint, body, usage }: LogEntry, tenant: string, at: number, family: Family): Promise<void> {
    let conversation = readRequest(endpoint, body)
    const model = this.#meter.model(conversation.model)
    const measured = await this.#measure(conversation, model, tenant, 'as it is')
    const reported = readUsage(usage)
    const { promptTokens } = measured.plan
    // As the meter counts a call without usage.
    const counting =
      reported.input === null && model.template ? this.#meter.countTokens({ endpoint, body, tenant }) : undefined
    const input = reported.input ?? (await counting?.catch(() => undefined))?.count ?? promptTokens
    const { policy, capacityTokens } = model
    const output = reported.output ?? reported.reasoning ?? 0
    const ofPrompt = inputOfPrompt(conversation, measured.plan, input)
    const counts = { promptTokens, input: ofPrompt, otherInput: input - ofPrompt, output }
    const call = { scope: { model: model.name, tenant }, at, family, capacityTokens, ...counts }
    const tariff = tariffOf(model, { at, input, request: body.value })
    const asSent = (planned: Pick<Variant, 'prompt' | 'plan'>): Variant => {
      const breakpoints = policy.stores === 'markers' ? findBreakpoints(conversation, planned.prompt.parts, policy) : []
      return { policy, tariff, prompt: planned.prompt, plan: planned.plan, breakpoints }
    }
    let variant = asSent(measured)
    this.asItIs.serve(call, variant)

    const shape = entryOf(this.#shapes, family, () => {
      const end = family.fixedEnd
      return { end, fixedPath: end?.path, converses: family.followUps > 0 }
    })
    const changes = new Set<MarkerChange>()
    for (const [step, { remedies }] of this.#fixes.entries()) {
      const remedy = remedies.get(family)
      let fixed = remedy?.rewrite?.(conversation, shape.converses) ?? conversation
      if (remedy?.markers === 'mark' && !changes.has('mark')) fixed = splitAt(fixed, shape.end)
      if (remedy?.markers) changes.add(remedy.markers)
      if (fixed !== conversation) {
        conversation = fixed
        variant = asSent(await this.#measure(conversation, model, tenant, `fix ${step}`))
      }
      this.steps[step]?.serve(call, remark(variant, changes, shape))
    }

    for (const rival of RIVALS) {
      const own = rival.stores === policy.stores
      const tried = own ? policy : rival
      const sent = rival.stores === 'markers' && !changes.has('mark') ? splitAt(conversation, shape.end) : conversation
      const planned = (own && sent === conversation) || rival.stores === 'nothing'
      const { prompt, plan } = planned
        ? variant
        : await this.#measure(sent, own ? model : this.#underRival(model, rival), tenant, rival.preset)
      const priced = own ? tariff : this.#rivalTariff(tariff, rival)
      this.#compare(call, { policy: tried, tariff: priced, prompt, plan, breakpoints: [] }, shape)
    }
  }

  close(): void {
    for (const cache of [this.asItIs, ...this.steps, ...this.setups.map((trial) => trial.cache)]) cache.close()
  }

  #compare(call: Call, variant: Variant, shape: Shape): void {
    const { policy, tariff, prompt, plan } = variant
    const serve = (lifetime: Setup['lifetime'], placement: Setup['placement'], tried: Variant): void => {
      const key = `${policy.preset} ${lifetime} ${placement}`
      const trial = entryOf(this.#setups, key, () => ({
        policy: policy.preset,
        lifetime,
        placement,
        cache: new WhatIf(),
      }))
      trial.cache.serve(call, tried)
    }
    if (policy.stores === 'nothing') serve(null, null, variant)
    else if (policy.stores === 'blocks') {
      const longer = longerLived(policy)
      serve(formatSeconds(policy.ttlSeconds), null, variant)
      if (longer.ttlSeconds > policy.ttlSeconds)
        serve(formatSeconds(longer.ttlSeconds), null, { ...variant, policy: longer })
    } else {
      for (const placement of PLACEMENTS) {
        const parts = partsFor(placement, prompt, shape)
        if (placement === 'none') serve(null, placement, variant)
        else {
          for (const ttl in policy.lifetimes) {
            serve(ttl, placement, { policy, tariff, prompt, plan, breakpoints: markersOn(parts, policy, ttl) })
          }
        }
      }
    }
  }

  /** Each variant goes on from its last request, which in most logs is the turn before. */
  async #measure(conversation: Conversation, model: TriedModel, tenant: string, variant: string): Promise<Planned> {
    const { planner } = this.#meter.services
    const prompt = withBlocksApart(toPrompt(conversation, model.policy, model.laterSystem))
    const last = this.#lastPlanned.get(variant)
    const keepFrom = Math.max(0, prompt.parts.length - REWRITTEN_PARTS)
    const resumed =
      last?.model === model && last.tenant === tenant && planner.resume(last, prompt, model, tenant, 1, keepFrom)
    const planned = { prompt, plan: await (resumed || planner.plan(prompt, model, tenant, keepFrom)), model, tenant }
    this.#lastPlanned.set(variant, planned)
    return planned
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
