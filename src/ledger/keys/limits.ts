import Big from 'big.js'
import * as v from 'valibot'
import { CachemeterError } from '../../errors.ts'
import { isObject } from '../../json/values.ts'
import { checkSettings, nonEmptyText, wholeNumber } from '../../meter/schema.ts'
import { SPANS } from '../reports/periods.ts'
import { parseTime } from '../reports/query.ts'
import { type Limits, PERIODS, type Period } from '../types.ts'

const MAX_MODELS = 1000
const LATEST_TIME = 8.64e15
const SPEND = 'must be dollars, such as "25.00"'
const count = v.optional(wholeNumber(1, 1e12))

const limitsSchema = v.strictObject({
  spend: v.optional(
    v.union(
      [
        v.pipe(v.string(SPEND), v.regex(/^\d{1,12}(\.\d{1,30})?$/, SPEND)),
        v.pipe(v.number(SPEND), v.minValue(0, SPEND), v.maxValue(1e12, SPEND)),
      ],
      SPEND,
    ),
  ),
  period: v.optional(v.picklist(PERIODS, `must be one of ${PERIODS.join(', ')}`)),
  concurrency: count,
  requestsPerMinute: count,
  tokensPerMinute: count,
  models: v.optional(
    v.pipe(
      v.array(nonEmptyText, 'must be a list of names'),
      v.maxLength(MAX_MODELS, `must hold at most ${MAX_MODELS} names`),
    ),
  ),
})

export function invalidField(param: string, problem: string): CachemeterError {
  return new CachemeterError('invalid_request', `${param} ${problem}`, { param })
}

/** `checkSettings` for a field of a request. */
export function checkField(schema: v.GenericSchema, sent: unknown, path: readonly string[]): void {
  try {
    checkSettings(schema, sent, path)
  } catch (error) {
    const { message, param } = error as CachemeterError
    throw new CachemeterError('invalid_request', message, { param })
  }
}

/** `base` with the limits that `sent` names. Null lifts one, or in place of `sent`, all. */
export function mergeLimits(base: Limits | null, sent: unknown): Limits | null {
  if (!isObject(sent)) return parseLimits(sent)
  const merged = Object.entries({ ...base, ...(sent.spend === null && { period: null }), ...sent })
  const isLifted = ([name, value]: [string, unknown]): boolean =>
    value === null && Object.hasOwn(limitsSchema.entries, name)
  return parseLimits(Object.fromEntries(merged.filter((limit) => !isLifted(limit))))
}

/** Checked limits, or null for none. An error names the field. */
export function parseLimits(sent: unknown): Limits | null {
  if (sent == null) return null
  if (Array.isArray(sent)) throw invalidField('limits', 'must be an object')
  checkField(limitsSchema, sent, ['limits'])
  const limits: Limits = JSON.parse(JSON.stringify(sent))
  if (limits.period && limits.spend === undefined) throw invalidField('limits.spend', 'is required with a period')
  if (typeof limits.spend === 'number') limits.spend = new Big(limits.spend).toFixed()
  return Object.keys(limits).length > 0 ? limits : null
}

/** Epoch milliseconds, from those or seconds, an ISO 8601 time, or a span from now such as `30d`. Null is never. */
export function parseExpiry(sent: unknown, now: number = Date.now()): number | null {
  if (sent == null) return null
  const text = typeof sent === 'string' || typeof sent === 'number' ? String(sent).trim() : ''
  try {
    const time = parseTime('expiresAt', text, now)
    // A filter's span lies before now.
    if (time <= LATEST_TIME) return /[mhd]$/.test(text) ? 2 * now - time : time
  } catch {}
  throw invalidField(
    'expiresAt',
    'must be a time such as 2027-03-01, 2027-03-01T09:30Z, 30d (from now) or epoch milliseconds',
  )
}

export const encodeLimits = (limits: Limits | null): string | null => limits && JSON.stringify(limits)
export const decodeLimits = (json: string | null): Limits | null => (json === null ? null : JSON.parse(json))

/** The day or month in UTC that holds `now`, or all time. */
export function periodAround(period: Period | undefined, now: number): [from: number, to: number] {
  const day = now - (now % SPANS.day)
  if (period === 'day') return [day, day + SPANS.day]
  if (period !== 'month') return [0, Infinity]
  const [year, month] = [new Date(now).getUTCFullYear(), new Date(now).getUTCMonth()]
  return [Date.UTC(year, month), Date.UTC(year, month + 1)]
}

/** Such as `$25.00 a month; 4 at once`. */
export function describeLimits(limits: Limits | null): string {
  const { spend, period = 'total', concurrency, requestsPerMinute, tokensPerMinute, models } = limits ?? {}
  const parts = [
    spend !== undefined && `$${spend} ${period === 'total' ? 'in total' : `a ${period}`}`,
    concurrency && `${concurrency} at once`,
    requestsPerMinute && `${requestsPerMinute} requests a minute`,
    tokensPerMinute && `${tokensPerMinute} tokens a minute`,
    models && (models.length > 0 ? `only ${models.join(', ')}` : 'no model'),
  ]
  return parts.filter(Boolean).join('; ')
}

export const LIMIT_NAMES = Object.keys(limitsSchema.entries) as (keyof Limits)[]

/** Without a dollar sign, or commas between thousands. A comma anywhere else may be a decimal one, and stays to be refused. */
export function typedNumber(text: string): string {
  const bare = text.trim().replace(/^\$ ?/, '')
  return /^[1-9]\d{0,2}(,\d{3})+(\.\d+)?$/.test(bare) ? bare.replaceAll(',', '') : bare.replace(/^\.(?=\d)/, '0.')
}

/** `base` with the limits that someone typed. An empty text or `none` lifts that limit. */
export function withTypedLimits(base: Limits | null, typed: Partial<Record<keyof Limits, string>>): Limits | null {
  const limits: Record<string, unknown> = { ...base }
  for (const name of LIMIT_NAMES) {
    const text = typed[name]?.trim()
    if (text === undefined) continue
    if (text === '' || text === 'none') limits[name] = undefined
    else if (name === 'models') limits[name] = text.split(',').map((model) => model.trim())
    else if (name === 'spend' || name === 'period') limits[name] = typedNumber(text)
    else limits[name] = /^\d+$/.test(typedNumber(text)) ? Number(typedNumber(text)) : text
  }
  if (limits.spend === undefined && typed.spend !== undefined) limits.period = undefined
  return parseLimits(limits)
}
