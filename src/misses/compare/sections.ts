import { canonicalJson } from '../../json/values.ts'
import { extend } from '../../prompt/extend.ts'
import type { PromptPart, Section } from '../../prompt/prompt.ts'
import { CHANGE_OF, type Difference, gist, partDifferences } from './difference.ts'
import type { Outline } from './outline.ts'
import { reorderedParts } from './reordering.ts'

/** Enough to name every cause. Past it, each part that differs counts as wholly new. */
const MAX_PARTS_READ = 32

export function settingDifferences(before: Outline, after: Outline, tier: 'start' | Section): Difference[] {
  const differences: Difference[] = []
  for (const name of after.model.policy.settings[tier] ?? []) {
    const a = before.conversation.settings[name]
    const b = after.conversation.settings[name]
    const path = (b ?? a)?.path
    if (!path || a?.json === b?.json || (a && b && canonicalJson(a.json) === canonicalJson(b.json))) continue
    const part = tier === 'start' ? 0 : after.prompt.sections[tier][0]
    const beforePart = tier === 'start' ? 0 : before.prompt.sections[tier][0]
    const texts = [a?.json ?? '(not set)', b?.json ?? '(not set)'] as const
    const position = after.plan.end(part - 1)
    differences.push({ cause: 'setting_changed', part, beforePart, path, position, size: 0, texts, detail: name })
  }
  return differences
}

export function toolName(part: PromptPart | undefined): string {
  return part?.kind === 'tool' ? part.name : part?.kind === 'other' ? part.type : ''
}

/** Tools are paired by name, so that a reordering and an edit are each seen for what they are. */
export function toolDifferences(before: Outline, after: Outline): Difference[] {
  const [a, b] = [before.partsOf('tools'), after.partsOf('tools')]
  const first = commonStart(before, a, after, b)
  if (first === a.length && first === b.length) return []
  const earlier = new Map(a.map((index) => [toolName(before.read(index)), index]))
  const later = new Map(b.map((index) => [toolName(after.read(index)), index]))
  // Hosted tools can share a type, and a name may have been forgotten. That leaves their places to pair them by.
  if (earlier.size < a.length || later.size < b.length || earlier.has(''))
    return listDifferences(before, a, after, b, 'tools')

  const differences: Difference[] = []
  const [namesBefore, namesAfter] = [[...earlier.keys()], [...later.keys()]]
  const moved = (a.length > b.length ? namesBefore : namesAfter).findIndex(
    (_, at) => namesBefore[at] !== namesAfter[at],
  )
  if (moved >= 0) {
    const added = b.filter((index) => !earlier.has(toolName(after.read(index))))
    differences.push({
      ...entryAt(before, a, after, b, moved, 'tools'),
      cause: added.length === 0 && a.length === b.length ? 'tools_reordered' : 'tools_changed',
      size: tokensOf(after, added),
      texts: [namesBefore.slice(moved).join(', '), namesAfter.slice(moved).join(', ')],
    })
  }
  const pairs = [...later].flatMap(([name, index]): [number, number][] => {
    const twin = earlier.get(name)
    return twin === undefined ? [] : [[twin, index]]
  })
  return [...differences, ...pairDifferences(before, after, pairs, 'tools')].sort((x, y) => x.position - y.position)
}

/** Compares two lists of parts that should be the same from end to end. */
export function listDifferences(
  before: Outline,
  a: number[],
  after: Outline,
  b: number[],
  section: Section,
): Difference[] {
  const first = commonStart(before, a, after, b)
  if (a.length === b.length) {
    if (first === a.length) return []
    const moved = reorderedParts(before, a.slice(first), after, b.slice(first))
    const rest = first + moved
    const pairs = b.slice(rest).map((index, at): [number, number] => [a[rest + at] as number, index])
    const edits = pairDifferences(before, after, pairs, section)
    return moved === 0 ? edits : [reordering(before, a[first] as number, after, b[first] as number, section), ...edits]
  }
  const digests = new Set(a.map((index) => before.plan.digestWord(index)))
  const size = tokensOf(
    after,
    b.slice(first).filter((index) => !digests.has(after.plan.digestWord(index))),
  )
  const place = entryAt(before, a, after, b, first, section)
  const texts = [gist(before.read(a[first] ?? -1)), gist(after.read(b[first] ?? -1))] as const
  if (section !== 'messages') return [extend(place, { cause: CHANGE_OF[section], size, texts })]

  const spoken = (request: Outline, parts: number[]): number =>
    parts.filter((at) => request.part(at).kind !== 'reasoning').length
  const cause = spoken(before, a) > spoken(after, b) ? 'history_trimmed' : 'history_edited'
  const detail = spoken(before, a) === spoken(after, b) && a.length > b.length ? 'reasoning' : undefined
  return [extend(place, { path: place.path.slice(0, 2), cause, size, texts, detail })]
}

/** Parts that come in another order from these two on. */
export function reordering(
  before: Outline,
  beforePart: number,
  after: Outline,
  part: number,
  section: Section,
): Difference {
  const texts = [gist(before.read(beforePart)), gist(after.read(part))] as const
  const place = { section, part, beforePart, path: after.read(part)?.path ?? [], position: after.plan.end(part - 1) }
  return extend(place, { cause: section === 'tools' ? 'tools_reordered' : 'content_reordered', size: 0, texts })
}

function pairDifferences(before: Outline, after: Outline, pairs: [number, number][], section: Section): Difference[] {
  const found: Difference[] = []
  let [read, unreadTokens] = [0, 0]
  for (const [twin, index] of pairs) {
    if (before.samePart(twin, after, index)) continue
    if (read++ < MAX_PARTS_READ) found.push(...partDifferences(before, twin, after, index, section))
    else unreadTokens += after.plan.length(index)
  }
  const last = found.at(-1)
  return last?.size && unreadTokens ? found.with(-1, { ...last, size: last.size + unreadTokens }) : found
}

export function commonStart(before: Outline, a: readonly number[], after: Outline, b: readonly number[]): number {
  let count = 0
  while (count < a.length && count < b.length && before.samePart(a[count] as number, after, b[count] as number)) count++
  return count
}

/** The place of the lists' entry `at`, which one of them may lack. */
function entryAt(
  before: Outline,
  a: readonly number[],
  after: Outline,
  b: readonly number[],
  at: number,
  section: Section,
): Pick<Difference, 'section' | 'part' | 'beforePart' | 'path' | 'position'> {
  const part = b[at] ?? (b.length > 0 ? (b.at(-1) as number) + 1 : after.prompt.sections[section][1])
  const beforePart = a[at] ?? before.prompt.sections[section][1]
  const path = (at < b.length || section === 'messages' ? after.read(part) : before.read(beforePart))?.path ?? []
  return { section, part, beforePart, path, position: after.plan.end(part - 1) }
}

function tokensOf(request: Outline, parts: readonly number[]): number {
  return parts.reduce((sum, index) => sum + request.plan.length(index), 0)
}
