import { invalid, type Path, unsupported } from '../json/path.ts'
import { isObject, type JsonObject, jsonObject, stringify } from '../json/values.ts'
import type { Conversation, ToolPart } from '../prompt/conversation.ts'
import { allTools } from '../prompt/engine-tools.ts'
import { isBuiltinTool } from './client-tools.ts'
import { asObject, listAt, stringAt, textAt } from './fields.ts'
import { isCompacting } from './responses/compaction.ts'
import { namespacedName } from './tools.ts'

/** Members of the engine's request beside its prompt, each as JSON. */
export type EngineFields = Record<string, string | undefined>

export function flagAt(owner: JsonObject, key: string, path: Path): boolean | undefined {
  const value = owner[key]
  if (value == null) return undefined
  if (typeof value !== 'boolean') throw invalid([...path, key], 'must be true or false')
  return value
}

/** The JSON of a number in the request, with every digit. */
export function numberField({ body }: Conversation, key: string): string | undefined {
  const value = body.value[key]
  if (value == null) return undefined
  if (!Number.isFinite(value)) throw invalid([key], 'must be a number')
  return body.json(value, [key])
}

export function countField({ body }: Conversation, key: string, least: number): string | undefined {
  const value = body.value[key]
  if (value == null) return undefined
  if (!Number.isSafeInteger(value) || (value as number) < least) {
    throw invalid([key], `must be a whole number of ${least} or more`)
  }
  return String(value)
}

export function functionTools(tools: Conversation['tools']): ToolPart[] {
  return tools.filter((tool) => tool.kind === 'tool')
}

/** `response_format` for a format that holds its schema directly, as on Responses and Messages. */
export function responseFormat({ body }: Conversation, format: JsonObject | undefined, path: Path): string | undefined {
  if (!format) return undefined
  const type = stringAt(format, 'type', path)
  if (type === 'text') return undefined
  if (type === 'json_object') return '{"type":"json_object"}'
  if (type !== 'json_schema') throw unsupported(path, `the format ${type.slice(0, 100)}`)
  const schemaPath = [...path, 'schema']
  const description = textAt(format, 'description', path)
  const schema = jsonObject({
    name: stringify(textAt(format, 'name', path) || 'response'),
    description: description ? stringify(description) : undefined,
    schema: body.json(asObject(format.schema, schemaPath), schemaPath),
    strict: flagAt(format, 'strict', path)?.toString(),
  })
  return `{"type":"json_schema","json_schema":${schema}}`
}

/** `tool_choice` from any endpoint's spelling. Without tools it is left out, since vLLM refuses it then. */
export function toolChoice(
  conversation: Pick<Conversation, 'body' | 'tools' | 'system' | 'messages'>,
  key: string,
): string | undefined {
  const sent = conversation.body.value[key]
  if (sent == null || isCompacting(conversation)) return undefined
  const path = [key]
  const names = new Set(functionTools(allTools(conversation)).map((tool) => tool.name))
  const choice = typeof sent === 'string' ? { type: sent } : asObject(sent, path)
  if (choice.type === 'allowed_tools') return allowedTools(choice, names, path)
  const name = chosenName(choice, path)
  return name === undefined ? mode(stringAt(choice, 'type', path), names, path) : forced(name, names, path)
}

function chosenName(choice: JsonObject, path: Path): string | undefined {
  const named = [choice.function, choice.custom].find(isObject) ?? choice
  if (named.name == null) return isBuiltinTool(choice.type) ? choice.type : undefined
  return namespacedName(textAt(named, 'namespace', path), stringAt(named, 'name', path))
}

function mode(sent: string, names: ReadonlySet<string>, path: Path): string | undefined {
  if (sent === 'auto' || sent === 'none') return names.size > 0 ? `"${sent}"` : undefined
  if (sent !== 'required' && sent !== 'any') throw unsupported(path, `a choice of ${sent.slice(0, 100)}`)
  if (names.size === 0) throw unsupported(path, 'requiring a tool when the request has no function tool')
  return '"required"'
}

function forced(name: string, names: ReadonlySet<string>, path: Path): string {
  if (!names.has(name)) throw invalid(path, `names ${name.slice(0, 100)}, which is not a function tool of this request`)
  return `{"type":"function","function":{"name":${stringify(name)}}}`
}

/** Engines can force one tool or offer all. Sending fewer tools would be another prompt than the metered one. */
function allowedTools(choice: JsonObject, names: ReadonlySet<string>, path: Path): string | undefined {
  const allowed = isObject(choice.allowed_tools) ? choice.allowed_tools : choice
  const sentMode = textAt(allowed, 'mode', path) || 'auto'
  const listed = new Set(listAt(allowed, 'tools', path).map((tool) => chosenName(asObject(tool, path), path)))
  const kept = [...names].filter((name) => listed.has(name))
  if (kept.length === names.size) return mode(sentMode, names, path)
  if (kept.length === 0 && sentMode === 'auto') return '"none"'
  if (kept.length === 1 && sentMode === 'required') return forced(kept[0] as string, names, path)
  throw unsupported(path, 'allowed_tools with only some of the tools')
}

/** Whether the request only warms the cache. Engines must generate something, so one token is made and thrown away. */
export function isWarmUp({ endpoint, body: { value } }: Conversation): boolean {
  if (endpoint === 'messages') return value.max_tokens === 0
  return endpoint === 'responses' && isObject(value.prompt_cache_options) && value.prompt_cache_options.prewarm === true
}
