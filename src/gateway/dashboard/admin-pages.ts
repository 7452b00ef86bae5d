import { type Content, html, type Markup } from '../../html/markup.ts'
import { describeLimits } from '../../ledger/keys/limits.ts'
import { formatTime } from '../../ledger/reports/views.ts'
import type { AuditEntry, Tenant } from '../../ledger/types.ts'
import { keyLabel } from './filters.ts'
import type { Page } from './layout.ts'
import { balanceLine, limitFields, type Typed, typedFrom } from './limit-fields.ts'
import { count, name, table, textColumn } from './parts.ts'
import { link, type Query, type Visit } from './visit.ts'

const PAGE = 100

/** Why a form was refused, and what had been typed in it. */
export type Refusal = Typed & { readonly problem: string }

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
    ${balanceLine(balance)}${problemLine(refusal)}
    <form class="fields" method="post" action="?action=update-key"><input type="hidden" name="id" value="${key.id}">
      <label>Name<input name="name" maxlength="200" autocomplete="off" value="${refusal?.name ?? key.name}"></label>
      ${limitFields(refusal ?? typedFrom(key))}<button class="primary">Save</button></form>
    <small>An empty field is no limit. The tenant's limits apply too.</small></section>`
  return adminPage('Key', body)
}

export async function tenantsPage({ ledger }: Visit): Promise<Page> {
  const tenants = await ledger.listTenants()
  const columns = [
    textColumn<Tenant>('Tenant', (tenant) => tenantLink(tenant.name)),
    textColumn<Tenant>('Limits', ({ limits }) => describeLimits(limits) || 'None'),
    textColumn<Tenant>('Expires (UTC)', ({ expiresAt }) => expiresAt !== null && formatTime(expiresAt)),
  ]
  const body = html`<section class="card stack"><form class="fields"><input type="hidden" name="view" value="keys">
      <label>Tenant<input name="account" required></label><button>Open</button></form>
    ${table('Tenants', columns, tenants.slice(0, PAGE))}
    ${tenants.length > PAGE && html`<small>The first ${PAGE} of ${count(tenants.length)}. Open the others by name.</small>`}</section>`
  return adminPage('Tenants', body)
}

export async function tenantPage({ ledger, viewer }: Visit, tenantName: string, refusal?: Refusal): Promise<Page> {
  const tenant = await ledger.getTenant(tenantName)
  const balance = await ledger.balance({ tenant: tenantName }, tenant.limits)
  const erasing = refusal?.confirm !== undefined
  const hidden = html`<input type="hidden" name="tenant" value="${tenantName}">`
  const body = html`<section class="card stack"><h2>Limits of ${name(tenantName)}</h2>${balanceLine(balance)}${!erasing && problemLine(refusal)}
      <form class="fields" method="post" action="?action=update-tenant">${hidden}
        ${limitFields((!erasing && refusal) || typedFrom(tenant))}<button class="primary">Save</button></form>
      <small>They hold over all of its keys together. An empty field is no limit.</small></section>
    <section class="card stack"><h2>Erase this tenant</h2>${erasing && problemLine(refusal)}
      <p>This removes its keys, receipts, stored responses and cached text, and cannot be undone.
        ${viewer.tenant === tenantName && html`<b>Your own key is one of them.</b>`}</p>
      <form class="fields" method="post" action="?action=erase-tenant">${hidden}
        <label>Type its name to confirm<input name="confirm" required autocomplete="off"></label>
        <button class="danger">Erase tenant</button></form></section>`
  return adminPage('Tenant', body)
}

export async function auditPage({ ledger, query }: Visit): Promise<Page> {
  const changes = await ledger.audit({ limit: PAGE, after: query.after || undefined })
  const columns = [
    textColumn<AuditEntry>('Time (UTC)', ({ time }) => formatTime(time)),
    textColumn<AuditEntry>('By', ({ actor }) => name(actor)),
    textColumn<AuditEntry>('Change', ({ action }) => action.replace('.', ' ')),
    textColumn<AuditEntry>('Tenant', ({ tenant }) => name(tenant)),
    textColumn<AuditEntry>('Key', ({ keyId }) => keyId && html`<code>${keyId}</code>`),
    textColumn<AuditEntry>('Limits after it', ({ details }) =>
      describeLimits((details as Partial<Tenant>).limits ?? null),
    ),
  ]
  const older = changes.length === PAGE && adminLink({ section: 'audit', after: changes.at(-1)?.id })
  const body = html`<section class="card stack">${table('Changes', columns, changes)}${older && html`<a href="${older}">Older</a>`}</section>`
  return adminPage('Audit log', body)
}
