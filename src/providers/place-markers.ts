import { RequestBody } from '../json/body.ts'
import { formatPath, invalid, type Path } from '../json/path.ts'
import { isObject, type JsonObject } from '../json/values.ts'
import type { Endpoint } from '../prompt/conversation.ts'
import type { PromptPart } from '../prompt/prompt.ts'
import { inferEndpoint } from '../protocols/infer-endpoint.ts'
import { readRequest } from '../protocols/read.ts'
import { markedParts, PLACEMENTS, type Placement } from './placements.ts'

export type { Placement }

export interface MarkerStrategy {
  placement: Placement
  /** For `shared-prefix`: the last block that stays the same, such as `messages[0].content[1]`. */
  path?: string | undefined
  /** For `shared-prefix`: splits that block's text here, and marks the first half. */
  offset?: number | undefined
  /** Such as `1h`. If omitted, the provider's default. */
  ttl?: string | undefined
  /** If omitted, inferred from the body. */
  endpoint?: Endpoint | undefined
}

const MARKER_KEYS = ['cache_control', 'prompt_cache_breakpoint']
/** Where a request holds things that can be marked. A schema or an argument of the same name is no marker. */
const MARKABLE_KEYS = ['tools', 'functions', 'system', 'messages', 'input', 'content', 'output', 'tool_calls', 'source']
const OPENAI_MODEL = /(?:^|\/)gpt-/

/**
 * A copy of a request with its markers replaced. The prompt stays the same, unless `offset` splits a block.
 *
 * @example
 * ```ts
 * await client.messages.create(placeMarkers(request, 'system-and-turn'))
 * placeMarkers(request, { placement: 'shared-prefix', path: 'messages[0].content[0]', ttl: '1h' })
 * ```
 */
export function placeMarkers<Body extends object>(body: Body, strategy: Placement | MarkerStrategy): Body {
  const { placement, path, offset, ttl, endpoint: named } = checkStrategy(strategy)
  if (!isObject(body) || ArrayBuffer.isView(body)) throw invalid(['body'], 'must be a request as an object')
  const request = withoutMarkers(structuredClone(RequestBody.from(body).value))
  const endpoint = named ?? inferEndpoint(request)
  const { tools, system, messages } = readRequest(endpoint, request)
  // A deferred tool is no part of the prefix, and Anthropic refuses a marker on one.
  const inPrompt = (part: PromptPart): boolean =>
    part.kind === 'text' ? part.text !== '' : !(part.kind === 'tool' && part.deferred)
  const head = [...tools, ...system].filter(inPrompt)
  const parts = [...head, ...messages.filter(inPrompt)]
  const marked = markedParts(placement, parts, head.length, path)
  if (placement === 'shared-prefix' && marked.length === 0) throw invalid(['path'], 'names no block of this request')

  const openai = endpoint === 'responses' || (endpoint === 'chat' && OPENAI_MODEL.test(String(request.model)))
  // Or else OpenAI adds a marker of its own to the newest turn.
  if (OPENAI_MODEL.test(String(request.model)) && openai) {
    request.prompt_cache_options = { ...(request.prompt_cache_options as object), mode: 'explicit' }
  }
  const value = { ...(openai ? { mode: 'explicit' } : { type: 'ephemeral' }), ...(ttl && { ttl }) }
  // Last first, since making a block of `instructions` shifts the paths after it.
  for (const index of marked.toReversed()) {
    const block = blockOf(
      request,
      parts[index] as PromptPart,
      endpoint,
      placement === 'shared-prefix' ? offset : undefined,
    )
    block[openai ? 'prompt_cache_breakpoint' : 'cache_control'] = { ...value }
  }
  return request as Body
}

function checkStrategy(strategy: Placement | MarkerStrategy): MarkerStrategy {
  const checked = typeof strategy === 'string' ? { placement: strategy } : strategy
  if (!PLACEMENTS.includes(checked?.placement)) throw invalid(['placement'], `must be one of ${PLACEMENTS.join(', ')}`)
  const { placement, path, ttl } = checked as MarkerStrategy
  if (placement === 'shared-prefix' && typeof path !== 'string') {
    throw invalid(['path'], 'must name the last block that stays the same, such as messages[0].content')
  }
  if (ttl !== undefined && !/^\d+[smh]$/.test(ttl)) throw invalid(['ttl'], 'must be a lifetime such as 5m or 1h')
  return checked
}

export function withoutMarkers(owner: JsonObject): JsonObject {
  for (const key in owner) {
    if (MARKER_KEYS.includes(key)) delete owner[key]
    if (!MARKABLE_KEYS.includes(key)) continue
    const held = key === 'source' ? [owner[key]] : owner[key]
    if (Array.isArray(held) && !(key === 'input' && 'type' in owner)) held.filter(isObject).forEach(withoutMarkers)
  }
  return owner
}

function ownerOf(request: JsonObject, path: Path): JsonObject {
  return path.slice(0, -1).reduce((value, step) => value[step] as JsonObject, request)
}

/** The object that takes a part's marker. A string has no place for one, so it becomes a list of one block. */
export function blockOf(
  request: JsonObject,
  part: PromptPart,
  endpoint: Endpoint,
  offset: number | undefined,
): JsonObject {
  const inner = part.path.indexOf('source')
  let path = inner < 0 ? part.path : part.path.slice(0, inner)
  const sent = ownerOf(request, path)[path.at(-1) as string]
  // Chat Completions takes the marker of a tool's result on a block of its content.
  if (
    endpoint === 'chat' &&
    part.kind === 'tool_result' &&
    typeof (sent as JsonObject).content === 'string' &&
    part.text
  ) {
    path = [...path, 'content']
  } else if (
    typeof sent === 'string' &&
    !['content', 'system', 'instructions', 'input'].includes(path.at(-1) as string)
  ) {
    path = path.slice(0, -1)
  }
  const [owner, key] = [ownerOf(request, path), path.at(-1) as string | number]
  const value = owner[key]
  if (typeof value !== 'string') {
    return offset === undefined ? (value as JsonObject) : split(owner, Number(key), offset, path)
  }

  const type = endpoint !== 'responses' ? 'text' : part.role === 'assistant' ? 'output_text' : 'input_text'
  const content = [{ type, text: value }]
  if (key === 'instructions') {
    const input = typeof request.input === 'string' ? [{ role: 'user', content: request.input }] : (request.input ?? [])
    request.input = [{ role: 'developer', content }, ...(input as unknown[])]
    delete request.instructions
  } else owner[key] = key === 'input' ? [{ role: 'user', content }] : content
  return offset === undefined ? (content[0] as JsonObject) : split(content, 0, offset, path)
}

function split(blocks: unknown, index: number, offset: number, path: Path): JsonObject {
  const block: unknown = Array.isArray(blocks) && blocks[index]
  const text = isObject(block) && typeof block.text === 'string' ? block.text : ''
  if (!Number.isInteger(offset) || offset <= 0 || offset > text.length || !text.slice(0, offset).isWellFormed()) {
    throw invalid(['offset'], `must lie between two characters of the text at ${formatPath(path)}`)
  }
  const halves = [text.slice(0, offset), text.slice(offset)].filter(Boolean)
  const made = halves.map((half) => ({ ...(block as JsonObject), text: half }))
  ;(blocks as unknown[]).splice(index, 1, ...made)
  return made[0] as JsonObject
}
