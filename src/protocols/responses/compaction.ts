// Compaction: the model writes a summary, which the client holds sealed and sends back in place of the history.
import { CachemeterError } from '../../errors.ts'
import type { Path } from '../../json/path.ts'
import type { JsonObject } from '../../json/values.ts'
import type { Conversation, OtherPart, SummarySeal } from '../../prompt/conversation.ts'
import { textAt } from '../fields.ts'
import type { Reader } from '../reader.ts'
import type { Choice } from '../reply.ts'
import type { OutputItem } from './response.ts'

export const TRIGGER = 'compaction_trigger'

/** It follows the history as a user turn, and the tools stay, so that the whole conversation is a cache hit. */
const INSTRUCTION =
  'The conversation so far is about to be replaced by a summary, and the work will go on from that alone. Write it now, ' +
  'as plain text, and call no tool. Give the goal, every instruction and preference that still holds, what has been ' +
  'done and learned, the exact names, paths and values that are still needed, and the next steps.'
const INTRODUCTION = 'The earlier conversation was replaced by this summary. Go on from it.\n\n'

/** An item that the tenant's seal does not open stays one that no engine can be given. */
export function readCompactionItem(reader: Reader, item: JsonObject, path: Path): OtherPart {
  const part = reader.other('user', item, path)
  if (item.type === TRIGGER) return reader.seal ? { ...part, standIn: INSTRUCTION } : part
  const summary = reader.seal?.open(textAt(item, 'encrypted_content', path))
  return summary === undefined ? part : { ...part, standIn: INTRODUCTION + summary }
}

export function isCompacting({ messages }: Pick<Conversation, 'messages'>): boolean {
  const last = messages.at(-1)
  return last?.kind === 'other' && last.type === TRIGGER
}

export function compactionItem({ text }: Choice, id: string, { seal }: Conversation): OutputItem {
  // An empty summary would lose the conversation in silence.
  if (text.trim() === '') throw new CachemeterError('upstream_error', 'the model wrote no summary: compact again')
  return { id: `cmp_${id}`, type: 'compaction', encrypted_content: (seal as SummarySeal).close(text) }
}
