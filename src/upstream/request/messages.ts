import type { MediaPart, OtherPart, ToolCallPart } from '../../prompt/conversation.ts'
import { isObject, jsonObject, stringify } from '../../prompt/json.ts'
import { canonicalArguments, type EngineMessage, type Literal, textOf } from '../../prompt/messages.ts'
import { sourceUrl } from '../../protocols/media.ts'

/** Markers are the meter's, and vLLM's `uuid` would name an entry in its cache of media, which tenants share. */
const NOT_CONTENT = new Set(['cache_control', 'prompt_cache_breakpoint', 'uuid'])

/** The JSON of the engine's `messages`. */
export function writeMessages(messages: readonly EngineMessage[], literal: Literal): string {
  let json = ''
  for (const { role, first, content, reasoning, calls } of messages) {
    json += `${json ? ',' : ''}{"role":"${role}"`
    if (first.kind === 'tool_result') json += `,"tool_call_id":${stringify(first.callId)}`
    if (reasoning.length > 0) {
      // llama.cpp and SGLang read the first name, vLLM and Ollama the second.
      const thought = literal(textOf(reasoning))
      json += `,"reasoning_content":${thought},"reasoning":${thought}`
    }
    json += `,"content":${writeContent(content, literal)}`
    json += calls.length > 0 ? `,"tool_calls":[${calls.map((call) => writeCall(call, literal)).join(',')}]}` : '}'
  }
  return `[${json}]`
}

function writeCall(call: ToolCallPart, literal: Literal): string {
  const called = `{"name":${stringify(call.name)},"arguments":${literal(canonicalArguments(call))}}`
  return `{"id":${stringify(call.id)},"type":"function","function":${called}}`
}

function writeContent(content: EngineMessage['content'], literal: Literal): string {
  if (content.every((block) => typeof block === 'string')) return literal(textOf(content))
  const blocks = content.map((block) => {
    if (typeof block === 'string') return `{"type":"text","text":${literal(block)}}`
    return block.kind === 'other' ? writeOther(block) : writeMedia(block, literal)
  })
  return `[${blocks.join(',')}]`
}

function writeMedia({ kind, source, block }: MediaPart, literal: Literal): string {
  if (kind === 'audio' && source.type === 'base64') {
    const format = source.mediaType.replace(/^audio\//, '').replace(/^mpeg$/, 'mp3')
    return `{"type":"input_audio","input_audio":{"data":${literal(source.data)},"format":${stringify(format)}}}`
  }
  const { detail } = isObject(block.image_url) ? block.image_url : block
  const setting = detail === 'low' || detail === 'high' ? `,"detail":"${detail}"` : ''
  return `{"type":"${kind}_url","${kind}_url":{"url":${literal(sourceUrl(source))}${setting}}}`
}

function writeOther({ json }: OtherPart): string {
  const members = Object.entries(JSON.parse(json))
  if (!members.some(([key]) => NOT_CONTENT.has(key))) return json
  const kept = members.filter(([key]) => !NOT_CONTENT.has(key))
  return jsonObject(Object.fromEntries(kept.map(([key, value]) => [key, stringify(value)])))
}
