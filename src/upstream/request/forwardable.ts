import { formatPath, invalid, unsupported } from '../../json/path.ts'
import type { Conversation, OtherPart, Part } from '../../prompt/conversation.ts'
import { allTools } from '../../prompt/engine-tools.ts'
import { canRead, newAttachments } from '../../prompt/unreadable.ts'
import { unknownHistory, WireError } from '../../protocols/errors.ts'
import type { EngineProfile } from '../profile.ts'

/**
 * Hosted tools that are left out: coding agents offer them unasked, and a refusal would fail their every request. Any
 * other may stand for the caller's own data, servers or machine, and without it the model would answer another question.
 */
const OPTIONAL_TOOL =
  /^(web_search|web_fetch|image_generation|code_interpreter|code_execution|tool_search|programmatic_tool_calling|advisor|wait)(_|$)/

/** Claude Code knows these words, and drops the attachment from its history. */
const UNREADABLE = {
  file: 'this model does not support PDF input, or other files',
  image: 'Could not process image: this model does not read images',
  audio: 'this model does not support audio input',
}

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
  checkTools(conversation)
  const refused = firstRefused(conversation)
  if (refused) throw refusal(conversation, refused)
}

/** Throws for what the user has just attached and the model cannot read. Further back, a notice takes its place. */
export function checkAttachments(conversation: Conversation, { modalities }: EngineProfile): void {
  const part = newAttachments(conversation).find((media) => !canRead(media, modalities))
  if (!part) return
  if (part.kind !== 'file' && part.source.type === 'id') throw unsupported(part.path, `${part.kind} given by id`)
  const param = formatPath(part.path)
  throw new WireError('unsupported', `${param}: ${UNREADABLE[part.kind]}`, { param })
}

function checkTools(conversation: Conversation): void {
  const tools = allTools(conversation)
  for (const tool of tools) {
    if (tool.kind !== 'other') continue
    if (tool.path[0] === 'mcp_servers') throw unsupported(tool.path, 'a remote MCP server')
    if (!OPTIONAL_TOOL.test(tool.type)) throw unsupported(tool.path, `a tool of type ${tool.type.slice(0, 100)}`)
  }
  // Claude Code searches the web with such a request, and takes any answer for the results.
  const [first] = tools
  if (first?.kind !== 'other' || tools.some(({ kind }) => kind === 'tool')) return
  if (conversation.settings.toolChoice?.json === '"none"') return
  throw unsupported(first.path, `a request whose only tools are hosted ones, such as ${first.type.slice(0, 100)},`)
}

/** The first part that no engine can be given. */
function firstRefused({ endpoint, system, messages }: Conversation): OtherPart | undefined {
  // A Chat content block may be one that this engine knows, such as `video_url`.
  const isRefused = (part: Part): part is OtherPart =>
    part.kind === 'other' && part.standIn === undefined && !(endpoint === 'chat' && part.path[2] === 'content')
  return system.find(isRefused) ?? messages.find(isRefused)
}

function refusal({ endpoint }: Conversation, { type, json, path }: OtherPart): Error {
  const isItem = endpoint === 'responses' && path.length === 2
  if (isItem && (type === 'item_reference' || type === 'untyped')) return unknownHistory(path, JSON.parse(json).id)
  if (isItem && type === 'compaction') {
    return invalid(path, 'is a compaction item that this gateway did not issue to this tenant, or that was changed')
  }
  return unsupported(path, `content of type ${type.slice(0, 100)}`)
}
