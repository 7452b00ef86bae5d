import type { RequestBody } from '../../json/body.ts'
import type { Path } from '../../json/path.ts'
import { isObject, type JsonObject } from '../../json/values.ts'
import type { Conversation, Role } from '../../prompt/conversation.ts'
import { asObject, listAt, objectAt, optionalObjectAt, stringAt, textAt } from '../fields.ts'
import { audioSource, fileSource, urlSource } from '../media.ts'
import { Reader, type ReadOptions, requireMessages, roleOf } from '../reader.ts'
import { customArguments, customTool, functionTool } from '../tools.ts'

const FUNCTION_ARGUMENTS: Path = ['function', 'arguments']
const ARGUMENTS: Path = ['arguments']
/** Fields of one engine or another that are passed on, and change what it makes of the messages or their media. */
const RENDERED_FIELDS = new Set(
  `enable_thinking think task mm_processor_kwargs media_io_kwargs images_config video_config
  max_dynamic_patch min_dynamic_patch use_audio_in_video doc_split_options`.split(/\s+/),
)

export function readChat(body: RequestBody, options: ReadOptions): Conversation {
  const request = body.value
  const reader = new Reader(body, readBlock, options)
  requireMessages(request)
  reader.each('tools', readTool)
  reader.each('functions', readBareFunction)
  reader.eachItem('messages', readMessage)
  // The later spelling wins, as it does on SGLang and Ollama.
  reader.setting('effort', request.reasoning_effort, ['reasoning_effort'])
  for (const key of ['reasoning', 'thinking']) {
    const options = request[key]
    if (isObject(options)) reader.setting('effort', options.effort, [key, 'effort'])
  }
  readRenderedFields(reader)
  reader.setting('outputFormat', request.response_format, ['response_format'])
  reader.toolChoice('function_call')
  reader.toolChoice('tool_choice')
  return reader.finish('chat')
}

function readRenderedFields(reader: Reader): void {
  const request = reader.body.value
  const keys = Object.keys(request)
    .filter((key) => RENDERED_FIELDS.has(key) && request[key] != null)
    .sort()
  if (keys[0])
    reader.setting(
      'engineFields',
      keys.map((key) => `${key} ${reader.body.json(request[key], [key])}`),
      [keys[0]],
    )
}

function readTool(reader: Reader, tool: JsonObject, path: Path): void {
  const type = tool.type ?? 'function'
  if (type === 'function') {
    reader.addTool(functionTool(reader, objectAt(tool, type, path), 'parameters', path, [...path, type]), tool)
  } else if (type === 'custom') reader.addTool(customTool(objectAt(tool, type, path), path, [...path, type]), tool)
  else reader.addTool(reader.other('system', tool, path), tool)
}

function readBareFunction(reader: Reader, definition: JsonObject, path: Path): void {
  reader.addTool(functionTool(reader, definition, 'parameters', path), definition)
}

function readMessage(reader: Reader, message: JsonObject, path: Path): void {
  const start = reader.partCount
  if (message.role === 'tool' || message.role === 'function') {
    const callId = message.role === 'tool' ? stringAt(message, 'tool_call_id', path) : textAt(message, 'name', path)
    reader.toolResult(callId, message, 'content', path)
    reader.mark(message, path, start)
    return
  }
  const role = roleOf(message, path)
  if (role === 'assistant') readAssistant(reader, message, path)
  else reader.content(role, message, 'content', path)
  reader.endMessage(role, message, path, start)
}

function readAssistant(reader: Reader, message: JsonObject, path: Path): void {
  const reasoningKey = message.reasoning_content ? 'reasoning_content' : message.reasoning ? 'reasoning' : 'thinking'
  if (message[reasoningKey]) reader.reasoning(stringAt(message, reasoningKey, path), '', [...path, reasoningKey])
  else if (message.reasoning_details) readReasoningDetails(reader, message, path)

  reader.content('assistant', message, 'content', path)
  if (message.refusal) reader.text('assistant', stringAt(message, 'refusal', path), [...path, 'refusal'])
  if (message.audio) {
    const audio = objectAt(message, 'audio', path)
    const audioPath = [...path, 'audio']
    reader.media('audio', 'assistant', { type: 'id', data: stringAt(audio, 'id', audioPath) }, audio, audioPath)
  }

  const calls = listAt(message, 'tool_calls', path)
  for (let index = 0; index < calls.length; index++) {
    const callPath = [...path, 'tool_calls', index]
    readToolCall(reader, asObject(calls[index], callPath), callPath)
  }
  // A call in the older `functions` form has no id: its result names the function.
  const bareCall = optionalObjectAt(message, 'function_call', path)
  if (bareCall) {
    const callPath = [...path, 'function_call']
    const name = stringAt(bareCall, 'name', callPath)
    reader.toolCall(name, name, bareCall.arguments, callPath, ARGUMENTS)
  }
}

function readReasoningDetails(reader: Reader, message: JsonObject, path: Path): void {
  listAt(message, 'reasoning_details', path).forEach((value, index) => {
    const at = [...path, 'reasoning_details', index]
    const detail = asObject(value, at)
    const text = textAt(detail, 'text', at) || textAt(detail, 'summary', at)
    reader.reasoning(text, textAt(detail, 'data', at) || textAt(detail, 'signature', at), at)
  })
}

function readToolCall(reader: Reader, call: JsonObject, path: Path): void {
  const start = reader.partCount
  const type = call.type ?? 'function'
  if (type === 'function' || type === 'custom') {
    const called = objectAt(call, type, path)
    const name = typeof called.name === 'string' ? called.name : stringAt(called, 'name', [...path, type])
    const sent = type === 'function' ? called.arguments : customArguments(textAt(called, 'input', [...path, type]))
    reader.toolCall(textAt(call, 'id', path), name, sent, path, FUNCTION_ARGUMENTS)
  } else reader.add(reader.other('assistant', call, path))
  reader.mark(call, path, start)
}

function readBlock(reader: Reader, role: Role, block: JsonObject, path: Path): void {
  const { type } = block
  if (type === 'text' || type === 'refusal') reader.text(role, textAt(block, type, path), path)
  else if (type === 'image_url' || type === 'audio_url') {
    const sent = block[type]
    const found = isObject(sent) ? sent.url : sent
    const url = typeof found === 'string' ? found : stringAt(objectAt(block, type, path), 'url', [...path, type])
    reader.media(type === 'image_url' ? 'image' : 'audio', role, urlSource(url), block, path)
  } else if (type === 'input_audio') {
    reader.media('audio', role, audioSource(objectAt(block, type, path), [...path, type]), block, path)
  } else if (type === 'file') {
    reader.media('file', role, fileSource(objectAt(block, type, path), [...path, type]), block, path)
  } else if (type === 'thinking' && typeof block.thinking === 'string') {
    reader.reasoning(block.thinking, textAt(block, 'signature', path), path)
  } else reader.add(reader.other(role, block, path))
}
