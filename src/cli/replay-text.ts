import { formatCount, formatShare } from '../html/format.ts'
import { formatPlace } from '../replay/import/read.ts'
import type { Finding, Report } from '../replay/report/report.ts'
import * as words from '../replay/report/wording.ts'
import { cachedShare } from '../replay/tally.ts'
import { assumptionLines, detail, excerptLines, paragraph, styled } from './miss-text.ts'
import { formatTable, printable } from './output.ts'

/** `--json` and `--html` have the rest. */
const MAX_FINDINGS = 10
const MAX_FAMILIES = 6
const MAX_MODELS_COMPARED = 3
const MAX_SETUPS = 4
const OPENING_LENGTH = 48

const heading = (text: string): string[] => ['', styled('bold', text)]

/** A report for the terminal. */
export function formatReport(report: Report): string {
  const { summary, models } = report
  const rows = [...models, ...(models.length === 1 ? [] : [{ model: 'Total', ...summary }])]
  const prediction = words.describePrediction(report)
  return [
    formatTable(
      ['Model', ...words.TOTALS_HEADER],
      rows.map((row) => [row.model, ...words.totalsCells(row)]),
    ),
    '',
    styled('bold', words.describeSaving(summary)),
    ...(prediction ? [prediction] : []),
    ...(report.families.length > 0 || report.findings.length > 0 ? findings(report) : []),
    ...(report.families.length > 0
      ? [...fixes(report), ...example(report), ...families(report), ...setups(report)]
      : []),
    ...assumptionLines(report.assumptions),
  ].join('\n')
}

function findings(report: Report): string[] {
  const describe = (finding: Finding, index: number): string[] => [
    `${index + 1}. ${styled('bold', finding.cause)}${printable(words.atPlace(finding))}: ${words.counted(finding.requests, 'request')}, ${words.describeLoss(finding)}`,
    ...excerptLines(finding),
    detail('see', words.describeExample(finding.example)),
    detail('fix', `${finding.fix} ${words.describeMeasured(report, index)}`.trim()),
  ]
  const more = report.findings.length - MAX_FINDINGS
  const unread = words.describeUnread(report)
  return [
    ...heading('Findings'),
    ...(report.findings.length === 0 ? ['None.'] : report.findings.slice(0, MAX_FINDINGS).flatMap(describe)),
    ...(more > 0 ? [`And ${more} more: see --json or --html.`] : []),
    ...(unread ? [unread] : []),
  ]
}

function fixes({ fixes, findings }: Report): string[] {
  const priced = words.isPriced(findings)
  const rows = fixes.map((step) => [
    words.describeStep(step, findings),
    formatShare(cachedShare(step)),
    priced ? words.priceOf(step) : formatCount(step.billed),
  ])
  return rows.length === 0
    ? []
    : ['', formatTable(['Replayed with the fixes', 'Cached', priced ? 'Cost' : 'Billed tokens'], rows)]
}

function example({ example }: Report): string[] {
  if (!example) return []
  const side = (name: string, lines: string[]): string[] => [name, ...lines.map((line) => `   ${printable(line)}`)]
  const title = `One request, repaired (${printable(formatPlace(example.request))})`
  return [...heading(title), ...side('before', example.before), ...side('after', example.after)]
}

function families({ families }: Report): string[] {
  const rows = families.slice(0, MAX_FAMILIES).map((family) => {
    const opening = words.describeFamily(family)
    const short = opening.length > OPENING_LENGTH ? `${opening.slice(0, OPENING_LENGTH - 1)}…` : opening
    return [short, family.model, ...words.familyCells(family)]
  })
  return ['', formatTable(['Prompt family', 'Model', ...words.FAMILY_HEADER], rows, 2)]
}

function setups({ comparisons }: Report): string[] {
  return comparisons.slice(0, MAX_MODELS_COMPARED).flatMap((comparison) => {
    const offered = comparison.setups.filter(({ available }) => available).slice(0, MAX_SETUPS)
    const rows = [
      ...words.baselines(comparison),
      ...offered.map((setup) => [words.describeSetup(setup), setup] as const),
    ]
    const cells = rows.map(([label, outcome]) => [label, formatShare(cachedShare(outcome)), words.priceOf(outcome)])
    const table = formatTable([`Ways to cache ${comparison.model}, replayed`, 'Cached', 'Cost'], cells)
    return ['', table, paragraph('Cheapest: ', words.describeCheapest(comparison))]
  })
}
