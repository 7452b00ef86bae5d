import { subtractAmounts } from '../../billing/money.ts'
import { formatCount, formatDollars, formatShare } from '../../html/format.ts'
import { CAUSES } from '../../misses/causes.ts'
import type { Miss } from '../../misses/miss.ts'
import type { Placement } from '../../providers/placements.ts'
import { formatPlace, type LogPlace } from '../import/read.ts'
import { cachedShare } from '../tally.ts'
import type { FamilyReport, Finding, ModelComparison, Outcome, Report, Setup, Totals } from './report.ts'

// The sentences that the terminal and the page have in common.

const MAX_OTHER_LINES = 2
const SAME_WITHIN = 0.0005
const WORTH_CHANGING = 0.01

const PLACEMENT_WORDS: Record<Placement, string> = {
  none: 'no marker',
  system: 'marker after the system prompt',
  'newest-turn': 'marker on the newest turn',
  'system-and-turn': 'markers after the system prompt and on the newest turn',
  'shared-prefix': 'marker at the end of the shared prefix',
}

/** The findings that no receipt has. */
const OF_LOGS = {
  never_read: {
    title: 'Cache writes are never read',
    meaning: 'Writing to the cache costs more than uncached input, and no call read what these calls wrote.',
  },
  read_dropped: {
    title: 'A conversation loses its cached prefix',
    meaning:
      'A call read far less than the previous call had cached, though the cache had not expired, and paid for the rest again.',
  },
}

const textOf = (cause: Finding['cause'] | 'none'): { title: string; meaning: string } =>
  cause === 'never_read' || cause === 'read_dropped' ? OF_LOGS[cause] : CAUSES[cause]
export const titleOf = (cause: Finding['cause'] | 'none'): string => textOf(cause).title
export const meaningOf = (cause: Finding['cause']): string => textOf(cause).meaning

export function counted(count: number, noun: string): string {
  return `${formatCount(count)} ${noun}${count === 1 ? '' : 's'}`
}

export function placeOf({ path, offset }: { path: string | null; offset: number | null }): string {
  return `${path ?? ''}${offset === null ? '' : `, offset ${offset}`}`
}

/** Such as ` at system, offset 4`. A miss of the cache's own has no place. */
export function atPlace(miss: Pick<Miss, 'path' | 'offset'>): string {
  return miss.path === null ? '' : ` at ${placeOf(miss)}`
}

function savingOf({ cost, costWithoutCache }: Totals): { amount: number; share: number } | undefined {
  if (cost === null || costWithoutCache === null || Number(costWithoutCache) === 0) return undefined
  const amount = Number(subtractAmounts(costWithoutCache, cost))
  return { amount, share: amount / Number(costWithoutCache) }
}

export function describeSaving(summary: Totals): string {
  const saving = savingOf(summary)
  if (!saving) return `${formatShare(cachedShare(summary))} of the input is read from the cache.`
  const size = `${formatDollars(Math.abs(saving.amount))} (${formatShare(Math.abs(saving.share))})`
  return saving.amount < 0 ? `The cache adds ${size} to the cost.` : `The cache saves ${size}.`
}

/** Only where the provider's own counts are the bill, and differ from ours. */
export function describePrediction({ summary, coverage }: Report): string | undefined {
  if (!coverage?.prompts.requests) return undefined
  const { requests, input, cacheRead } = coverage.prompts
  const [theirs, ours] = [cacheRead, summary.predicted.cacheRead].map((read) => formatShare(read / (input || 1)))
  if (theirs === ours) return undefined
  const subject = requests === summary.requests ? 'The' : `For the ${counted(requests, 'call')} with a prompt, the`
  return `${subject} provider's usage says ${theirs} cached; we predict ${ours} from the prompts.`
}

export function describeLoss({ cause, lostTokens, lostCost }: Finding | Miss): string {
  const tokens = `${counted(lostTokens, 'token')} ${cause === 'never_read' ? 'written but never read' : 'lost'}`
  return lostCost === null ? tokens : `${formatDollars(lostCost)}, ${tokens}`
}

/** Whether money alone shows what the fixes do. */
function isPriced({ findings, fixes }: Report): boolean {
  return (
    fixes[0]?.cost != null && findings.every(({ lostCost, savedTokens }) => lostCost !== null || savedTokens === null)
  )
}

/** A saving is one replay less another, and is taken off the real bill. It cannot bring that below the replay itself. */
function billAfter({ summary, fixes: [first] }: Report, { cost }: Outcome): number {
  const bill = Number(summary.cost)
  return Math.max(bill - (Number(first?.cost) - Number(cost)), Math.min(bill, Number(cost)))
}

/** Undefined where no fix is offered. */
export function describeFixes(report: Report): string | undefined {
  const { fixes, findings, summary } = report
  const [first, last] = [fixes[0], fixes.at(-1)]
  if (!first || !last) return undefined
  const measured = fixes.length - 1
  const all = measured >= findings.filter(({ actionable }) => actionable).length
  const subject = all
    ? measured === 1
      ? 'Its fix saves'
      : 'Their fixes save'
    : `The fixes for ${measured} of them were measured, and save`
  if (!isPriced(report)) return `${subject} ${counted(first.billed - last.billed, 'billed token')}.`
  const after = billAfter(report, last)
  return `${subject} ${formatDollars(Number(summary.cost) - after)}: the bill would be ${formatDollars(after)}, not ${formatDollars(summary.cost)}.`
}

