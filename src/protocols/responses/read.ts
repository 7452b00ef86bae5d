import type { RequestBody } from '../../json/body.ts'
import { invalid, type Path } from '../../json/path.ts'
import { isObject, type JsonObject } from '../../json/values.ts'
import type { Conversation, OtherPart, Role, ToolPart } from '../../prompt/conversation.ts'
import { isBuiltinTool, responsesClientTool } from '../client-tools.ts'
import { asObject, listAt, objectAt, optionalObjectAt, stringAt, textAt } from '../fields.ts'
import { audioSource, fileSource, urlSource } from '../media.ts'
import { Reader, type ReadOptions, roleOf } from '../reader.ts'
import { availableText, customArguments, customTool, functionTool, namespacedName } from '../tools.ts'
import { builtinOutput, readBuiltinCall } from './builtin-calls.ts'
import { readCompactionItem, TRIGGER } from './compaction.ts'

const HISTORY_KEYS = ['previous_response_id', 'conversation', 'prompt']
const ARGUMENTS: Path = ['arguments']
const OPENAI_CIPHERTEXT = 'gAAAA'
const BUILTIN_ITEM = /^(shell|local_shell|apply_patch|tool_search)_(call|call_output|output)$/

type Tool = ToolPart | OtherPart
type AddTool = (tool: Tool, sent: JsonObject) => unknown

export function readResponses(body: RequestBody, options: ReadOptions): Conversation {
  const request = body.value
  const reader = new Reader(body, readBlock, options)
  for (const key of HISTORY_KEYS) reader.history(key)
  reader.each('tools', (_, tool, path) => readTool(reader, tool, path, (part, sent) => reader.addTool(part, sent)))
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

function readTool(reader: Reader, tool: JsonObject, path: Path, add: AddTool): void {
  if (tool.type === 'namespace') readNamespace(reader, tool, path, add)
  else
    add(
      callableTool(reader, tool, path) ?? responsesClientTool(reader, tool, path) ?? reader.other('system', tool, path),
      tool,
    )
}

function callableTool(reader: Reader, tool: JsonObject, path: Path): ToolPart | undefined {
  if (tool.type === 'function') return functionTool(reader, tool, 'parameters', path)
  return tool.type === 'custom' ? customTool(tool, path) : undefined
}

function readNamespace(reader: Reader, group: JsonObject, groupPath: Path, add: AddTool): void {
  const namespace = stringAt(group, 'name', groupPath)
  for (const [index, value] of listAt(group, 'tools', groupPath).entries()) {
    const path = [...groupPath, 'tools', index]
    const sent = asObject(value, path)
    const tool = callableTool(reader, sent, path)
    if (!tool) {
      add(reader.other('system', sent, path), sent)
      continue
    }
    // An engine has no place for a group's description, so its first tool carries it.
    const introduction = index === 0 ? textAt(group, 'description', groupPath) : ''
    const description = [introduction, tool.description].filter(Boolean).join('\n\n')
    const name = namespacedName(namespace, tool.name)
    add({ ...tool, name, description, namespace: { name: namespace, tool: tool.name } }, sent)
  }
}

function readItem(reader: Reader, item: JsonObject, path: Path): void {
  const start = reader.partCount
  // A bare id is a reference to an item; a message may leave its type out too.
  const type = item.type ?? (item.role === undefined && item.id !== undefined ? 'item_reference' : 'message')
  if (type === 'message' || type === 'agent_message') {
    // What one of Codex's agents tells another is, to that one, a user's turn.
    const role = type === 'message' ? roleOf(item, path) : 'user'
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
  else if (type === 'configuration_update') {
    reader.effort(optionalObjectAt(item, 'reasoning', path)?.effort, [...path, 'reasoning', 'effort'])
  } else if (type === 'additional_tools') reader.add({ ...withTools(reader, 'system', item, path), standIn: '' })
  else if (type === 'compaction' || type === TRIGGER) reader.add(readCompactionItem(reader, item, path))
  else if (!readBuiltinItem(reader, item, path)) {
    const role = item.role === 'developer' || item.role === 'system' ? 'system' : 'assistant'
    reader.add(reader.other(role, item, path))
  }
  reader.mark(item, path, start)
}

/** An item with the tools that it defines. */
function withTools(reader: Reader, role: Role, item: JsonObject, path: Path): OtherPart & { tools: Tool[] } {
  const tools: Tool[] = []
  for (const [index, tool] of listAt(item, 'tools', path).entries()) {
    const at = [...path, 'tools', index]
    readTool(reader, asObject(tool, at), at, (part) => tools.push(part))
  }
  return { ...reader.other(role, item, path), tools }
}

/** Reads a call or a result of a built-in tool that the client runs. False for any other item. */
function readBuiltinItem(reader: Reader, item: JsonObject, path: Path): boolean {
  const [, tool, form] = (typeof item.type === 'string' && BUILTIN_ITEM.exec(item.type)) || []
  if (!isBuiltinTool(tool) || (tool === 'tool_search' && (item.execution === 'server' || item.call_id == null)))
    return false
  if (form === 'call') {
    readBuiltinCall(reader, tool, item, path)
    return true
  }
  // The result of `local_shell` names its call in `id`.
  const callId = stringAt(item, tool === 'local_shell' && item.call_id == null ? 'id' : 'call_id', path)
  const searched = tool === 'tool_search'
  reader.toolResult(callId, { output: searched ? '' : builtinOutput(tool, item, path) }, 'output', path)
  if (searched) {
    const found = withTools(reader, 'tool', item, path)
    const names = found.tools.flatMap((part) => (part.kind === 'tool' ? [part.name] : []))
    reader.add({ ...found, nested: true, standIn: availableText(names) || 'No tool was found.' })
  }
  return true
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
  else if (type === 'encrypted_content' && !textAt(block, type, path).startsWith(OPENAI_CIPHERTEXT)) {
    // Codex takes some of a call's arguments for ciphertext, and passes them on as such. An engine's are plain.
    reader.text(role, textAt(block, type, path), path)
  } else if (type === 'input_image') {
    const url = isObject(block.image_url) ? textAt(block.image_url, 'url', path) : textAt(block, 'image_url', path)
    if (!url && !block.file_id) throw invalid(path, 'must have image_url or file_id')
    reader.media('image', role, url ? urlSource(url) : fileSource(block, path), block, path)
  } else if (type === 'input_file') reader.media('file', role, fileSource(block, path), block, path)
  else if (type === 'input_audio') {
    reader.media('audio', role, audioSource(objectAt(block, type, path), [...path, type]), block, path)
  } else reader.add(reader.other(role, block, path))
}
