import { formatCount, formatDollars, formatShare } from '../../html/format.ts'
import type { Group, GroupName, Views } from '../../replay/bill/group.ts'
import { cachedShare } from '../../replay/tally.ts'
import { formatTable } from './output.ts'

const HEADINGS: Record<GroupName, string> = {
  day: 'Day',
  week: 'Week of',
  month: 'Month',
  project: 'Project',
  session: 'Session',
  model: 'Model',
  tenant: 'Tenant',
}
const PERIODS: readonly GroupName[] = ['day', 'week', 'month']

/** Such as `1,204 requests from 2026-07-01 to 2026-07-18 (UTC).` Undefined for a log without times. */
export function describeDates({ breakdown: { days, timeZone, total } }: Views): string | undefined {
  const dated = days.filter(({ day }) => day !== null)
  const [first, last] = [dated[0]?.day, dated.at(-1)?.day]
  if (!first) return undefined
  const requests = `${formatCount(total.requests)} request${total.requests === 1 ? '' : 's'}`
  return `${requests} ${first === last ? `on ${first}` : `from ${first} to ${last}`} (${timeZone}).`
}

/** The rows of `--by`, and their total. `dayOf` dates the rows of a view that has no period. */
export function formatGroups(views: Views, by: readonly GroupName[], dayOf: (at: number) => string): string {
  const { total } = views.breakdown
  const dated = total.first !== null && !by.some((name) => PERIODS.includes(name))
  const partial = (row: Group): boolean => row.cost !== null && row.unpriced > 0
  const cells = (names: string[], row: Group): string[] => [
    ...names,
    ...(dated ? [row.first, row.last].map((at) => (at === null ? '' : dayOf(at))) : []),
    ...[row.requests, row.input, row.cacheRead, row.cacheWrite, row.output].map(formatCount),
    formatShare(cachedShare(row)),
    `${partial(row) ? '>' : ''}${formatDollars(row.cost)}`,
    formatDollars(row.missCost),
  ]
  const labels = [...by.map((name) => HEADINGS[name]), ...(dated ? ['First', 'Last'] : [])]
  const table = formatTable(
    [...labels, 'Requests', 'Input', 'Cache read', 'Cache write', 'Output', 'Cached', 'Cost', 'Lost to misses'],
    [
      ...views.groups.map((row) =>
        cells(
          by.map((name) => row[name] ?? '(not logged)'),
          row,
        ),
      ),
      cells(
        by.map((_, index) => (index === 0 ? 'Total' : '')),
        total,
      ),
    ],
    labels.length,
  )
  return partial(total) ? `${table}\nA cost marked > leaves out requests to a model without a price.` : table
}
