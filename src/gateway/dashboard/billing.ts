import { type Content, html, type Markup } from '../../html/markup.ts'
import { describeTerms } from '../../ledger/accounts/terms.ts'
import { calendarOf } from '../../ledger/reports/periods.ts'
import { formatTime } from '../../ledger/reports/views.ts'
import type { Balance, Limits, Tenant } from '../../ledger/types.ts'
import type { Page } from './layout.ts'
import { dollars, figure } from './parts.ts'
import { entriesTable, monthName, statementBody } from './statement.ts'
import { link, tenantOf, type Visit } from './visit.ts'

const ENTRIES = 50

/** The tenant whose account a page shows. */
export const accountOf = (visit: Visit): string => tenantOf(visit) ?? visit.viewer.tenant

/** Such as `$4.00 spent of $25.00. It starts again on 2027-02-01 (UTC).` */
export function budgetNote({ spent, resetsAt }: Balance, { spend }: Limits): Markup {
  const renewal = resetsAt !== null && ` It starts again on ${formatTime(resetsAt).slice(0, 10)} (UTC).`
  return html`${dollars(spent)} spent of ${dollars(spend)}.${renewal}`
}

/** What is left of the tenant's credit and budget, and of the viewer's key's. Nothing where none of them is set. */
export async function whatIsLeft({ ledger, viewer }: Visit, tenant: string): Promise<Content> {
  const budget = async (label: string, limits: Limits | null | undefined, keyId?: string): Promise<Content> => {
    if (limits?.spend === undefined) return false
    const balance = await ledger.balance({ tenant, keyId }, limits)
    return figure(label, dollars(balance.remaining), budgetNote(balance, limits))
  }
  const credit = await ledger.prepaidBalance(tenant)
  const figures = [
    credit !== null &&
      figure('Credit left', dollars(credit), 'As it runs out, replies are cut short, and then calls are refused.'),
    await budget('Budget left', (await ledger.getTenant(tenant)).limits),
    tenant === viewer.tenant && (await budget("This key's budget left", viewer.limits, viewer.keyId ?? undefined)),
  ]
  return figures.some(Boolean) && html`<dl class="figures left">${figures}</dl>`
}

/** A tenant's statements, credits and refunds. */
export async function accountHistory({ ledger, viewer, query, now }: Visit, tenant: Tenant): Promise<Markup> {
  const { name, timeZone } = tenant
  const entries = await ledger.listEntries(name, { limit: ENTRIES, after: query.after || undefined })
  const calendar = calendarOf(timeZone)
  const used = await ledger.totalsBy(['month'], { tenant: name, timeZone: timeZone ?? undefined })
  const times = [now, ...used.map(({ month }) => month), ...entries.map(({ time }) => time)]
  const months = [...new Set(times.map((time) => calendar.dayOf(time).slice(0, 7)))].sort().reverse()
  const own = { tenant: viewer.admin ? name : undefined }
  const statements = months.map(
    (month) => html`<a class="button" href="${link(own, { view: 'statement', month })}">${monthName(month)}</a>`,
  )
  const older = entries.length === ENTRIES && link(own, { view: 'billing', after: entries.at(-1)?.id })
  return html`<section class="card stack"><h2>Statements</h2><nav class="fields" aria-label="Statements">${statements}</nav></section>
    <section class="card stack"><h2>Credits and refunds</h2>
      ${entries.length > 0 ? entriesTable(entries, timeZone) : html`<p class="muted">There are none.</p>`}
      ${older && html`<a href="${older}">Older</a>`}</section>`
}

export async function billingPage(visit: Visit): Promise<Page> {
  const tenant = await visit.ledger.getTenant(accountOf(visit))
  const terms = describeTerms({ ...tenant, weight: null })
  const body = html`<h1>Billing</h1>${await whatIsLeft(visit, tenant.name)}${terms && html`<p>Your terms: ${terms}.</p>`}
    ${await accountHistory(visit, tenant)}`
  return { title: 'Billing', tab: 'billing', body }
}

export async function statementPage(visit: Visit): Promise<Page> {
  const statement = await visit.ledger.statement(accountOf(visit), visit.query.month)
  const { month } = statement
  const body = html`${statementBody(statement)}
    <p class="screen"><a class="button" href="${link(visit.query, { month, format: 'csv' })}">Download CSV</a>
      <small>For a PDF, print this page.</small></p>`
  return { title: `Statement for ${monthName(month)}`, tab: visit.viewer.admin ? 'keys' : 'billing', body }
}
