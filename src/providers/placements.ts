import { canBeMarked } from '../cache/markers.ts'
import { formatPath } from '../json/path.ts'
import type { PromptPart } from '../prompt/prompt.ts'

export const PLACEMENTS = ['none', 'system', 'newest-turn', 'system-and-turn', 'shared-prefix'] as const
/** Where markers go: nowhere, after the tools and the system prompt, on the newest turn, on both, or at a path. */
export type Placement = (typeof PLACEMENTS)[number]

/** The numbers of the parts that a placement marks, in order. `opening` is that of the first message part. */
export function markedParts(placement: Placement, parts: readonly PromptPart[], opening: number, path = ''): number[] {
  const lastBefore = (end: number): number => {
    let index = end - 1
    while (index >= 0 && !canBeMarked(parts[index] as PromptPart)) index--
    return index
  }
  const chosen = {
    none: () => [],
    system: () => [lastBefore(opening)],
    'newest-turn': () => [lastBefore(parts.length)],
    'system-and-turn': () => [...new Set([lastBefore(opening), lastBefore(parts.length)])],
    'shared-prefix': () => [lastBefore(lastPartAt(parts, path) + 1)],
  }[placement]()
  return chosen.filter((index) => index >= 0)
}

/** A path may name a part, something that holds it, such as its message, or its text. -1 where it names none. */
export function lastPartAt(parts: readonly PromptPart[], path: string): number {
  const within = (outer: string, inner: string): boolean =>
    inner.startsWith(outer) && /^$|[.[]/.test(inner.charAt(outer.length))
  let found = -1
  for (const [index, part] of parts.entries()) {
    if (part.kind === 'setting') continue
    const own = formatPath(part.path)
    if (within(path, own) || within(own, path)) found = index
    else if (found >= 0) break
  }
  return found
}
