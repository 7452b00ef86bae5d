import type { Section } from '../../prompt/prompt.ts'
import { type Difference, isMechanical, partDifferences } from './difference.ts'
import { OPENING_PARTS, type Outline } from './outline.ts'
import { reorderedParts } from './reordering.ts'
import { commonStart, listDifferences, reordering, settingDifferences, toolDifferences } from './sections.ts'

/** Where the prefix that two requests have in common ends, once the differences within it are mended. */
export interface SharedPrefix {
  /** The last whole part, in the later request and in the earlier. -1 where there is none. */
  readonly part: number
  readonly beforePart: number
  readonly position: number
  /** How far it goes on into the next part's text, in UTF-16 units. */
  readonly offset?: number | undefined
}

/** What two requests have in common, and where they differ. */
export interface Overlap {
  /** Whether the later one carries on the conversation of the earlier. If not, they are two calls of one application. */
  readonly continues: boolean
  /** Those within the shared prefix, in prompt order. */
  readonly differences: readonly Difference[]
  readonly shared: SharedPrefix
  /** The shared prefix less what differs within it. */
  readonly sameTokens: number
}

export interface Comparison extends Overlap {
  readonly before: Outline
  readonly after: Outline
}

export interface Relation {
  /** For a follow-up: the part of `after` at which `before` should end. */
  readonly turnEnd?: number | undefined
  /** Whether the caller says that the two belong together, however little they share. */
  readonly asserted?: boolean | undefined
}

/** With fewer shared tokens than this behind it, a difference is where a prompt's own content begins, and no fault. */
export const WORTH_MENDING = 128
/** Text behind a question or a passage counts as fixed from this many tokens, and this share of what varies before it. */
export const MIN_FIXED_TOKENS = 256
const MIN_FIXED_SHARE = 0.2
/** Two conversations can share a greeting and an answer. An edited one shares more. */
const MIN_SHARED_HISTORY = 64
/** How many parts of two openings may differ before the rest is taken to differ too. */
const MAX_VARYING_PARTS = 4
/** A section with less than this share in common belongs to another application. */
const MIN_LIKENESS: Record<Section, number> = { tools: 0.5, system: 0.1, messages: 0 }

export function compare(before: Outline, after: Outline, assumed: Relation): Comparison {
  const { turnEnd, asserted } = assumed
  const relation = turnEnd !== undefined && holdExamples(before, after, turnEnd) ? { asserted } : assumed
  const { differences, end } =
    before.model.name === after.model.name ? walk(before, after, relation) : modelChange(before, after, relation)
  let shared = end
  for (let last = differences.at(-1); last && !belongs(last, shared, after, relation); last = differences.at(-1)) {
    shared = endingAt(last, after)
    differences.pop()
  }
  const sameTokens = sameTokensOf(differences, shared)
  return { before, after, continues: relation.turnEnd !== undefined, differences, shared, sameTokens }
}

/** A comparison as far as the first text in the messages that varies. */
export function beforeVaryingText(overlap: Overlap, after: Outline): Overlap {
  const first = overlap.differences.findIndex(({ cause }) => cause === 'varying_prefix')
  if (first < 0) return overlap
  const differences = overlap.differences.slice(0, first)
  const shared = endingAt(overlap.differences[first] as Difference, after)
  return { continues: overlap.continues, differences, shared, sameTokens: sameTokensOf(differences, shared) }
}

function sameTokensOf(differences: readonly Difference[], shared: SharedPrefix): number {
  return differences.reduce((left, { size }) => left - size, shared.position)
}

/** Examples that are sent as turns look like a conversation, above all where their answers repeat. */
function holdExamples(before: Outline, after: Outline, turnEnd: number): boolean {
  if (before.last - before.opening !== after.last - after.opening) return false
  if (turnEnd < after.last && turnEnd - 2 >= after.opening && !before.samePart(before.last, after, turnEnd)) {
    // Unless a window slid by one turn, which moves the words before the last reply.
    const asked = before.last - 2
    const slid = after.turnEnds().next().value === turnEnd && before.samePart(asked, after, turnEnd - 2)
    if (!slid || before.samePart(asked, after, after.last - 2)) return true
  }
  const [a, b] = [before.partsOf('messages'), after.partsOf('messages')]
  const same = commonStart(before, a, after, b)
  return reorderedParts(before, a.slice(same), after, b.slice(same)) > 0
}

interface Walk {
  differences: Difference[]
  end: SharedPrefix
}

