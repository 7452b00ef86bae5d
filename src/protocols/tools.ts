import type { Path } from '../json/path.ts'
import { isObject, type JsonObject, stringify } from '../json/values.ts'
import type { ToolPart } from '../prompt/conversation.ts'
import { optionalObjectAt, stringAt, textAt } from './fields.ts'
import type { Reader } from './reader.ts'

const NO_ARGUMENTS = '{"type":"object","properties":{}}'
const FREE_TEXT = '{"type":"object","properties":{"input":{"type":"string"}},"required":["input"]}'

/** `definition` holds the name, the description and, under `schemaKey`, the schema. It stands at `definedAt`. */
export function functionTool(
  reader: Reader,
  definition: JsonObject,
  schemaKey: string,
  path: Path,
  definedAt: Path = path,
): ToolPart {
  const schema = optionalObjectAt(definition, schemaKey, definedAt)
  const name = stringAt(definition, 'name', definedAt)
  return {
    kind: 'tool',
    role: 'system',
    name,
    description: textAt(definition, 'description', definedAt),
    schema: !schema || takesNothing(schema) ? NO_ARGUMENTS : reader.body.json(schema, [...definedAt, schemaKey]),
    strict: definition.strict === true,
    custom: false,
    path,
    ...deferralOf(definition),
  }
}

/** Engines know only functions, so a free-text tool becomes one, with its grammar in the description. */
export function customTool(definition: JsonObject, path: Path, definedAt: Path = path): ToolPart {
  const format = optionalObjectAt(definition, 'format', definedAt)
  const grammar = isObject(format?.grammar) ? format.grammar : format
  const rule =
    typeof grammar?.definition === 'string' &&
    `The input must follow this ${textAt(grammar, 'syntax', [...definedAt, 'format'])} grammar:\n${grammar.definition}`
  return {
    kind: 'tool',
    role: 'system',
    name: stringAt(definition, 'name', definedAt),
    description: [textAt(definition, 'description', definedAt), rule].filter(Boolean).join('\n\n'),
    schema: FREE_TEXT,
    strict: false,
    custom: true,
    path,
    ...deferralOf(definition),
  }
}

export function deferralOf(definition: JsonObject): Pick<ToolPart, 'deferred'> | undefined {
  return definition.defer_loading === true ? { deferred: true } : undefined
}

/** What tells the model that it can now call these tools, where their definitions go with the others. */
export function availableText(names: readonly string[]): string {
  return names.map((name) => `Tool available: ${stringify(name)}`).join('\n')
}

export function customArguments(input: string): string {
  return stringify({ input })
}

/** The one name under which an engine knows a tool of a namespace. `functions` is where tools stand that have none. */
export function namespacedName(namespace: string, name: string): string {
  return namespace && namespace !== 'functions' ? `${namespace}__${name}` : name
}

function takesNothing(schema: JsonObject): boolean {
  for (const key in schema) {
    const value = schema[key]
    if (key === 'type' ? value !== 'object' : (key !== 'properties' && key !== 'required') || !isEmpty(value)) {
      return false
    }
  }
  return true
}

function isEmpty(value: unknown): boolean {
  for (const _ in value as object) return false
  return true
}
