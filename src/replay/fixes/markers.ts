import { canBeMarked, findBreakpoints, opensPosition } from '../../cache/markers.ts'
import type { MarkerPolicy } from '../../cache/policy.ts'
import { formatPath } from '../../json/path.ts'
import type { JsonObject } from '../../json/values.ts'
import { valueAt } from '../../misses/compare/place.ts'
import { type Prompt, type PromptPart, toPrompt } from '../../prompt/prompt.ts'
import { blockOf, withoutMarkers } from '../../providers/place-markers.ts'
import { lastPartAt } from '../../providers/placements.ts'
import { cutOf } from '../findings/fixed-end.ts'
import type { RequestPair } from '../findings/metered-request.ts'
import type { ClusterShape, Fix } from './fix.ts'
import type { MoveSource, RequestEdit } from './request-edit.ts'

/** What the fixes want done to a request's markers. */
export interface MarkerPlan {
  /** Mark the end of the shared prefix, and in a conversation the newest turn. */
  mark: boolean
  /** Mark the newest turn, and keep the other markers. */
  newestTurn: boolean
  /** The last scope that text was moved from, and how many text parts the opening then had left. */
  moved: MoveSource | 'tools' | undefined
  openingParts: number
  /** How many closing parts are gone on the next turn. Infinity: all since the last reply. */
  transient: number
  bridge: boolean
  lengthen: boolean
  dropInHead: boolean
  dropInMessages: boolean
}

export function noMarkerChanges(): MarkerPlan {
  return {
    mark: false,
    newestTurn: false,
    bridge: false,
    lengthen: false,
    dropInHead: false,
    dropInMessages: false,
    moved: undefined,
    openingParts: 0,
    transient: 0,
  }
}

const MAX_OPENING = 32

/** From a part's number to the offset at which its text is split, if it is. */
type Marks = Map<number, number | undefined>

/** Writes the plan into the request. Text that goes to the end is added afterwards, so no marker covers it. */
export function remark(edit: RequestEdit, shape: ClusterShape): void {
  const { request, endpoint, markers: plan, model, sentMarkers } = edit
  const { policy, laterSystem } = model
  const { mark, transient, bridge, lengthen, dropInHead, dropInMessages, moved } = plan
  const hasWork =
    mark ||
    plan.newestTurn ||
    transient ||
    bridge ||
    lengthen ||
    dropInHead ||
    dropInMessages ||
    (moved && sentMarkers.length > 0)
  if (policy.stores !== 'markers' || !hasWork) return
  const conversation = edit.read()
  const prompt = toPrompt(conversation, policy, laterSystem)
  const present = findBreakpoints(conversation, prompt.parts, policy).map(({ part }) => part)
  const marks = chooseMarks(prompt, present, plan, shape, policy)

  withoutMarkers(request)
  const openai = policy.markerRules === 'openai' || endpoint === 'responses'
  if (policy.markerRules === 'openai') {
    request.prompt_cache_options = { ...(request.prompt_cache_options as JsonObject), mode: 'explicit' }
  }
  const [usual] = Object.keys(policy.lifetimes)
  // Last first, since making a block of `instructions` shifts the paths after it.
  for (const [part, offset] of [...marks].sort(([a], [b]) => b - a).slice(0, policy.maxMarkers)) {
    const sent = sentMarkers.at(part < prompt.sections.messages[0] ? 0 : -1)?.ttl ?? usual
    const ttl = plan.lengthen ? longestLifetime(policy) : sent
    const marker: JsonObject = openai ? { mode: 'explicit' } : { type: 'ephemeral' }
    if (ttl !== usual) marker.ttl = ttl
    const [marked, next] = prompt.parts.slice(part, part + 2) as [PromptPart, PromptPart?]
    const block = blockOf(request, next && 'nested' in next ? asText(request, marked) : marked, endpoint, offset)
    block[openai ? 'prompt_cache_breakpoint' : 'cache_control'] = marker
  }
}

