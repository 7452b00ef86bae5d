import { isObject, type JsonObject } from '../../../json/values.ts'
import { type Format, type ImportedCall, objectIn } from './format.ts'

/** A transcript lacks the system prompt, the tools and the markers. A reply stands on one line for each of its blocks. */
export const claudeCode: Format = {
  title: 'Claude Code transcripts',
  openEnded: true,
  matches: (line) =>
    typeof line.type === 'string' &&
    !('traceId' in line) &&
    ('sessionId' in line ||
      'leafUuid' in line ||
      'snapshot' in line ||
      (line.type === 'assistant' && isObject(line.message))),
  open: () => ({ read }),
}

function* read(line: JsonObject): Generator<ImportedCall> {
  // Some versions repeat a subagent's replies in the progress lines of its parent.
  const progress = line.type === 'progress' ? objectIn(line.data) : undefined
  const { type, message, requestId, timestamp, uuid } = progress ? objectIn(progress.message) : line
  if (type !== 'assistant' || !isObject(message) || message.usage == null) return
  // Claude Code's own notices, such as an API error, look like replies.
  if (message.model === '<synthetic>') return
  const agent = progress?.agentId ?? line.agentId ?? line.parent_tool_use_id ?? (line.isSidechain ? 'sidechain' : '')
  yield {
    time: timestamp,
    model: message.model,
    usage: message.usage,
    id: `${message.id ?? uuid ?? timestamp} ${requestId ?? ''}`,
    project: line.cwd,
    session: line.sessionId ?? line.session_id,
    agent,
  }
}