function upTo(after: Outline, part: number, beforePart: number): SharedPrefix {
  return { part, beforePart, position: after.plan.end(part) }
}

function endingAt({ part, beforePart, position, change }: Difference, after: Outline): SharedPrefix {
  const offset = after.prompt.parts[part]?.kind === 'text' ? change?.after[0] : undefined
  return { part: part - 1, beforePart: beforePart - 1, position, offset }
}

/** Two models may share no tokenizer and no order, so nothing else is compared. */
function modelChange(before: Outline, after: Outline, { turnEnd }: Relation): Walk {
  const texts = [before.model.name, after.model.name] as const
  const end =
    turnEnd === undefined ? upTo(after, after.opening - 1, before.opening - 1) : upTo(after, turnEnd, before.last)
  const difference = { part: 0, beforePart: 0, path: ['model'], position: 0, size: 0, texts }
  return { differences: [{ ...difference, cause: 'model_changed' }], end }
}

function walk(before: Outline, after: Outline, { turnEnd, asserted }: Relation): Walk {
  const held = after.conversation.history.map(({ json }) => json).join()
  if (held !== before.conversation.history.map(({ json }) => json).join()) {
    return { differences: [], end: upTo(after, -1, -1) }
  }
  const differences = settingDifferences(before, after, 'start')
  /** Where the walk ends if the system prompts are unlike, unless much is shared behind them. */
  let unlike: Walk | undefined
  for (const section of after.model.policy.order) {
    differences.push(...settingDifferences(before, after, section))
    if (section === 'messages') {
      const rest = turnEnd === undefined ? walkOpenings(before, after) : walkHistory(before, after, turnEnd)
      const all = { differences: differences.concat(rest.differences), end: rest.end }
      return unlike && !sharesMessages(after, all) ? unlike : all
    }
    const found =
      section === 'tools'
        ? toolDifferences(before, after)
        : listDifferences(before, before.partsOf(section), after, after.partsOf(section), section)
    if (found[0] && turnEnd === undefined && !asserted && !areAlike(before, after, section, found)) {
      unlike ??= { differences: differences.slice(), end: endingAt(found[0], after) }
      if (section === 'tools') return unlike
    }
    differences.push(...found)
  }
  throw new Error('a policy orders every section')
}

/** Whether the messages hold enough fixed text to be worth moving all that differs before them. */
function sharesMessages(after: Outline, { differences, end }: Walk): boolean {
  const sizeOf = (inMessages: boolean): number =>
    differences.reduce((sum, { section, size }) => sum + ((section === 'messages') === inMessages ? size : 0), 0)
  const fixed = end.position - after.plan.end(after.opening - 1) - sizeOf(true)
  return fixed >= Math.max(MIN_FIXED_TOKENS, MIN_FIXED_SHARE * sizeOf(false))
}

function areAlike(before: Outline, after: Outline, section: Section, found: readonly Difference[]): boolean {
  const [earlier = 0, later = 0] = [before, after].map(({ prompt, plan }) => {
    const [start, end] = prompt.sections[section]
    return plan.end(end - 1) - plan.end(start - 1)
  })
  const same = found.reduce((left, one) => left - (isMechanical(one) ? 0 : one.size), later)
  return same >= MIN_LIKENESS[section] * Math.max(earlier, later)
}

function walkHistory(before: Outline, after: Outline, turnEnd: number): Walk {
  const [earlier, later] = [before.partsOf('messages'), after.partsOf('messages').slice(0, turnEnd + 1 - after.opening)]
  return {
    differences: listDifferences(before, earlier, after, later, 'messages'),
    end: upTo(after, turnEnd, earlier.at(-1) ?? before.last),
  }
}

/**
 * Two conversations may open alike, with examples or a document, and diverge where they please. What varies is a fault
 * only if much that they share stands behind it.
 */
function walkOpenings(before: Outline, after: Outline): Walk {
  const [a, b] = [before.partsOf('messages'), after.partsOf('messages')]
  const differences: Difference[] = []
  let [at, varying] = [0, 0]
  for (; at < a.length && at < b.length && varying < MAX_VARYING_PARTS; at++) {
    const [earlier, later] = [a[at] as number, b[at] as number]
    if (before.samePart(earlier, after, later)) continue
    // A short question ends most prompts, and its text is not worth asking for.
    if (after.plan.promptTokens - after.plan.end(later - 1) < WORTH_MENDING) break
    const moved = reorderedParts(before, a.slice(at), after, b.slice(at))
    if (moved > 0) {
      differences.push(reordering(before, earlier, after, later, 'messages'))
      at += moved - 1
      continue
    }
    // Two replies that differ are two conversations.
    if (after.part(later).role === 'assistant' && varying > 0) break
    const found = partDifferences(before, earlier, after, later, 'messages')
    differences.push(...found.map((one): Difference => (isMechanical(one) ? one : { ...one, cause: 'varying_prefix' })))
    if (!found.every(isMechanical)) varying++
  }
  const end = upTo(after, after.opening + at - 1, before.opening + at - 1)
  const first = differences.findIndex((one) => !isMechanical(one))
  if (first < 0 || hasFixedTextBehind(differences.slice(first), end)) return { differences, end }
  return { differences: differences.slice(0, first), end: endingAt(differences[first] as Difference, after) }
}

