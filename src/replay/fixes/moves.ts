import type { Policy } from '../../cache/policy.ts'
import { lastShared } from '../../misses/compare/compare.ts'
import type { Difference } from '../../misses/compare/difference.ts'
import { labelOf, volatileSpans } from '../../misses/compare/volatile.ts'
import type { Range } from '../../misses/miss.ts'
import type { RequestPair } from '../findings/metered-request.ts'
import type { ClusterShape, Fix } from './fix.ts'
import { FixedText, wholeLines } from './fixed-text.ts'
import { markerField, noOtherMarker } from './markers.ts'
import { type MoveSource, POINTER, type RequestEdit, SEPARATOR, textIn } from './request-edit.ts'

const MAX_QUOTED = 3
const QUOTE_LENGTH = 40
/** How far into a first message a time or an id is looked for. */
const MAX_SEARCHED = 16_384
const MAX_VALUE_LENGTH = 160
const MIN_LEAD_LENGTH = 5
const SCOPE_NAMES: Record<MoveSource, string> = {
  system: 'the system prompt',
  opening: 'the first user message',
}

interface Marking {
  readonly policy: Policy
  readonly hasMarkers: boolean
}

export function markingOf({ model, breakpoints }: RequestPair['after']): Marking {
  return { policy: model.policy, hasMarkers: breakpoints.length > 0 }
}

/** Where a difference stands, if text can be moved from there. */
export function scopeOf({ section, part }: Difference, { after }: RequestPair): MoveSource | undefined {
  if (section !== 'messages') return section === 'system' ? section : undefined
  const answered = after.prompt.parts.slice(after.opening, part + 1).some(({ role }) => role === 'assistant')
  return answered ? undefined : 'opening'
}

/** How many of the user's turns the shared prefix reaches into, as it does past examples that are sent as turns. */
export function turnsShared(pair: RequestPair): number {
  const ends = [...pair.after.turnEnds()]
  const answered = ends.filter((end) => end < pair.shared.part).length
  const reachesNext =
    answered === ends.length || pair.after.part(lastShared(pair.after, pair.shared)).role !== 'assistant'
  return answered === 0 || reachesNext ? answered + 1 : answered
}

/** Moves whatever varies behind the text that stays the same. */
export function moveVarying(scope: MoveSource, { before, after }: RequestPair, turns = 1): Fix {
  const text = new FixedText(textIn(before.conversation, scope, turns))
  const sample = textIn(after.conversation, scope, turns)
  const marked = markingOf(after)
  let variesByTurn = false
  // What holds for a whole conversation is read by its later turns, if it stays in one place.
  const staysPut = ({ converses }: ClusterShape): boolean => converses && !variesByTurn && turns === 1
  return {
    learn(_, pair) {
      variesByTurn ||= pair.continues
      for (const { conversation } of [pair.before, pair.after]) text.learn(textIn(conversation, scope, turns))
    },
    apply(edit, shape) {
      edit.editText(
        scope,
        (sent) => {
          const split = text.split(sent)
          if (split) noteMove(edit, scope, split.varying, staysPut(shape))
          return split?.fixed
        },
        turns,
      )
    },
    describe: (shape) => describeMove(scope, text.split(sample)?.varying ?? [], staysPut(shape), shape, marked, turns),
    changesPrompt: true,
  }
}

/**
 * Moves one line that changes every turn, out of a first message whose other text is each conversation's own. The line
 * is found again by the words that it opens with, or as a time or an id. Undefined where neither would find it.
 */
