import type { Path } from '../../json/path.ts'
import type { PromptPart, Section } from '../../prompt/prompt.ts'
import type { Cause } from '../miss.ts'
import { type Outline, textsOf } from './outline.ts'
import { findReordering } from './reordering.ts'
import { type TextChange, textChanges } from './text-changes.ts'

/** One way in which a request differs from an earlier one. Parts, paths and positions are the later request's. */
export interface Difference {
  readonly cause: Cause
  /** Left out for the model and the settings. */
  readonly section?: Section | undefined
  readonly part: number
  readonly beforePart: number
  readonly path: Path
  /** In tokens: where it begins, and how much of what follows is new. Within a part, both go by characters. */
  readonly position: number
  readonly size: number
  /** What stands there in each request. */
  readonly texts: readonly [before: string, after: string]
  /** Set where the texts are strings of the requests, and not our description. */
  readonly change?: TextChange | undefined
  /** The setting that changed, or `reasoning` where that alone left the history. */
  readonly detail?: string | undefined
}

export const CHANGE_OF: Record<Section, Cause> = {
  tools: 'tools_changed',
  system: 'system_changed',
  messages: 'history_edited',
}

const MECHANICAL: readonly Cause[] = ['timestamp', 'identifier', 'key_order', 'tools_reordered', 'content_reordered']
/** In UTF-16 units: the least that counts as a passage, and the most that lies between two changes of one. */
const MIN_PASSAGE = 256
const MAX_GAP = 64

/** Whether the same thing was sent in another spelling or with another value, as opposed to something else. */
export function isMechanical({ cause }: Difference): boolean {
  return MECHANICAL.includes(cause)
}

/** The differences within two parts that stand in the same place. There is at least one. */
export function partDifferences(
  before: Outline,
  beforePart: number,
  after: Outline,
  part: number,
  section: Section,
): Difference[] {
  const a = before.read(beforePart)
  const b = after.read(part)
  const start = after.plan.end(part - 1)
  const tokens = after.plan.length(part)
  const found: Difference[] = []
  const add = (cause: Cause, position: number, size: number, texts: Difference['texts'], change?: TextChange): number =>
    found.push({ cause, section, part, beforePart, path: b?.path ?? [], position, size, texts, change })
  if (a && b && a.kind === b.kind && a.role === b.role && hasText(a) && hasText(b)) {
    const earlier = textsOf(a)
    const later = textsOf(b)
    const tokensPerUnit = tokens / (later.reduce((sum, text) => sum + text.length, 0) || 1)
    const byValue = b.kind === 'tool_call' && after.model.policy.arguments === 'value'
    let passed = 0
    later.forEach((text, field) => {
      const texts = [earlier[field] as string, text] as const
      const foundBefore = found.length
      for (const change of withoutChanceValues(textChanges(...texts))) {
        const reordersKeys = change.kind === 'key_order'
        if (reordersKeys && byValue) continue
        const position = start + Math.floor((passed + change.at[1]) * tokensPerUnit)
        const fresh =
          found.length === foundBefore && !reordersKeys ? findReordering(...texts, change.at[1])?.fresh : undefined
        if (fresh !== undefined) {
          add('content_reordered', position, Math.ceil(fresh * tokensPerUnit), texts, change)
          break
        }
        const size = reordersKeys ? 0 : Math.ceil((change.after[1] - change.at[1]) * tokensPerUnit)
        add(change.kind === 'other' ? CHANGE_OF[section] : change.kind, position, size, texts, change)
      }
      passed += text.length
    })
  }
  if (found.length === 0) add(CHANGE_OF[section], start, tokens, [gist(a), gist(b)])
  return found
}

/** A date or an id that runs into a passage that differs anyway is part of that passage. */
function withoutChanceValues(changes: TextChange[]): TextChange[] {
  const isPassage = ({ kind, before, after }: TextChange): boolean =>
    kind === 'other' && Math.min(before[1] - before[0], after[1] - after[0]) >= MIN_PASSAGE
  for (let start = 0, end = 1; start < changes.length; start = end++) {
    while (
      end < changes.length &&
      (changes[end] as TextChange).after[0] - (changes[end - 1] as TextChange).after[1] < MAX_GAP
    )
      end++
    if (!changes.slice(start, end).some(isPassage)) continue
    for (let at = start; at < end; at++) changes[at] = { ...(changes[at] as TextChange), kind: 'other' }
  }
  return changes
}

function hasText(part: PromptPart): boolean {
  return !('source' in part && part.source.type === 'base64')
}

/** A part as one text, for an excerpt. */
export function gist(part: PromptPart | undefined): string {
  if (!part) return ''
  if (part.kind === 'tool') return part.name
  if (!hasText(part)) return `(${part.kind})`
  return `${part.role}: ${textsOf(part).at(-1)}`
}
