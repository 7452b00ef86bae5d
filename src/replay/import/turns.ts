import { isObject } from '../../json/values.ts'
import type { LogEntry } from './entry.ts'

/** Responses has no assistant message around the model's reasoning and calls. */
function isFromModel(item: unknown): boolean {
  if (!isObject(item)) return false
  if (item.role !== undefined) return item.role === 'assistant'
  return item.type === 'reasoning' || String(item.type).endsWith('_call')
}

/**
 * The requests that led to a conversation: each prefix that ends before a turn of the model's. The line's time goes
 * to the first and its usage to the last. What follows the model's last turn, such as a closing tool result, counts as a
 * request only if usage shows that it was sent.
 */
export function* turnsOf(entry: LogEntry): Generator<LogEntry> {
  const key = entry.endpoint === 'responses' ? 'input' : 'messages'
  const request = entry.body.value
  const items = request[key]
  const ends: number[] = []
  for (let end = 1; Array.isArray(items) && end <= items.length; end++) {
    const answered = end === items.length ? entry.usage != null : isFromModel(items[end])
    if (answered && !isFromModel(items[end - 1])) ends.push(end)
  }
  if (ends.length === 0) yield entry
  for (const [turn, end] of ends.entries()) {
    yield {
      ...entry,
      body: entry.body.edited({ ...request, [key]: (items as unknown[]).slice(0, end) }),
      time: turn === 0 ? entry.time : undefined,
      replyTime: ends.length === 1 ? entry.replyTime : undefined,
      usage: turn === ends.length - 1 ? entry.usage : undefined,
    }
  }
}
