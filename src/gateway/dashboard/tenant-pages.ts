import { randomUUID } from 'node:crypto'
import { type Content, html } from '../../html/markup.ts'
import { describeTerms, percentOf } from '../../ledger/accounts/terms.ts'
import { describeLimits } from '../../ledger/keys/limits.ts'
import { formatTime } from '../../ledger/reports/views.ts'
import { adminLink, adminPage, problemLine, type Refusal, tenantLink } from './admin-pages.ts'
import { accountHistory, whatIsLeft } from './billing.ts'
import type { Page } from './layout.ts'
import { limitFields, type Typed, typedFrom } from './limit-fields.ts'
import { count, dollars, name, numberColumn, table, textColumn } from './parts.ts'
import type { Visit } from './visit.ts'

const PAGE = 100

export async function tenantsPage({ ledger }: Visit): Promise<Page> {
  const tenants = await ledger.listTenants()
  const standings = await Promise.all(
    tenants.slice(0, PAGE).map(async (tenant) => ({
      ...tenant,
      ...(await ledger.balance({ tenant: tenant.name }, tenant.limits)),
      credit: tenant.prepaidSince && (await ledger.prepaidBalance(tenant.name)),
    })),
  )
  type Row = (typeof standings)[number]
  const columns = [
    textColumn<Row>('Tenant', (tenant) => tenantLink(tenant.name)),
    textColumn<Row>('Limits and terms', (row) =>
      name([describeLimits(row.limits), describeTerms(row)].filter(Boolean).join('; ') || 'None'),
    ),
    numberColumn<Row>('Spent', ({ spent }) => dollars(spent)),
    numberColumn<Row>('Budget left', ({ remaining }) => remaining && dollars(remaining)),
    textColumn<Row>('Resets (UTC)', ({ resetsAt }) => resetsAt && formatTime(resetsAt).slice(0, 10)),
    numberColumn<Row>('Credit left', ({ credit }) => typeof credit === 'string' && dollars(credit)),
    textColumn<Row>('Expires (UTC)', ({ expiresAt }) => expiresAt !== null && formatTime(expiresAt)),
  ]
  const body = html`<section class="card wide stack"><form class="fields"><input type="hidden" name="view" value="keys">
      <label>Tenant<input name="account" required></label><button>Open</button></form>
    ${table('Tenants', columns, standings)}
    <small>Spent covers the current budget period, or all time for a tenant without a budget.
      ${tenants.length > PAGE && `These are the first ${PAGE} of ${count(tenants.length)}. Open the others by name.`}</small></section>`
  return adminPage('Tenants', body)
}

export async function tenantPage(visit: Visit, tenantName: string, refusal?: Refusal): Promise<Page> {
  const { ledger, viewer, query } = visit
  const isNew = !(await ledger.hasTenant(tenantName))
  if (isNew && !query.create && !refusal?.create) {
    const question = html`<section class="card notice warning stack"><h2>There is no tenant ${name(tenantName)}</h2>
      <div class="fields"><a class="button" href="${adminLink({ section: 'tenants' })}" autofocus>Back to the tenants</a>
        <a class="button" href="${adminLink({ account: tenantName, create: 'yes' })}">Create this tenant</a></div></section>`
    return adminPage('Tenant', question)
  }
  const tenant = await ledger.getTenant(tenantName)
  const { discount, timeZone, weight, prices } = tenant
  const held = {
    ...typedFrom(tenant),
    discount: discount ? `${percentOf(discount)}%` : '',
    timeZone: timeZone ?? '',
    weight: String(weight ?? ''),
  }
  /** A form that was refused comes back as it was typed. */
  const form = (action: string, saved: Typed, fields: (typed: Typed) => Content): Content => {
    const refused = refusal?.action === action ? refusal : undefined
    return html`${problemLine(refused)}<form class="fields" method="post" action="?action=${action}">
      <input type="hidden" name="tenant" value="${tenantName}">${isNew && html`<input type="hidden" name="create" value="yes">`}
      ${fields(refused ?? saved)}</form>`
  }
  const credit = form(
    'add-credit',
    {},
    (typed) => html`<input type="hidden" name="nonce" value="${randomUUID()}">
    <label>Amount ($)<input name="amount" inputmode="decimal" required autocomplete="off" value="${typed.amount}"></label>
    <label>Reference (optional)<input name="reference" maxlength="200" autocomplete="off" value="${typed.reference}"></label>
    <label>Note (optional)<input name="note" maxlength="1000" autocomplete="off" value="${typed.note}"></label>
    <button class="primary">Add credit</button>`,
  )
  const settings = form(
    'update-tenant',
    held,
    (typed) => html`${limitFields(typed)}
    <label>Discount<input name="discount" placeholder="15%" value="${typed.discount}"></label>
    <label>Time zone<input name="timeZone" placeholder="UTC" value="${typed.timeZone}"></label>
    <label>Weight<input name="weight" inputmode="decimal" placeholder="1" value="${typed.weight}"></label><button class="primary">Save</button>`,
  )
  const erasure = form(
    'erase-tenant',
    {},
    () => html`
    <label>Type its name to confirm<input name="confirm" required autocomplete="off"></label><button class="danger">Erase tenant</button>`,
  )
  const { spent } = await ledger.balance({ tenant: tenantName }, null)
  const body = html`<h2>${name(tenantName)} <small>has spent ${dollars(spent)} in all</small></h2>${await whatIsLeft(visit, tenantName)}
    <section class="card stack"><h2>Add credit</h2>${credit}
      <small>${tenant.prepaidSince === null && 'From its first credit on, a tenant can spend only what it has been given. '}A credit cannot be taken back, and a repeated reference adds nothing.</small></section>
    <section class="card stack"><h2>Limits and terms</h2>${settings}
      <small>All of its keys share these limits. An empty field means no limit. ${prices && `It has ${describeTerms({ prices })}.`}</small></section>
    ${await accountHistory(visit, tenant)}
    <section class="card stack"><h2>Erase this tenant</h2>
      <p>This removes its keys, credits, receipts, stored responses and cached text, and cannot be undone.
        ${viewer.tenant === tenantName && html`<b>Your own key is one of them.</b>`}</p>${erasure}</section>`
  return adminPage('Tenant', body)
}
