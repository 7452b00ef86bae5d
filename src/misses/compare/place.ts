// Where a difference stands in a request as it was sent.
import { formatPath, type Path } from '../../json/path.ts'
import { isObject } from '../../json/values.ts'
import type { Part } from '../../prompt/conversation.ts'
import type { PromptPart } from '../../prompt/prompt.ts'
import type { Miss } from '../miss.ts'
import type { Difference } from './difference.ts'

export type Place = Pick<Miss, 'path' | 'offset'>

/** Gives what a request's body holds at a path. */
export type BodyReader = (path: Path) => unknown

export const NO_PLACE: Place = { path: null, offset: null }

/** A path is stored in ledgers, so it follows only the protocols' own keys and none that a caller chose. */
const TEXT_KEYS = [
  ...['text', 'content', 'output', 'thinking', 'summary', 'reasoning', 'reasoning_content', 'refusal'],
  ...[
    'function',
    'custom',
    'description',
    'name',
    'arguments',
    'input',
    'id',
    'call_id',
    'tool_call_id',
    'tool_use_id',
  ],
]
const JSON_KEYS = ['parameters', 'input_schema', 'arguments', 'input']
const MAX_DEPTH = 3

export function valueAt(body: unknown, path: Path): unknown {
  return path.reduce((value, step) => (value as Record<string | number, unknown> | undefined)?.[step], body)
}

export function placeAt(path: Path | undefined): Place {
  return path?.length ? { path: formatPath(path), offset: null } : NO_PLACE
}

/** `part` is the later request's, if it has the one that differs. */
export function placeOf(
  { path, texts: [, text], change }: Pick<Difference, 'path' | 'texts' | 'change'>,
  part: PromptPart | undefined,
  readBody: BodyReader,
): Place {
  if (!change) return placeAt(path)
  const joined = part && 'text' in part && part.text === text ? blockAt(part, change.at[1]) : undefined
  const [blockPath, blockText, offset] = joined
    ? [joined.block.path, textOf(joined.block), joined.offset]
    : [path, text, change.at[1]]
  const field = findText(readBody(blockPath), blockPath, blockText)
  return {
    path: formatPath(field?.path ?? blockPath),
    offset: field?.shift === undefined ? null : field.shift + offset,
  }
}

const textOf = (part: PromptPart): string => ('text' in part ? part.text : '')

/** The block that holds an offset of a part's text. An engine's message joins its blocks with line breaks. */
export function blockAt(part: PromptPart, at: number): { block: PromptPart; offset: number } {
  const blocks: readonly Part[] = ('blocks' in part && part.blocks) || []
  let offset = at
  for (const [index, block] of blocks.entries()) {
    const { length } = textOf(block)
    if (offset <= length || index === blocks.length - 1) return { block, offset }
    offset -= length + 1
  }
  return { block: part, offset }
}

/**
 * Where within a block its text was sent. `shift` is what stands before it in that string, such as an attribution
 * line, and is left out where the text is our JSON of an object.
 */
function findText(block: unknown, path: Path, text: string): { path: Path; shift?: number } | undefined {
  if (typeof block === 'string') {
    const shift = block.length - text.length
    return (shift === 0 ? block === text : block.endsWith(text)) ? { path, shift } : undefined
  }
  if (!isObject(block)) return undefined
  if (typeof block.text === 'string') return findText(block.text, [...path, 'text'], text)
  const within = pathTo(block, text, MAX_DEPTH)
  if (within) return { path: [...path, ...within], shift: 0 }
  const owner = isObject(block.function) ? ['function'] : []
  const key = JSON_KEYS.find((name) => isObject(valueAt(block, [...owner, name])))
  return key && text.startsWith('{') ? { path: [...path, ...owner, key] } : undefined
}

function pathTo(value: unknown, text: string, depth: number): Path | undefined {
  if (value === text) return []
  if (depth === 0 || typeof value !== 'object' || value === null) return undefined
  for (const step of Array.isArray(value) ? value.keys() : TEXT_KEYS) {
    const rest = pathTo(valueAt(value, [step]), text, depth - 1)
    if (rest) return [step, ...rest]
  }
  return undefined
}