export function moveLine({ cause, texts: [, sample], change }: Difference, { after }: RequestPair): Fix | undefined {
  if (!change || change.after[1] - change.after[0] > MAX_VALUE_LENGTH) return undefined
  const [start] = change.after
  const lead = sample
    .slice(sample.lastIndexOf('\n', start - 1) + 1, start)
    .slice(-QUOTE_LENGTH)
    .replace(/\S*$/, '')
    .replace(/\d.*/, '')
  const label = labelOf(sample, start)
  const isValue = cause === 'timestamp' || cause === 'identifier'
  if (!isValue && lead.trim().length < MIN_LEAD_LENGTH) return undefined
  const quoted = sample.slice(...wholeLines(sample, change.after))
  const marked = markingOf(after)
  const find = (text: string): Range | undefined => {
    const led = lead.trim().length < MIN_LEAD_LENGTH ? -1 : text.indexOf(lead)
    if (led >= 0) return wholeLines(text, [led + lead.length, led + lead.length + 1])
    const spans = isValue ? volatileSpans(text, 0, MAX_SEARCHED) : []
    const span = spans.find((one) => one.kind === cause && labelOf(text, one.start) === label)
    return span && wholeLines(text, [span.start, span.end])
  }
  return {
    apply(edit) {
      edit.editText('opening', (sent) => {
        const found = find(sent)
        const line = found && sent.slice(...found)
        if (!found || !line || line.includes(SEPARATOR) || line === sent) return undefined
        noteMove(edit, 'opening', [line.trim()], false)
        return sent.slice(0, found[0]) + sent.slice(found[1])
      })
    },
    describe: (shape) => describeMove('opening', [quoted], false, shape, marked),
    changesPrompt: true,
  }
}

export function noteMove(
  edit: RequestEdit,
  scope: MoveSource | 'tools',
  pieces: readonly string[],
  staysPut: boolean,
): void {
  ;(staysPut ? edit.toOpening : edit.toEnd).push(...pieces)
  if (edit.markers.moved !== 'opening') edit.markers.moved = scope
}

export function quote(piece: string): string {
  const words = piece
    .slice(0, 4 * QUOTE_LENGTH)
    .replace(/\s+/g, ' ')
    .trim()
  return `"${words.length > QUOTE_LENGTH ? `${words.slice(0, QUOTE_LENGTH).toWellFormed()}…` : words}"`
}

function describeMove(
  scope: MoveSource,
  pieces: string[],
  staysPut: boolean,
  shape: ClusterShape,
  marking: Marking,
  turns = 1,
): string {
  const examples = pieces.length > 0 ? ` (${pieces.slice(0, MAX_QUOTED).map(quote).join(', ')})` : ''
  const end = endOfRequest(shape)
  const to = staysPut ? 'the end of the first user message, and keep it there on later turns' : end
  const from = turns === 1 ? SCOPE_NAMES[scope] : `the user's first ${turns} turns`
  const pointer = turns === 1 ? '' : ` If that leaves a user turn empty, fill it with "${POINTER}"`
  const move = `Move the text that varies in ${from}${examples} to ${to}.${pointer}`
  return `${move}${describeMarkers(scope, staysPut, shape, marking, turns)}`
}

export function endOfRequest({ converses }: ClusterShape): string {
  return `the end of the last message${converses ? ', and leave it out of that message on later turns' : ''}`
}

/** What a move needs beside it where a model caches at markers. It opens with a space. */
export function describeMarkers(
  scope: MoveSource | 'tools',
  staysPut: boolean,
  shape: ClusterShape,
  { policy, hasMarkers }: Marking,
  turns = 1,
): string {
  if (policy.stores !== 'markers') return ''
  if (!hasMarkers)
    return staysPut ? '' : ' Give it a block of its own, and when you add markers, put the last one before it.'

  const places = [
    'at the end of the system prompt',
    scope === 'opening' && `at the end of the fixed text of ${turns === 1 ? 'that message' : 'the messages'}`,
    scope !== 'opening' &&
      /^(messages|input)/.test(shape.end?.path ?? '') &&
      `where the fixed text of ${shape.end?.path} ends`,
    shape.converses && (staysPut ? 'on the last block of the newest turn' : 'on the block before the moved text'),
  ]
  const markers = places.filter(Boolean).join(' and ')
  return ` Give it a block of its own. Put markers ${markers}, no other in the messages, and ${noOtherMarker(policy)}. ${markerField(policy)}`
}
