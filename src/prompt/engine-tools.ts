// Which tools an engine is sent, and in what order. A tool that is loaded later never goes ahead of one that it has seen.
import type { Conversation, OtherPart, Part, ToolPart } from './conversation.ts'
import type { EngineRules } from './engine-rules.ts'

type Tool = ToolPart | OtherPart
type Offer = Pick<Conversation, 'tools' | 'system' | 'messages'>

/** Claude Code lists a deferred tool only once it is loaded, and goes on listing it after a compaction. */
const LISTS_LOADED_ONLY = 'ToolSearch'
const SEARCH = /search/i

const isFunction = (tool: Tool): tool is ToolPart => tool.kind === 'tool'
export const isDeferred = (tool: Tool): boolean => tool.kind === 'tool' && tool.deferred === true

function toolsWithin(parts: readonly Part[]): Tool[] {
  const tools: Tool[] = []
  for (const part of parts) if (part.kind === 'other' && part.tools) for (const tool of part.tools) tools.push(tool)
  return tools
}

/** Every tool that a request defines: in `tools`, and within its items. */
export function allTools({ tools, system, messages }: Offer): readonly Tool[] {
  const within = toolsWithin(system).concat(toolsWithin(messages))
  return within.length === 0 ? tools : tools.concat(within)
}

/** The functions of the engine's request: the listed ones, the deferred ones that nothing can load, and the loaded ones. */
export function engineTools(conversation: Offer & Pick<Conversation, 'settings'>, rules: EngineRules): readonly Tool[] {
  const forced = forcedTool(conversation)
  if (forced !== undefined && rules.forcesByName === false) {
    return [allTools(conversation).findLast((tool) => isFunction(tool) && tool.name === forced) ?? []].flat()
  }
  const opening = toolsWithin(conversation.system)
  const listed = opening.length === 0 ? conversation.tools : conversation.tools.concat(opening)
  const loaded = toolsWithin(conversation.messages).filter(isFunction)
  const plain = withoutTools(listed, (tool) => !isFunction(tool) || isDeferred(tool))
  if (loaded.length + opening.length === 0 && !listed.some(isDeferred)) return plain

  const loadedNames = new Set(loaded.map(({ name }) => name))
  const hides = plain.some(canLoadTools) && !listed.some((tool) => tool.kind === 'other' && SEARCH_TOOL.test(tool.type))
  const unloaded = listed.filter(isFunction).filter(({ deferred, name }) => deferred && !loadedNames.has(name))
  const sent = [
    ...plain.filter(isFunction),
    ...unloaded.filter(({ name }) => !hides || name === forced),
    ...loaded.filter(({ name }) => rules.loadedTools !== 'history' || name === forced),
  ]
  // A tool that is defined again keeps its first place.
  const byName = new Map<string, ToolPart>()
  for (const tool of sent)
    if (!(tool.deferred && byName.get(tool.name)?.schema === tool.schema)) byName.set(tool.name, tool)
  return [...byName.values()]
}

/** A provider's own search, which no engine runs. */
const SEARCH_TOOL = /^tool_search/

/** On Messages, any function's result may load tools, so its name is all that tells. */
function canLoadTools(tool: Tool): boolean {
  return isFunction(tool) && tool.name !== LISTS_LOADED_ONLY && SEARCH.test(tool.name)
}

/** The name of the one tool that `tool_choice` forces. */
export function forcedTool({ settings }: Pick<Conversation, 'settings'>): string | undefined {
  const json = settings.engineToolChoice?.json
  const name: unknown = json?.startsWith('{') ? JSON.parse(json).function?.name : undefined
  return typeof name === 'string' ? name : undefined
}

/** A marker on a tool that is left out passes to the tool before it, since a client marks its last tool to cache them all. */
export function withoutTools(tools: readonly Tool[], isLeftOut: (tool: Tool) => boolean): readonly Tool[] {
  if (!tools.some(isLeftOut)) return tools
  const kept: Tool[] = []
  for (const tool of tools) {
    const before = kept.at(-1)
    if (!isLeftOut(tool)) kept.push(tool)
    else if (tool.marker && before && !before.marker) kept[kept.length - 1] = { ...before, marker: tool.marker }
  }
  return kept
}

/** Whether two lists are written alike for an engine. */
export function sameTools(one: readonly Tool[], other: readonly Tool[]): boolean {
  const same = (a: Tool, b: Tool | undefined): boolean =>
    a === b ||
    (isFunction(a) &&
      b?.kind === 'tool' &&
      a.name === b.name &&
      a.description === b.description &&
      a.schema === b.schema &&
      a.strict === b.strict)
  return one === other || (one.length === other.length && one.every((tool, index) => same(tool, other[index])))
}

/** Tools as a model reads them in the history. */
export function definitionsText(tools: readonly Tool[]): string {
  const definition = ({ name, description, schema }: ToolPart): string =>
    `Tool available: {"name":${JSON.stringify(name)},"description":${JSON.stringify(description)},"parameters":${schema}}`
  return tools.filter(isFunction).map(definition).join('\n')
}
