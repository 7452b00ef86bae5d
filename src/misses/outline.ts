import type { Plan } from '../cache/plan.ts'
import type { Policy } from '../cache/policy.ts'
import type { Conversation } from '../prompt/conversation.ts'
import type { Prompt, PromptPart, Section } from '../prompt/prompt.ts'

/** How many parts of the messages count as a request's opening. */
export const OPENING_PARTS = 4

/** All that a comparison reads of a request. */
export interface Outlined {
  readonly conversation: Pick<Conversation, 'settings' | 'history'>
  readonly model: { readonly name: string; readonly policy: Policy }
  readonly prompt: Prompt
  readonly plan: Pick<Plan, 'promptTokens' | 'end' | 'length' | 'digestWord'>
}

/** A request as it is compared. Parts are named by their number in the prompt, and an elided one has no text. */
export class Outline<T extends Outlined = Outlined> {
  readonly conversation: T['conversation']
  readonly model: T['model']
  readonly prompt: Prompt
  readonly plan: T['plan']
  /** The number of the first message part; the prompt's length if there is none. */
  readonly opening: number

  constructor({ conversation, model, prompt, plan }: T) {
    this.conversation = conversation
    this.model = model
    this.prompt = prompt
    this.plan = plan
    const [start, end] = prompt.sections.messages
    let opening = start
    while (opening < end && prompt.parts[opening]?.kind === 'setting') opening++
    this.opening = opening
  }

  get last(): number {
    return this.prompt.parts.length - 1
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

  /** One word of each digest is enough, since no count rests on a comparison. */
  samePart(index: number, other: Outline, otherIndex: number): boolean {
    return this.plan.digestWord(index) === other.plan.digestWord(otherIndex)
  }
}
