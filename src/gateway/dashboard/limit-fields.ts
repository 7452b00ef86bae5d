import { html, type Markup } from '../../html/markup.ts'
import { LIMIT_NAMES, withTypedLimits } from '../../ledger/keys/limits.ts'
import { formatTime } from '../../ledger/reports/views.ts'
import { type Balance, type Limits, PERIODS, type TenantChanges } from '../../ledger/types.ts'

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

export function changesFrom(typed: Typed): TenantChanges {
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

export function balanceLine({ spent, remaining, resetsAt }: Balance): Markup {
  const until = resetsAt !== null && ` until ${formatTime(resetsAt).slice(0, 10)}`
  return html`<p>Spent $${spent}${remaining !== null && html`, with <b>$${remaining}</b> left${until}`}.</p>`
}
