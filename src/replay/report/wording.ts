import { subtractAmounts } from '../../billing/money.ts'
import { formatCount, formatDollars, formatShare } from '../../html/format.ts'
import type { Miss } from '../../misses/miss.ts'
import type { Placement } from '../../providers/placements.ts'
import { formatPlace } from '../import/read.ts'
import { cachedShare } from '../tally.ts'
import type {
  Choice,
  FamilyReport,
  Finding,
  FixStep,
  ModelComparison,
  Outcome,
  Report,
  Setup,
  Totals,
} from './report.ts'

// The sentences that the terminal and the page have in common.

const PLACEMENT_WORDS: Record<Placement, string> = {
  none: 'no marker',
  system: 'marker after the system prompt',
  'newest-turn': 'marker on the newest turn',
  'system-and-turn': 'markers after the system prompt and on the newest turn',
  'shared-prefix': 'marker at the end of the shared prefix',
}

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

/** Dollars, or billed tokens for want of a price. */
export function priceOf({ cost, billed }: Outcome): string {
  return cost === null ? `${formatCount(billed)} tokens` : formatDollars(cost)
}

export function savingOf({ cost, costWithoutCache }: Totals): { amount: number; share: number } | undefined {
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

export function describePrediction({ summary, families }: Report): string | undefined {
  const { input, cacheRead, predicted } = summary
  if (predicted.cacheRead === cacheRead || (predicted.cacheRead === 0 && families.length === 0)) return undefined
  const ours = formatShare(cachedShare({ input, cacheRead: predicted.cacheRead }))
  return `The provider's usage says ${formatShare(cachedShare(summary))} cached; our index predicts ${ours}.`
}

export function describeLoss({ cause, lostTokens, lostCost }: Finding | Miss): string {
  const tokens = `${counted(lostTokens, 'token')} ${cause === 'never_read' ? 'written in vain' : 'lost'}`
  return lostCost === null ? tokens : `${tokens}, ${formatDollars(lostCost)}`
}

export function describeStep({ finding }: FixStep, findings: readonly Finding[]): string {
  return finding === null ? 'as it is' : `+ fix ${finding + 1} (${findings[finding]?.cause})`
}

/** The first and the last replay, both by our index, and what lies between them. Undefined where no fix is offered. */
export function describeFixes({ fixes, findings }: Report): { saving: string; from: string } | undefined {
  const [first, last] = [fixes[0], fixes.at(-1)]
  if (!first || !last) return undefined
  const priced = first.cost !== null && last.cost !== null && isPriced(findings)
  const saving = priced
    ? formatDollars(subtractAmounts(first.cost as string, last.cost as string))
    : `${formatCount(first.billed - last.billed)} tokens`
  const [before, after] = [first, last].map(
    (step) => `${formatShare(cachedShare(step))} cached${priced ? ` at ${priceOf(step)}` : ''}`,
  )
  return { saving, from: `Replayed: ${before} as it is, ${after} with them.` }
}

/** Whether money alone shows what the fixes do. */
export function isPriced(findings: readonly Finding[]): boolean {
  return findings.every(({ lostCost, savedTokens }) => lostCost !== null || savedTokens == null)
}

/** The rows that every way to cache is set beside. */
export function baselines({ asItIs, withFixes }: ModelComparison): [label: string, outcome: Outcome][] {
  const fixed =
    withFixes &&
    `with ${withFixes.findings.length > 1 ? 'fixes' : 'fix'} ${withFixes.findings.map((at) => at + 1).join(', ')}`
  return [['the log as it is', asItIs], ...(fixed ? [[`the log ${fixed}`, withFixes] as [string, Outcome]] : [])]
}

export function describeCheapest(comparison: ModelComparison): string {
  const { cheapest } = comparison
  const size = ({ cost, billed }: Outcome): number => Number(cost ?? billed)
  const [label, outcome] = baselines(comparison).reduce((a, b) => (size(b[1]) < size(a[1]) ? b : a))
  return cheapest && size(cheapest) < size(outcome) ? describeChoice(cheapest) : label
}

export function describeSetup({ policy, lifetime, placement }: Setup): string {
  if (policy === 'none') return 'no cache'
  return [policy, placement && PLACEMENT_WORDS[placement], lifetime].filter(Boolean).join(', ')
}

export function describeChoice(choice: Choice): string {
  return `${describeSetup(choice)}${choice.path ? ` (${placeOf(choice)})` : ''}`
}

export function describeUnread({ unreadWrites: { writes, tokens, extraCost } }: Report): string | undefined {
  if (writes === 0) return undefined
  const extra = extraCost === null ? '' : `, ${formatDollars(extraCost)} more than plain input`
  return `Writes that were never read: ${formatCount(writes)}, of ${counted(tokens, 'token')}${extra}.`
}

/** An excerpt as what stands before the difference, the difference, and what follows. */
export function cutExcerpt(text: string, [start, end]: readonly [number, number]): [string, string, string] {
  return [text.slice(0, start), text.slice(start, end), text.slice(end)]
}

/** What the replay with a finding's fix showed. */
export function describeMeasured({ findings, fixes }: Report, index: number): string {
  const { saving = null, savedTokens } = findings[index] ?? {}
  if (savedTokens == null || !fixes.some(({ finding }) => finding === index)) return ''
  if (Number(saving) > 0) return `Replayed, it saves ${formatDollars(saving)}.`
  if (!Number(saving) && savedTokens > 0) return `Replayed, it saves ${counted(savedTokens, 'billed token')}.`
  return 'Replayed, it pays only together with the other fixes.'
}

export function describeExample({ request, earlier }: Finding['example']): string {
  if (!earlier || (earlier.file === request.file && earlier.line === request.line)) return formatPlace(request)
  return `${formatPlace(request)} after ${earlier.file === request.file ? `line ${earlier.line}` : formatPlace(earlier)}`
}

export const TOTALS_HEADER = ['Requests', 'Input', 'Cached', 'Written', 'Cost', 'Without cache']

export function totalsCells(totals: Totals): string[] {
  const { requests, input, cacheWrite, cost, costWithoutCache } = totals
  const shares = [cachedShare(totals), cacheWrite / (input || 1)].map(formatShare)
  return [formatCount(requests), formatCount(input), ...shares, formatDollars(cost), formatDollars(costWithoutCache)]
}

export const FAMILY_HEADER = ['Requests', 'Fixed', 'Varying', 'Cached']

export function familyCells(family: FamilyReport): string[] {
  const counts = [family.requests, family.fixedTokens, family.varyingTokens]
  return [...counts.map(formatCount), formatShare(cachedShare(family))]
}

export function describeFamily({ opening }: FamilyReport): string {
  return opening === null ? '(prompts that open like no other)' : opening || '(no text)'
}
