import { type Content, html, type Markup } from '../../html/markup.ts'
import { CALL_ORDERS, type CallOrder } from '../../ledger/reports/browse.ts'
import { formatTime, hitRate } from '../../ledger/reports/views.ts'
import type { LedgerEntry } from '../../ledger/types.ts'
import { BILLED_TOKENS, callPage } from './call.ts'
import { toolbar } from './filters.ts'
import type { Page } from './layout.ts'
import { noCalls } from './no-calls.ts'
import { count, dollars, name, numberColumn, STATUS_WORDS, shareBar, table, textColumn } from './parts.ts'
import { reasonLabel } from './reasons.ts'
import { keptCalls, link, listLink, tenantOf, type Visit } from './visit.ts'

const PAGE = 50
const ORDER_LABELS: Record<CallOrder, string> = {
  newest: 'Newest',
  oldest: 'Oldest',
  cost: 'Costliest',
  input: 'Longest',
  lost: 'Most lost',
}

export async function callsPage(visit: Visit): Promise<Page> {
  const { ledger, viewer, query } = visit
  const wanted = query.id?.trim()
  if (wanted && (await ledger.find(wanted, { tenant: tenantOf(visit) }))) return callPage(visit)

  const filter = keptCalls(visit)
  const { cause } = filter
  const order = CALL_ORDERS.find((known) => known === query.sort) ?? 'newest'
  const [calls, keys] = await Promise.all([
    ledger.totals(filter).then((totals) => totals.calls),
    ledger.listKeys(viewer.admin ? {} : { tenant: viewer.tenant }),
  ])
  const pages = Math.ceil(calls / PAGE)
  const page = Math.max(1, Math.min(Math.floor(Number(query.page)) || 1, pages))
  const offset = (page - 1) * PAGE
  const entries = await ledger.browser.page({ ...filter, order, offset, limit: PAGE })

  const step = (label: string, to: number, rel: string): Content =>
    to >= 1 &&
    to <= pages &&
    html`<a class="button" rel="${rel}" href="${listLink(query, { page: String(to) })}">${label}</a>`
  const paging = html`<nav class="row" aria-label="More calls">
    <small>${count(offset + 1)} to ${count(offset + entries.length)} of ${count(calls)} ${calls === 1 ? 'call' : 'calls'}${cause && cause !== 'none' && ` that missed: ${reasonLabel(cause)}`}</small>
    ${step('Previous', page - 1, 'prev')}${step('Next', page + 1, 'next')}</nav>`
  const content =
    entries.length === 0
      ? await noCalls(visit)
      : html`<section class="card wide">${rows(visit, entries)}</section>${paging}<p><small>${BILLED_TOKENS}</small></p>`
  return { title: 'Calls', tab: 'calls', body: [toolbar(visit, 'Calls', keys, entries), finder(visit, order), content] }
}

/** The search by id, and the orders. */
function finder({ query }: Visit, current: CallOrder): Markup {
  const orders = CALL_ORDERS.map(
    (sort) =>
      html`<a href="${link(query, { sort })}" ${sort === current && html`aria-current="true"`}>${ORDER_LABELS[sort]}</a>`,
  )
  const kept = [...new URLSearchParams(listLink(query))].map(
    ([key, value]) => html`<input type="hidden" name="${key}" value="${value}">`,
  )
  return html`<div class="row"><form class="fields" role="search">${kept}
      <label>Call id<input type="search" name="id" value="${query.id}" autocomplete="off"></label><button>Find</button></form>
    <nav class="ranges" aria-label="Order">${orders}</nav></div>
    ${query.id?.trim() && html`<p class="bad" role="alert">No call has that id.</p>`}`
}

function rows({ viewer, query }: Visit, entries: readonly LedgerEntry[]): Markup {
  return table<LedgerEntry>(
    'Calls',
    [
      textColumn(
        'Time (UTC)',
        ({ id, time }) => html`<a href="${listLink(query, { view: 'call', id })}">${formatTime(time)}</a>`,
      ),
      viewer.admin === true && textColumn('Tenant', ({ tenant }) => name(tenant)),
      textColumn('Model', ({ model }) => name(model)),
      textColumn('Status', ({ status }) => status && STATUS_WORDS[status].label),
      numberColumn('Input', ({ tokens }) => count(tokens.input)),
      numberColumn('Cached input', ({ tokens }) => count(tokens.cacheRead)),
      numberColumn('Hit rate', (entry) => shareBar(hitRate(entry))),
      numberColumn('Output', ({ tokens }) => count(tokens.output)),
      numberColumn('Billed tokens', ({ tokens }) => count(tokens.billed)),
      numberColumn('Cost', ({ cost }) => dollars(cost?.total)),
      textColumn('Miss', ({ miss, missReason }) => missReason !== 'none' && reasonLabel(miss?.cause ?? missReason)),
    ],
    entries,
  )
}
