import { SPANS } from '../../ledger/reports/periods.ts'
import { combineTotals } from '../../ledger/reports/totals.ts'
import type { Ledger, Totals, UsageFilter } from '../../ledger/types.ts'

export interface Timeline {
  /** What each point covers. */
  readonly unit: 'minute' | 'hour' | 'day' | 'month'
  readonly labels: readonly string[]
  /** One for each label; undefined where there was no call. */
  readonly points: readonly (Totals | undefined)[]
}

const MAX_DAYS = 190
const MAX_POINTS = 240

const inUtc = (options: Intl.DateTimeFormatOptions): Intl.DateTimeFormat =>
  new Intl.DateTimeFormat('en-US', { timeZone: 'UTC', hourCycle: 'h23', ...options })
const LABELS = {
  minute: inUtc({ hour: '2-digit', minute: '2-digit' }),
  hour: inUtc({ month: 'short', day: 'numeric', hour: '2-digit', minute: '2-digit' }),
  day: inUtc({ month: 'short', day: 'numeric' }),
  month: inUtc({ month: 'short', year: 'numeric' }),
}

/** Totals over time, with no gaps, in periods that suit the length of the filter. */
export async function timelineOf(ledger: Ledger, filter: UsageFilter, now: number): Promise<Timeline> {
  const length = (filter.to ?? now) - (filter.from ?? 0)
  const period = length <= 2 * SPANS.hour ? 'minute' : length <= 3 * SPANS.day ? 'hour' : 'day'
  const groups = await ledger.totalsBy([period], filter)
  const start = filter.from ?? groups[0]?.[period] ?? now
  const end = Math.max(Math.min((filter.to ?? Infinity) - 1, now), groups.at(-1)?.[period] ?? 0)

  const unit = period === 'day' && end - start > MAX_DAYS * SPANS.day ? 'month' : period
  const startOf = (time: number): number =>
    unit === 'month' ? new Date(time - (time % SPANS.day)).setUTCDate(1) : time - (time % SPANS[unit])
  const byStart = new Map<number, Totals[]>()
  for (
    let time = startOf(end);
    time >= startOf(Math.max(start, 0)) && byStart.size < MAX_POINTS;
    time = time > 0 ? startOf(time - 1) : -1
  ) {
    byStart.set(time, [])
  }
  for (const group of groups) byStart.get(startOf(group[period]))?.push(group)
  const slots = [...byStart].reverse()
  return {
    unit,
    labels: slots.map(([time]) => LABELS[unit].format(time)),
    points: slots.map(([, held]) => (held.length > 1 ? combineTotals(held) : held[0])),
  }
}
