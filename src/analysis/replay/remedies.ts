import type { Conversation, Part, SettingName } from '../../conversation/conversation.ts'
import { canonicalJson } from '../../conversation/json.ts'
import { formatPath, type Path } from '../../conversation/path.ts'
import type { Section } from '../../conversation/prompt.ts'
import type { Comparison } from '../misses/compare.ts'
import type { Diagnosis } from '../misses/diagnose.ts'
import type { Difference } from '../misses/difference.ts'
import { toolName } from '../misses/sections.ts'
import { labelOf, objectSpans, volatileSpans } from '../misses/volatile.ts'
import type { FixedEnd } from './families.ts'
import { entryOf } from './tally.ts'

export type MarkerChange = 'mark' | 'bridge' | 'lengthen' | 'drop-in-head' | 'drop-in-messages'

/** A finding's fix for one family, in a form that can be replayed. */
export interface Remedy {
  /** Sees each miss of the finding, to find out all that varies. */
  learn?(difference: Difference, comparison: Comparison): void
  /** Gives the same object where there is nothing to change. `converses` is whether the family has follow-ups. */
  rewrite?(conversation: Conversation, converses: boolean): Conversation
  readonly markers?: MarkerChange
}

const MOST_PLACES = 16
const MOST_LABELS = 32
const MOST_TOOLS = 512
/** Stands where text was taken out, so that the part and its marker stay, and what follows keeps its label. */
const STAND_IN = '0'
const SENTENCES = /(?<=\n|[.!?] )/

/** Undefined where a fix cannot be made from the log: another model, or a history that was never sent. */
export function remedyFor({ miss, differences: [difference] }: Diagnosis, { after }: Comparison): Remedy | undefined {
  const kind = difference && after.prompt.parts[difference.part]?.kind
  switch (miss.cause) {
    case 'timestamp':
    case 'identifier':
      return kind === 'text' || kind === 'tool' ? moveSpans(miss.cause) : undefined
    case 'system_changed':
      return moveSentences()
    case 'key_order':
      return { rewrite: (conversation) => mapParts(conversation, difference?.section as Section, sortKeys) }
    case 'tools_reordered':
      return { rewrite: (conversation) => withTools(conversation, conversation.tools) }
    case 'tools_changed':
      return sameTools()
    case 'setting_changed':
      return difference?.detail === 'images' ? undefined : sameSetting(difference?.detail as SettingName)
    case 'below_minimum':
      return after.breakpoints.length > 0 && after.plan.promptTokens >= after.shortest ? { markers: 'mark' } : undefined
    case 'no_marker':
    case 'marker_on_varying_part':
      return { markers: 'mark' }
    case 'beyond_lookback':
      return { markers: 'bridge' }
    case 'expired':
      return { markers: 'lengthen' }
    default:
      return undefined
  }
}

const samePath = (a: Path, b: Path): boolean => a.length === b.length && a.every((step, at) => step === b[at])

function mapParts(conversation: Conversation, section: Section, change: (part: Part) => Part): Conversation {
  const parts: readonly Part[] = conversation[section]
  const changed = parts.map(change)
  return changed.every((part, at) => part === parts[at]) ? conversation : { ...conversation, [section]: changed }
}

/**
 * Text that varies with each request is left out here, and billed as fresh input at the end. Text that holds for a
 * whole conversation goes before its first message, where the later turns read it.
 */
function relocate(conversation: Conversation, moved: string[], toOpening: boolean): Conversation {
  if (!toOpening || moved.length === 0) return conversation
  const part: Part = { kind: 'text', role: 'user', text: moved.join(' '), path: ['moved'] }
  return { ...conversation, messages: [part, ...conversation.messages] }
}

function moveSpans(kind: 'timestamp' | 'identifier'): Remedy {
  const places = new Map<string, { section: Section; path: Path; from: number; to: number; fromEnd: number }>()
  const labels = new Set<string>()
  let variesByTurn = false
  return {
    learn({ section, path, change, texts: [, text] }, { continues }) {
      variesByTurn ||= continues || section === 'messages'
      if (!change || !section || (places.size === MOST_PLACES && !places.has(path.join()))) return
      const [start, end] = change.after
      const place = entryOf(places, path.join(), () => ({ section, path, from: start, to: end, fromEnd: 0 }))
      place.from = Math.min(place.from, start)
      place.to = Math.max(place.to, end)
      place.fromEnd = Math.max(place.fromEnd, text.length - start)
      if (labels.size < MOST_LABELS) labels.add(labelOf(text, start))
    },
    rewrite(conversation, converses) {
      const moved: string[] = []
      let rewritten = conversation
      for (const { section, path, from, to, fromEnd } of places.values()) {
        const without = (text: string): string =>
          // An earlier fix may have shortened the text, which its distance from the end survives.
          volatileSpans(text, Math.min(from, text.length - fromEnd), to)
            .filter((span) => span.kind === kind && labels.has(labelOf(text, span.start)))
            .reduceRight((left, { start, end }) => {
              moved.push(text.slice(start, end))
              return left.slice(0, start) + STAND_IN + left.slice(end)
            }, text)
        rewritten = mapParts(rewritten, section, (part) => {
          if (!samePath(part.path, path)) return part
          if (part.kind === 'tool')
            return { ...part, description: without(part.description), schema: without(part.schema) }
          return part.kind === 'text' ? { ...part, text: without(part.text) } : part
        })
      }
      return relocate(rewritten, moved, converses && !variesByTurn)
    },
  }
}

