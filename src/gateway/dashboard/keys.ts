import { randomUUID } from 'node:crypto'
import { type Content, html, type Markup } from '../../html/markup.ts'
import { describeLimits } from '../../ledger/keys/limits.ts'
import { formatTime } from '../../ledger/reports/views.ts'
import type { ApiKey } from '../../ledger/types.ts'
import { adminLink, adminPage, problemLine, type Refusal, tenantLink } from './admin-pages.ts'
import { keyLabel } from './filters.ts'
import type { Page } from './layout.ts'
import { limitFields, type Typed } from './limit-fields.ts'
import { count, name, table, textColumn } from './parts.ts'
import { link, type Visit } from './visit.ts'

const PAGE = 100

export interface KeyNews {
  /** A key that has just been made. */
  secret?: string | undefined
  /** Why one could not be. */
  refusal?: Refusal
}

export async function keysPage(visit: Visit, { secret, refusal }: KeyNews): Promise<Page> {
  const { ledger, viewer, query } = visit
  const all = (await ledger.listKeys()).reverse()
  const wanted = query.search?.trim().toLowerCase() ?? ''
  const found = all.filter((key) =>
    [key.id, key.tenant, key.name, key.hint].some((text) => text?.toLowerCase().includes(wanted)),
  )
  const doomed = all.find(({ id, revoked }) => id === query.revoke && revoked === null)
  const isLastAdmin = doomed?.admin === true && !all.some((key) => key !== doomed && key.admin && isLive(key))
  const made = secret && (await ledger.getKey(secret).catch(() => undefined))
  const typed: Typed = refusal ?? {}

  const rows = table<ApiKey>(
    'Keys',
    [
      textColumn(
        'Id',
        ({ id }) =>
          html`<a href="${link({ view: 'overview', key: id })}"><code>${id}</code></a>${id === viewer.keyId && html` <small>yours</small>`}`,
      ),
      textColumn('Tenant', ({ tenant }) => tenantLink(tenant)),
      textColumn('Name', (key) => key.name && name(key.name)),
      textColumn('Key', ({ hint }) => html`<code>…${hint}</code>`),
      textColumn('Role', ({ admin }) => (admin ? 'Admin' : 'Tenant')),
      textColumn('Created (UTC)', ({ created }) => formatTime(created)),
      textColumn(
        'Limits',
        ({ id, limits }) =>
          html`<a href="${adminLink({ edit: id })}" aria-label="Limits of ${id}">${describeLimits(limits) || 'None'}</a>`,
      ),
      textColumn('Status', status),
    ],
    found.slice(0, PAGE),
  )
  const body = html`${made && newKey(secret, made)}${doomed && confirmation(doomed, doomed.id === viewer.keyId, isLastAdmin)}
    <section class="card stack"><h2>Create a key</h2>${problemLine(refusal)}
      <form class="fields" method="post" action="?action=create-key"><input type="hidden" name="nonce" value="${randomUUID()}">
        <label>Tenant<input name="tenant" required maxlength="1024" value="${typed.tenant}"></label>
        <label>Name (optional)<input name="name" maxlength="200" autocomplete="off" value="${typed.name}"></label>
        <label>Role<select name="role"><option value="tenant">Tenant</option>
          <option value="admin" ${typed.role === 'admin' && html`selected`}>Admin</option></select></label>${limitFields(typed)}
        <button class="primary">Create key</button></form>
      <small>An admin key sees every tenant, and manages keys and limits. An empty field is no limit.</small></section>
    <section class="card stack"><form class="fields" role="search"><input type="hidden" name="view" value="keys">
        <label>Find by tenant, name, id or last four<input type="search" name="search" value="${query.search}"></label><button>Find</button></form>
      ${found.length > 0 ? rows : html`<p class="muted">No key matches.</p>`}
      ${found.length > PAGE && html`<small>The newest ${PAGE} of ${count(found.length)}. Search for the others.</small>`}</section>`
  return adminPage('Keys', body)
}

const isLive = ({ revoked, expiresAt }: ApiKey): boolean => revoked === null && (expiresAt ?? Infinity) > Date.now()

function status(key: ApiKey): Content {
  const { id, revoked } = key
  if (revoked !== null) return html`<span class="muted">Revoked ${formatTime(revoked).slice(0, 10)}</span>`
  return html`${isLive(key) ? 'Active' : 'Expired'} · <a class="bad" href="${link({ view: 'keys' }, { revoke: id })}" aria-label="Revoke ${id}">Revoke</a>`
}

function newKey(secret: string, { tenant }: ApiKey): Markup {
  return html`<section class="card notice stack" role="status"><h2>Copy the new key now</h2>
    <code class="secret" tabindex="0" autofocus>${secret}</code><small>It belongs to the tenant ${name(tenant)}. Only its hash is stored, so it cannot be shown again.</small></section>`
}

function confirmation(key: ApiKey, own: boolean, isLastAdmin: boolean): Markup {
  return html`<form class="card notice warning stack" method="post" action="?action=revoke-key">
    <h2>Revoke ${name(keyLabel(key))} of ${name(key.tenant)}?</h2><input type="hidden" name="id" value="${key.id}">
    <p>Its calls will be refused within seconds, and this cannot be undone. Its receipts stay. ${own && html`<b>You are signed in with this key.</b>`}</p>
    ${isLastAdmin && html`<p class="bad" role="alert">This is the only admin key. To get another afterwards, run <code>cachemeter keys create --tenant default --admin</code> where the ledger is.</p>`}
    <div class="fields"><button class="danger">Revoke key</button><a class="button" href="?view=keys" autofocus>Cancel</a></div></form>`
}
