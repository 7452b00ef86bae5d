import type { CachemeterError } from '../../errors.ts'
import { html, type Markup } from '../../html/markup.ts'
import { LIMIT_NAMES, withTypedLimits } from '../../ledger/keys/limits.ts'
import { formatTime } from '../../ledger/reports/views.ts'
import { type LimitChanges, type Limits, PERIODS } from '../../ledger/types.ts'

/** A form's fields, as they were typed. */
export type Typed = Readonly<Partial<Record<string, string>>>

const LABELS = {
  concurrency: 'Calls at once',
  requestsPerMinute: 'Requests a minute',
  tokensPerMinute: 'Billed tokens a minute',
} as const

export function typedFrom({ limits, expiresAt }: { limits: Limits | null; expiresAt: number | null }): Typed {
  const texts = Object.entries(limits ?? {}).map(([name, value]) => [name, [value].flat().join(', ')])
  const period = limits?.spend === undefined ? undefined : 'total'
  return { period, ...Object.fromEntries(texts), expiresAt: expiresAt === null ? '' : formatTime(expiresAt) }
}

export function changesFrom(typed: Typed): LimitChanges {
  const limits = Object.fromEntries(LIMIT_NAMES.map((name) => [name, typed[name] ?? '']))
  return { limits: withTypedLimits(null, limits), expiresAt: typed.expiresAt || null }
}

/** An empty field is no limit. */
export function limitFields(typed: Typed): Markup {
  const periods = PERIODS.map(
    (period) => html`<option ${period === (typed.period ?? 'month') && html`selected`}>${period}</option>`,
  )
  const counts = Object.entries(LABELS).map(
    ([name, label]) =>
      html`<label>${label}<input name="${name}" inputmode="numeric" size="10" value="${typed[name]}"></label>`,
  )
  return html`<label>Budget ($)<input name="spend" inputmode="decimal" size="10" value="${typed.spend}"></label>
    <label>Period<select name="period">${periods}</select></label>${counts}
    <label>Models, between commas<input name="models" value="${typed.models}"></label>
    <label>Expires (UTC)<input name="expiresAt" placeholder="2027-03-01 or 30d" value="${typed.expiresAt}"></label>`
}

const FIELD_WORDS: Record<string, string> = {
  ...LABELS,
  spend: 'The budget',
  expiresAt: 'The expiry',
  timeZone: 'The time zone',
}

/** A refusal in the form's words, where the API's name the field as `limits.spend`. */
export function inFormWords({ message, param = '' }: CachemeterError): string {
  if (param === 'discount') return 'The discount must be a percentage from 0% to 100%, such as 15%.'
  const field = param.replace(/^limits\.|\[\d+\]$/g, '')
  const words =
    param && message.startsWith(param) ? (FIELD_WORDS[field] ?? `The ${field}`) + message.slice(param.length) : message
  return `${words.charAt(0).toUpperCase()}${words.slice(1).replaceAll('"', '')}.`
}