function moveSentences(): Remedy {
  const textsIn = ({ system }: Conversation): string[] =>
    system.flatMap((part) => (part.kind === 'text' ? part.text.split(SENTENCES) : []))
  let fixed: Set<string> | undefined
  let learned: Comparison['after']['receipt'] | undefined
  let variesByTurn = false
  return {
    learn(_, { before, after, continues }) {
      variesByTurn ||= continues
      if (learned === after.receipt) return
      for (const seen of learned === before.receipt ? [after] : [before, after]) {
        const sentences = textsIn(seen.conversation)
        fixed = new Set(fixed ? sentences.filter((sentence) => fixed?.has(sentence)) : sentences)
      }
      learned = after.receipt
    },
    rewrite(conversation, converses) {
      const moved: string[] = []
      const system: Part[] = []
      for (const part of conversation.system) {
        const sentences = part.kind === 'text' ? part.text.split(SENTENCES) : []
        const text = sentences.filter((sentence) => fixed?.has(sentence) || !moved.push(sentence)).join('')
        const last = system.at(-1)
        if (part.kind !== 'text') system.push(part)
        else if (text || !last) system.push({ ...part, text: text || STAND_IN })
        else if (part.marker) system[system.length - 1] = { ...last, marker: part.marker }
      }
      return moved.length === 0
        ? conversation
        : relocate({ ...conversation, system }, moved, converses && !variesByTurn)
    },
  }
}

function sortKeys(part: Part): Part {
  const sorted = (text: string): string => {
    let [result, done] = ['', 0]
    for (const { start, end } of objectSpans(text)) {
      const object = text.slice(start, end)
      result += text.slice(done, start) + (canonicalJson(object) ?? object)
      done = end
    }
    return result + text.slice(done)
  }
  if (part.kind === 'tool') return { ...part, schema: sorted(part.schema) }
  if (part.kind === 'tool_call') return { ...part, arguments: sorted(part.arguments) }
  if (part.kind === 'other') return { ...part, json: sorted(part.json) }
  return part.kind === 'text' || part.kind === 'tool_result' ? { ...part, text: sorted(part.text) } : part
}

/** In order of name. A marker among them goes on the last. */
function withTools(conversation: Conversation, unsorted: Conversation['tools']): Conversation {
  const marker = conversation.tools.findLast((tool) => tool.marker)?.marker
  const tools = unsorted
    .toSorted((a, b) => (toolName(a) < toolName(b) ? -1 : 1))
    .map((tool, at) => ({ ...tool, marker: at === unsorted.length - 1 ? marker : undefined }))
  return { ...conversation, tools }
}

/** Every tool that was ever offered, as it was first defined. */
function sameTools(): Remedy {
  const tools = new Map<string, Conversation['tools'][number]>()
  return {
    learn(_, { before, after }) {
      for (const tool of [...before.conversation.tools, ...after.conversation.tools]) {
        if (tools.size < MOST_TOOLS) entryOf(tools, toolName(tool), () => tool)
      }
    },
    rewrite: (conversation) =>
      withTools(conversation, [...tools.values(), ...conversation.tools.filter((tool) => !tools.has(toolName(tool)))]),
  }
}

/** A setting takes no tokens, so leaving it out of every request is as good as giving each the same. */
function sameSetting(name: SettingName): Remedy {
  return {
    rewrite: (conversation) =>
      conversation.settings[name]
        ? { ...conversation, settings: { ...conversation.settings, [name]: undefined } }
        : conversation,
  }
}

/** Gives the fixed text of a block a block of its own, which can take a marker. */
export function splitAt(conversation: Conversation, end: FixedEnd | undefined): Conversation {
  if (!end?.split) return conversation
  const { offset, ending } = end.split
  for (const section of ['system', 'messages'] as const) {
    const at = conversation[section].findIndex((part) => formatPath(part.path) === end.path)
    const part = conversation[section][at]
    if (part?.kind !== 'text') continue
    const found = part.text.lastIndexOf(ending, offset - ending.length)
    const cut = (found < 0 ? part.text.indexOf(ending) : found) + ending.length
    if (cut < ending.length) break
    const halves: Part[] = [
      { ...part, text: part.text.slice(0, cut), marker: undefined },
      { ...part, text: part.text.slice(cut), path: ['rest'] },
    ]
    return { ...conversation, [section]: conversation[section].toSpliced(at, 1, ...halves) }
  }
  return conversation
}
