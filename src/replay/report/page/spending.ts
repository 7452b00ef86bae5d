// Where the money went: over time, by project, by session and by model.

import { weekOf } from '../../../billing/calendar.ts'
import { type Chart, type Series, timeSeries } from '../../../html/charts.ts'
import { formatCompact, formatCount, formatDollars, formatShare } from '../../../html/format.ts'
import { type Content, html, type Markup } from '../../../html/markup.ts'
import { formatSeconds } from '../../../misses/advice.ts'
import type { Group } from '../../bill/group.ts'
import { cachedShare } from '../../tally.ts'
import type { Period, Report } from '../report.ts'
import { counted } from '../wording.ts'
import { table, visible } from './parts.ts'

type Dollars = Pick<Period, 'cost' | 'missCost'>

const DAY_MS = 86_400_000
const MIN_DAYS = 3
/** With more, a column is too thin to point at. */
const MAX_COLUMNS = 92
const MAX_ROWS = 10

const PERIODS: readonly [name: string, of: (day: string) => string][] = [
  ['day', (day) => day],
  ['week', weekOf],
  ['month', (day) => day.slice(0, 7)],
  ['year', (day) => day.slice(0, 4)],
]

export function overTime(report: Report): Markup {
  const { breakdown, summary, timeline } = report
  const days = breakdown.days.filter(({ day }) => day != null)
  const span = (Date.parse(days.at(-1)?.day ?? '') - Date.parse(days[0]?.day ?? '')) / DAY_MS + 1
  const byDays = summary.cost !== null && span >= MIN_DAYS
  const drawn = (byDays ? days : timeline).reduce((sum, { requests }) => sum + requests, 0)
  const missing = summary.requests - drawn
  return html`<h2>Over time</h2><div class="card">${byDays ? dollarsByDays(report, days, span) : byPeriods(report)}
    ${missing > 0 && html`<p class="note">The chart leaves out ${counted(missing, 'call')} without a time.</p>`}</div>`
}

function dollarsByDays(report: Report, days: readonly Group[], span: number): Markup {
  const start = Date.parse(days[0]?.day as string)
  const all = Array.from({ length: span }, (_, at) => new Date(start + at * DAY_MS).toISOString().slice(0, 10))
  const [name, periodOf] =
    PERIODS.find(([, of]) => new Set(all.map(of)).size <= MAX_COLUMNS) ?? (PERIODS.at(-1) as (typeof PERIODS)[number])
  const sums = new Map(all.map((day) => [periodOf(day), { cost: 0, missCost: 0 }]))
  for (const { day, cost, missCost } of days) {
    const sum = sums.get(periodOf(day as string)) as Dollars
    sum.cost += Number(cost)
    sum.missCost += Number(missCost)
  }
  const axis = { labelHeading: name === 'week' ? 'Week of' : 'Date', labels: [...sums.keys()] }
  return dollarChart(report, `Cost per ${name} (${report.breakdown.timeZone})`, axis, [...sums.values()])
}

function dollarChart(
  { findings }: Report,
  title: string,
  axis: Pick<Chart, 'labels' | 'labelHeading'>,
  sums: readonly Dollars[],
): Markup {
  const missed = sums.map(({ missCost }) => missCost)
  const series: Series[] =
    findings.length > 0 && missed.some(Boolean)
      ? [
          { name: 'The rest of the bill', tone: 'accent', values: sums.map(({ cost, missCost }) => cost - missCost) },
          { name: 'Lost to misses', tone: 'lost', values: missed },
        ]
      : [{ name: 'Cost', tone: 'accent', values: sums.map(({ cost }) => cost) }]
  return timeSeries({ title, ...axis, format: formatDollars, series })
}

/** For a short log, and in tokens for one without prices. */
function byPeriods(report: Report): Markup {
  const { timeline: periods, summary } = report
  const [first] = periods
  const days = new Set(periods.map(({ start }) => new Date(start).toISOString().slice(0, 10)))
  const when = first?.assumed ? 'assumed times' : days.size === 1 ? `${[...days]}, UTC` : 'UTC'
  const seconds = first?.seconds ?? 1
  const per = `per ${seconds >= 86_400 ? counted(seconds / 86_400, 'day') : formatSeconds(seconds)} (${when})`
  const axis = { labelHeading: 'Time', labels: periods.map((period) => timeLabel(period, days.size === 1)) }
  if (summary.cost !== null) return dollarChart(report, `Cost ${per}`, axis, periods)
  const written = periods.map(({ cacheWrite }) => cacheWrite)
  return timeSeries({
    title: `Input tokens ${per}`,
    ...axis,
    format: formatCompact,
    series: [
      { name: 'Read from the cache', tone: 'cached', values: periods.map(({ cacheRead }) => cacheRead) },
      ...(written.some(Boolean) ? [{ name: 'Written', tone: 'written', values: written } as const] : []),
      { name: 'Not cached', tone: 'fresh', values: periods.map((one) => one.input - one.cacheRead - one.cacheWrite) },
    ],
  })
}

function timeLabel({ start, seconds, assumed }: Period, oneDay: boolean): string {
  if (assumed) return start === 0 ? 'start' : `+${formatSeconds(start / 1000)}`
  const time = new Date(start).toISOString().replace('T', ' ')
  return seconds * 1000 >= DAY_MS ? time.slice(0, 10) : time.slice(oneDay ? 11 : 5, seconds < 60 ? 19 : 16)
}

/** The costliest projects or sessions. Nothing where the log names none. */
export function costliest({ breakdown, findings }: Report, by: 'project' | 'session'): Content {
  const [groups, count] =
    by === 'project' ? [breakdown.projects, breakdown.projectCount] : [breakdown.sessions, breakdown.sessionCount]
  if (groups.every((group) => group[by] == null)) return false
  const showsMisses = findings.length > 0 && breakdown.total.missCost !== null
  const dates = new Intl.DateTimeFormat('en-US', { dateStyle: 'medium', timeZone: breakdown.timeZone })
  const rows = groups
    .slice(0, MAX_ROWS)
    .map((group) => [
      html`${visible(group[by] ?? `(no ${by})`)}<small>${group.first !== null && dates.formatRange(group.first, group.last ?? group.first)}</small>`,
      formatDollars(group.cost),
      ...(showsMisses ? [formatDollars(group.missCost)] : []),
      formatShare(cachedShare(group)),
      formatCount(group.requests),
    ])
  const header = [
    by === 'project' ? 'Project' : 'Session',
    'Cost',
    ...(showsMisses ? ['Lost to misses'] : []),
    'Cached',
    'Calls',
  ]
  return html`<h2>By ${by}</h2>
    ${count > MAX_ROWS && html`<p class="note">The ${MAX_ROWS} costliest of ${formatCount(count)}. <code>--by ${by}</code> lists them all.</p>`}
    ${table(`By ${by}`, header, rows)}`
}

export function byModel({ models }: Report): Markup {
  const rows = models.map((model) => [
    html`${visible(model.model)}<small>${model.policy}</small>`,
    model.cost === null ? 'no price' : formatDollars(model.cost),
    formatShare(cachedShare(model)),
    formatShare(model.cacheWrite / (model.input || 1)),
    ...[model.requests, model.input, model.output].map(formatCount),
    formatDollars(model.costWithoutCache),
  ])
  const header = ['Model', 'Cost', 'Cached', 'Written', 'Calls', 'Input', 'Output', 'Without cache']
  return html`<h2>By model</h2>${table('By model', header, rows)}`
}
