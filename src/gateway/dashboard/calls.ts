import { subtractAmounts } from '../../billing/money.ts'
import { CachemeterError } from '../../errors.ts'
import { type Content, html, type Markup } from '../../html/markup.ts'
import type { LedgerEntry } from '../../ledger/types.ts'
import { formatTime, hitRate } from '../../ledger/views.ts'
import { toolbar } from './filters.ts'
import type { Page } from './layout.ts'
import { noCalls } from './overview.ts'
import { count, dollars, name, numberColumn, shareBar, table, textColumn } from './parts.ts'
import { CAUSES } from '../../misses/causes.ts'
import { reasonLabel } from './reasons.ts'
import { filterOf, link, tenantOf, type Visit } from './visit.ts'

const PAGE = 50

export async function callsPage(visit: Visit): Promise<Page> {
  const { ledger, viewer, query } = visit
  const [{ entries, hasMore }, keys] = await Promise.all([
    ledger.list({ ...filterOf(visit), limit: PAGE, after: query.after || undefined }),
    ledger.listKeys(viewer.admin ? {} : { tenant: viewer.tenant }),
  ])
  const rows = table<LedgerEntry>(
    'Calls',
    [
      textColumn(
        'Time (UTC)',
        ({ id, time }) => html`<a href="${link(query, { view: 'call', id })}">${formatTime(time)}</a>`,
      ),
      viewer.admin === true && textColumn('Tenant', ({ tenant }) => name(tenant)),
      textColumn('Model', ({ model }) => name(model)),
      numberColumn('Input', ({ tokens }) => count(tokens.input)),
      numberColumn('Cached input', ({ tokens }) => count(tokens.cacheRead)),
      numberColumn('Hit rate', (entry) => shareBar(hitRate(entry))),
      numberColumn('Output', ({ tokens }) => count(tokens.output)),
      numberColumn('Billed tokens', ({ tokens }) => count(tokens.billed)),
      numberColumn('Cost', ({ cost }) => dollars(cost?.total)),
      textColumn('Miss reason', ({ missReason }) => missReason !== 'none' && reasonLabel(missReason)),
    ],
    entries,
  )
  const paging = html`<nav class="row" aria-label="More calls"><small>Newest first</small>
    ${query.after && html`<a class="button" href="${link(query)}">Newest</a>`}
    ${hasMore && html`<a class="button" rel="next" href="${link(query, { after: entries.at(-1)?.id })}">Older</a>`}</nav>`
  const content = entries.length === 0 ? noCalls(visit) : html`<section class="card">${rows}</section>${paging}`
  return { title: 'Calls', tab: 'calls', body: [toolbar(visit, 'Calls', keys, entries), content] }
}

export async function callPage(visit: Visit): Promise<Page> {
  const { ledger, viewer, query } = visit
  const entry = await ledger.find(query.id ?? '', { tenant: tenantOf(visit) })
  if (!entry) throw new CachemeterError('not_found', 'there is no such call')
  const { reported, predicted } = entry
  const known = (value: number | null): string => (value === null ? 'not reported' : count(value))
  const details = facts([
    ['Id', html`<code>${entry.id}</code>`],
    ['Time', `${formatTime(entry.time)} UTC`],
    ['Tenant', entry.tenant],
    ['Key', entry.keyId && html`<code>${entry.keyId}</code>`],
    ['Model', entry.model],
    ['Endpoint', entry.endpoint],
    ['Miss reason', `${reasonLabel(entry.missReason)}. ${CAUSES[entry.missReason].meaning}`],
    ['Billed tokens', count(entry.tokens.billed)],
    ['Reasoning tokens', entry.tokens.reasoning > 0 && `${count(entry.tokens.reasoning)}, included in the output`],
    ['Estimated', entry.estimated && "A count is neither the engine's nor from the model's own tokenizer."],
    ['Degraded', entry.degraded && "The shared index was out of reach, so one node's own served."],
    ...Object.entries(entry.labels),
  ])
  const engine =
    viewer.admin &&
    html`<section class="card stack"><h2>The engine's own counts</h2>${facts([
      ['Input', known(reported.input)],
      ['Cached', `${known(reported.cacheRead)}; the index predicted ${count(predicted.cacheRead)}`],
    ])}<small>Tenants do not see these.</small></section>`
  const body = html`<div class="row"><h1>Call</h1><a class="button" href="${link(query, { view: 'calls' })}">All calls</a></div>
    <div class="pair"><section class="card stack"><h2>Details</h2>${details}</section><div class="stack">${bill(entry)}${engine}</div></div>`
  return { title: 'Call', tab: 'calls', body }
}

function facts(pairs: readonly (readonly [string, Content])[]): Markup {
  return html`<dl class="facts">${pairs.map(([term, value]) => value && html`<dt>${term}</dt><dd>${value}</dd>`)}</dl>`
}

/** Every amount to its last digit. */
function bill({ tokens, rates, cost }: LedgerEntry): Markup {
  type Line = readonly [
    item: string,
    tokens: number,
    rates: readonly (string | null | undefined)[],
    amount: string | undefined,
  ]
  const lifetimes = Object.keys(tokens.cacheWriteByTtl).filter((ttl) => tokens.cacheWriteByTtl[ttl])
  const lines: Line[] = [
    ['Uncached input', tokens.input - tokens.cacheRead - tokens.cacheWrite, [rates?.input], cost?.input],
    ['Cached input', tokens.cacheRead, [rates?.cachedInput], cost?.cacheRead],
    ['Output', tokens.output, [rates?.output], cost?.output],
    ['Total', tokens.input + tokens.output, [], cost?.total],
  ]
  if (tokens.cacheWrite > 0) {
    const written = lifetimes.map((ttl) => rates?.cacheWrite[ttl])
    lines.splice(2, 0, [`Written (${lifetimes.join(', ')})`, tokens.cacheWrite, written, cost?.cacheWrite])
  }
  const rows = table<Line>(
    'Bill',
    [
      textColumn('Item', ([item]) => item),
      numberColumn('Tokens', (line) => count(line[1])),
      cost !== null &&
        numberColumn('Per million', (line) => line[2].flatMap((rate) => (rate ? `$${rate}` : [])).join(', ')),
      cost !== null && numberColumn('Cost', (line) => `$${line[3]}`),
    ],
    lines,
  )
  const difference = cost && subtractAmounts(cost.withoutCache, cost.total)
  const note = difference?.startsWith('-')
    ? `Writing the cache added $${difference.slice(1)}.`
    : `The cache saved $${difference}.`
  return html`<section class="card bill"><h2>Bill</h2>${rows}<small>${cost ? note : 'This model has no price.'}</small></section>`
}
