import { invalid } from '../../json/path.ts'
import { jsonObject, stringify } from '../../json/values.ts'
import type { Conversation, Endpoint } from '../../prompt/conversation.ts'
import { forcedTool } from '../../prompt/engine-tools.ts'
import { isPrefill } from '../../prompt/messages.ts'
import { chatFields } from '../../protocols/chat/engine-fields.ts'
import { type EngineFields, flagAt, isWarmUp } from '../../protocols/engine-fields.ts'
import { messagesFields } from '../../protocols/messages/engine-fields.ts'
import { LIST_KEYS } from '../../protocols/read.ts'
import { responsesFields } from '../../protocols/responses/engine-fields.ts'
import { type EngineProfile, forcesByName } from '../profile.ts'
import { type EnginePrompt, requestChunks } from './engine-prompt.ts'
import { checkAttachments } from './forwardable.ts'
import { capOutput } from './output-tokens.ts'
import { type TagPlaces, withTag } from './tenant-tag.ts'

export interface EngineOptions {
  /** The engine's name for the model. If omitted, the caller's. */
  model?: string | undefined
  /**
   * True says that the engine honours `cache_salt`, so that tenants need no tag. False is for a host that refuses fields
   * it does not know, such as that one. If omitted, both the salt and the tag are sent.
   */
  cacheSalt?: boolean | undefined
}

/** The kinds that OpenAI's SDK knows. Any other that the caller sent, such as `video_url`, passes too. */
export type EngineContent =
  | { type: 'text'; text: string }
  | { type: 'image_url'; image_url: { url: string; detail?: 'auto' | 'low' | 'high' } }
  | { type: 'input_audio'; input_audio: { data: string; format: 'wav' | 'mp3' } }
  | { type: 'file'; file: { file_data?: string; file_id?: string; filename?: string } }

export type EngineToolCall = { id: string; type: 'function'; function: { name: string; arguments: string } }

export type EngineRequestMessage = Record<string, unknown> &
  (
    | { role: 'system'; content: string }
    | { role: 'user'; content: string | EngineContent[] }
    | { role: 'assistant'; content: string; reasoning_content?: string; tool_calls?: EngineToolCall[] }
    | { role: 'tool'; content: string; tool_call_id: string }
  )

export type EngineTool = {
  type: 'function'
  function: { name: string; description?: string; parameters: Record<string, unknown>; strict?: boolean }
}

/** A Chat Completions request, which OpenAI's SDK takes as it is. */
export interface EngineRequest {
  model: string
  messages: EngineRequestMessage[]
  tools?: EngineTool[]
  stream?: true
  cache_salt?: string
  [field: string]: unknown
}

export interface BodyOptions {
  readonly model: string
  readonly engine: EngineProfile
  /** Left out for a host that refuses fields it does not know. */
  readonly cacheSalt?: string | undefined
  readonly tag?: { readonly text: string; readonly places: TagPlaces } | undefined
  /** The most output that the engine is asked for, also where the request names no bound. */
  readonly maxOutputTokens?: number | undefined
}

const FIELDS: Record<Endpoint, (conversation: Conversation) => EngineFields> = {
  chat: chatFields,
  responses: responsesFields,
  messages: messagesFields,
}

const FINAL_USAGE = ',"stream":true,"stream_options":{"include_usage":true}'
/** So that a stream that is cut has the engine's counts. vLLM and SGLang know the first switch, and llama.cpp the second. */
const RUNNING_USAGE = ',"stream":true,"stream_options":{"include_usage":true,"continuous_usage_stats":true}'
const RUNNING_TIMINGS = `${RUNNING_USAGE},"timings_per_token":true`

/**
 * The Chat Completions request for a conversation from any endpoint, in pieces that are not copied. It is written from
 * what was read, so a key that the body held twice reaches the engine once, with the value that was metered.
 */
export function bodyChunks(conversation: Conversation, prompt: EnginePrompt, options: BodyOptions): Buffer[] {
  if (prompt.system.length + prompt.messages.length === 0) {
    throw invalid([LIST_KEYS[conversation.endpoint]], 'must hold a message')
  }
  checkAttachments(conversation, options.engine)
  const { tag } = options
  const { messages, tools } = tag
    ? withTag(prompt, tag.text, tag.places)
    : { messages: [prompt.system, ...prompt.messages.from(0)], tools: [prompt.tools] }
  const closing = otherMembers(conversation, prompt.tools.length > 0, options)
  return requestChunks(`"model":${stringify(options.model)},`, messages, tools, closing)
}

function otherMembers(conversation: Conversation, hasTools: boolean, options: BodyOptions): string {
  const { engine, cacheSalt, maxOutputTokens } = options
  const streams = flagAt(conversation.body.value, 'stream', [])
  // These two come first, where `repair` finds them.
  const fields: EngineFields = { max_tokens: undefined, reasoning_effort: undefined }
  Object.assign(fields, FIELDS[conversation.endpoint](conversation))
  if (!hasTools) fields.parallel_tool_calls = fields.tool_choice = undefined
  // Such an engine is sent only the named tool.
  else if (!forcesByName(engine) && forcedTool(conversation) !== undefined) fields.tool_choice = '"required"'
  if (isWarmUp(conversation)) fields.max_tokens = '1'
  if (maxOutputTokens !== undefined) capOutput(fields, maxOutputTokens)
  if (isPrefill(conversation)) {
    // vLLM refuses to continue a message without this, and SGLang with it.
    fields.add_generation_prompt = engine.kind === 'sglang' ? undefined : 'false'
    fields.continue_final_message = 'true'
  }
  fields.reasoning_effort = conversation.settings.effort?.json
  if (conversation.templateKwargs) fields.chat_template_kwargs = jsonObject(conversation.templateKwargs)
  if (cacheSalt !== undefined) fields.cache_salt = `"${cacheSalt}"`

  let json = ''
  for (const key in fields) if (fields[key] !== undefined) json += `,"${key}":${fields[key]}`
  if (!streams) return json
  if (cacheSalt === undefined) return json + FINAL_USAGE
  return json + (engine.kind === undefined || engine.kind === 'llama.cpp' ? RUNNING_TIMINGS : RUNNING_USAGE)
}
