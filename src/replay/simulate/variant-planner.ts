import type { Planned, PlannedModel, Planner } from '../../cache/planner.ts'
import type { Model } from '../../meter/models.ts'
import type { Conversation } from '../../prompt/conversation.ts'
import { toPrompt } from '../../prompt/prompt.ts'

export type TriedModel = PlannedModel & Pick<Model, 'laterSystem'>

const REWRITTEN_PARTS = 4

/** Tokenizes the variants of a log. Each goes on from its last request, which in most logs is the turn before. */
export class VariantPlanner {
  readonly #planner: Planner
  readonly #last = new Map<string, Planned & { model: TriedModel; tenant: string }>()

  constructor(planner: Planner) {
    this.#planner = planner
  }

  async plan(conversation: Conversation, model: TriedModel, tenant: string, variant: string): Promise<Planned> {
    const planner = this.#planner
    const prompt = toPrompt(conversation, model.policy, model.laterSystem)
    const last = this.#last.get(variant)
    const keepFrom = Math.max(0, prompt.parts.length - REWRITTEN_PARTS)
    const resumed =
      last?.model === model && last.tenant === tenant && planner.resume(last, prompt, model, tenant, 1, keepFrom)
    const planned = { prompt, plan: await (resumed || planner.plan(prompt, model, tenant, keepFrom)), model, tenant }
    this.#last.set(variant, planned)
    return planned
  }
}
