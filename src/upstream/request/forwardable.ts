import { type Conversation, isMedia, type Part } from '../../prompt/conversation.ts'
import { TOOL_REFERENCE } from '../../prompt/messages.ts'
import { unsupported } from '../../prompt/path.ts'
import { unknownHistory, WireError } from '../../protocols/errors.ts'

/**
 * Tools that stand for the caller's own data, servers or machine. Without one the model would answer another question.
 * Any other hosted tool is left out: coding agents offer those unasked, and a refusal would fail their every request.
 */
const REQUIRED_TOOL = /^(file_search|mcp|computer|bash_|text_editor_|memory_)/

/** Throws for a conversation that no engine can be given in full. */
export function checkForwardable(conversation: Conversation): void {
  const request = conversation.body.value
  if (conversation.endpoint === 'messages' && request.thread != null) {
    throw new WireError('unsupported', 'thread: threads are not supported: send the conversation in full', {
      param: 'thread',
      wireCode: 'thread_unsupported_request',
    })
  }
  for (const { type, path } of conversation.history) {
    if (type === 'previous_response_id') throw unknownHistory(path, request[type])
    throw unsupported(path, `a stored ${type}`)
  }
  for (const tool of conversation.tools) {
    if (tool.kind !== 'other') continue
    if (tool.path[0] === 'mcp_servers') throw unsupported(tool.path, 'a remote MCP server')
    if (REQUIRED_TOOL.test(tool.type)) throw unsupported(tool.path, `a tool of type ${tool.type}`)
  }
  const refused = firstRefused(conversation)
  if (refused) throw refusal(conversation, refused)
}

/** The first part that no engine can be given. */
function firstRefused({ endpoint, system, messages }: Conversation): Part | undefined {
  const isRefused = (part: Part): boolean => {
    if (isMedia(part)) return part.kind === 'file' || part.source.type === 'id'
    // A Chat content block may be one that this engine knows, such as `video_url`.
    return part.kind === 'other' && part.type !== TOOL_REFERENCE && !(endpoint === 'chat' && part.path[2] === 'content')
  }
  return system.find(isRefused) ?? messages.find(isRefused)
}

function refusal({ endpoint }: Conversation, part: Part): Error {
  const { kind, path } = part
  if (kind !== 'other') return unsupported(path, kind === 'file' ? 'a file or PDF document' : `${kind} given by id`)
  if (endpoint === 'responses' && path.length === 2 && (part.type === 'item_reference' || part.type === 'untyped')) {
    return unknownHistory(path, JSON.parse(part.json).id)
  }
  return unsupported(path, `content of type ${part.type.slice(0, 100)}`)
}
