import { html, type Markup } from './markup.ts'

// Positions are percentages and there is no viewBox, so a chart fills any width while its text keeps its size.

/** Picks a colour from `CHART_STYLE`. */
export type Tone = 'cached' | 'written' | 'fresh' | 'accent' | 'lost'

export interface Series {
  readonly name: string
  readonly tone: Tone
  /** One for each label, zero or more. Null leaves a gap. */
  readonly values: readonly (number | null)[]
}

export interface Chart {
  readonly title: string
  /** Each point's time, or each bar's name. */
  readonly labels: readonly string[]
  readonly series: readonly Series[]
  readonly format: (value: number) => string
  /** The top of the scale, such as 1 for a share. If omitted, fitted to the values. */
  readonly max?: number | undefined
  /** What the labels are, for the table of figures. */
  readonly labelHeading?: string | undefined
}

const GRID_LINES = 4
const ROUND_STEPS = [1, 2, 2.5, 5, 10]
const COLUMN_FILL = 0.8
const WIDEST_COLUMN = 0.08

const percent = (share: number): string => `${+(share * 100).toFixed(3)}%`
const valueAt = (series: Series, index: number): number => Math.max(0, series.values[index] || 0)
const totalAt = (series: readonly Series[], index: number): number =>
  series.reduce((sum, one) => sum + valueAt(one, index), 0)
const largest = (values: readonly (number | null)[]): number =>
  values.reduce<number>((most, value) => Math.max(most, value || 0), 0)

/** Evenly spaced points in time, as stacked columns or as lines. */
export function timeSeries(chart: Chart, shape: 'columns' | 'lines' = 'columns'): Markup {
  const { labels, series, format } = chart
  const heights = shape === 'lines' ? series.flatMap((one) => one.values) : labels.map((_, at) => totalAt(series, at))
  const top = chart.max ?? roundTop(largest(heights))
  const grid = Array.from({ length: GRID_LINES + 1 }, (_, line) => {
    const y = percent(1 - line / GRID_LINES)
    return html`<line class="grid" x2="100%" y1="${y}" y2="${y}"/>
      <text x="-8" y="${y}" dy="4" text-anchor="end">${format((top * line) / GRID_LINES)}</text>`
  })
  const marks = series.map((one, layer) =>
    shape === 'lines' ? line(one, labels.length, top) : columns(one, series.slice(0, layer), labels.length, top),
  )
  const slot = 1 / labels.length
  const tips = labels.map(
    (_, at) =>
      html`<rect class="tip" x="${percent(at * slot)}" width="${percent(slot)}" height="100%"><title>${describe(chart, at)}</title></rect>`,
  )
  return figure(
    chart,
    html`<div class="plot"><svg role="img" aria-label="${chart.title}" width="100%" height="180">${grid}${marks}${tips}${timeAxis(labels)}</svg></div>`,
  )
}

/** One horizontal bar for each label, with the series stacked in it. */
export function barChart(chart: Chart): Markup {
  const { labels, series, format } = chart
  const top = chart.max ?? (largest(labels.map((_, at) => totalAt(series, at))) || 1)
  const rows = labels.map((label, at) => {
    const segments = series.map((one, layer) => {
      const x = percent(totalAt(series.slice(0, layer), at) / top)
      return html`<rect class="${one.tone}" x="${x}" width="${percent(valueAt(one, at) / top)}" height="100%"/>`
    })
    return html`<li><span>${label}</span><b>${format(totalAt(series, at))}</b>
      <svg aria-hidden="true" width="100%" height="10"><title>${describe(chart, at)}</title>${segments}</svg></li>`
  })
  return figure(chart, html`<ul class="bars">${rows}</ul>`, series.length > 1)
}

function roundTop(most: number): number {
  if (most === 0) return GRID_LINES
  const magnitude = 10 ** Math.floor(Math.log10(most / GRID_LINES))
  return (ROUND_STEPS.find((step) => step * magnitude * GRID_LINES >= most) ?? 10) * magnitude * GRID_LINES
}

function columns(series: Series, below: readonly Series[], count: number, top: number): Markup {
  const width = Math.min(COLUMN_FILL / count, WIDEST_COLUMN)
  const rects = series.values.map((_, at) => {
    const height = valueAt(series, at) / top
    const y = 1 - totalAt(below, at) / top - height
    return (
      height > 0 &&
      html`<rect x="${percent((at + 0.5) / count - width / 2)}" y="${percent(y)}" width="${percent(width)}" height="${percent(height)}"/>`
    )
  })
  return html`<g class="${series.tone}">${rects}</g>`
}

function line(series: Series, count: number, top: number): Markup {
  const x = (at: number): string => percent((at + 0.5) / count)
  const y = (at: number): string => percent(1 - valueAt(series, at) / top)
  const pieces = series.values.map((value, at) => {
    if (value === null) return false
    if (series.values[at - 1] == null) return html`<circle cx="${x(at)}" cy="${y(at)}" r="2"/>`
    return html`<line x1="${x(at - 1)}" y1="${y(at - 1)}" x2="${x(at)}" y2="${y(at)}"/>`
  })
  return html`<g class="line ${series.tone}">${pieces}</g>`
}

/** The first and the last label, and the middle one where there is room. */
function timeAxis(labels: readonly string[]): Markup {
  const label = (at: number, x: string, anchor: string, kind = ''): Markup =>
    html`<text class="${kind}" x="${x}" y="100%" dy="18" text-anchor="${anchor}">${labels[at]}</text>`
  if (labels.length < 2) return label(0, '50%', 'middle')
  const middle = Math.floor(labels.length / 2)
  return html`${label(0, '0', 'start')}${label(labels.length - 1, '100%', 'end')}
    ${labels.length > 4 && label(middle, percent((middle + 0.5) / labels.length), 'middle', 'middle')}`
}

function cell({ format }: Chart, series: Series, at: number): string {
  const value = series.values[at]
  return value == null ? '–' : format(value)
}

function describe(chart: Chart, at: number): string {
  return [chart.labels[at], ...chart.series.map((one) => `${one.name}: ${cell(chart, one, at)}`)].join('\n')
}

/** The table gives every value to those who use a keyboard or a screen reader. */
function figure(chart: Chart, drawing: Markup, withTable = true): Markup {
  const { title, labels, series, labelHeading = '' } = chart
  if (labels.length === 0) return html`<figure class="chart"><figcaption>${title}</figcaption><p>No data.</p></figure>`
  const legend = series.map((one) => html`<li class="${one.tone}"><span>${one.name}</span></li>`)
  const rows = labels.map(
    (label, at) =>
      html`<tr><th scope="row">${label}</th>${series.map((one) => html`<td>${cell(chart, one, at)}</td>`)}</tr>`,
  )
  const table = html`<details><summary>Figures</summary><div tabindex="0"><table aria-label="${title}">
    <tr><td>${labelHeading}</td>${series.map((one) => html`<th scope="col">${one.name}</th>`)}</tr>${rows}</table></div></details>`
  return html`<figure class="chart"><figcaption>${title}</figcaption>
    ${series.length > 1 && html`<ul class="legend">${legend}</ul>`}${drawing}${withTable && table}</figure>`
}
