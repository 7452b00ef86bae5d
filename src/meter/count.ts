import type { Plan } from '../cache/plan.ts'
import type { Planner } from '../cache/planner.ts'
import { type Conversation, isMedia } from '../prompt/conversation.ts'
import { templateContext } from '../prompt/messages.ts'
import { type Prompt, type PromptPart, toPrompt } from '../prompt/prompt.ts'
import type { Model } from './models.ts'

export interface TokenCount {
  count: number
  /** Whether the count is not wholly from the model's own tokenizer and template. */
  estimated: boolean
}

export interface Counted {
  readonly conversation: Conversation
  readonly model: Model
  readonly tenant: string
  /** Whether to count the request as `engineRequest` sends it. */
  readonly forwarded: boolean
  readonly measured?: { readonly prompt: Prompt; readonly plan: Plan }
}

/** No template is shown these. Hosted tools are not among them, since no engine is sent one. */
function isUnrendered(part: PromptPart): boolean {
  return isMedia(part) || (part.kind === 'other' && part.path[0] !== 'tools')
}

/** The JSON to render the model's template with, and that template. */
export function templateInput(
  { conversation, model, forwarded }: Counted,
  templates: NonNullable<Model['templates']>,
): { template: (typeof templates)['plain']; context: string } {
  const { laterSystem, tokenizer } = model
  return {
    template: conversation.tools.some((tool) => tool.kind === 'tool') ? templates.withTools : templates.plain,
    context: templateContext(conversation, {
      laterSystem,
      canonical: forwarded,
      variables: tokenizer.templateVariables,
    }),
  }
}

/** Our own count of a request: its template rendered and tokenized, or without one the prompt's length. */
export async function countRequest(planner: Planner, counted: Counted): Promise<TokenCount> {
  const { conversation, model, tenant, measured } = counted
  const prompt = measured?.prompt ?? toPrompt(conversation, model.policy)
  const measure = (): Plan | Promise<Plan> => measured?.plan ?? planner.plan(prompt, model, tenant)
  if (!model.templates) return { count: (await measure()).promptTokens, estimated: true }

  const { template, context } = templateInput(counted, model.templates)
  const rendered = await planner.count(model.tokenizer.native, template, tenant, context)
  if (!prompt.parts.some(isUnrendered)) return { count: rendered, estimated: model.tokenizer.embedded }

  const plan = await measure()
  const count = prompt.parts.reduce((sum, part, index) => sum + (isUnrendered(part) ? plan.length(index) : 0), rendered)
  return { count, estimated: true }
}
