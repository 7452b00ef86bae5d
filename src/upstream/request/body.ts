import type { Conversation, Endpoint } from '../../prompt/conversation.ts'
import { jsonObject, stringify } from '../../prompt/json.ts'
import {
  engineMessages,
  engineTools,
  isPrefill,
  type LaterSystem,
  type Literal,
  templateKwargs,
} from '../../prompt/messages.ts'
import { invalid } from '../../prompt/path.ts'
import { chatFields } from '../../protocols/chat/engine-fields.ts'
import { type EngineFields, flagAt, isWarmUp } from '../../protocols/engine-fields.ts'
import { messagesFields } from '../../protocols/messages/engine-fields.ts'
import { responsesFields } from '../../protocols/responses/engine-fields.ts'
import { checkForwardable } from './forwardable.ts'
import { writeMessages } from './messages.ts'

const FIELDS: Record<Endpoint, (conversation: Conversation) => EngineFields> = {
  chat: chatFields,
  responses: responsesFields,
  messages: messagesFields,
}

const FINAL_USAGE = ',"stream":true,"stream_options":{"include_usage":true}'
/** vLLM and SGLang know the first switch, and llama.cpp the second. */
const RUNNING_USAGE =
  ',"stream":true,"stream_options":{"include_usage":true,"continuous_usage_stats":true},"timings_per_token":true'

export interface EngineRequestOptions {
  /** The engine's name for the model. */
  readonly model: string
  readonly laterSystem: LaterSystem
  readonly cacheSalt?: string | undefined
  /** Asks for the prompt's count from the first chunk on. */
  readonly runningUsage?: boolean | undefined
  readonly literal?: Literal | undefined
}

/**
 * The JSON of the Chat Completions request for a conversation from any endpoint. It is written from what was read,
 * never passed on whole, so a key that the body held twice reaches the engine once, with the value that was metered.
 */
export function engineRequestJson(conversation: Conversation, options: EngineRequestOptions): string {
  checkForwardable(conversation)
  const messages = engineMessages(conversation, options.laterSystem)
  if (messages.length === 0) {
    throw invalid([conversation.endpoint === 'responses' ? 'input' : 'messages'], 'must hold a message')
  }
  const streams = flagAt(conversation.body.value, 'stream', [])
  const { literal = stringify } = options
  const tools = engineTools(conversation, literal)
  const kwargs = jsonObject(templateKwargs(conversation))

  const fields = FIELDS[conversation.endpoint](conversation)
  if (tools === undefined) fields.parallel_tool_calls = undefined
  if (isWarmUp(conversation)) fields.max_tokens = '1'
  if (isPrefill(conversation)) Object.assign(fields, { add_generation_prompt: 'false', continue_final_message: 'true' })
  fields.reasoning_effort = conversation.settings.effort?.json
  if (kwargs !== '{}') fields.chat_template_kwargs = kwargs
  if (options.cacheSalt !== undefined) fields.cache_salt = stringify(options.cacheSalt)

  let json = `{"model":${stringify(options.model)},"messages":${writeMessages(messages, literal)}`
  if (tools !== undefined) json += `,"tools":${tools}`
  for (const key in fields) if (fields[key] !== undefined) json += `,"${key}":${fields[key]}`
  if (streams) json += options.runningUsage ? RUNNING_USAGE : FINAL_USAGE
  return `${json}}`
}
