import { canonicalJson, jsonObject, stringify } from '../../json/values.ts'
import type { Conversation, MediaPart, OtherPart, ToolCallPart, ToolPart } from '../../prompt/conversation.ts'
import { type EngineMessage, isText, textOf } from '../../prompt/messages.ts'
import { functionTools } from '../../protocols/engine-fields.ts'
import { urlOpening } from '../../protocols/media.ts'
import type { EngineKind } from '../profile.ts'
import { type Quote, quoteNow } from './json-writer.ts'

/** Markers are the meter's, and vLLM's `uuid` would name an entry in its cache of media, which tenants share. */
const NOT_CONTENT = new Set(['cache_control', 'prompt_cache_breakpoint', 'uuid'])

export function messageJson({ role, first, content, reasoning, calls }: EngineMessage, quote: Quote): string {
  let json = `{"role":"${role}"`
  if (first.kind === 'tool_result') json += `,"tool_call_id":${stringify(first.callId)}`
  if (reasoning.length > 0) {
    // llama.cpp and SGLang read the first name, vLLM and Ollama the second.
    const thought = textOf(reasoning)
    json += `,"reasoning_content":${quote(thought)},"reasoning":${quote(thought)}`
  }
  json += `,"content":${contentJson(content, quote)}`
  return calls.length > 0
    ? `${json},"tool_calls":[${calls.map((call) => callJson(call, quote)).join(',')}]}`
    : `${json}}`
}

/** Its arguments have one spelling, so that they compare by value. */
function callJson({ id, name, arguments: sent }: ToolCallPart, quote: Quote): string {
  const called = `{"name":${stringify(name)},"arguments":${quote(canonicalJson(sent) ?? sent)}}`
  return `{"id":${stringify(id)},"type":"function","function":${called}}`
}

function contentJson(content: EngineMessage['content'], quote: Quote): string {
  if (content.every(isText)) return quote(textOf(content))
  const blocks = content.map((block) => {
    if (isText(block)) return `{"type":"text","text":${quote(block.text)}}`
    return block.kind === 'other' ? otherJson(block) : mediaJson(block, quote)
  })
  return `[${blocks.join(',')}]`
}

function mediaJson({ kind, source, detail }: MediaPart, quote: Quote): string {
  if (kind === 'audio' && source.type === 'base64') {
    const format = source.mediaType.replace(/^audio\//, '').replace(/^mpeg$/, 'mp3')
    return `{"type":"input_audio","input_audio":{"data":${quote(source.data)},"format":${stringify(format)}}}`
  }
  const setting = detail ? `,"detail":"${detail}"` : ''
  return `{"type":"${kind}_url","${kind}_url":{"url":${quote(source.data, urlOpening(source))}${setting}}}`
}

function otherJson({ json }: OtherPart): string {
  const members = Object.entries(JSON.parse(json))
  if (!members.some(([key]) => NOT_CONTENT.has(key))) return json
  const kept = members.filter(([key]) => !NOT_CONTENT.has(key))
  return jsonObject(Object.fromEntries(kept.map(([key, value]) => [key, stringify(value)])))
}

/** The function tools, between commas. With a `kind`, as that engine writes them again for its template. */
export function toolsJson(tools: Conversation['tools'], kind?: EngineKind, quote: Quote = quoteNow): string {
  return functionTools(tools)
    .map((tool) => toolJson(tool, kind, quote))
    .join(',')
}

const NO_DESCRIPTION: Partial<Record<EngineKind, string>> = { vllm: 'null', 'llama.cpp': '""' }

function toolJson({ name, description, schema, strict }: ToolPart, kind: EngineKind | undefined, quote: Quote): string {
  const described = description ? quote(description) : kind && NO_DESCRIPTION[kind]
  let json = `"name":${stringify(name)}${described ? `,"description":${described}` : ''},"parameters":${schema}`
  if (strict && kind !== 'llama.cpp') json += ',"strict":true'
  if (!described && kind === 'sglang') json += ',"description":null'
  return `{"type":"function","function":{${json}}}`
}
