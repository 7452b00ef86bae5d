import { basename } from 'node:path'
import { barChart, timeSeries } from '../../html/charts.ts'
import { formatCompact, formatCount, formatDollars, formatShare } from '../../html/format.ts'
import { type Content, html, type Markup, trusted } from '../../html/markup.ts'
import { CHART_STYLE, THEME_STYLE } from '../../html/style.ts'
import { formatSeconds } from '../../misses/advice.ts'
import { formatPlace } from '../import/read.ts'
import { cachedShare } from '../tally.ts'
import { PAGE_STYLE } from './page-style.ts'
import type { Finding, ModelComparison, Outcome, Period, Report } from './report.ts'
import * as words from './wording.ts'

const MAX_FINDINGS = 50
const MAX_MODELS_NAMED = 5
const A_DAY = 86_400
/** Characters that would be invisible in an excerpt, or turn the text around. A line break gets a sign. */
const HIDDEN = /[\p{Cc}\p{Cf}\u2028\u2029]/gu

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
<p class="brand">cachemeter replay</p>
<h1>${words.describeSaving(summary)}</h1>
<p class="note">${words.counted(summary.requests, 'request')} in ${nameFiles(files)}. ${words.describePrediction(report)}</p>
${badLines(report)}${figures(report)}
<div class="pair"><div class="card">${timeline(report.timeline)}</div>${fixes(report)}</div>
${findings(report)}${example(report)}${models(report)}${families(report)}${comparisons(report)}
${assumptions.length > 0 && html`<h2>Assumptions</h2><div class="card"><ul>${assumptions.map((text) => html`<li>${text}</li>`)}</ul></div>`}
</main></body>
</html>
`)
}

function nameFiles([first = '', ...others]: readonly string[]): string {
  const name = visible(basename(first))
  return others.length === 0 ? name : `${name} and ${words.counted(others.length, 'other file')}`
}

function badLines({ badLines: { count, first } }: Report): Content {
  const shown = first.slice(0, 10).map((bad) => html`<li>${formatPlace(bad)}: ${visible(bad.problem)}</li>`)
  return (
    count > 0 &&
    html`<div class="card warning"><p><b>Left out: ${words.counted(count, 'bad line')}.</b></p><ul>${shown}</ul></div>`
  )
}

function figures(report: Report): Markup {
  const { summary } = report
  const fixed = words.describeFixes(report)
  const figure = (name: string, value: string, note: string, kind = ''): Markup =>
    html`<div class="card ${kind}"><dt>${name}</dt><dd><b>${value}</b><span class="note">${note}</span></dd></div>`
  return html`<dl class="figures">
    ${figure('Cached', formatShare(cachedShare(summary)), `of ${formatCompact(summary.input)} input tokens`)}
    ${summary.cost !== null && figure('Cost', formatDollars(summary.cost), `${formatCompact(summary.output)} output tokens included`)}
    ${summary.cost !== null && figure('Without the cache', formatDollars(summary.costWithoutCache), 'at the flat input rate')}
    ${fixed && figure('The fixes save', fixed.saving, fixed.from, 'good')}
  </dl>`
}

function timeLabel({ start, seconds, assumed }: Period, oneDay: boolean): string {
  if (assumed) return start === 0 ? 'start' : `+${formatSeconds(start / 1000)}`
  const time = new Date(start).toISOString().replace('T', ' ')
  return seconds >= A_DAY ? time.slice(0, 10) : time.slice(oneDay ? 11 : 5, seconds < 60 ? 19 : 16)
}

function timeline(periods: readonly Period[]): Markup {
  const [first] = periods
  const days = new Set(periods.map(({ start }) => new Date(start).toISOString().slice(0, 10)))
  const when = first?.assumed ? 'assumed times' : days.size === 1 ? `${[...days]}, UTC` : 'UTC'
  const written = periods.map(({ cacheWrite }) => cacheWrite)
  return timeSeries({
    title: `Input tokens per ${formatSeconds(first?.seconds ?? 1)} (${when})`,
    labelHeading: 'Time',
    labels: periods.map((period) => timeLabel(period, days.size === 1)),
    format: formatCompact,
    series: [
      { name: 'Read from the cache', tone: 'cached', values: periods.map(({ cacheRead }) => cacheRead) },
      ...(written.some(Boolean) ? [{ name: 'Written', tone: 'written', values: written } as const] : []),
      { name: 'Not cached', tone: 'fresh', values: periods.map((one) => one.input - one.cacheRead - one.cacheWrite) },
    ],
  })
}

function costBars(title: string, labels: string[], outcomes: readonly Outcome[], inMoney = true): Markup {
  const priced = inMoney && outcomes.every(({ cost }) => cost !== null)
  const values = outcomes.map(({ cost, billed }) => (priced ? Number(cost) : billed))
  const format = priced ? formatDollars : formatCount
  const name = priced ? 'Cost' : 'Billed tokens'
  return barChart({ title: `${name} ${title}`, labels, format, series: [{ name, tone: 'accent', values }] })
}

function fixes({ fixes, findings }: Report): Content {
  const labels = fixes.map((step) => `${words.describeStep(step, findings)}: ${formatShare(cachedShare(step))} cached`)
  return (
    fixes.length > 0 &&
    html`<div class="card">${costBars('when replayed with each fix added', labels, fixes, words.isPriced(findings))}</div>`
  )
}

function visible(text: string): string {
  return text.replace(HIDDEN, (found) => (found === '\n' ? '↵' : `\\u{${found.codePointAt(0)?.toString(16)}}`))
}

function excerpts({ before, after, changed }: Finding): Content {
  if (before === null || after === null || !changed) return false
  const [earlier, later] = [words.cutExcerpt(before, changed.before), words.cutExcerpt(after, changed.after)].map(
    (cut) => cut.map(visible),
  )
  return html`<dl class="excerpts">
    <dt>Before</dt><dd><pre>${earlier?.[0]}<del>${earlier?.[1]}</del>${earlier?.[2]}</pre></dd>
    <dt>After</dt><dd><pre>${later?.[0]}<ins>${later?.[1]}</ins>${later?.[2]}</pre></dd></dl>`
}

function findings(report: Report): Content {
  if (report.families.length === 0 && report.findings.length === 0) return false
  const more = report.findings.length - MAX_FINDINGS
  const cards = report.findings.slice(0, MAX_FINDINGS).map((finding, index) => {
    const { cause, requests, fix, example, models } = finding
    return html`<article class="card finding">
      <header><h3>${index + 1}. ${cause} <code>${words.placeOf(finding)}</code></h3><b>${words.describeLoss(finding)}</b></header>
      ${excerpts(finding)}
      <p><b>Fix.</b> ${visible(fix)} ${words.describeMeasured(report, index)}</p>
      <p class="note">${words.counted(requests, 'request')} to ${models.slice(0, MAX_MODELS_NAMED).join(', ')}${models.length > MAX_MODELS_NAMED && ' and others'}, such as ${words.describeExample(example)}.</p>
    </article>`
  })
  const intro =
    cards.length === 0
      ? 'None: no request missed a prefix that it could have read.'
      : 'Misses by cause and place, the costliest first.'
  const rest =
    more > 0 && `These are the first ${MAX_FINDINGS} of ${formatCount(report.findings.length)}; --json has them all.`
  return html`<h2>Findings</h2><p class="note">${intro} ${rest} ${words.describeUnread(report)}</p>${cards}`
}

function example({ example }: Report): Content {
  if (!example) return false
  const side = (title: string, lines: string[]): Markup =>
    html`<div class="card"><h3>${title}</h3><pre>${lines.map((line) => `${visible(line)}\n`)}</pre></div>`
  return html`<h2>One request, repaired</h2><p class="note">${formatPlace(example.request)}. --write-fixed writes them all.</p>
    <div class="pair">${side('Before', example.before)}${side('After', example.after)}</div>`
}

function table(name: string, header: string[], rows: Content[][]): Markup {
  const body = rows.map(
    ([first, ...rest]) => html`<tr><th scope="row">${first}</th>${rest.map((cell) => html`<td>${cell}</td>`)}</tr>`,
  )
  return html`<div class="card scroll" tabindex="0" role="region" aria-label="${name}"><table>
    <thead><tr>${header.map((title) => html`<th scope="col">${title}</th>`)}</tr></thead><tbody>${body}</tbody></table></div>`
}

function models({ models }: Report): Markup {
  const rows = models.map((model) => [html`${model.model}<small>${model.policy}</small>`, ...words.totalsCells(model)])
  return html`<h2>Models</h2>${table('Models', ['Model', ...words.TOTALS_HEADER], rows)}`
}

function families({ families }: Report): Content {
  if (families.length === 0) return false
  const rows = families.map((family) => [
    html`${visible(words.describeFamily(family))}<small>${family.model}${family.cheapest && `. Cheapest: ${words.describeChoice(family.cheapest)}`}</small>`,
    ...words.familyCells(family),
  ])
  return html`<h2>Prompt families</h2>
    <p class="note">Requests that open alike, with the tokens of a typical one that are fixed and that vary.</p>
    ${table('Prompt families', ['Opening', ...words.FAMILY_HEADER], rows)}`
}

function comparisons({ comparisons }: Report): Content {
  const card = (comparison: ModelComparison): Markup => {
    const { model, setups } = comparison
    const bars = (title: string, available: boolean): Markup => {
      const shown = setups.filter((setup) => setup.available === available)
      const rows = [
        ...words.baselines(comparison),
        ...shown.map((setup) => [words.describeSetup(setup), setup] as const),
      ]
      return costBars(
        title,
        rows.map(([label]) => label),
        rows.map(([, outcome]) => outcome),
      )
    }
    const others = html`<details><summary class="note">Policies that its provider does not offer</summary>
      ${bars('under other policies', false)}</details>`
    return html`<div class="card"><h3>${model}</h3><p class="cheapest"><b>Cheapest:</b> ${words.describeCheapest(comparison)}</p>
      ${bars('of each way to cache', true)}${setups.some(({ available }) => !available) && others}</div>`
  }
  return (
    comparisons.length > 0 &&
    html`<h2>Policies, lifetimes and markers</h2>
    <p class="note">Every row is a replay by our index. Only a row that names fixes includes them.</p>
    ${comparisons.map(card)}`
  )
}
