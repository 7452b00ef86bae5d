import type { Receipt } from '../billing/receipt.ts'
import { firstReaching, scaled } from '../billing/scale.ts'
import type { PricedCall, Tariff } from '../billing/tariff.ts'
import { type Breakpoint, findBreakpoints } from '../cache/markers.ts'
import type { Plan } from '../cache/plan.ts'
import type { Policy } from '../cache/policy.ts'
import type { Conversation } from '../prompt/conversation.ts'
import type { Prompt, PromptPart } from '../prompt/prompt.ts'
import type { Comparison } from './compare.ts'
import { Outline } from './outline.ts'

/** The most by which a provider's tokenizer and hidden instructions are taken to lengthen a prompt. */
const MAX_FRAMING = 2

interface Model {
  readonly name: string
  readonly policy: Policy
  /** Set where the block size and the lifetime are our defaults, standing in for a provider's unknown rules. */
  readonly rulesAssumed?: boolean | undefined
  readonly tariff: Tariff
  readonly tariffFor: ((call: PricedCall) => Tariff) | undefined
}

/** A request as it was metered, with each text block a part of its own. */
export interface Itemized {
  readonly conversation: Conversation
  readonly model: Model
  readonly prompt: Prompt
  readonly plan: Plan
}

export type SeenPair = Comparison<Seen>

/** A metered request, with its text. */
export class Seen extends Outline<Itemized> {
  readonly receipt: Receipt
  readonly #input: number
  #breakpoints: Breakpoint[] | undefined
  #tariff: Tariff | undefined

  constructor(itemized: Itemized, receipt: Receipt) {
    super(itemized)
    this.receipt = receipt
    this.#input = inputOfPrompt(itemized.conversation, itemized.plan, receipt.tokens.input)
  }

  get breakpoints(): readonly Breakpoint[] {
    const { policy } = this.model
    this.#breakpoints ??=
      policy.stores === 'markers' ? findBreakpoints(this.conversation, this.prompt.parts, policy) : []
    return this.#breakpoints
  }

  get tariff(): Tariff {
    const { model, receipt, conversation } = this
    this.#tariff ??= tariffOf(model, {
      at: receipt.time,
      input: receipt.tokens.input,
      request: conversation.body.value,
    })
    return this.#tariff
  }

  /** The first position that reaches the policy's minimum. */
  get shortest(): number {
    return firstReaching(this.scaled.bind(this), this.plan.promptTokens, this.model.policy.minTokens)
  }

  /** A position in the prompt as a count of billed tokens. */
  scaled(position: number): number {
    return scaled(position, this.plan.promptTokens, this.#input)
  }
}

/**
 * How much of a call's input is its prompt. With a tool that the provider runs, such as web search, the usage also
 * covers the provider's own further requests, which no fix would have cached.
 */
export function inputOfPrompt({ tools }: Conversation, plan: Plan, input: number): number {
  return tools.some(({ kind }) => kind === 'other') ? Math.min(input, MAX_FRAMING * plan.promptTokens) : input
}

export function tariffOf(model: Model, call: PricedCall): Tariff {
  return model.tariffFor?.(call) ?? model.tariff
}

/** The strings of a part that are compared, in prompt order. */
export function textsOf(part: PromptPart): string[] {
  switch (part.kind) {
    case 'text':
      return [part.text]
    case 'reasoning':
      return [part.text || part.payload]
    case 'tool':
      return [part.name, part.description, part.schema]
    case 'tool_call':
      return [part.id, part.name, part.arguments]
    case 'tool_result':
      return [part.callId, part.text]
    case 'other':
    case 'setting':
      return [part.json]
    default:
      return [part.source.data]
  }
}
