import { isObject, type JsonObject } from '../../json/values.ts'
import type { ToolPart } from '../../prompt/conversation.ts'
import type { Block } from '../blocks.ts'
import { type Choice, finishOf, type ReplyContext } from '../reply.ts'
import { builtinCall } from './builtin-calls.ts'

export type OutputItem = JsonObject & { readonly id: string; readonly type: string }

/** A Response object, as the client gets it. */
export type ResponseObject = JsonObject & {
  readonly id: string
  readonly status: string
  readonly store: boolean
  readonly output: readonly OutputItem[]
}

/** The request's settings, which every Response object repeats. */
export function echoOf({ conversation, previousResponseId }: ReplyContext): JsonObject & { store: boolean } {
  const request = conversation.body.value
  const tools = Array.isArray(request.tools) ? request.tools : []
  return {
    model: conversation.model,
    previous_response_id: previousResponseId ?? null,
    instructions: request.instructions ?? null,
    tools: tools.map((tool) =>
      tool.type === 'function' ? { description: null, parameters: null, strict: false, ...tool } : tool,
    ),
    tool_choice: request.tool_choice ?? 'auto',
    parallel_tool_calls: request.parallel_tool_calls ?? true,
    max_output_tokens: request.max_output_tokens ?? null,
    max_tool_calls: null,
    temperature: request.temperature ?? 1,
    top_p: request.top_p ?? 1,
    presence_penalty: request.presence_penalty ?? 0,
    frequency_penalty: request.frequency_penalty ?? 0,
    top_logprobs: request.top_logprobs ?? 0,
    reasoning: { effort: null, summary: null, ...(request.reasoning as object) },
    text: { format: { type: 'text' }, ...(request.text as object) },
    truncation: 'disabled',
    store: request.store !== false,
    background: false,
    service_tier: 'default',
    metadata: request.metadata ?? {},
    prompt_cache_key: request.prompt_cache_key ?? null,
    safety_identifier: request.safety_identifier ?? null,
  }
}

/** Why the reply is incomplete, or null. */
export function incompleteDetails(choice: Choice): { reason: string } | null {
  const finish = finishOf(choice)
  if (finish === 'length') return { reason: 'max_output_tokens' }
  return finish === 'content_filter' ? { reason: finish } : null
}

/** What a block is on this endpoint. Reasoning is a summary for a client that asks for one, since it shows only that. */
export type ItemKind = 'text' | 'refusal' | 'reasoning' | 'summary' | 'function' | 'custom' | 'builtin'

export function itemKind(block: Block, tool: ToolPart | undefined, { conversation }: ReplyContext): ItemKind {
  if (block.kind === 'call') return tool?.builtin ? 'builtin' : tool?.custom ? 'custom' : 'function'
  const { reasoning } = conversation.body.value
  return block.kind === 'reasoning' && isObject(reasoning) && reasoning.summary ? 'summary' : block.kind
}

/** All that an output item is written from. */
export interface Item {
  readonly kind: ItemKind
  readonly id: string
  readonly block: Block
  readonly tool: ToolPart | undefined
  readonly logprobs: unknown[]
}

export const ID_PREFIXES: Record<ItemKind, string> = {
  text: 'msg',
  refusal: 'msg',
  reasoning: 'rs',
  summary: 'rs',
  function: 'fc',
  custom: 'ctc',
  builtin: 'tc',
}

export function contentPart({ kind, logprobs }: Item, text: string): JsonObject {
  if (kind === 'text') return { type: 'output_text', text, annotations: [], logprobs: text ? logprobs : [] }
  return kind === 'refusal' ? { type: kind, refusal: text } : { type: `${kind}_text`, text }
}

/** Without `text`, the item as it is announced. */
export function outputItem(item: Item, status: string, text?: string): OutputItem {
  const { kind, id, block, tool } = item
  if (block.call && tool?.builtin) {
    return {
      id,
      type: `${tool.builtin}_call`,
      status,
      call_id: block.call.id,
      ...builtinCall(tool.builtin, text ?? ''),
    }
  }
  if (block.call) {
    const name = tool?.namespace?.tool ?? block.call.name
    const called = { call_id: block.call.id, name, ...(tool?.namespace && { namespace: tool.namespace.name }) }
    return kind === 'custom'
      ? { id, type: 'custom_tool_call', status, ...called, input: text ?? '' }
      : { id, type: 'function_call', status, ...called, arguments: text ?? '' }
  }
  const parts = text === undefined ? [] : [contentPart(item, text)]
  if (kind === 'summary') return { id, type: 'reasoning', summary: parts }
  if (kind === 'reasoning') return { id, type: 'reasoning', summary: [], content: parts }
  return { id, type: 'message', status, role: 'assistant', content: parts }
}
