import { formatPath, type Path } from '../../json/path.ts'
import { isObject, type JsonObject } from '../../json/values.ts'
import { valueAt } from '../../misses/compare/place.ts'
import type { RequestPair } from '../findings/metered-request.ts'
import { entryOf } from '../tally.ts'
import type { Fix } from './fix.ts'
import { FixedText } from './fixed-text.ts'
import { describeMarkers, endOfRequest, markingOf, noteMove, quote } from './moves.ts'

const MAX_VALUES = 64
const MAX_NAMED = 3

const definitionOf = (tool: JsonObject): JsonObject => (isObject(tool.function) ? tool.function : tool)
export const nameOf = (tool: JsonObject): string => String(definitionOf(tool).name ?? tool.type)
export const toolsOf = ({ tools }: JsonObject): JsonObject[] => (Array.isArray(tools) ? tools : [])

const descriptionOf = (tool: JsonObject): string => String(definitionOf(tool).description ?? '')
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

/** Moves the lines that vary out of the tools' descriptions. */
export function moveDescriptionLines({ after }: RequestPair): Fix {
  const texts = new Map<string, FixedText>()
  const marking = markingOf(after)
  let sample: string | undefined
  return {
    learn(_, pair) {
      const earlier = new Map(
        toolsOf(pair.before.conversation.body.value).map((tool) => [nameOf(tool), descriptionOf(tool)]),
      )
      for (const tool of toolsOf(pair.after.conversation.body.value)) {
        const [name, description] = [nameOf(tool), descriptionOf(tool)]
        const before = earlier.get(name) ?? description
        if (before === description || (texts.size === MAX_VALUES && !texts.has(name))) continue
        const text = entryOf(texts, name, () => new FixedText(before))
        for (const sent of [before, description]) text.learn(sent)
        sample ??= text.split(description)?.varying[0]
      }
    },
    apply(edit) {
      for (const tool of toolsOf(edit.request)) {
        const split = texts.get(nameOf(tool))?.split(descriptionOf(tool))
        if (!split?.varying.length) continue
        definitionOf(tool).description = split.fixed
        noteMove(edit, 'tools', [`About the tool ${nameOf(tool)}: ${split.varying.join('\n')}`], false)
      }
    },
    describe(shape) {
      const names = listed([...texts.keys()].map((name) => `"${name}"`))
      const move = `Move the text that varies in the description of ${names}${sample ? ` (${quote(sample)})` : ''} to ${endOfRequest(shape)}.`
      return `${move}${describeMarkers('tools', false, shape, marking)}`
    },
    changesPrompt: true,
  }
}

function listed(names: readonly string[]): string {
  return `${names.slice(0, MAX_NAMED).join(', ')}${names.length > MAX_NAMED ? ` and ${names.length - MAX_NAMED} more` : ''}`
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
      const move = `Take ${listed(named)} out of the schema, since it changes between requests.`
      return `${move} Give its values as text at ${endOfRequest(shape)}.${describeMarkers('tools', false, shape, marking)}`
    },
    changesPrompt: true,
  }
}
