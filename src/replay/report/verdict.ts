// What a report says first: whether the cache works, and what that judgement rests on.
import { formatDollars, formatShare } from '../../html/format.ts'
import type { Report } from './report.ts'
import { counted, describeFixes, titleOf } from './wording.ts'

export interface Verdict {
  readonly kind: 'broken' | 'healthy' | 'unchecked'
  readonly headline: string
  /** Whole sentences. */
  readonly details: string[]
}

export function verdictOf(report: Report): Verdict {
  const { findings, coverage, summary } = report
  if (!coverage) return { kind: 'unchecked', headline: 'Cache misses were not looked for.', details: [] }
  const unchecked = summary.requests - coverage.prompts.requests - coverage.usageOnly
  if (findings.length === 0 && unchecked === summary.requests) {
    const why =
      'The log has neither prompts nor sessions, so no call can be compared with an earlier one. To log the prompts, use cachemeter record.'
    return { kind: 'unchecked', headline: 'This log cannot be checked for cache misses.', details: [why] }
  }

  const urgent = findings.filter(({ actionable }) => actionable)
  const loss = describeTotalLoss(report)
  const basis = describeCoverage(report, unchecked)
  const [first] = urgent
  if (!first) {
    const headline = findings.length === 0 ? 'No cache misses were found.' : 'No cache miss needs action.'
    const slight =
      loss &&
      `Misses cost ${loss}, but each finding is small, is cheaper than its fix, or is not the fault of the requests.`
    const kind = 2 * unchecked > summary.requests ? 'unchecked' : 'healthy'
    return {
      kind,
      headline: kind === 'healthy' ? headline : `Only part of this log can be checked. ${headline}`,
      details: [slight, basis].filter((one) => one !== undefined),
    }
  }
  const count = `${counted(urgent.length, 'finding')} ${urgent.length === 1 ? 'needs' : 'need'} action`
  const title = titleOf(first.cause).replace(/^[A-Z](?![A-Z])/, (letter) => letter.toLowerCase())
  const lead = `${urgent.length === 1 ? '' : '. The costliest'}: ${title}.`
  return {
    kind: 'broken',
    headline: loss ? `Cache misses cost ${loss}.` : `Cache misses lose ${counted(first.lostTokens, 'token')} or more.`,
    details: [`${count}${lead}`, describeFixes(report), basis].filter((one) => one !== undefined),
  }
}

/** Findings overlap, so they are not added up. A write that nothing reads is no call's miss, and may be the largest loss. */
export function missCostOf({ findings, breakdown }: Report): number {
  return findings.length === 0
    ? 0
    : findings.reduce((most, { lostCost }) => Math.max(most, Number(lostCost)), Number(breakdown.total.missCost))
}

function describeTotalLoss(report: Report): string | undefined {
  const [lost, bill] = [missCostOf(report), Number(report.summary.cost)]
  return lost > 0 && bill > 0 ? `${formatDollars(lost)}, ${formatShare(lost / bill)} of the bill` : undefined
}

function describeCoverage({ coverage, summary, breakdown }: Report, unchecked: number): string {
  const { prompts, usageOnly } = coverage as NonNullable<Report['coverage']>
  const share = (count: number): string =>
    count === summary.requests ? `all ${counted(count, 'call')}` : counted(count, 'call')
  const ways = [
    prompts.requests > 0 && `the prompts of ${share(prompts.requests)}`,
    usageOnly > 0 && `the usage and times of ${share(usageOnly)}`,
  ].filter(Boolean)
  const { unpriced } = breakdown.total
  return [
    ways.length > 0 && `Checked: ${ways.join(', and ')}.`,
    unchecked > 0 && `Not checked: ${counted(unchecked, 'call')} with neither a prompt nor a session.`,
    unpriced > 0 && unpriced < summary.requests && `Costs leave out ${counted(unpriced, 'call')} without a price.`,
  ]
    .filter(Boolean)
    .join(' ')
}
