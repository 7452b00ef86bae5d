import { subtractAmounts } from '../../billing/money.ts'
import { formatCount, formatDollars, formatShare } from '../../html/format.ts'
import type { Miss } from '../../misses/miss.ts'
import type { Placement } from '../../providers/placements.ts'
import { formatPlace } from '../log/read.ts'
import { cachedShare } from '../tally.ts'
import type { Choice, FamilyReport, Finding, FixStep, Outcome, Report, Setup, Totals } from './report.ts'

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

export function describePrediction(summary: Totals): string | undefined {
  const { input, cacheRead, predicted } = summary
  if (predicted.cacheRead === cacheRead) return undefined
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

/** The step at which the bill is lowest, unless that is the log as it is. */
export function bestStep({ fixes }: Report): FixStep | undefined {
  const size = ({ cost, billed }: Outcome): number => (cost === null ? billed : Number(cost))
  const [best] = fixes.toSorted((a, b) => size(a) - size(b))
  return best?.finding === null ? undefined : best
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
  const saving = findings[index]?.saving ?? null
  const step = fixes.findIndex(({ finding }) => finding === index)
  if (saving === null || step < 0) return ''
  const amount = Number(saving)
  if (amount > 0) return `Replayed, it saves ${formatDollars(saving)}.`
  const later = fixes.slice(step + 1).some(({ cost }) => Number(cost) < Number(fixes[step - 1]?.cost))
  if (later && amount === 0) return 'Replayed, it pays only together with a later fix.'
  return amount === 0 ? 'Replayed, it saves nothing here.' : `Replayed, it costs ${formatDollars(-amount)} more.`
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
