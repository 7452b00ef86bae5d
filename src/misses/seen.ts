import type { Receipt } from '../billing/receipt.ts'
import { firstReaching, scaled } from '../billing/scale.ts'
import type { PricedCall, Tariff } from '../billing/tariff.ts'
import { type Breakpoint, findBreakpoints } from '../cache/markers.ts'
import type { Plan } from '../cache/plan.ts'
import type { Policy } from '../cache/policy.ts'
import type { Conversation } from '../prompt/conversation.ts'
import type { Prompt, PromptPart, Section } from '../prompt/prompt.ts'

const DIGEST_WORDS = 4
/** The most by which a provider's tokenizer and hidden instructions are taken to lengthen a prompt. */
const MAX_FRAMING = 2

interface Model {
  readonly name: string
  readonly policy: Policy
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

/** A metered request, with its text. Parts are named by their number in the prompt. */
export class Seen {
  readonly conversation: Conversation
  readonly model: Model
  readonly prompt: Prompt
  readonly plan: Plan
  readonly receipt: Receipt
  /** The number of the first message part; the prompt's length if there is none. */
  readonly opening: number
  readonly #input: number
  #breakpoints: Breakpoint[] | undefined
  #tariff: Tariff | undefined

  constructor({ conversation, model, prompt, plan }: Itemized, receipt: Receipt) {
    this.conversation = conversation
    this.model = model
    this.prompt = prompt
    this.plan = plan
    this.receipt = receipt
    this.#input = inputOfPrompt(conversation, plan, receipt.tokens.input)
    const [start, end] = prompt.sections.messages
    let opening = start
    while (opening < end && prompt.parts[opening]?.kind === 'setting') opening++
    this.opening = opening
  }

  get last(): number {
    return this.prompt.parts.length - 1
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

  part(index: number): PromptPart {
    return this.prompt.parts[index] as PromptPart
  }

  /** The numbers of a section's parts, without its settings. */
  partsOf(section: Section): number[] {
    const [start, end] = this.prompt.sections[section]
    const indexes: number[] = []
    for (let index = start; index < end; index++) if (this.part(index).kind !== 'setting') indexes.push(index)
    return indexes
  }

  /** The last part before each turn of the model's, newest first: where an earlier request would have ended. */
  *turnEnds(): Generator<number> {
    for (let index = this.prompt.sections.messages[1] - 1; index > this.opening; index--) {
      if (this.part(index).role === 'assistant' && this.part(index - 1).role !== 'assistant') yield index - 1
    }
  }

  samePart(index: number, other: Seen, otherIndex: number): boolean {
    for (let word = 0; word < DIGEST_WORDS; word++) {
      if (this.plan.digestWord(index, word) !== other.plan.digestWord(otherIndex, word)) return false
    }
    return true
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
