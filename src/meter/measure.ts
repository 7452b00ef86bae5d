import type { MediaSpan, Plan, Rendering } from '../cache/plan.ts'
import type { Planner } from '../cache/planner.ts'
import { CachemeterError } from '../errors.ts'
import { type Conversation, isMedia } from '../prompt/conversation.ts'
import { engineMessages } from '../prompt/messages.ts'
import { assemblePrompt, messageParts, type Prompt, systemParts } from '../prompt/prompt.ts'
import { type EnginePrompt, writePrompt } from '../upstream/request/engine-prompt.ts'
import { checkForwardable } from '../upstream/request/forwardable.ts'
import type { Model } from './models.ts'

export interface TokenCount {
  count: number
  /** Whether the count is not wholly from the model's own tokenizer and template. */
  estimated: boolean
}

/** A request, normalized into what the engine will get, and tokenized. */
export interface Measured {
  readonly conversation: Conversation
  readonly model: Model
  readonly prompt: Prompt
  readonly plan: Plan
  /** Set where the model has a template: what that made of the request, or why it refused. */
  readonly rendering: Rendering | CachemeterError | undefined
  enginePrompt(): EnginePrompt
  /** Throws if no engine can be given the request. */
  checkForwardable(): void
}

export async function measure(
  planner: Planner,
  conversation: Conversation,
  model: Model,
  tenant: string,
  at: number,
): Promise<Measured> {
  const { policy, template } = model
  const messages = engineMessages(conversation.messages, model.laterSystem)
  const prompt = assemblePrompt(
    conversation,
    policy,
    systemParts(conversation.system, policy),
    messageParts(conversation.messages, messages, policy),
  )
  let written: EnginePrompt | undefined
  const enginePrompt = (): EnginePrompt => (written ??= writePrompt(conversation, messages))
  const plan = await planner.plan(prompt, model, tenant)
  let rendering: Measured['rendering']
  if (template) {
    const { system, messages } = enginePrompt()
    const [tools, variables] = [template.tools(conversation, enginePrompt()), template.variables(conversation)]
    const json = template.request([system, ...messages.from(0)], [tools.json], variables)
    const salt = [...conversation.history, conversation.settings.engineFields].map((part) => part?.json).join()
    const choice =
      tools.choice === undefined
        ? undefined
        : { json: tools.choice, withoutTools: template.request([system, ...messages.from(0)], [], variables) }
    try {
      rendering = await planner.render(
        { template: template.compiled(tools.json), json, salt, at, openBytes: 0 },
        model,
        tenant,
        choice,
      )
    } catch (error) {
      if (!(error instanceof CachemeterError) || error.code !== 'template_refused') throw error
      rendering = error
    }
  }
  return {
    conversation,
    model,
    prompt,
    plan,
    rendering,
    enginePrompt,
    checkForwardable: () => checkForwardable(conversation),
  }
}

export function renderingOf({ rendering }: Measured): Rendering | undefined {
  return rendering instanceof CachemeterError ? undefined : rendering
}

/** What blocks are cut from and positions counted in: the rendered ids, or with markers or no template the parts. */
export function tokenizedOf(measured: Measured): Plan | Rendering {
  return (measured.model.policy.stores !== 'markers' && renderingOf(measured)) || measured.plan
}

/** Our own count of a request. */
export function countOf(measured: Measured): TokenCount {
  const rendering = renderingOf(measured)
  if (!rendering) return { count: measured.plan.promptTokens, estimated: true }
  const { model, conversation } = measured
  const estimated = model.tokenizer.embedded || rendering.hasMedia || conversation.history.length > 0
  return { count: rendering.promptTokens, estimated }
}

/** The media among an engine's tokens. A provider's counts are only ever scaled. */
export function mediaOf(measured: Measured): readonly MediaSpan[] {
  const { prompt, plan, model } = measured
  const tokenized = tokenizedOf(measured)
  if (model.policy.servedBy === 'provider') return []
  if ('media' in tokenized) return tokenized.media
  const spans: MediaSpan[] = []
  prompt.parts.forEach((part, index) => {
    // A content block of an engine's own, such as a video.
    if (isMedia(part) || (part.kind === 'other' && part.path[2] === 'content')) spans.push(plan.span(index))
  })
  return spans
}
