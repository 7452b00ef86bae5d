import { randomUUID } from 'node:crypto'
import { type Content, html, type Markup } from '../../html/markup.ts'
import { describeLimits } from '../../ledger/keys/limits.ts'
import { OwnKeys } from '../../ledger/keys/owners.ts'
import { expiryOf, formatTime, roleOf } from '../../ledger/reports/views.ts'
import type { ApiKey } from '../../ledger/types.ts'
import { adminLink, adminPage, problemLine, type Refusal, tenantLink } from './admin-pages.ts'
import { keyLabel } from './filters.ts'
import type { Page } from './layout.ts'
import { limitFields, type Typed } from './limit-fields.ts'
import { count, dollars, name, table, textColumn } from './parts.ts'
import { link, type Visit } from './visit.ts'

const PAGE = 100
const ROLES = { tenant: 'Tenant', owner: 'Owner', admin: 'Admin' }

export interface KeyNews {
  /** A key that has just been made. */
  secret?: string | undefined
  /** Why one could not be. */
  refusal?: Refusal
}

export async function keysPage(visit: Visit, { secret, refusal }: KeyNews): Promise<Page> {
  const { ledger, viewer, query } = visit
  const { admin } = viewer
  const all = (await (admin ? ledger.listKeys() : new OwnKeys(ledger, viewer).list())).reverse()
  const known = admin ? await ledger.listTenants() : [await ledger.getTenant(viewer.tenant)]
  const tenants = new Map(known.map((tenant) => [tenant.name, tenant]))
  const isLive = (key: ApiKey): boolean =>
    key.revoked === null && (expiryOf(key, tenants.get(key.tenant)) ?? Infinity) > visit.now
  const wanted = query.search?.trim().toLowerCase() ?? ''
  const found = all.filter((key) =>
    [key.id, key.tenant, key.name, key.hint].some((text) => text?.toLowerCase().includes(wanted)),
  )
  const doomed = all.find(({ id, revoked }) => id === query.revoke && revoked === null)
  const isLastAdmin = doomed?.admin === true && !all.some((key) => key !== doomed && key.admin && isLive(key))
  const made =
    secret &&
    (await ledger.getKey(secret).then(
      ({ id }) => all.find((key) => key.id === id),
      () => undefined,
    ))
  const typed: Typed = refusal ?? {}

  const shown = await Promise.all(
    found.slice(0, PAGE).map(async (key) => {
      const budgeted = key.limits?.spend !== undefined && isLive(key)
      return { ...key, left: budgeted && (await ledger.balance({ ...key, keyId: key.id }, key.limits)).remaining }
    }),
  )
  const limitsOf = ({ id, tenant, limits, left }: (typeof shown)[number]): Markup => {
    const shared = describeLimits(tenants.get(tenant)?.limits ?? null)
    const own = name(describeLimits(limits) || (shared ? 'None of its own' : 'None'))
    return html`${admin ? html`<a href="${adminLink({ edit: id })}" aria-label="Limits of ${id}">${own}</a>` : own}
      ${left && html`<br><small>${dollars(left)} left</small>`}${shared && html`<br><small>${name(`Tenant: ${shared}`)}</small>`}`
  }
  const rows = table<(typeof shown)[number]>(
    'Keys',
    [
      textColumn(
        'Id',
        ({ id }) =>
          html`<a href="${link({ view: 'overview', key: id })}"><code>${id}</code></a>${id === viewer.keyId && html` <small>yours</small>`}`,
      ),
      textColumn('Status', (key) => status(key, isLive(key))),
      admin === true && textColumn('Tenant', ({ tenant }) => tenantLink(tenant)),
      textColumn('Name', (key) => html`${key.name && html`${name(key.name)}<br>`}<code>…${key.hint}</code>`),
      textColumn('Role', (key) => ROLES[roleOf(key)]),
      textColumn('Created (UTC)', ({ created }) => formatTime(created).slice(0, 10)),
      textColumn('Limits', limitsOf),
    ],
    shown,
  )
  const roles = Object.entries(ROLES).map(
    ([role, label]) => html`<option value="${role}" ${typed.role === role && html`selected`}>${label}</option>`,
  )
  const isFirst = made && all.filter(({ tenant }) => tenant === made.tenant).length === 1
  const body = html`${made && newKey(secret, made, isFirst === true)}${doomed && confirmation(doomed, doomed.id === viewer.keyId, isLastAdmin)}
    <section class="card stack"><h2>Create a key</h2>${problemLine(refusal)}
      <form class="fields" method="post" action="?action=create-key"><input type="hidden" name="nonce" value="${randomUUID()}">
        ${admin && html`<label>Tenant<input name="tenant" required maxlength="1024" value="${typed.tenant}"></label>`}
        <label>Name (optional)<input name="name" maxlength="200" autocomplete="off" value="${typed.name}"></label>
        ${admin && html`<label>Role<select name="role">${roles}</select></label>`}${limitFields(typed)}
        <button class="primary">Create key</button></form>
      <small>${admin ? "An owner key makes and revokes its own tenant's keys. An admin key sees and manages every tenant. An empty field is no limit." : "A new key has your own key's limits, unless you give it tighter ones."}</small></section>
    <section class="card wide stack"><form class="fields" role="search"><input type="hidden" name="view" value="keys">
        <label>Find by tenant, name, id or last four characters<input type="search" name="search" value="${query.search}"></label><button>Find</button></form>
      ${found.length > 0 ? rows : html`<p class="muted">No key matches.</p>`}
      ${found.length > PAGE && html`<small>The newest ${PAGE} of ${count(found.length)}. Search for the others.</small>`}</section>`
  return admin ? adminPage('Keys', body) : { title: 'Keys', tab: 'keys', body: html`<h1>Keys</h1>${body}` }
}

function status(key: ApiKey, live: boolean): Content {
  const { id, revoked } = key
  if (revoked !== null) return html`<span class="muted">Revoked ${formatTime(revoked).slice(0, 10)}</span>`
  return html`${live ? 'Active' : 'Expired'} · <a class="bad" href="${link({ view: 'keys' }, { revoke: id })}" aria-label="Revoke ${id}">Revoke</a>`
}

function newKey(secret: string, { tenant }: ApiKey, isFirst: boolean): Markup {
  return html`<section class="card notice stack" role="status"><h2>Copy the new key now</h2>
    <input class="secret" aria-label="The new key" readonly autofocus value="${secret}"><small>It ${isFirst ? 'is the first key of' : 'belongs to'} the tenant ${name(tenant)}. Only its hash is stored, so it cannot be shown again.</small></section>`
}

function confirmation(key: ApiKey, own: boolean, isLastAdmin: boolean): Markup {
  return html`<form class="card notice warning stack" method="post" action="?action=revoke-key">
    <h2>Revoke ${name(keyLabel(key))} of ${name(key.tenant)}?</h2><input type="hidden" name="id" value="${key.id}">
    <p>Its calls will be refused within seconds, and this cannot be undone. Its receipts stay. ${own && html`<b>You are signed in with this key.</b>`}</p>
    ${isLastAdmin && html`<p class="bad" role="alert">This is the only admin key. To get another afterwards, run <code>cachemeter keys create --tenant default --admin</code> where the ledger is.</p>`}
    <div class="fields"><button class="danger">Revoke key</button><a class="button" href="?view=keys" autofocus>Cancel</a></div></form>`
}
