import type { RequestBody } from '../../json/body.ts'
import type { Path } from '../../json/path.ts'
import { isObject, type JsonObject, stringify } from '../../json/values.ts'
import type { Conversation, MediaSource, OtherPart, Role, ToolPart } from '../../prompt/conversation.ts'
import { messagesClientTool } from '../client-tools.ts'
import { objectAt, optionalObjectAt, stringAt, textAt } from '../fields.ts'
import { urlSource } from '../media.ts'
import { Reader, type ReadOptions, requireMessages, roleOf } from '../reader.ts'
import { availableText, deferralOf, functionTool } from '../tools.ts'

const INPUT: Path = ['input']

export function readMessages(body: RequestBody, options: ReadOptions): Conversation {
  const request = body.value
  const reader = new Reader(body, readBlock, options)
  requireMessages(request)
  if (isObject(request.thread) && request.thread.previous_message_id != null) reader.history('thread')
  reader.each('tools', readTool)
  reader.each('mcp_servers', readHostedTool)
  reader.content('system', request, 'system', [])
  reader.eachItem('messages', readMessage)

  const output = optionalObjectAt(request, 'output_config', [])
  reader.setting('effort', output?.effort, ['output_config', 'effort'])
  reader.setting('outputFormat', request.output_format, ['output_format'])
  reader.setting('outputFormat', output?.format, ['output_config', 'format'])
  if (request.speed !== 'standard') reader.setting('speed', request.speed, ['speed'])
  reader.toolChoice('tool_choice')
  return reader.finish('messages')
}

function readTool(reader: Reader, tool: JsonObject, path: Path): void {
  reader.addTool(toolOf(reader, tool, path), tool)
}

function toolOf(reader: Reader, tool: JsonObject, path: Path): ToolPart | OtherPart {
  if ((tool.type ?? 'custom') === 'custom') return functionTool(reader, tool, 'input_schema', path)
  const clientTool = messagesClientTool(tool, path)
  return clientTool ? { ...clientTool, ...deferralOf(tool) } : reader.other('system', tool, path)
}

function readHostedTool(reader: Reader, tool: JsonObject, path: Path): void {
  reader.addTool(reader.other('system', tool, path), tool)
}

function readMessage(reader: Reader, message: JsonObject, path: Path): void {
  const start = reader.partCount
  const role = roleOf(message, path)
  if (role === 'system') {
    reader.effort(optionalObjectAt(message, 'output_config', path)?.effort, [...path, 'output_config', 'effort'])
  }
  reader.content(role, message, 'content', path)
  reader.endMessage(role, message, path, start)
}

function readBlock(reader: Reader, role: Role, block: JsonObject, path: Path): void {
  switch (block.type) {
    case 'text':
      reader.text(role, textAt(block, 'text', path), path)
      break
    case 'tool_use': {
      // A string here is a value, not JSON text as on the other endpoints.
      const input = typeof block.input === 'string' ? stringify(block.input) : block.input
      reader.toolCall(stringAt(block, 'id', path), stringAt(block, 'name', path), input, path, INPUT)
      break
    }
    case 'tool_result':
      reader.toolResult(stringAt(block, 'tool_use_id', path), block, 'content', path)
      break
    case 'thinking':
      reader.reasoning(textAt(block, 'thinking', path), textAt(block, 'signature', path), path)
      break
    case 'redacted_thinking':
      reader.reasoning('', textAt(block, 'data', path), path)
      break
    case 'image':
    case 'document':
      readAttachment(reader, role, block, path)
      break
    case 'tool_reference':
      reader.add(loadOf(reader, reader.other(role, block, path), textAt(block, 'tool_name', path)))
      break
    case 'tool_addition':
    case 'tool_removal':
      reader.add(readToolChange(reader, role, block, path))
      break
    default:
      reader.add(reader.other(role, block, path))
  }
}

/** A part that loads the request's tool of this name, if that is a deferred one. */
function loadOf(reader: Reader, part: OtherPart, name: string): OtherPart {
  const tool = reader.toolNamed(name)
  return { ...part, standIn: availableText([name]), tools: tool?.deferred ? [tool] : [] }
}

/** A tool that is removed stays in the engine's list, which would otherwise lose the cache. */
function readToolChange(reader: Reader, role: Role, block: JsonObject, path: Path): OtherPart {
  const part = reader.other(role, block, path)
  const at = [...path, 'tool']
  const change = objectAt(block, 'tool', path)
  if (change.type === 'tool_definition') {
    const tool = toolOf(reader, objectAt(change, 'definition', at), [...at, 'definition'])
    return { ...part, standIn: availableText(tool.kind === 'tool' ? [tool.name] : []), tools: [tool] }
  }
  if (change.type !== 'tool_reference') return part
  const name = stringAt(change, 'name', at)
  return block.type === 'tool_addition'
    ? loadOf(reader, part, name)
    : { ...part, standIn: `Tool no longer available: ${stringify(name)}` }
}

function readAttachment(reader: Reader, role: Role, block: JsonObject, path: Path): void {
  const source = objectAt(block, 'source', path)
  const sourcePath = [...path, 'source']
  if (isObject(block.citations) && block.citations.enabled) reader.turnOn('citations', [...path, 'citations'])
  const media = mediaSource(source, sourcePath)
  if (media) reader.media(block.type === 'image' ? 'image' : 'file', role, media, block, path)
  else if (source.type === 'text' || source.type === 'content') {
    // The model reads such a document as text, so a fixed weight would misstate the prompt's length.
    for (const key of ['title', 'context']) reader.text(role, textAt(block, key, path), [...path, key])
    reader.content(role, source, source.type === 'text' ? 'data' : 'content', sourcePath)
  } else reader.add(reader.other(role, block, path))
}

function mediaSource(source: JsonObject, path: Path): MediaSource | undefined {
  if (source.type === 'url') return urlSource(stringAt(source, 'url', path))
  if (source.type === 'file') return { type: 'id', data: stringAt(source, 'file_id', path) }
  if (source.type !== 'base64') return undefined
  return { type: 'base64', mediaType: textAt(source, 'media_type', path), data: stringAt(source, 'data', path) }
}
