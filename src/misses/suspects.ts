import { formatPath } from '../json/path.ts'
import { adviceFor } from './advice.ts'
import { WORTH_MENDING } from './compare.ts'
import { loss, NOWHERE } from './diagnose.ts'
import { locate } from './difference.ts'
import type { Cause, Miss } from './miss.ts'
import { underMinimum } from './policy-faults.ts'
import { type Seen, textsOf } from './seen.ts'
import { labelOf, type Span, volatileSpans } from './volatile.ts'

const MAX_SUSPECTS = 10
/** A day of the week or an opening hour is more often a rule than the present. */
const DATE_OR_SECONDS = /\d{4}|\d\d?[/.]\d\d?[/.]\d|:\d\d:\d\d/
const RANDOM_LOOKING = /[\da-f]{8}-[\da-f]{4}-|[\da-f]{16}|^(?:user|usr|sess|session|req|run|trace|cus)[_-]\w*\d/i
const ID_LABEL = /id$|^(?:user|session|request|trace|nonce)$/i

/** What in one request is likely to keep the next from reading the cache, in prompt order. */
export function findSuspects(seen: Seen): Miss[] {
  const { policy } = seen.model
  if (policy.stores === 'nothing' || seen.last < 0) return []
  const markers = seen.breakpoints
  // The newest message is expected to vary, unless it is all that there is.
  const fixedEnd = seen.last > 0 ? seen.last - 1 : 0
  const fixedTokens = seen.plan.end(fixedEnd)
  const suspect = (cause: Cause, part: number, fix: string): Miss => {
    return { cause, ...NOWHERE, path: formatPath(seen.part(part).path), ...loss(seen, seen.scaled(fixedTokens)), fix }
  }

  const suspects = volatileSuspects(seen, Math.min(fixedEnd, markers.at(-1)?.part ?? fixedEnd))
  const minimum = policy.stores === 'blocks' ? Math.max(policy.minTokens, policy.blockTokens) : policy.minTokens
  const cached = markers.at(-1)?.part ?? seen.last
  const size = seen.scaled(seen.plan.end(cached))
  const head = seen.partsOf('system').at(-1) ?? seen.partsOf('tools').at(-1)
  if (size < minimum) {
    const fact = underMinimum(markers.length > 0 ? 'marked prefix' : 'prompt', size, minimum)
    suspects.push(suspect('below_minimum', cached, fact))
  } else if (policy.stores === 'markers' && markers.length === 0) {
    const fix = 'This model caches only up to a marker. Mark the last block that stays the same.'
    suspects.push(suspect('no_marker', head ?? fixedEnd, fix))
  } else if (markers[0]?.part === seen.last && seen.last > 0 && seen.turnEnds().next().done) {
    const fix = 'The only marker covers the question. Mark the last block that stays the same too.'
    if (fixedTokens >= seen.shortest) suspects.push(suspect('marker_on_varying_part', seen.last, fix))
  }
  return suspects
}

/** Only the instructions are searched: a date in the history was sent once and stays as it is. */
function volatileSuspects(seen: Seen, fixedEnd: number): Miss[] {
  const { plan, model } = seen
  const suspects: Miss[] = []
  const searched = seen.opening > 0 ? seen.opening - 1 : 0
  for (let part = 0; part <= Math.min(searched, fixedEnd); part++) {
    const found = seen.part(part)
    if (found.kind !== 'text' && found.kind !== 'tool') continue
    const text = found.kind === 'tool' ? found.description : (textsOf(found)[0] as string)
    for (const span of volatileSpans(text).filter((one) => isTelling(text, one))) {
      const position = plan.end(part - 1) + Math.floor((plan.length(part) * span.start) / text.length)
      const kept = model.policy.stores === 'markers' ? plan.end(part - 1) : position
      const lost = plan.end(fixedEnd) - kept
      if (lost < WORTH_MENDING && kept >= WORTH_MENDING) continue
      const range: [number, number] = [span.start, span.end]
      const change = { kind: span.kind, at: [span.start, span.start], before: range, after: range } as const
      const section = found.kind === 'tool' ? 'tools' : 'system'
      const located = locate(seen, { path: found.path, texts: [text, text], change })
      const fix = `If this varies: ${adviceFor({ cause: span.kind, section }, model.policy).replace(/^./, (first) => first.toLowerCase())}`
      suspects.push({ cause: span.kind, ...located, before: null, ...loss(seen, seen.scaled(lost)), fix })
      if (suspects.length === MAX_SUSPECTS) return suspects
    }
  }
  return suspects
}

function isTelling(text: string, { kind, start, end }: Span): boolean {
  const value = text.slice(start, end)
  if (kind === 'timestamp') return DATE_OR_SECONDS.test(value)
  return RANDOM_LOOKING.test(value) || (/\d/.test(value) && ID_LABEL.test(labelOf(text, start)))
}
