import type { Section } from '../prompt/prompt.ts'
import { type Difference, isMechanical, partDifferences } from './difference.ts'
import { listDifferences, settingDifferences, toolDifferences } from './sections.ts'
import type { Seen } from './seen.ts'
import { volatileSpans } from './volatile.ts'

/** Where the prefix that two requests have in common ends, once the differences within it are mended. */
export interface SharedPrefix {
  /** The last whole part, in the later request and in the earlier. -1 where there is none. */
  readonly part: number
  readonly beforePart: number
  readonly position: number
  /** How far it goes on into the next part's text, in UTF-16 units. */
  readonly offset?: number | undefined
}

export interface Comparison {
  readonly before: Seen
  readonly after: Seen
  /** Whether `after` carries on the conversation of `before`. If not, they are two calls of one application. */
  readonly continues: boolean
  /** Those within the shared prefix, in prompt order. */
  readonly differences: readonly Difference[]
  readonly shared: SharedPrefix
  /** The shared prefix less what differs within it. */
  readonly sameTokens: number
}

export interface Relation {
  /** For a follow-up: the part of `after` at which `before` should end. */
  readonly turnEnd?: number | undefined
  /** Whether the caller says that the two belong together, however little they share. */
  readonly asserted?: boolean | undefined
}

/** With fewer shared tokens than this behind it, a difference is where a prompt's own content begins, and no fault. */
export const WORTH_MENDING = 128
/** A section with less than this share in common belongs to another application. */
const MIN_LIKENESS: Record<Section, number> = { tools: 0.5, system: 0.1, messages: 0 }

export function compare(before: Seen, after: Seen, relation: Relation): Comparison {
  const { differences, end } =
    before.model.name === after.model.name ? walk(before, after, relation) : modelChange(before, after, relation)
  let shared = end
  for (let last = differences.at(-1); last && !belongs(last, shared, after, relation); last = differences.at(-1)) {
    shared = endingAt(last, after)
    differences.pop()
  }
  const sameTokens = differences.reduce((left, { size }) => left - size, shared.position)
  return { before, after, continues: relation.turnEnd !== undefined, differences, shared, sameTokens }
}

interface Walk {
  differences: Difference[]
  end: SharedPrefix
}

function upTo(after: Seen, part: number, beforePart: number): SharedPrefix {
  return { part, beforePart, position: after.plan.end(part) }
}

function endingAt({ part, beforePart, position, change }: Difference, after: Seen): SharedPrefix {
  const offset = after.prompt.parts[part]?.kind === 'text' ? change?.after[0] : undefined
  return { part: part - 1, beforePart: beforePart - 1, position, offset }
}

/** Two models may share no tokenizer and no order, so nothing else is compared. */
function modelChange(before: Seen, after: Seen, { turnEnd }: Relation): Walk {
  const texts = [before.model.name, after.model.name] as const
  const end =
    turnEnd === undefined ? upTo(after, after.opening - 1, before.opening - 1) : upTo(after, turnEnd, before.last)
  const difference = { part: 0, beforePart: 0, path: ['model'], position: 0, size: 0, texts }
  return { differences: [{ ...difference, cause: 'model_changed' }], end }
}

function walk(before: Seen, after: Seen, { turnEnd, asserted }: Relation): Walk {
  const held = after.conversation.history.map(({ json }) => json).join()
  if (held !== before.conversation.history.map(({ json }) => json).join()) {
    return { differences: [], end: upTo(after, -1, -1) }
  }
  const differences = settingDifferences(before, after, 'start')
  for (const section of after.model.policy.order) {
    differences.push(...settingDifferences(before, after, section))
    if (section === 'messages') {
      const rest = turnEnd === undefined ? walkOpenings(before, after) : walkHistory(before, after, turnEnd)
      return { differences: differences.concat(rest.differences), end: rest.end }
    }
    const found =
      section === 'tools'
        ? toolDifferences(before, after)
        : listDifferences(before, before.partsOf(section), after, after.partsOf(section), section)
    if (found[0] && turnEnd === undefined && !asserted && !areAlike(before, after, section, found)) {
      return { differences, end: endingAt(found[0], after) }
    }
    differences.push(...found)
  }
  throw new Error('a policy orders every section')
}

function areAlike(before: Seen, after: Seen, section: Section, found: readonly Difference[]): boolean {
  const [earlier = 0, later = 0] = [before, after].map(({ prompt, plan }) => {
    const [start, end] = prompt.sections[section]
    return plan.end(end - 1) - plan.end(start - 1)
  })
  const same = found.reduce((left, one) => left - (isMechanical(one) ? 0 : one.size), later)
  return same >= MIN_LIKENESS[section] * Math.max(earlier, later)
}

function walkHistory(before: Seen, after: Seen, turnEnd: number): Walk {
  const [earlier, later] = [before.partsOf('messages'), after.partsOf('messages').filter((part) => part <= turnEnd)]
  return {
    differences: listDifferences(before, earlier, after, later, 'messages'),
    end: upTo(after, turnEnd, earlier.at(-1) ?? before.last),
  }
}

/** Two conversations may open alike, with examples or a document, and part where they please. */
function walkOpenings(before: Seen, after: Seen): Walk {
  const differences: Difference[] = []
  let [a, b] = [before.opening, after.opening]
  for (; a < before.prompt.sections.messages[1] && b < after.prompt.sections.messages[1]; a++, b++) {
    if (before.samePart(a, after, b)) continue
    for (const difference of partDifferences(before, a, after, b, 'messages')) {
      if (!isMechanical(difference)) return { differences, end: endingAt(difference, after) }
      differences.push(difference)
    }
  }
  return { differences, end: upTo(after, b - 1, a - 1) }
}

/** Whether the last difference is a fault within the shared prefix, or else the natural end of it. */
function belongs(
  last: Difference,
  shared: SharedPrefix,
  after: Seen,
  { turnEnd, asserted = false }: Relation,
): boolean {
  if (shared.position - last.position - last.size >= WORTH_MENDING) return true
  const addsTurn = turnEnd !== undefined && turnEnd < after.last
  if (last.section === 'messages') {
    return turnEnd !== undefined && (last.part < turnEnd || (asserted && addsTurn && !isPassingContext(last)))
  }
  if (addsTurn) return true
  if (after.model.policy.stores !== 'markers' || last.section !== 'system') return asserted
  // A marker covers whole blocks, so a change at a block's end loses all of that block.
  if (last.position - after.plan.end(last.part - 1) >= WORTH_MENDING) return true
  return asserted && last.part === after.partsOf('system')[0]
}

/** A time or an id that rides on the newest turn alone is the cure, and not the fault. */
function isPassingContext({ texts: [text], change }: Difference): boolean {
  return volatileSpans(text, ...(change?.before ?? [])).length > 0
}
