import type { RequestBody } from '../../prompt/body.ts'
import type { Conversation, Role, ToolPart } from '../../prompt/conversation.ts'
import { isObject, type JsonObject } from '../../prompt/json.ts'
import { invalid, type Path } from '../../prompt/path.ts'
import { asObject, listAt, objectAt, optionalObjectAt, stringAt, textAt } from '../fields.ts'
import { audioSource, fileSource, urlSource } from '../media.ts'
import { type AlreadyRead, Reader, roleOf } from '../reader.ts'
import { customArguments, customTool, functionTool, namespacedName } from '../tools.ts'

const HISTORY_KEYS = ['previous_response_id', 'conversation', 'prompt']
const ARGUMENTS: Path = ['arguments']

export function readResponses(body: RequestBody, known?: AlreadyRead): Conversation {
  const request = body.value
  const reader = new Reader(body, readBlock, known)
  for (const key of HISTORY_KEYS) reader.history(key)
  reader.each('tools', readTool)
  reader.text('system', textAt(request, 'instructions', []), ['instructions'])

  const { input } = request
  if (typeof input === 'string') reader.add({ kind: 'text', role: 'user', text: input, path: ['input'] })
  else if (Array.isArray(input)) reader.eachItem('input', readItem)
  else if (input != null || HISTORY_KEYS.every((key) => request[key] == null)) {
    throw invalid(['input'], 'must be a string or an array of items')
  }

  reader.setting('effort', optionalObjectAt(request, 'reasoning', [])?.effort, ['reasoning', 'effort'])
  reader.setting('outputFormat', optionalObjectAt(request, 'text', [])?.format, ['text', 'format'])
  reader.toolChoice('tool_choice')
  return reader.finish('responses')
}

function readTool(reader: Reader, tool: JsonObject, path: Path): void {
  if (tool.type === 'namespace') readNamespace(reader, tool, path)
  else reader.addTool(callableTool(reader, tool, path) ?? reader.other('system', tool, path), tool)
}

function callableTool(reader: Reader, tool: JsonObject, path: Path): ToolPart | undefined {
  if (tool.type === 'function') return functionTool(reader, tool, 'parameters', path)
  return tool.type === 'custom' ? customTool(tool, path) : undefined
}

function readNamespace(reader: Reader, group: JsonObject, groupPath: Path): void {
  const namespace = stringAt(group, 'name', groupPath)
  for (const [index, value] of listAt(group, 'tools', groupPath).entries()) {
    const path = [...groupPath, 'tools', index]
    const sent = asObject(value, path)
    const tool = callableTool(reader, sent, path)
    if (!tool) {
      reader.addTool(reader.other('system', sent, path), sent)
      continue
    }
    // An engine has no place for a group's description, so its first tool carries it.
    const introduction = index === 0 ? textAt(group, 'description', groupPath) : ''
    const description = [introduction, tool.description].filter(Boolean).join('\n\n')
    const name = namespacedName(namespace, tool.name)
    reader.addTool({ ...tool, name, description, namespace: { name: namespace, tool: tool.name } }, sent)
  }
}

function readItem(reader: Reader, item: JsonObject, path: Path): void {
  const start = reader.partCount
  // A bare id is a reference to an item; a message may leave its type out too.
  const type = item.type ?? (item.role === undefined && item.id !== undefined ? 'item_reference' : 'message')
  if (type === 'message') {
    const role = roleOf(item, path)
    reader.content(role, item, 'content', path)
    reader.endMessage(role, item, path, start)
    return
  }
  if (type === 'function_call' || type === 'custom_tool_call') {
    const name = namespacedName(textAt(item, 'namespace', path), stringAt(item, 'name', path))
    const sent = type === 'function_call' ? item.arguments : customArguments(textAt(item, 'input', path))
    reader.toolCall(stringAt(item, 'call_id', path), name, sent, path, ARGUMENTS)
  } else if (type === 'function_call_output' || type === 'custom_tool_call_output') {
    reader.toolResult(stringAt(item, 'call_id', path), item, 'output', path)
  } else if (type === 'reasoning') readReasoning(reader, item, path)
  else {
    const role = item.role === 'developer' || item.role === 'system' ? 'system' : 'assistant'
    reader.add(reader.other(role, item, path))
  }
  reader.mark(item, path, start)
}

/** The full text if there is any, else the summary, else whatever stands for the hidden text. */
function readReasoning(reader: Reader, item: JsonObject, path: Path): void {
  const start = reader.partCount
  for (const key of ['content', 'summary']) {
    listAt(item, key, path).forEach((block, index) => {
      const blockPath = [...path, key, index]
      reader.reasoning(textAt(asObject(block, blockPath), 'text', blockPath), '', blockPath)
    })
    if (reader.partCount > start) return
  }
  reader.reasoning('', textAt(item, 'encrypted_content', path) || textAt(item, 'id', path), path)
}

function readBlock(reader: Reader, role: Role, block: JsonObject, path: Path): void {
  const { type } = block
  if (type === 'input_text' || type === 'output_text' || type === 'text') {
    reader.text(role, textAt(block, 'text', path), path)
  } else if (type === 'refusal') reader.text(role, textAt(block, type, path), path)
  else if (type === 'input_image') {
    const url = isObject(block.image_url) ? textAt(block.image_url, 'url', path) : textAt(block, 'image_url', path)
    if (!url && !block.file_id) throw invalid(path, 'must have image_url or file_id')
    reader.media('image', role, url ? urlSource(url) : fileSource(block, path), block, path)
  } else if (type === 'input_file') reader.media('file', role, fileSource(block, path), block, path)
  else if (type === 'input_audio') {
    reader.media('audio', role, audioSource(objectAt(block, type, path), [...path, type]), block, path)
  } else reader.add(reader.other(role, block, path))
}
