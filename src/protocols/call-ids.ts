// Some engines number their calls from 0 in each turn, and clients need ids that are unique in a conversation. A repeated
// id gets a suffix, which is taken off again when the client sends it back.
import { randomBytes } from 'node:crypto'
import type { Conversation } from '../prompt/conversation.ts'

const MARK = '__r'
const SUFFIX = /^__r[0-9a-f]{12}$/
const SUFFIX_LENGTH = MARK.length + 12

/** The id that the engine gave. */
export function engineCallId(id: string): string {
  const at = id.length - SUFFIX_LENGTH
  return at > 0 && id.startsWith(MARK, at) && SUFFIX.test(id.slice(at)) ? id.slice(0, at) : id
}

/** Gives the client's id for each call of one choice in turn. */
export function clientCallIds({ messages }: Conversation): (engineId: string) => string {
  let given: Set<string> | undefined
  return (id) => {
    given ??= new Set()
    const taken = given.has(id) || messages.some((part) => part.kind === 'tool_call' && part.id === id)
    given.add(id)
    return taken || engineCallId(id) !== id ? id + MARK + randomBytes(6).toString('hex') : id
  }
}
