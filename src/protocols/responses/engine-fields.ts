import { unsupported } from '../../json/path.ts'
import type { Conversation } from '../../prompt/conversation.ts'
import { countField, type EngineFields, flagAt, numberField, responseFormat, toolChoice } from '../engine-fields.ts'
import { listAt, optionalObjectAt } from '../fields.ts'
import { isCompacting } from './compaction.ts'

export function responsesFields(conversation: Conversation): EngineFields {
  const request = conversation.body.value
  if (flagAt(request, 'background', [])) throw unsupported(['background'], 'running in the background')
  const format = optionalObjectAt(optionalObjectAt(request, 'text', []) ?? {}, 'format', ['text'])
  const logprobs = listAt(request, 'include', []).includes('message.output_text.logprobs')
  // A summary is prose, whatever the conversation's own turns must be.
  const compacts = isCompacting(conversation)
  return {
    max_tokens: countField(conversation, 'max_output_tokens', 1),
    temperature: numberField(conversation, 'temperature'),
    top_p: numberField(conversation, 'top_p'),
    presence_penalty: numberField(conversation, 'presence_penalty'),
    frequency_penalty: numberField(conversation, 'frequency_penalty'),
    logprobs: logprobs ? 'true' : undefined,
    top_logprobs: logprobs ? countField(conversation, 'top_logprobs', 0) : undefined,
    response_format: compacts ? undefined : responseFormat(conversation, format, ['text', 'format']),
    tool_choice: toolChoice(conversation, 'tool_choice'),
    parallel_tool_calls: flagAt(request, 'parallel_tool_calls', [])?.toString(),
  }
}
