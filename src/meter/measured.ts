import type { MediaSpan, Plan, Rendering } from '../cache/plan.ts'
import { CachemeterError } from '../errors.ts'
import type { JsonObject } from '../json/values.ts'
import { type Conversation, isMedia } from '../prompt/conversation.ts'
import type { Prompt } from '../prompt/prompt.ts'
import type { EnginePrompt } from '../upstream/request/engine-prompt.ts'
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
  /** What a miss may need of the text that was let go. The lookup takes it away. */
  source?: TextSource | undefined
  enginePrompt(): EnginePrompt
  /** The whole body, for a model that is priced by it. That of `conversation` may lack the list. */
  request(): JsonObject
}

export interface TextSource {
  /** The body as it was given, and its list as it was parsed, where that has been taken out of the conversation. */
  readonly body: unknown
  readonly list: readonly unknown[] | undefined
  /** Where parts were elided: those from `firstAdded` on, as they were read. */
  readonly firstAdded: number
  readonly added: Prompt['parts'] | undefined
  /** The request that this one was read against. */
  readonly earlier:
    | { readonly snapshot: unknown; readonly cached: { readonly prompt: Prompt; readonly plan: Plan | undefined } }
    | undefined
}

/** All that keys and counts are made from. */
export type Countable = Pick<Measured, 'conversation' | 'model' | 'prompt' | 'plan' | 'rendering'>

export function renderingOf({ rendering }: Countable): Rendering | undefined {
  return rendering instanceof CachemeterError ? undefined : rendering
}

/** What blocks are cut from and positions counted in: the rendered ids, or with markers or no template the parts. */
export function tokenizedOf(measured: Countable): Plan | Rendering {
  return (measured.model.policy.stores !== 'markers' && renderingOf(measured)) || measured.plan
}

/** Our own count of a request. */
export function countOf(measured: Countable): TokenCount {
  const rendering = renderingOf(measured)
  if (!rendering) return { count: measured.plan.promptTokens, estimated: true }
  const { model, conversation } = measured
  const estimated = model.tokenizer.embedded || rendering.hasMedia || conversation.history.length > 0
  return { count: rendering.promptTokens, estimated }
}

/** The media among an engine's tokens. A provider's counts are only ever scaled. */
export function mediaOf(measured: Countable): readonly MediaSpan[] {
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
