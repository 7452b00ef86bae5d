// Days and months in a time zone.

import { Calendar } from '../../billing/calendar.ts'
import { CachemeterError } from '../../errors.ts'

/** The periods that have stored totals, longest first, in milliseconds. */
export const SPANS = { day: 86_400_000, hour: 3_600_000, minute: 60_000 } as const

export type TimeUnit = 'month' | keyof typeof SPANS
export type Interval = [from: number, to: number]

export function isPeriod(grouping: string): grouping is TimeUnit {
  return grouping === 'month' || Object.hasOwn(SPANS, grouping)
}

/** The period of a zone's calendar that holds `time`. */
export function intervalAround(calendar: Calendar, unit: TimeUnit, time: number): Interval {
  const day = calendar.dayOf(time)
  if (unit === 'month') return monthInterval(calendar, day.slice(0, 7))
  const [from, to] = [0, SPANS.day].map((later) => calendar.instantOf(Date.parse(day) + later)) as Interval
  if (unit === 'day') return [from, to]
  const start = time - ((time - from) % SPANS[unit])
  return [start, Math.min(to, start + SPANS[unit])]
}

/** `month` is such as `2027-01`. */
export function monthInterval(calendar: Calendar, month: string): Interval {
  const [, year, number] = /^(19[7-9]\d|[2-9]\d{3})-(0[1-9]|1[0-2])$/.exec(month)?.map(Number) ?? []
  if (!year || !number)
    throw new CachemeterError('invalid_request', 'month must be a year and month, such as 2027-01', { param: 'month' })
  return [calendar.instantOf(Date.UTC(year, number - 1)), calendar.instantOf(Date.UTC(year, number))]
}

export const calendarOf = (timeZone: string | null | undefined): Calendar => new Calendar(timeZone ?? 'UTC')

/** The name as it was sent, which `Intl` would respell, as Asia/Calcutta for Asia/Kolkata. */
export function parseTimeZone(param: string, sent: unknown): string {
  try {
    if (typeof sent === 'string' && new Calendar(sent)) return sent
  } catch {}
  throw new CachemeterError('invalid_request', `${param} must be a time zone such as Europe/Berlin or UTC`, { param })
}

/** Writes a period's start, or with no unit any time, as a zone's clocks show it: `2026-03-01 09:30:00`, or `2026-03`. */
export function wallClock(timeZone = 'UTC'): (time: number, unit?: TimeUnit) => string {
  const calendar = calendarOf(timeZone)
  const clock = new Intl.DateTimeFormat('en-GB', { timeZone, timeStyle: 'medium', hourCycle: 'h23' })
  const lengths = { month: 7, day: 10, hour: 16, minute: 16 }
  return (time, unit) => `${calendar.dayOf(time)} ${clock.format(time)}`.slice(0, unit && lengths[unit])
}
