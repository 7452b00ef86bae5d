import { formatPath, type Path } from '../../json/path.ts'
import { canonicalJson, isObject, type JsonObject } from '../../json/values.ts'
import { textsOf } from '../../misses/compare/outline.ts'
import { valueAt } from '../../misses/compare/place.ts'
import { objectSpans, replaceSpans } from '../../misses/compare/volatile.ts'
import { hashText } from '../../misses/search/hash.ts'
import type { Conversation, Part } from '../../prompt/conversation.ts'
import type { PromptPart, Section } from '../../prompt/prompt.ts'
import { LIST_KEYS } from '../../protocols/read.ts'
import type { Fix } from './fix.ts'
import { type MoveSource, type RequestEdit, SEPARATOR, textIn } from './request-edit.ts'

const MARKER_KEYS = ['cache_control', 'prompt_cache_breakpoint']
const SCHEMA_KEYS = ['parameters', 'input_schema']
const TEXT_KEYS = ['system', 'instructions', 'content', 'text', 'description', 'arguments', 'output']
const NESTING_KEYS = [...TEXT_KEYS, 'tools', 'functions', 'function', 'tool_calls']

/** How many of a list's first items are the first items of `reference`, in any order. */
function permutedLength(reference: readonly string[], items: readonly string[]): number {
  const surplus = new Map<string, number>()
  const count = (item: string, change: number): void => {
    const left = (surplus.get(item) ?? 0) + change
    if (left === 0) surplus.delete(item)
    else surplus.set(item, left)
  }
  let length = 0
  for (let at = 0; at < reference.length && at < items.length; at++) {
    count(reference[at] as string, 1)
    count(items[at] as string, -1)
    if (surplus.size === 0) length = at + 1
  }
  return length
}

/** Puts the pieces of a text in the order that they had in `first`, as far as they are the same pieces. */
export function orderText(scope: MoveSource, first: Conversation, delimiter: RegExp, place: string): Fix {
  const references = textIn(first, scope)
    .split(SEPARATOR)
    .map((text) => text.split(delimiter))
  const ordered = (text: string, at: number): string => {
    const [reference, pieces] = [references[at] ?? [], text.split(delimiter)]
    const length = permutedLength(reference, pieces)
    return [...reference.slice(0, length), ...pieces.slice(length)].join('')
  }
  return {
    apply: (edit) => edit.editText(scope, (text) => text.split(SEPARATOR).map(ordered).join(SEPARATOR)),
    describe: () => `Send the examples or passages in ${place} in one fixed order, such as that of the first request.`,
    changesPrompt: true,
  }
}

function keysOf(list: unknown): string[] {
  return (Array.isArray(list) ? list : []).map((item) => {
    const json = JSON.stringify(item, (key, value) => (MARKER_KEYS.includes(key) ? undefined : value))
    return `${json.length} ${hashText(0, json)}`
  })
}

/** Of two parts that were joined from blocks: the first block of the later that stands elsewhere in the earlier. */
export function movedBlock(before: PromptPart | undefined, after: PromptPart | undefined): Part | undefined {
  const blocksOf = (part: PromptPart | undefined): readonly Part[] => (part && 'blocks' in part && part.blocks) || []
  const earlier = blocksOf(before).map((block) => textsOf(block).at(-1))
  const block = blocksOf(after).find((one, at) => textsOf(one).at(-1) !== earlier[at])
  return block && earlier.includes(textsOf(block).at(-1)) ? block : undefined
}

/** The same for the blocks of the message that holds `place` if those were moved, and else for the messages. */
export function orderItems(place: Path, first: Conversation, second: Conversation): Fix {
  const inner = place.slice(
    0,
    Math.max(
      1,
      place.findLastIndex((step) => typeof step === 'number'),
    ),
  )
  const [earlier = [], later = []] = [first, second].map(({ body }) => keysOf(valueAt(body.value, inner)))
  const path = permutedLength(earlier, later) > Number(place[inner.length]) ? inner : place.slice(0, 1)
  const reference = keysOf(valueAt(first.body.value, path))
  return {
    apply({ request }) {
      const list = valueAt(request, path)
      if (!Array.isArray(list)) return
      const keys: (string | undefined)[] = keysOf(list)
      const ordered = reference.slice(0, permutedLength(reference, keys as string[])).map((key) => {
        const at = keys.indexOf(key)
        keys[at] = undefined
        return list[at]
      })
      replaceKeepingMarkers(list, [...ordered, ...list.slice(ordered.length)])
    },
    describe: () => `Send the items of ${formatPath(path)} in one fixed order, such as that of the first request.`,
    changesPrompt: true,
  }
}

/** A marker belongs to its place in the list, and one on the last item stays on the last. */
export function replaceKeepingMarkers(list: JsonObject[], items: readonly JsonObject[]): void {
  const holderOf = (item: JsonObject): JsonObject =>
    Array.isArray(item.content) && isObject(item.content.at(-1)) ? item.content.at(-1) : item
  const markers = list.map(holderOf).map((holder) =>
    MARKER_KEYS.flatMap((key) => {
      const marker = holder[key]
      delete holder[key]
      return marker == null ? [] : [[key, marker] as const]
    }),
  )
  for (const [at, found] of markers.entries()) {
    const item = items[at === list.length - 1 ? items.length - 1 : at]
    if (item) Object.assign(holderOf(item), Object.fromEntries(found))
  }
  list.splice(0, list.length, ...items)
}

export function sortKeys(section: Section): Fix {
  const sortedText = (text: string): string =>
    replaceSpans(text, objectSpans(text), (json) => canonicalJson(json) ?? json)
  const visit = (edit: RequestEdit, owner: unknown, keys: readonly string[]): void => {
    if (Array.isArray(owner)) for (const item of owner) visit(edit, item, [...NESTING_KEYS, ...SCHEMA_KEYS, 'input'])
    if (!isObject(owner)) return
    for (const key of keys) {
      const value = owner[key]
      if (typeof value === 'string') owner[key] = sortedText(value)
      else if (isObject(value) && key !== 'function') owner[key] = edit.body.sorted(value)
      else visit(edit, value, [...NESTING_KEYS, ...SCHEMA_KEYS])
    }
  }
  const what = {
    tools: "the tools' schemas",
    system: 'the JSON in the system prompt',
    messages: 'the JSON in the messages',
  }
  return {
    apply(edit) {
      const { request } = edit
      if (section === 'tools') return visit(edit, request, ['tools', 'functions'])
      if (section === 'messages') return visit(edit, request, [LIST_KEYS[edit.endpoint]])
      edit.editText('system', (text) => text.split(SEPARATOR).map(sortedText).join(SEPARATOR))
    },
    describe: () => `Write ${what[section]} with sorted keys and no spacing, every time.`,
    changesPrompt: false,
  }
}
