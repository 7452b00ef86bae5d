import { firstReaching } from '../../billing/scale.ts'
import { adviceFor } from '../advice.ts'
import { WORTH_MENDING } from '../compare/compare.ts'
import type { Difference } from '../compare/difference.ts'
import { placeAt, placeOf, valueAt } from '../compare/place.ts'
import { labelOf, type Span, volatileSpans } from '../compare/volatile.ts'
import { cachePosition } from '../search/pairing.ts'
import { type BilledCounts, type Diagnosis, promptScale, type TracedCall } from './diagnose.ts'
import { underMinimum } from './policy-faults.ts'

const MAX_SUSPECTS = 10
/** A day of the week or an opening hour is more often a rule than the present. */
const DATE_OR_SECONDS = /\d{4}|\d\d?[/.]\d\d?[/.]\d|:\d\d:\d\d/
const RANDOM_LOOKING = /[\da-f]{8}-[\da-f]{4}-|[\da-f]{16}|^(?:user|usr|sess|session|req|run|trace|cus)[_-]\w*\d/i
const ID_LABEL = /id$|^(?:user|session|request|trace|nonce)$/i

/** What in one request is likely to keep the next from reading the cache, in prompt order. Its text must be whole. */
export function findSuspects({ request, outline }: TracedCall, counts: BilledCounts): Diagnosis[] {
  const {
    plan,
    breakpoints: markers,
    model: { policy },
  } = request
  const { last } = outline
  if (policy.stores === 'nothing' || last < 0) return []
  const scale = promptScale(request, counts.scale)
  const billed = (position: number): number => scale(cachePosition(request, position))
  const lost = (position: number): number => Math.min(billed(position), counts.input - counts.cacheRead)
  // The newest message is expected to vary, unless it is all that there is.
  const fixedEnd = Math.max(0, last - 1)
  const suspects = volatileSuspects({ request, outline }, Math.min(fixedEnd, markers.at(-1)?.part ?? fixedEnd), lost)
  const suspect = (cause: Diagnosis['cause'], part: number, advice: string): number => {
    const place = placeAt(outline.part(part).path)
    return suspects.push({
      cause,
      ...place,
      lostTokens: lost(plan.end(fixedEnd)),
      differences: [],
      advice: () => advice,
    })
  }

  const minimum = policy.stores === 'blocks' ? Math.max(policy.minTokens, policy.blockTokens) : policy.minTokens
  const cached = markers.at(-1)?.part ?? last
  const size = billed(plan.end(cached))
  const head = outline.partsOf('system').at(-1) ?? outline.partsOf('tools').at(-1)
  if (size < minimum) {
    suspect('below_minimum', cached, underMinimum(markers.length > 0 ? 'marked prefix' : 'prompt', size, minimum))
  } else if (policy.stores === 'markers' && markers.length === 0) {
    suspect(
      'no_marker',
      head ?? fixedEnd,
      'This model caches only up to a marker. Mark the last block that stays the same.',
    )
  } else if (markers[0]?.part === last && last > 0 && outline.turnEnds().next().done) {
    const advice = 'The only marker covers the question. Mark the last block that stays the same too.'
    if (plan.end(fixedEnd) >= firstReaching(billed, plan.promptTokens, minimum))
      suspect('marker_on_varying_part', last, advice)
  }
  return suspects
}

/** Only the instructions are searched: a date in the history was sent once and stays as it is. */
function volatileSuspects(
  { request: { plan, model, conversation }, outline }: Pick<TracedCall, 'request' | 'outline'>,
  fixedEnd: number,
  lostWithin: (tokens: number) => number,
): Diagnosis[] {
  const suspects: Diagnosis[] = []
  for (let index = 0; index <= Math.min(Math.max(0, outline.opening - 1), fixedEnd); index++) {
    const part = outline.part(index)
    if (part.kind !== 'text' && part.kind !== 'tool') continue
    const text = part.kind === 'tool' ? part.description : part.text
    for (const { kind, start, end } of volatileSpans(text).filter((one) => isTelling(text, one))) {
      const position = plan.end(index - 1) + Math.floor((plan.length(index) * start) / text.length)
      const kept = model.policy.stores === 'markers' ? plan.end(index - 1) : position
      const lost = plan.end(fixedEnd) - kept
      if (lost < WORTH_MENDING && kept >= WORTH_MENDING) continue
      const difference: Difference = {
        cause: kind,
        part: index,
        beforePart: index,
        path: part.path,
        position,
        size: 0,
        texts: [text, text],
        change: { kind, at: [start, start], before: [start, end], after: [start, end] },
      }
      const place = placeOf(difference, part, (path) => valueAt(conversation.body.value, path))
      const advice = (): string =>
        `If this varies: ${adviceFor(difference, model.policy).replace(/^./, (first) => first.toLowerCase())}`
      suspects.push({ cause: kind, ...place, lostTokens: lostWithin(lost), differences: [difference], advice })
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