function hasFixedTextBehind(differences: readonly Difference[], end: SharedPrefix): boolean {
  let [fixed, varying] = [0, 0]
  return differences.some(({ position, size }, at) => {
    const run = (differences[at + 1] ?? end).position - position - size
    varying += size
    if (run >= WORTH_MENDING) fixed += run
    return fixed >= Math.max(MIN_FIXED_TOKENS, MIN_FIXED_SHARE * varying)
  })
}

/** Whether the last difference is a fault within the shared prefix, or else the natural end of it. */
function belongs(
  last: Difference,
  shared: SharedPrefix,
  after: Outline,
  { turnEnd, asserted = false }: Relation,
): boolean {
  // Under a marker, a change to the newest turn is the marker's fault, unless that turn holds the instructions.
  const opens = last.part < after.opening + OPENING_PARTS && after.prompt.parts[last.part]?.kind === 'text'
  if (last.part === turnEnd && !opens && after.model.policy.stores === 'markers' && turnEnd < after.last) return false
  if (shared.position - last.position - last.size >= WORTH_MENDING) return true
  const addsTurn = turnEnd !== undefined && turnEnd < after.last
  // What rode on the earlier request's newest turn alone is the natural end of what the two share.
  if (last.section === 'messages') return turnEnd !== undefined && last.part < turnEnd
  if (addsTurn) return true
  if (after.model.policy.stores !== 'markers' || last.section !== 'system') return asserted
  // A marker covers whole blocks, so a change at a block's end loses all of that block.
  if (last.position - after.plan.end(last.part - 1) >= WORTH_MENDING) return true
  return asserted && last.part === after.partsOf('system')[0]
}

/** How much of the shared prefix is text that the later request is the first to hold. A time or an id is too short to count. */
export function newTokensOf({ differences }: Overlap): number {
  const isValue = ({ cause }: Difference): boolean => cause === 'timestamp' || cause === 'identifier'
  return differences.reduce((sum, one) => sum + (isValue(one) ? 0 : one.size), 0)
}

/** Whether the later request holds this share of the earlier one's messages, and more than chance would give. */
export function sharesHistory({ before, after, differences, shared }: Comparison, likeness: number): boolean {
  const edits = differences.filter(({ section }) => section === 'messages')
  if (edits.length === 0 && shared.beforePart === before.last) return true
  const same = edits.reduce((left, { size }) => left - size, shared.position - after.plan.end(after.opening - 1))
  const earlier = before.plan.promptTokens - before.plan.end(before.opening - 1)
  return same >= Math.max(MIN_SHARED_HISTORY, likeness * earlier)
}

/** Positive where `a` has more in common than `b`, or as much and fewer differences. Zero for a tie. */
export function byCloseness(a: Comparison, b: Comparison): number {
  // A few tokens more, such as a question's first word, are chance.
  const more = Math.trunc((a.sameTokens - b.sameTokens) / MIN_SHARED_HISTORY)
  // Another model hides whatever else differs, so it is the least likely partner.
  const faults = ({ differences }: Comparison): number =>
    differences.reduce((sum, one) => sum + (one.cause === 'model_changed' ? 100 : isMechanical(one) ? 1 : 2), 0)
  return more || faults(b) - faults(a)
}

/** The part in which the shared prefix ends. */
export function lastShared(after: Outline, shared: SharedPrefix): number {
  if (endsMidway(after, shared)) return shared.part + 1
  let part = shared.part
  while (part > 0 && ['setting', 'reasoning'].includes(after.part(part).kind)) part--
  return Math.max(0, part)
}

/** Whether enough of the next block is shared to be worth a block of its own. */
export function endsMidway(after: Outline, { part, position, offset }: SharedPrefix): boolean {
  return offset !== undefined && position - after.plan.end(part) >= WORTH_MENDING
}
