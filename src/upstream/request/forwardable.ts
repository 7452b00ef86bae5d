import type { Conversation, OtherPart, Part } from '../../prompt/conversation.ts'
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
  for (const part of conversation.system) checkPart(conversation, part)
  for (const part of conversation.messages) checkPart(conversation, part)
}

function checkPart(conversation: Conversation, part: Part): void {
  if (part.kind === 'other') checkOther(conversation, part)
  else if (part.kind === 'file') throw unsupported(part.path, 'a file or PDF document')
  else if ((part.kind === 'image' || part.kind === 'audio') && part.source.type === 'id') {
    throw unsupported(part.path, `${part.kind} given by id`)
  }
}

function checkOther({ endpoint }: Conversation, { type, json, path }: OtherPart): void {
  if (type === TOOL_REFERENCE) return
  // A Chat content block may be one that this engine knows, such as `video_url`.
  if (endpoint === 'chat' && path[2] === 'content') return
  if (endpoint === 'responses' && path.length === 2 && (type === 'item_reference' || type === 'untyped')) {
    throw unknownHistory(path, JSON.parse(json).id)
  }
  throw unsupported(path, `content of type ${type.slice(0, 100)}`)
}
