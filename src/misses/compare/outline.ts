import type { Plan } from '../../cache/plan.ts'
import type { Policy } from '../../cache/policy.ts'
import type { Conversation } from '../../prompt/conversation.ts'
import type { Prompt, PromptPart, Section } from '../../prompt/prompt.ts'

/** How many parts of the messages count as a request's opening. */
export const OPENING_PARTS = 4

/** What is known of every part, whether or not its text is at hand. */
export type PartKind = Pick<PromptPart, 'kind' | 'role'>

/** Gives a part with its text and its path. Undefined where nothing holds them any more. */
export type PartReader = (index: number) => PromptPart | undefined

/** All that a comparison needs of a request, apart from text. */
export interface Outlined {
  readonly conversation: Pick<Conversation, 'settings' | 'history'>
  readonly model: { readonly name: string; readonly policy: Policy }
  readonly prompt: { readonly parts: readonly PartKind[]; readonly sections: Prompt['sections'] }
  readonly plan: Pick<Plan, 'promptTokens' | 'end' | 'length' | 'digestWord'>
}

/** A request as it is compared. Parts are named by their number in the prompt, and told apart by their digests. */
export class Outline<T extends Outlined = Outlined> {
  readonly conversation: T['conversation']
  readonly model: T['model']
  readonly prompt: T['prompt']
  readonly plan: T['plan']
  /** The number of the first message part; the prompt's length if there is none. */
  readonly opening: number
  /** The only way to a part's text. It may decode a whole request, so it is asked only for parts that differ. */
  read: PartReader

  constructor({ conversation, model, prompt, plan }: T, read: PartReader) {
    this.conversation = conversation
    this.model = model
    this.prompt = prompt
    this.plan = plan
    this.read = read
    const [start, end] = prompt.sections.messages
    let opening = start
    while (opening < end && prompt.parts[opening]?.kind === 'setting') opening++
    this.opening = opening
  }

  get last(): number {
    return this.prompt.parts.length - 1
  }

  part(index: number): T['prompt']['parts'][number] {
    return this.prompt.parts[index] as PartKind
  }

  /** The numbers of a section's parts, without its settings. */
  partsOf(section: Section): number[] {
    const [start, end] = this.prompt.sections[section]
    const indexes: number[] = []
    for (let index = start; index < end; index++) if (this.part(index).kind !== 'setting') indexes.push(index)
    return indexes
  }

  /** Whether a reply of the model's follows this part, so that an earlier request would have ended with it. */
  endsTurn(index: number): boolean {
    return this.prompt.parts[index + 1]?.role === 'assistant' && this.part(index).role !== 'assistant'
  }

  /** Every part that ends a turn, newest first. */
  *turnEnds(): Generator<number> {
    for (let index = this.last - 1; index >= this.opening; index--) if (this.endsTurn(index)) yield index
  }

  /** One word of each digest is enough, since no count rests on a comparison. */
  samePart(index: number, other: Outline, otherIndex: number): boolean {
    return this.plan.digestWord(index) === other.plan.digestWord(otherIndex)
  }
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