function chooseMarks(
  prompt: Prompt,
  present: number[],
  plan: MarkerPlan,
  shape: ClusterShape,
  policy: MarkerPolicy,
): Marks {
  const { parts, sections } = prompt
  const [opening] = sections.messages
  const lastBefore = (end: number): number => parts.findLastIndex((part, at) => at < end && canBeMarked(part))
  const afterReply = Math.max(opening, parts.findLastIndex(({ role }) => role === 'assistant') + 1)
  const newest = lastBefore(Math.max(afterReply, parts.length - plan.transient))
  const places = plan.mark || plan.moved !== undefined

  const kept = present.filter((part) => (places ? parts[part]?.kind === 'tool' : part <= newest))
  const marks: Marks = new Map(kept.map((part) => [part, undefined]))
  if (places ? shape.converses : plan.transient > 0 || plan.newestTurn) marks.set(newest, undefined)
  if (places) {
    const end = shape.end ? lastPartAt(parts, shape.end.path) : -1
    if (plan.moved || end < 0) marks.set(lastBefore(opening), undefined)
    if (plan.moved === 'opening') {
      const texts = parts.flatMap((part, at) => (at >= opening && part.kind === 'text' && part.text ? at : []))
      marks.set(texts[plan.openingParts - 1] ?? -1, undefined)
    } else if (end >= (plan.moved ? opening : 0))
      marks.set(lastBefore(end + 1), cutOf(parts[end] as PromptPart, shape.end))
  }
  marks.delete(-1)
  if (plan.bridge) bridge(marks, parts, policy)
  for (const part of marks.keys()) if (part < opening ? plan.dropInHead : plan.dropInMessages) marks.delete(part)
  return marks
}

/** Spends the markers that are left on reaching further back from the last one. */
function bridge(marks: Marks, parts: readonly PromptPart[], { maxMarkers, lookback }: MarkerPolicy): void {
  const [last = 0, floor = -1] = [...marks.keys()].sort((a, b) => b - a)
  for (let part = last, positions = 0; part > floor + 1 && marks.size < maxMarkers; part--) {
    const before = parts[part - 1] as PromptPart
    if (opensPosition(parts[part] as PromptPart, before) && ++positions >= lookback && canBeMarked(before)) {
      marks.set(part - 1, undefined)
      positions = 0
    }
  }
}

function longestLifetime({ lifetimes }: MarkerPolicy): string {
  return Object.entries(lifetimes).reduce((a, b) => (b[1].seconds > a[1].seconds ? b : a))[0]
}

/** How a request is left with no marker but those that a sentence names. */
export function noOtherMarker({ markerRules }: MarkerPolicy): string {
  return markerRules === 'openai' ? 'set prompt_cache_options.mode to "explicit"' : 'send no top-level cache_control'
}

/** The field to add, for a reader who has not met markers. */
export function markerField({ markerRules }: MarkerPolicy): string {
  const field =
    markerRules === 'openai'
      ? '"prompt_cache_breakpoint": {"mode": "explicit"}'
      : '"cache_control": {"type": "ephemeral"}'
  return `A marker is the field ${field} on a block.`
}

function changing(change: Partial<MarkerPlan>, describe: Fix['describe']): Fix {
  return { apply: ({ markers }) => void Object.assign(markers, change), describe, changesPrompt: false }
}

export function markSharedPrefix(policy: MarkerPolicy): Fix {
  return changing({ mark: true }, ({ end, converses }) => {
    const place = !end
      ? 'Put a marker at the end of the system prompt'
      : end.split
        ? `Split the text of ${end.path} into two blocks where its fixed part ends, at offset ${end.split.offset}. Put a marker on the first`
        : `Put a marker on ${end.path}, the last block that stays the same`
    const turn = converses ? ', and one on the last block of the newest turn' : ''
    return `${place}${turn}. Remove the other markers from the system prompt and the messages, and ${noOtherMarker(policy)}. ${markerField(policy)}`
  })
}

/** For a last marker that stands before the history, or before a document that several requests hold. */
export function markRepeatedText(policy: MarkerPolicy): Fix {
  const betweenConversations = markSharedPrefix(policy)
  let marksPrefix = false
  return {
    learn(_, { continues }) {
      marksPrefix ||= !continues
    },
    apply(edit, shape) {
      if (marksPrefix) betweenConversations.apply(edit, shape)
      else edit.markers.newestTurn = true
    },
    describe: (shape) =>
      marksPrefix
        ? betweenConversations.describe(shape)
        : `Also put a marker on the last block of the last message, in every request. ${markerField(policy)}`,
    changesPrompt: false,
  }
}

