import { basename } from 'node:path'
import { formatCompact, formatDollars, formatShare } from '../../html/format.ts'
import { type Content, html, type Markup, trusted } from '../../html/markup.ts'
import { CHART_STYLE, THEME_STYLE } from '../../html/style.ts'
import { formatPlace } from '../import/read.ts'
import { cachedShare } from '../tally.ts'
import { comparisons, families, findings, fixes } from './page/findings.ts'
import { visible } from './page/parts.ts'
import { byModel, costliest, overTime } from './page/spending.ts'
import { PAGE_STYLE } from './page/style.ts'
import type { Report } from './report.ts'
import { verdictOf } from './verdict.ts'
import { counted, describeSaving } from './wording.ts'

const MAX_BAD_LINES = 10
const VERDICT_LABELS = { broken: 'Needs action', healthy: 'Healthy', unchecked: 'Not checked' }

/** One page that needs nothing else: it has no script, and its policy lets it load nothing. */
export function renderPage(report: Report, files: readonly string[]): string {
  const { summary, assumptions } = report
  return String(html`<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>Cache report: ${nameFiles(files)}</title>
<style>${trusted(THEME_STYLE + CHART_STYLE + PAGE_STYLE)}</style>
</head>
<body><main>
<p class="note"><span class="brand">cachemeter replay</span> ${counted(summary.requests, 'call')} in ${nameFiles(files)}${dates(report)}</p>
${verdict(report)}${badLines(report)}${figures(report)}
${overTime(report)}${costliest(report, 'project')}${costliest(report, 'session')}
${findings(report)}${fixes(report)}${byModel(report)}${families(report)}${comparisons(report)}
${assumptions.length > 0 && html`<h2>Assumptions</h2><div class="card"><ul>${assumptions.map((text) => html`<li>${visible(text)}</li>`)}</ul></div>`}
</main></body>
</html>
`)
}

function nameFiles([first = '', ...others]: readonly string[]): string {
  const name = visible(basename(first))
  return others.length === 0 ? name : `${name} and ${counted(others.length, 'other file')}`
}

function dates({ breakdown: { total, timeZone } }: Report): string {
  if (total.first === null || total.last === null) return ''
  return `, ${new Intl.DateTimeFormat('en-US', { dateStyle: 'medium', timeZone }).formatRange(total.first, total.last)}`
}

function verdict(report: Report): Markup {
  const { kind, headline, details } = verdictOf(report)
  return html`<header class="card verdict ${kind}"><p class="label">${VERDICT_LABELS[kind]}</p><h1>${headline}</h1>
    ${details.map((sentence) => html`<p>${sentence}</p>`)}
    ${report.findings.length > 0 && html`<p><a href="#findings">See the ${report.findings.length === 1 ? 'finding' : 'findings'}</a></p>`}</header>`
}

function badLines({ badLines: { count, first } }: Report): Content {
  const shown = first
    .slice(0, MAX_BAD_LINES)
    .map((bad) => html`<li>${visible(formatPlace(bad))}: ${visible(bad.problem)}</li>`)
  return (
    count > 0 &&
    html`<div class="card warning"><p><b>Skipped ${counted(count, 'bad line')}.</b></p><ul>${shown}</ul></div>`
  )
}

function figures({ summary, breakdown }: Report): Markup {
  const { unpriced } = breakdown.total
  const figure = (name: string, value: string, note: string): Markup =>
    html`<div class="card"><dt>${name}</dt><dd><b>${value}</b><span class="note">${note}</span></dd></div>`
  const covers =
    unpriced > 0
      ? `Without ${counted(unpriced, 'unpriced call')}`
      : summary.output > 0
        ? `With ${formatCompact(summary.output)} output tokens`
        : 'Of input only'
  return html`<dl class="figures">
    ${summary.cost === null ? figure('Cost', '–', 'No model has a price') : figure('Cost', formatDollars(summary.cost), covers)}
    ${figure('Cached', formatShare(cachedShare(summary)), `Of ${formatCompact(summary.input)} input tokens`)}
    ${summary.cost !== null && figure('Without the cache', formatDollars(summary.costWithoutCache), describeSaving(summary))}
  </dl>`
}
