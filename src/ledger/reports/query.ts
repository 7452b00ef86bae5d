import { MISS_REASONS } from '../../billing/miss-reasons.ts'
import { CALL_STATUSES } from '../../billing/receipt.ts'
import { CachemeterError } from '../../errors.ts'
import { GROUPINGS, type Grouping, type UsageFilter } from '../types.ts'
import { calendarOf, parseTimeZone } from './periods.ts'

/** A filter as people type it, in a URL or on the command line. An empty value is no filter, as a form sends it. */
export type FilterText = Partial<
  Record<'tenant' | 'model' | 'key' | 'reason' | 'status' | 'from' | 'to' | 'tz', string | undefined>
>

const MAX_GROUPINGS = 20
const UNIT_MS = { m: 60_000, h: 3_600_000, d: 86_400_000 } as const
const ISO_TIME = /^(\d{4}-\d\d-\d\d)(?:[T ](\d\d:\d\d(?::\d\d(?:\.\d+)?)?)(?:Z|([+ -]\d\d):?(\d\d))?)?$/i
const GROUPING_NAMES: Record<string, Grouping> = {
  ...Object.fromEntries(GROUPINGS.map((name) => [name, name])),
  key: 'keyId',
  reason: 'missReason',
}

function invalid(param: string, problem: string): CachemeterError {
  return new CachemeterError('invalid_request', `${param} ${problem}`, { param })
}

export function parseFilter(text: FilterText, now = Date.now()): UsageFilter {
  const timeZone = text.tz ? parseTimeZone('tz', text.tz.trim()) : undefined
  const from = text.from ? parseTime('from', text.from.trim(), now, timeZone) : undefined
  const to = text.to ? parseTime('to', text.to.trim(), now, timeZone) : undefined
  if (from !== undefined && to !== undefined && from > to) throw invalid('from', 'must not be later than to')
  const missReason = MISS_REASONS.find((reason) => reason === text.reason)
  if (text.reason && !missReason) throw invalid('reason', `must be one of ${MISS_REASONS.join(', ')}`)
  const status = CALL_STATUSES.find((known) => known === text.status)
  if (text.status && !status) throw invalid('status', `must be one of ${CALL_STATUSES.join(', ')}`)
  const { tenant, model, key } = text
  return {
    tenant: tenant || undefined,
    model: model || undefined,
    keyId: key || undefined,
    missReason,
    status,
    from,
    to,
    timeZone,
  }
}

/** A date or time in ISO 8601, in `timeZone` unless it says otherwise; a span before now; or epoch seconds or milliseconds. */
export function parseTime(param: string, text: string, now: number, timeZone?: string): number {
  const [, count, unit] = /^(\d{1,6})([mhd])$/.exec(text) ?? []
  if (unit) return now - Number(count) * UNIT_MS[unit as keyof typeof UNIT_MS]
  // Nine to eleven digits are 1973 to 5138 as seconds, and no later than 1973 as milliseconds.
  if (/^(0|\d{9,11})$/.test(text)) return Number(text) * 1000
  if (/^\d{12,15}$/.test(text)) return Number(text)

  const [, date, clock = '00:00', hours = '+00', minutes = '00'] = ISO_TIME.exec(text) ?? []
  // A plus that was not escaped reaches us from a URL as a space.
  const time = Date.parse(`${date}T${clock}${hours.replace(' ', '+')}:${minutes}`)
  // `Date` reads 30 February as a day in March.
  if (date && !Number.isNaN(time) && new Date(date).toISOString().startsWith(date)) {
    return timeZone && !/[T ].*[Z+ -]/i.test(text) ? calendarOf(timeZone).instantOf(time) : time
  }
  throw invalid(param, 'must be a time such as 2026-03-01, 2026-03-01T09:30Z, 7d (ago) or epoch milliseconds')
}

/** Names separated by commas, such as `day,model`. */
export function parseGroupings(param: string, text: string): Grouping[] {
  const groupings = text.split(',').map((name) => {
    if (Object.hasOwn(GROUPING_NAMES, name.trim())) return GROUPING_NAMES[name.trim()] as Grouping
    if (/^label:.{1,200}$/.test(name.trim())) return name.trim() as Grouping
    throw invalid(
      param,
      'must be one or more of tenant, model, key, reason, status, minute, hour, day, month and label:NAME',
    )
  })
  if (groupings.length > MAX_GROUPINGS) throw invalid(param, `must hold at most ${MAX_GROUPINGS} names`)
  return [...new Set(groupings)]
}
