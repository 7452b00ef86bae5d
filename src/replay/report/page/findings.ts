// What went wrong, and what each fix or other setup would save.
import { formatCount } from '../../../html/format.ts'
import { type Content, html, type Markup } from '../../../html/markup.ts'
import { formatPlace } from '../../import/read.ts'
import type { Finding, ModelComparison, Report } from '../report.ts'
import * as words from '../wording.ts'
import { table, visible } from './parts.ts'

const MAX_FINDINGS = 50
const MAX_MODELS_NAMED = 5
const MAX_MODELS_COMPARED = 10

export function findings(report: Report): Content {
  if (report.findings.length === 0) return false
  const cards = report.findings.slice(0, MAX_FINDINGS).map((finding, index) => card(report, finding, index))
  const all = formatCount(report.findings.length)
  const rest =
    cards.length < report.findings.length && `These are the first ${MAX_FINDINGS} of ${all}; --json has them all.`
  const overlap = cards.length > 1 && 'A call can miss for several reasons at once, so the amounts do not add up.'
  return html`<h2 id="findings">Findings</h2>
    <p class="note">Misses by cause and place, the costliest first. ${overlap} ${rest} ${words.describeUnread(report)}</p>${cards}`
}

function card(report: Report, finding: Finding, index: number): Markup {
  const { cause, path, requests, fix, models, actionable } = finding
  const named = `${models.slice(0, MAX_MODELS_NAMED).map(visible).join(', ')}${models.length > MAX_MODELS_NAMED ? ' and others' : ''}`
  return html`<article class="card finding ${actionable ? 'urgent' : ''}">
    <header><h3>${index + 1}. ${words.titleOf(cause)}</h3><b>${words.describeLoss(finding)}</b></header>
    <p>${words.meaningOf(cause)} ${path !== null && html`In the costliest call, that is at <code>${words.placeOf(finding)}</code>.`}</p>
    ${excerpts(finding)}
    <p><b>${actionable ? 'Fix.' : 'No action needed.'}</b> ${visible(fix.replace(/^None: (.)/, (_, first) => first.toUpperCase()))} ${words.describeMeasured(report, index)}</p>
    <p class="note"><code>${cause}</code> in ${words.counted(requests, 'call')} to ${named}. See ${visible(words.describeLines(finding))}.</p>
  </article>`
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

export function fixes(report: Report): Content {
  if (report.fixes.length === 0) return false
  const [header = [], ...rows] = words.fixesTable(report)
  return html`<h2>What the fixes save</h2>
    <p class="note">The log was replayed with each fix added to those before it. ${words.describePrediction(report)}</p>
    ${table('What the fixes save', header, rows)}${example(report)}`
}

function example({ example }: Report): Content {
  if (!example) return false
  const side = (title: string, lines: string[]): Markup =>
    html`<div class="card"><h3>${title}</h3><pre>${lines.map((line) => `${visible(line)}\n`)}</pre></div>`
  return html`<details><summary>One request, before and after the fixes</summary>
    <p class="note">${visible(formatPlace(example.request))}. <code>--write-fixed</code> writes them all.</p>
    <div class="pair">${side('Before', example.before)}${side('After', example.after)}</div></details>`
}

export function families({ families }: Report): Content {
  if (families.length === 0) return false
  const rows = families.map((family) => [
    html`${visible(words.describeFamily(family))}<small>${visible(family.model)}</small>`,
    ...words.familyCells(family),
  ])
  return html`<h2>Prompt clusters</h2>
    <p class="note">Requests that start the same way, and how many tokens of a typical one stay fixed or vary.</p>
    ${table('Prompt clusters', ['Prompts that start with', ...words.FAMILY_HEADER], rows)}`
}

export function comparisons({ comparisons }: Report): Content {
  const section = (comparison: ModelComparison): Markup => {
    const { model, setups } = comparison
    const tableOf = (available: boolean): Markup =>
      table(`Ways to cache ${model}`, ['Setup', ...words.SETUP_HEADER], words.setupRows(comparison, available))
    return html`<details><summary><b>${visible(model)}:</b> ${words.describeCheapest(comparison)}</summary>${tableOf(true)}
      ${setups.some(({ available }) => !available) && html`<p class="note">Under policies that its provider does not offer:</p>${tableOf(false)}`}</details>`
  }
  return (
    comparisons.length > 0 &&
    html`<h2>Other ways to cache</h2>
    <p class="note">What each model's prompts would cost, unchanged, with other cache lifetimes and marker placements.</p>
    ${comparisons.slice(0, MAX_MODELS_COMPARED).map(section)}`
  )
}
