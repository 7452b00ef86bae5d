import { invalid, unsupported } from '../../json/path.ts'
import { isObject, stringify } from '../../json/values.ts'
import type { Conversation } from '../../prompt/conversation.ts'
import { countField, type EngineFields, flagAt, numberField, responseFormat, toolChoice } from '../engine-fields.ts'
import { listAt, optionalObjectAt } from '../fields.ts'

export function messagesFields(conversation: Conversation): EngineFields {
  const request = conversation.body.value
  if (request.container != null) throw unsupported(['container'], 'a code execution container')
  const stop = listAt(request, 'stop_sequences', [])
  if (stop.some((text) => typeof text !== 'string')) throw invalid(['stop_sequences'], 'must be an array of strings')

  const choice = request.tool_choice
  const serial = isObject(choice) && flagAt(choice, 'disable_parallel_tool_use', ['tool_choice'])
  const format = optionalObjectAt(optionalObjectAt(request, 'output_config', []) ?? {}, 'format', ['output_config'])
  return {
    max_tokens: countField(conversation, 'max_tokens', 0),
    temperature: numberField(conversation, 'temperature'),
    top_p: numberField(conversation, 'top_p'),
    top_k: numberField(conversation, 'top_k'),
    stop: stop.length > 0 ? stringify(stop) : undefined,
    response_format: format
      ? responseFormat(conversation, format, ['output_config', 'format'])
      : responseFormat(conversation, optionalObjectAt(request, 'output_format', []), ['output_format']),
    tool_choice: toolChoice(conversation, 'tool_choice'),
    parallel_tool_calls: serial ? 'false' : undefined,
  }
}
