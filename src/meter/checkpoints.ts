import type { Part } from '../prompt/conversation.ts'
import type { EngineMessage, LaterSystem } from '../prompt/messages.ts'

/** A place between two items, and between two of the engine's messages, from which a later turn can be read on. */
export interface Checkpoint {
  /** What comes before it: the list's items, the parts of `messages`, the engine's messages, and the prompt's parts of those. */
  readonly items: number
  readonly parts: number
  readonly messages: number
  readonly promptParts: number
  /** How many items a later turn must repeat. That is one more where another item could join the message before. */
  readonly needs: number
  readonly previous: Checkpoint | undefined
}

export const START: Checkpoint = { items: 0, parts: 0, messages: 0, promptParts: 0, needs: 0, previous: undefined }

export const itemOf = (part: Part | undefined): number | undefined => part?.path[1] as number | undefined

/** The checkpoint after the opening system messages. */
export function afterOpening(items: number): Checkpoint {
  return { items, parts: 0, messages: 0, promptParts: 0, needs: items, previous: START }
}

/** The latest checkpoint that holds for a request with `equalItems`. */
export function latestWithin(last: Checkpoint, equalItems: number): Checkpoint {
  let checkpoint = last
  while (checkpoint.needs > equalItems) checkpoint = checkpoint.previous as Checkpoint
  return checkpoint
}

/** Adds the checkpoints among `parts`, which follow `from` and make `messages` of `sizes` prompt parts each. */
export function withCheckpoints(
  from: Checkpoint,
  parts: readonly Part[],
  messages: readonly EngineMessage[],
  sizes: readonly number[],
  laterSystem: LaterSystem,
): Checkpoint {
  let last = from
  let at = 0
  let { promptParts } = from
  const add = (items: number, needs: number, before: number): void => {
    const count = from.messages + before
    if (count === last.messages || itemOf(parts[at - 1]) === itemOf(parts[at])) return
    last = { items, parts: from.parts + at, messages: count, promptParts, needs, previous: last }
  }
  messages.forEach(({ role, first, last: final, unsettled }, index) => {
    if (unsettled) {
      promptParts += sizes[index] as number
      return
    }
    at = parts.indexOf(first, at)
    add(itemOf(first) as number, (itemOf(first) as number) + 1, index)
    at = parts.indexOf(final, at) + 1
    promptParts += sizes[index] as number
    const next = (itemOf(final) as number) + 1
    if (role === 'tool' || (role !== 'assistant' && laterSystem !== 'joined')) add(next, next, index + 1)
  })
  return last
}
