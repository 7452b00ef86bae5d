// Where the money went: over time, by project, by session and by model.
import { timeSeries } from '../../../html/charts.ts'
import { formatCompact, formatCount, formatDollars, formatShare } from '../../../html/format.ts'
import { type Content, html, type Markup } from '../../../html/markup.ts'
import { formatSeconds } from '../../../misses/advice.ts'
import { weekOf } from '../../bill/calendar.ts'
import type { Group } from '../../bill/group.ts'
import { cachedShare } from '../../tally.ts'
import type { Period, Report } from '../report.ts'
import { counted } from '../wording.ts'
import { table, visible } from './parts.ts'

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
  return html`<h2>Over time</h2><div class="card">${byDays ? dollarsByDays(report, days, span) : byPeriods(timeline, summary.cost !== null)}
    ${missing > 0 && html`<p class="note">The chart leaves out ${counted(missing, 'call')} without a time.</p>`}</div>`
}

function dollarsByDays({ breakdown, findings }: Report, days: readonly Group[], span: number): Markup {
  const start = Date.parse(days[0]?.day as string)
  const all = Array.from({ length: span }, (_, at) => new Date(start + at * DAY_MS).toISOString().slice(0, 10))
  const [name, periodOf] =
    PERIODS.find(([, of]) => new Set(all.map(of)).size <= MAX_COLUMNS) ?? (PERIODS.at(-1) as (typeof PERIODS)[number])
  const sums = new Map(all.map((day) => [periodOf(day), { cost: 0, missed: 0 }]))
  for (const { day, cost, missCost } of days) {
    const sum = sums.get(periodOf(day as string)) as { cost: number; missed: number }
    sum.cost += Number(cost)
    sum.missed += findings.length > 0 ? Number(missCost) : 0
  }
  const values = [...sums.values()]
  const missed = values.map(({ missed }) => missed)
  const hasMisses = missed.some(Boolean)
  return timeSeries({
    title: `Cost per ${name} (${breakdown.timeZone})`,
    labelHeading: name === 'week' ? 'Week of' : 'Date',
    labels: [...sums.keys()],
    format: formatDollars,
    series: [
      {
        name: hasMisses ? 'The rest of the bill' : 'Cost',
        tone: 'accent',
        values: values.map(({ cost, missed }) => cost - missed),
      },
      ...(hasMisses ? [{ name: 'Lost to misses', tone: 'lost', values: missed } as const] : []),
    ],
  })
}

/** For a short log, and in tokens for one without prices. */
function byPeriods(periods: readonly Period[], priced: boolean): Markup {
  const [first] = periods
  const days = new Set(periods.map(({ start }) => new Date(start).toISOString().slice(0, 10)))
  const when = first?.assumed ? 'assumed times' : days.size === 1 ? `${[...days]}, UTC` : 'UTC'
  const seconds = first?.seconds ?? 1
  const per = `per ${seconds >= 86_400 ? counted(seconds / 86_400, 'day') : formatSeconds(seconds)} (${when})`
  const axis = { labelHeading: 'Time', labels: periods.map((period) => timeLabel(period, days.size === 1)) }
  if (priced && first?.cost !== undefined) {
    const values = periods.map(({ cost = 0 }) => cost)
    return timeSeries({
      title: `Cost ${per}`,
      ...axis,
      format: formatDollars,
      series: [{ name: 'Cost', tone: 'accent', values }],
    })
  }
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
