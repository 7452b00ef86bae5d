import { formatPath, type Path } from '../../json/path.ts'
import { isObject, type JsonObject } from '../../json/values.ts'
import { valueAt } from '../../misses/compare/place.ts'
import type { RequestPair } from '../findings/metered-request.ts'
import type { Fix } from './fix.ts'
import { describeMarkers, endOfRequest, markingOf, noteMove } from './moves.ts'

const MAX_VALUES = 64
const MAX_NAMED = 3

const definitionOf = (tool: JsonObject): JsonObject => (isObject(tool.function) ? tool.function : tool)
export const nameOf = (tool: JsonObject): string => String(definitionOf(tool).name ?? tool.type)
export const toolsOf = ({ tools }: JsonObject): JsonObject[] => (Array.isArray(tools) ? tools : [])

const schemaKeyOf = (definition: JsonObject): string => ('input_schema' in definition ? 'input_schema' : 'parameters')

function schemaOf(tool: JsonObject): unknown {
  const definition = definitionOf(tool)
  return definition[schemaKeyOf(definition)]
}

/** The members in which two schemas differ. A list of plain values, such as an `enum`, counts as one. */
function* differingPaths(before: unknown, after: unknown, path: Path): Generator<Path> {
  if (
    Array.isArray(before) &&
    Array.isArray(after) &&
    before.length === after.length &&
    [...before, ...after].every(isObject)
  ) {
    for (const [at, item] of after.entries()) yield* differingPaths(before[at], item, [...path, at])
  } else if (isObject(before) && isObject(after)) {
    for (const key of new Set([...Object.keys(before), ...Object.keys(after)])) {
      yield* differingPaths(before[key], after[key], [...path, key])
    }
  } else if (path.length > 0 && JSON.stringify(before) !== JSON.stringify(after)) yield path
}

/** Takes what varies out of the tools' schemas, and says it at the end of the request instead. */
export function moveSchemaValues({ after }: RequestPair): Fix {
  const varying = new Map<string, { tool: string; path: Path }>()
  const marking = markingOf(after)
  return {
    learn(_, pair) {
      const earlier = new Map(toolsOf(pair.before.conversation.body.value).map((tool) => [nameOf(tool), tool]))
      for (const sent of toolsOf(pair.after.conversation.body.value)) {
        const tool = nameOf(sent)
        for (const path of differingPaths(schemaOf(earlier.get(tool) ?? sent), schemaOf(sent), [])) {
          if (varying.size < MAX_VALUES) varying.set(JSON.stringify([tool, path]), { tool, path })
        }
      }
    },
    apply(edit) {
      const moved: string[] = []
      for (const { tool, path } of varying.values()) {
        const sent = toolsOf(edit.request).find((one) => nameOf(one) === tool)
        const value = sent && valueAt(schemaOf(sent), path)
        if (!sent || value === undefined) continue
        const definition = definitionOf(sent)
        definition[schemaKeyOf(definition)] = edit.body.without(schemaOf(sent), path)
        moved.push(`For the tool ${tool}, ${formatPath(path)} is ${JSON.stringify(value)}.`)
      }
      noteMove(edit, 'tools', moved, false)
    },
    describe(shape) {
      const named = [...varying.values()].map(({ tool, path }) => `${formatPath(path)} of the tool "${tool}"`)
      const more = named.length > MAX_NAMED ? ` and ${named.length - MAX_NAMED} more` : ''
      const move = `Take ${named.slice(0, MAX_NAMED).join(', ')}${more} out of the schema, since it changes between requests.`
      return `${move} Give its values as text at ${endOfRequest(shape)}.${describeMarkers('tools', false, shape, marking)}`
    },
    changesPrompt: true,
  }
}