/** A header, and a row for each fix in the order in which they were added. */
export function fixesTable(report: Report): string[][] {
  const { fixes, findings, summary } = report
  const priced = isPriced(report)
  const rows = fixes.slice(1).map((step, at) => {
    const before = fixes[at] as Outcome
    const label = `+ fix ${(step.finding ?? 0) + 1}: ${titleOf(findings[step.finding ?? 0]?.cause ?? 'none')}`
    if (!priced) return [label, formatCount(before.billed - step.billed)]
    return [
      label,
      formatDollars(billAfter(report, before) - billAfter(report, step)),
      formatDollars(billAfter(report, step)),
    ]
  })
  return priced
    ? [['Fix', 'Saves', 'Bill'], ['As billed', '', formatDollars(summary.cost)], ...rows]
    : [['Fix', 'Billed tokens saved'], ...rows]
}

export const SETUP_HEADER = ['Change in cost', 'Cached']

/** How much dearer or cheaper an outcome is. Both are replays, so neither need be the real bill. */
function changeOf(asItIs: Outcome, outcome: Outcome): string {
  const change = sizeOf(outcome) - sizeOf(asItIs)
  if (Math.abs(change) <= SAME_WITHIN * sizeOf(asItIs)) return 'the same'
  const size = outcome.cost === null ? counted(Math.abs(change), 'token') : formatDollars(Math.abs(change))
  return `${size} ${change < 0 ? 'less' : 'more'}`
}

const sizeOf = ({ cost, billed }: Outcome): number => Number(cost ?? billed)

export function setupRows({ asItIs, setups }: ModelComparison, available: boolean): string[][] {
  return setups
    .filter((setup) => setup.available === available)
    .map((setup) => [describeSetup(setup), changeOf(asItIs, setup), formatShare(cachedShare(setup))])
}

/** The one thing to do for a model: make the fixes, change its setup, or nothing. */
export function describeCheapest({ asItIs, withFixes, cheapest }: ModelComparison): string {
  const best = withFixes ?? asItIs
  if (cheapest && sizeOf(cheapest) < (1 - WORTH_CHANGING) * sizeOf(best)) {
    const place = cheapest.path ? ` (${placeOf(cheapest)})` : ''
    return `the cheapest setup is ${describeSetup(cheapest)}${place}. It costs ${changeOf(asItIs, cheapest)} than now${withFixes ? ', and saves more than the fixes do' : ''}.`
  }
  return withFixes ? 'no other setup saves more than the fixes.' : 'no other setup is cheaper.'
}

export function describeSetup({ policy, lifetime, placement }: Setup): string {
  if (policy === 'none') return 'no cache'
  return [policy, placement && PLACEMENT_WORDS[placement], lifetime].filter(Boolean).join(', ')
}

export function describeUnread({ unreadWrites: { writes, tokens, extraCost } }: Report): string | undefined {
  if (writes === 0) return undefined
  const extra = extraCost === null ? '' : ` They cost ${formatDollars(extraCost)} more than uncached input.`
  return `Cache writes that were never read: ${formatCount(writes)}, with ${counted(tokens, 'token')}.${extra}`
}

/** An excerpt as what stands before the difference, the difference, and what follows. */
export function cutExcerpt(text: string, [start, end]: readonly [number, number]): [string, string, string] {
  return [text.slice(0, start), text.slice(start, end), text.slice(end)]
}

/** What the replay with a finding's fix showed. */
export function describeMeasured({ findings, fixes }: Report, index: number): string {
  const { saving = null, savedTokens } = findings[index] ?? {}
  if (savedTokens == null || !fixes.some(({ finding }) => finding === index)) return ''
  if (Number(saving) > 0) return `In a replay of the log, this fix saves ${formatDollars(saving)}.`
  if (!Number(saving) && savedTokens > 0)
    return `In a replay of the log, this fix saves ${counted(savedTokens, 'billed token')}.`
  return 'In a replay of the log, this fix saves money only together with the others.'
}

/** The costliest miss with the call that it should have matched, and then the next costliest. */
export function describeLines({ example: { request, earlier }, lines }: Finding): string {
  const short = (place: LogPlace): string => (place.file === request.file ? `line ${place.line}` : formatPlace(place))
  const first = formatPlace(request)
  const pair = !earlier || formatPlace(earlier) === first ? first : `${first} after ${short(earlier)}`
  const others = new Set(lines.filter((place) => formatPlace(place) !== first).map(short))
  return others.size === 0 ? pair : `${pair}; also ${[...others].slice(0, MAX_OTHER_LINES).join(', ')}`
}

export const TOTALS_HEADER = ['Requests', 'Input', 'Cached', 'Written', 'Cost', 'Without cache']

export function totalsCells(totals: Totals): string[] {
  const { requests, input, cacheWrite, cost, costWithoutCache } = totals
  const shares = [cachedShare(totals), cacheWrite / (input || 1)].map(formatShare)
  return [formatCount(requests), formatCount(input), ...shares, formatDollars(cost), formatDollars(costWithoutCache)]
}

export const FAMILY_HEADER = ['Fixed tokens', 'Varying tokens', 'Requests', 'Cached']

export function familyCells(family: FamilyReport): string[] {
  const counts = [family.fixedTokens, family.varyingTokens, family.requests]
  return [...counts.map(formatCount), formatShare(cachedShare(family))]
}

export function describeFamily({ opening }: FamilyReport): string {
  return opening === null ? '(prompts that share no prefix)' : opening || '(no text)'
}
