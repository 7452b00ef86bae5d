import { type Content, html, type Markup } from '../../html/markup.ts'
import type { ApiKey } from '../../ledger/types.ts'
import { formatTime } from '../../ledger/views.ts'
import { keyLabel } from './filters.ts'
import type { Page } from './layout.ts'
import { count, name, table, textColumn } from './parts.ts'
import { link, type Visit } from './visit.ts'

const PAGE = 100

export interface KeyNews {
  /** A key that has just been made. */
  secret?: string | undefined
  /** Why one could not be, and what had been typed. */
  refusal?: { problem: string; tenant: string; name: string }
}

export async function keysPage(visit: Visit, { secret, refusal }: KeyNews): Promise<Page> {
  const { ledger, viewer, query } = visit
  const all = (await ledger.listKeys()).reverse()
  const wanted = query.search?.trim().toLowerCase() ?? ''
  const found = all.filter((key) =>
    [key.id, key.tenant, key.name, key.hint].some((text) => text?.toLowerCase().includes(wanted)),
  )
  const doomed = all.find(({ id, revoked }) => id === query.revoke && revoked === null)

  const rows = table<ApiKey>(
    'Keys',
    [
      textColumn(
        'Id',
        ({ id }) =>
          html`<a href="${link({ view: 'overview', key: id })}"><code>${id}</code></a>${id === viewer.keyId && html` <small>yours</small>`}`,
      ),
      textColumn('Tenant', ({ tenant }) => name(tenant)),
      textColumn('Name', (key) => key.name && name(key.name)),
      textColumn('Key', ({ hint }) => html`<code>…${hint}</code>`),
      textColumn('Role', ({ admin }) => (admin ? 'Admin' : 'Tenant')),
      textColumn('Created (UTC)', ({ created }) => formatTime(created)),
      textColumn('Status', status),
    ],
    found.slice(0, PAGE),
  )
  const body = html`<h1>Keys</h1>${secret && newKey(secret)}${doomed && confirmation(doomed, doomed.id === viewer.keyId)}
    <section class="card stack"><h2>Create a key</h2>${refusal && html`<p class="bad" role="alert">${refusal.problem}</p>`}
      <form class="fields" method="post" action="?action=create-key">
        <label>Tenant<input name="tenant" required maxlength="1024" value="${refusal?.tenant}"></label>
        <label>Name (optional)<input name="name" maxlength="200" autocomplete="off" value="${refusal?.name}"></label>
        <label>Role<select name="role"><option value="tenant">Tenant</option>
          <option value="admin">Admin</option></select></label>
        <button class="primary">Create key</button></form>
      <small>An admin key sees every tenant, and creates and revokes keys.</small></section>
    <section class="card stack"><form class="fields" role="search"><input type="hidden" name="view" value="keys">
        <label>Find by tenant, name, id or last four<input type="search" name="search" value="${query.search}"></label><button>Find</button></form>
      ${found.length > 0 ? rows : html`<p class="muted">No key matches.</p>`}
      ${found.length > PAGE && html`<small>The newest ${PAGE} of ${count(found.length)}. Search for the others.</small>`}</section>`
  return { title: 'Keys', tab: 'keys', body }
}

function status({ id, revoked }: ApiKey): Content {
  if (revoked !== null) return html`<span class="muted">Revoked ${formatTime(revoked).slice(0, 10)}</span>`
  return html`Active · <a class="bad" href="${link({ view: 'keys' }, { revoke: id })}" aria-label="Revoke ${id}">Revoke</a>`
}

function newKey(secret: string): Markup {
  return html`<section class="card notice stack" role="status"><h2>Copy the new key now</h2>
    <code class="secret">${secret}</code><small>Only its hash is stored, so it cannot be shown again.</small></section>`
}

function confirmation(key: ApiKey, own: boolean): Markup {
  return html`<form class="card notice warning stack" method="post" action="?action=revoke-key">
    <h2>Revoke ${name(keyLabel(key))} of ${name(key.tenant)}?</h2><input type="hidden" name="id" value="${key.id}">
    <p>Its calls will be refused within seconds, and this cannot be undone. Its receipts stay. ${own && html`<b>You are signed in with this key.</b>`}</p>
    <div class="fields"><button class="danger">Revoke key</button><a class="button" href="?view=keys" autofocus>Cancel</a></div></form>`
}
