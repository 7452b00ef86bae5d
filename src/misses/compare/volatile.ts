export interface Span {
  readonly kind: 'timestamp' | 'identifier' | 'key_order'
  readonly start: number
  readonly end: number
}

const raw = String.raw
const YEAR = raw`(?:19|20)\d\d`
const MONTH = '(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]{0,6}'
const MOMENT = [
  raw`${YEAR}[-/.]\d\d?[-/.]\d\d?(?!\d)`,
  raw`\d\d?[-/.]\d\d?[-/.]${YEAR}`,
  raw`\d\d?/\d\d?/\d\d`,
  raw`${YEAR}年\d\d?月\d\d?日`,
  raw`20\d{6}[t_-]?\d{4,6}z?\b`,
  raw`${MONTH}\.? \d\d?(?:st|nd|rd|th)?\b(?:,? ${YEAR})?`,
  raw`${MONTH} ${YEAR}`,
  // The month's name in any language: 18 July 2026, 18. März 2026, 18 de julio de 2026.
  raw`\d\d?(?:\.|st|nd|rd|th)? (?:de |of )?[a-zà-ÿа-я]{3,10}\.?,? (?:de )?${YEAR}`,
  raw`\d\d?:\d\d(?::\d\d(?:[.,]\d{1,9})?)?(?:\s?[ap]m\b)?(?:z\b| ?(?:utc|gmt))?(?:[+-]\d\d:?\d\d)?`,
  raw`(?:[01]?\d|2[0-3]) ?h ?[0-5]\d(?:m(?:in)?(?:[0-5]\ds)?)?\b`,
  raw`\d\d? ?(?:[ap]m|uhr)\b`,
  raw`\d\d?[時时点]\d\d?分`,
  raw`(?:mon|tues|wednes|thurs|fri|satur|sun)day\b`,
  raw`(?:mon|tue|wed|thu|fri|sat|sun)(?=,? (?:\d|${MONTH} \d))`,
].join('|')
const ID_LABEL = raw`(?<![a-z])(?:id|uuid|nonce|(?:user|session|request|trace|customer|account|tenant|ticket|order|run)(?:id|name)?)`
const VOLATILE = new RegExp(
  [
    raw`\b[\da-f]{8}(?:-[\da-f]{4}){3}-[\da-f]{12}\b`,
    raw`\b((?:${MOMENT})(?:(?:t|,? ?(?:at )?)(?:${MOMENT})){0,4})`,
    raw`\b(?<=${ID_LABEL}["']? ?[:=#] ?["']?)\w[\w@-]{0,63}(?:\.\w{1,24}){0,3}`,
    raw`\b(?<=${ID_LABEL} (?:is )?)(?=[\w-]{0,63}\d)\w[\w-]{0,63}`,
    // Epoch seconds or milliseconds.
    raw`\b(1\d{9}(?:\d{3})?(?:\.\d{1,9})?)\b`,
    raw`\b[\w.+-]{1,40}@[\w-]{1,40}(?:\.\w{2,12}){1,3}`,
    raw`\b(?=[\w-]{0,63}\d)\w[\w-]{4,63}`,
  ].join('|'),
  'gi',
)
/** How far from a place to look for the start and the end of what stands there, its label included. */
const REACH = 80
const LABEL = /(?<![a-z\d])([a-z]{2,20})[^a-z\d\n]*$/i

/** What looks like a time or an id within a stretch of text. */
export function volatileSpans(text: string, from = 0, to: number = text.length): Span[] {
  // Nothing that is looked for runs over a line's end, and the pattern is slow, so it reads no further than it must.
  const near = Math.max(0, from - REACH)
  const base = near + text.slice(near, from).lastIndexOf('\n') + 1
  const after = text.slice(to, to + REACH).indexOf('\n')
  const stretch = text.slice(base, to + (after < 0 ? REACH : after))
  const spans: Span[] = []
  VOLATILE.lastIndex = 0
  for (let found = VOLATILE.exec(stretch); found; found = VOLATILE.exec(stretch)) {
    const start = base + found.index
    const end = start + found[0].length
    if (end >= from && start <= to)
      spans.push({ kind: (found[1] ?? found[2]) ? 'timestamp' : 'identifier', start, end })
    if (end > to) break
  }
  return spans
}

/** `spans` are in order, and do not overlap. */
export function replaceSpans(text: string, spans: Iterable<Span>, replace: (value: string) => string): string {
  let [result, done] = ['', 0]
  for (const { start, end } of spans) {
    result += text.slice(done, start) + replace(text.slice(start, end))
    done = end
  }
  return result + text.slice(done)
}

/** The word before a span on its line, which tells `Today: 2026-07-18` from a date in the rules that follow. */
export function labelOf(text: string, start: number): string {
  return LABEL.exec(text.slice(Math.max(0, start - 32), start))?.[1] ?? ''
}

/** Each outermost pair of braces that opens like a JSON object. It stops at one that never closes. */
export function* objectSpans(text: string): Generator<Span> {
  const opening = /\{\s*"/g
  for (let found = opening.exec(text); found; found = opening.exec(text)) {
    const end = closingBrace(text, found.index) + 1
    if (end === 0) return
    yield { kind: 'key_order', start: found.index, end }
    opening.lastIndex = end
  }
}

function closingBrace(text: string, start: number): number {
  let depth = 0
  let inString = false
  for (let at = start; at < text.length; at++) {
    const character = text[at]
    if (character === '\\') at++
    else if (character === '"') inString = !inString
    else if (!inString && character === '{') depth++
    else if (!inString && character === '}' && --depth === 0) return at
  }
  return -1
}
