import { formatPlace } from '../../replay/import/read.ts'
import type { Finding, Report } from '../../replay/report/report.ts'
import { verdictOf } from '../../replay/report/verdict.ts'
import * as words from '../../replay/report/wording.ts'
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
  const { headline, details } = verdictOf(report)
  return [
    styled('bold', headline),
    ...details.map((sentence) => paragraph('', sentence)),
    '',
    formatTable(
      ['Model', ...words.TOTALS_HEADER],
      rows.map((row) => [row.model, ...words.totalsCells(row)]),
    ),
    words.describeSaving(summary),
    ...(prediction ? [prediction] : []),
    ...(report.findings.length > 0 ? findings(report) : []),
    ...(report.families.length > 0
      ? [...fixes(report), ...example(report), ...families(report), ...setups(report)]
      : []),
    ...assumptionLines(report.assumptions),
  ].join('\n')
}

function findings(report: Report): string[] {
  const describe = (finding: Finding, index: number): string[] => [
    `${index + 1}. ${styled('bold', words.titleOf(finding.cause))}: ${words.describeLoss(finding)} in ${words.counted(finding.requests, 'call')}${finding.actionable ? '' : ' (no action needed)'}`,
    detail('cause', `${finding.cause}${words.atPlace(finding)}`),
    ...excerptLines(finding),
    detail('see', words.describeLines(finding)),
    detail('fix', `${finding.fix} ${words.describeMeasured(report, index)}`.trim()),
  ]
  const more = report.findings.length - MAX_FINDINGS
  const unread = words.describeUnread(report)
  return [
    ...heading('Findings'),
    ...report.findings.slice(0, MAX_FINDINGS).flatMap(describe),
    ...(more > 0 ? [`And ${more} more: see --json or --html.`] : []),
    ...(unread ? [unread] : []),
  ]
}

function fixes(report: Report): string[] {
  const [header = [], ...rows] = words.fixesTable(report)
  return report.fixes.length === 0 ? [] : ['', formatTable(header, rows)]
}

function example({ example }: Report): string[] {
  if (!example) return []
  const side = (name: string, lines: string[]): string[] => [name, ...lines.map((line) => `   ${printable(line)}`)]
  const title = `One request, before and after the fixes (${printable(formatPlace(example.request))})`
  return [...heading(title), ...side('before', example.before), ...side('after', example.after)]
}

function families({ families }: Report): string[] {
  const rows = families.slice(0, MAX_FAMILIES).map((family) => {
    const opening = words.describeFamily(family)
    const short = opening.length > OPENING_LENGTH ? `${opening.slice(0, OPENING_LENGTH - 1)}…` : opening
    return [short, family.model, ...words.familyCells(family)]
  })
  return ['', formatTable(['Prompts that start with', 'Model', ...words.FAMILY_HEADER], rows, 2)]
}

function setups({ comparisons }: Report): string[] {
  return comparisons.slice(0, MAX_MODELS_COMPARED).flatMap((comparison) => {
    const rows = words.setupRows(comparison, true).slice(0, MAX_SETUPS)
    const table = formatTable([`Other ways to cache ${comparison.model}`, ...words.SETUP_HEADER], rows)
    return ['', table, paragraph('', `For this model, ${words.describeCheapest(comparison)}`)]
  })
}
