import { invalid } from '../../json/path.ts'
import type { JsonObject } from '../../json/values.ts'

const ISO_TIME = /^(\d{4}-\d\d-\d\d)(?:[T ](\d\d:\d\d(?::\d\d(?:[.,]\d+)?)?) ?(Z|UTC|[+-]\d\d(?::?\d\d)?)?)?$/i
/** As `Date` writes it, and so reads it at once. */
const USUAL_TIME = /^\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d(?:\.\d+)?Z$/
/** As seconds these are the years 2001 to 2286; as milliseconds they would be early in 1970. */
const EPOCH_SECONDS = [1e9, 1e10] as const
const YEAR_5000 = 1e14

/** `time` is ours. The others are what replies and most loggers have, and may be anything. */
export const TIME_KEYS: readonly string[] = ['time', 'timestamp', 'created', 'created_at']

/** The time of a line in our own format, in epoch milliseconds. */
export function timeOfLine(fields: JsonObject): number | undefined {
  if (fields.time != null) return readTime(fields.time)
  const time = parseTime(fields.timestamp ?? fields.created ?? fields.created_at)
  return time !== undefined && time >= EPOCH_SECONDS[0] ? time : undefined
}

export function readTime(time: unknown): number {
  const value = parseTime(time)
  if (value !== undefined) return value
  const found = JSON.stringify(time).slice(0, 40)
  throw invalid(['time'], `is ${found}, and must be like 2026-07-18T14:32:05Z, or epoch seconds or milliseconds`)
}

/** A time without a zone is UTC, so that a log reads alike everywhere. */
export function parseTime(time: unknown): number | undefined {
  if (typeof time === 'number' && time >= EPOCH_SECONDS[1] && time < YEAR_5000) return time
  let value = typeof time === 'string' && /^\d+(\.\d+)?$/.test(time) ? Number(time) : time
  if (typeof value === 'string' && USUAL_TIME.test(value)) value = Date.parse(value)
  else if (typeof value === 'string') {
    const [, date, clock = '00:00', zone = 'Z'] = ISO_TIME.exec(value.trim().replaceAll('/', '-')) ?? []
    const offset = /^[+-]/.test(zone) ? zone.replace(':', '').padEnd(5, '0') : 'Z'
    value = Date.parse(`${date}T${clock.replace(',', '.')}${offset}`)
  } else if (typeof value === 'number' && value >= EPOCH_SECONDS[0] && value < EPOCH_SECONDS[1]) value *= 1000
  return typeof value === 'number' && value >= 0 && value < YEAR_5000 ? value : undefined
}
