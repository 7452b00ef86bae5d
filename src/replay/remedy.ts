import type { Comparison } from '../misses/compare.ts'
import type { Difference } from '../misses/difference.ts'
import type { Conversation, Part } from '../prompt/conversation.ts'
import type { Section } from '../prompt/prompt.ts'

export type MarkerChange = 'mark' | 'bridge' | 'lengthen' | 'drop-in-head' | 'drop-in-messages'

/** A finding's fix for one family, in a form that can be replayed. */
export interface Remedy {
  /** Sees each miss of the finding, to find out all that varies. */
  learn?(difference: Difference, comparison: Comparison): void
  /** Gives the same object where there is nothing to change. `converses` is whether the family has follow-ups. */
  rewrite?(conversation: Conversation, converses: boolean): Conversation
  readonly markers?: MarkerChange
}

export function mapParts(conversation: Conversation, section: Section, change: (part: Part) => Part): Conversation {
  const parts: readonly Part[] = conversation[section]
  const changed = parts.map(change)
  return changed.every((part, at) => part === parts[at]) ? conversation : { ...conversation, [section]: changed }
}
