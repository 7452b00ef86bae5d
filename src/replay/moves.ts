import type { Comparison } from '../misses/compare.ts'
import { labelOf, replaceSpans, volatileSpans } from '../misses/volatile.ts'
import type { Conversation, Part } from '../prompt/conversation.ts'
import { formatPath, type Path } from '../prompt/path.ts'
import type { Section } from '../prompt/prompt.ts'
import type { FixedEnd } from './families.ts'
import { mapParts, type Remedy } from './remedy.ts'
import { entryOf } from './tally.ts'

const MAX_PLACES = 16
const MAX_LABELS = 32
/** Stands where text was taken out, so that the part and its marker stay, and what follows keeps its label. */
const STAND_IN = '0'
const SENTENCES = /(?<=\n|[.!?] )/

const samePath = (a: Path, b: Path): boolean => a.length === b.length && a.every((step, at) => step === b[at])

/**
 * Text that varies with each request is left out here, and billed as fresh input at the end. Text that holds for a
 * whole conversation goes before its first message, where the later turns read it.
 */
function relocate(conversation: Conversation, moved: string[], toOpening: boolean): Conversation {
  if (!toOpening || moved.length === 0) return conversation
  const part: Part = { kind: 'text', role: 'user', text: moved.join(' '), path: ['moved'] }
  return { ...conversation, messages: [part, ...conversation.messages] }
}

export function moveSpans(kind: 'timestamp' | 'identifier'): Remedy {
  const places = new Map<string, { section: Section; path: Path; from: number; to: number; fromEnd: number }>()
  const labels = new Set<string>()
  let variesByTurn = false
  return {
    learn({ section, path, change, texts: [, text] }, { continues }) {
      variesByTurn ||= continues || section === 'messages'
      if (!change || !section || (places.size === MAX_PLACES && !places.has(path.join()))) return
      const [start, end] = change.after
      const place = entryOf(places, path.join(), () => ({ section, path, from: start, to: end, fromEnd: 0 }))
      place.from = Math.min(place.from, start)
      place.to = Math.max(place.to, end)
      place.fromEnd = Math.max(place.fromEnd, text.length - start)
      if (labels.size < MAX_LABELS) labels.add(labelOf(text, start))
    },
    rewrite(conversation, converses) {
      const moved: string[] = []
      let rewritten = conversation
      for (const { section, path, from, to, fromEnd } of places.values()) {
        const without = (text: string): string => {
          // An earlier fix may have shortened the text, which its distance from the end survives.
          const spans = volatileSpans(text, Math.min(from, text.length - fromEnd), to)
          const varying = spans.filter((span) => span.kind === kind && labels.has(labelOf(text, span.start)))
          return replaceSpans(text, varying, (value) => {
            moved.push(value)
            return STAND_IN
          })
        }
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

export function moveSentences(): Remedy {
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