/** For a marker that covers what varies: between conversations, from one turn to the next, or both. */
export function moveMarkers(policy: MarkerPolicy): Fix {
  const betweenConversations = markSharedPrefix(policy)
  let [marksPrefix, transient, example] = [false, 0, '']
  /** The words that the passing text opens with, where it ends the newest block and has none of its own. */
  let opening: string | undefined
  const learnSuffix = ({ before, after, shared }: RequestPair): boolean => {
    const [sent, kept] = [before.part(before.last), after.prompt.parts[shared.part + 1]]
    if (shared.beforePart + 1 !== before.last || !kept || !('text' in sent) || !('text' in kept)) return false
    if (!kept.text || !sent.text.startsWith(kept.text)) return false
    const suffix = sent.text.slice(kept.text.length, kept.text.length + MAX_OPENING).replace(/\d.*/s, '')
    opening ??= suffix
    while (!suffix.startsWith(opening)) opening = opening.slice(0, -1)
    return opening.trim() !== ''
  }
  return {
    learn(_, pair) {
      const { before, after, shared, continues } = pair
      marksPrefix ||= !continues
      if (!continues) return
      const onlyRemoved = after.prompt.parts[shared.part + 1]?.role === 'assistant' && shared.beforePart < before.last
      transient = Math.max(transient, onlyRemoved ? before.last - shared.beforePart : learnSuffix(pair) ? 1 : Infinity)
      example ||= formatPath(before.part(before.last).path)
    },
    apply(edit, shape) {
      if (marksPrefix) betweenConversations.apply(edit, shape)
      edit.markers.transient = transient
      const last = transient === 1 && opening ? edit.read().messages.at(-1) : undefined
      const cut = last && 'text' in last ? last.text.lastIndexOf(opening as string) : 0
      if (last && cut > 0) blockOf(edit.request, asText(edit.request, last), edit.endpoint, cut)
    },
    describe(shape) {
      if (transient === 0) return betweenConversations.describe(shape)
      const blocks = transient === 1 ? 'the last block is' : `the last ${transient} blocks are`
      const where =
        transient === Infinity
          ? "The newest message changes when the next turn sends it again. Move its marker back to the last block of the model's latest reply"
          : opening
            ? `The text from ${JSON.stringify(opening.trim())} on is gone on the next turn. Give it a block of its own, and move the marker to the block before`
            : `In each request ${blocks} gone on the next turn, as ${example} was. Move the marker to the block before`
      const prefix = marksPrefix ? `, put another on ${shape.end?.path ?? 'the end of the system prompt'}` : ''
      return `${where}${prefix}, and ${noOtherMarker(policy)}.`
    },
    changesPrompt: false,
  }
}

/** A tool's result as its first text, so that a marker or a split there leaves the result's later blocks out. */
function asText(request: JsonObject, part: PromptPart): PromptPart {
  if (part.kind !== 'tool_result' || part.text === '') return part
  const result = valueAt(request, part.path) as JsonObject
  const key = result.content == null ? 'output' : 'content'
  if (typeof result[key] === 'string')
    result[key] = [{ type: key === 'output' ? 'input_text' : 'text', text: result[key] }]
  return { kind: 'text', role: 'tool', text: part.text, path: [...part.path, key, 0] }
}

export function bridgeLookback({ lookback, maxMarkers }: MarkerPolicy): Fix {
  const sentence = `A marker looks back ${lookback} blocks. Add one every ${lookback} blocks before the last, up to ${maxMarkers} in all.`
  return changing({ bridge: true }, () => sentence)
}

export function lengthenLifetime(policy: MarkerPolicy): Fix {
  return changing({ lengthen: true }, () => `Give every marker the ttl "${longestLifetime(policy)}".`)
}

export function dropMarkers(inMessages: boolean, implicit: boolean): Fix {
  const where = inMessages ? 'in the messages' : 'on the tools and the system prompt'
  const how = implicit ? ', by setting prompt_cache_options.mode to "explicit"' : ''
  const sentence = `Drop the markers ${where}${how}: what they write is never read, and a write costs more than uncached input.`
  return changing(inMessages ? { dropInMessages: true } : { dropInHead: true }, () => sentence)
}
