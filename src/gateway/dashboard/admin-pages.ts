import { type Content, html, type Markup } from '../../html/markup.ts'
import { describeTerms } from '../../ledger/accounts/terms.ts'
import { describeLimits } from '../../ledger/keys/limits.ts'
import { formatTime } from '../../ledger/reports/views.ts'
import type { AuditEntry, Tenant } from '../../ledger/types.ts'
import { budgetNote } from './billing.ts'
import { keyLabel } from './filters.ts'
import type { Page } from './layout.ts'
import { limitFields, type Typed, typedFrom } from './limit-fields.ts'
import { dollars, name, table, textColumn } from './parts.ts'
import { link, type Query, type Visit } from './visit.ts'

const PAGE = 100

/** Why a form was refused, and what had been typed in it. */
export type Refusal = Typed & { readonly problem: string; readonly action: string | undefined }

/** A link to one of the pages under the Keys tab. */
export const adminLink = (query: Query = {}): string => link({ view: 'keys' }, query)

export function adminPage(title: string, body: Content): Page {
  const sections = html`<p><a href="${adminLink()}">Keys</a> · <a href="${adminLink({ section: 'tenants' })}">Tenants</a> ·
    <a href="${adminLink({ section: 'audit' })}">Audit log</a></p>`
  return { title, tab: 'keys', body: html`<h1>${title}</h1>${sections}${body}` }
}

export function problemLine(refusal: Refusal | undefined): Content {
  return refusal && html`<p class="bad" role="alert">${refusal.problem}</p>`
}

export function tenantLink(tenant: string): Markup {
  return html`<a href="${adminLink({ account: tenant })}">${name(tenant)}</a>`
}

export async function keyPage({ ledger }: Visit, id: string, refusal?: Refusal): Promise<Page> {
  const key = await ledger.getKey(id)
  const balance = await ledger.balance({ tenant: key.tenant, keyId: key.id }, key.limits)
  const body = html`<section class="card stack"><h2>${name(keyLabel(key))} of ${tenantLink(key.tenant)}</h2>
    <p>${key.limits?.spend === undefined ? html`${dollars(balance.spent)} spent.` : html`<b>${dollars(balance.remaining)}</b> is left: ${budgetNote(balance, key.limits)}`}</p>${problemLine(refusal)}
    <form class="fields" method="post" action="?action=update-key"><input type="hidden" name="id" value="${key.id}">
      <label>Name<input name="name" maxlength="200" autocomplete="off" value="${refusal?.name ?? key.name}"></label>
      ${limitFields(refusal ?? typedFrom(key))}<button class="primary">Save</button></form>
    <small>An empty field means no limit. The tenant's limits apply too.</small></section>`
  return adminPage('Key', body)
}

export async function auditPage({ ledger, query }: Visit): Promise<Page> {
  const changes = await ledger.audit({ limit: PAGE, after: query.after || undefined })
  const columns = [
    textColumn<AuditEntry>('Time (UTC)', ({ time }) => formatTime(time)),
    textColumn<AuditEntry>('By', ({ actor }) => name(actor)),
    textColumn<AuditEntry>('Change', ({ action }) => action.replace('.', ' ')),
    textColumn<AuditEntry>('Tenant', ({ tenant }) => name(tenant)),
    textColumn<AuditEntry>('Key', ({ keyId }) => keyId && html`<code>${keyId}</code>`),
    textColumn<AuditEntry>('Result', ({ details }) => {
      const { limits = null, amount, ...terms } = details as Partial<Tenant> & { amount?: string }
      return amount ? dollars(amount) : name([describeLimits(limits), describeTerms(terms)].filter(Boolean).join('; '))
    }),
  ]
  const older = changes.length === PAGE && adminLink({ section: 'audit', after: changes.at(-1)?.id })
  const body = html`<section class="card wide stack">${table('Changes', columns, changes)}${older && html`<a href="${older}">Older</a>`}</section>`
  return adminPage('Audit log', body)
}
