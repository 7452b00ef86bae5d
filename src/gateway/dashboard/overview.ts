import { barChart, type Series, timeSeries } from '../../html/charts.ts'
import { formatCompact, formatDollars, formatShare } from '../../html/format.ts'
import { type Content, html, type Markup } from '../../html/markup.ts'
import type { MissTotal } from '../../ledger/reports/browse.ts'
import { combineTotals } from '../../ledger/reports/totals.ts'
import { hitRate } from '../../ledger/reports/views.ts'
import type { Group, Totals } from '../../ledger/types.ts'
import { advice } from './advice.ts'
import { whatIsLeft } from './billing.ts'
import { toolbar } from './filters.ts'
import type { Page } from './layout.ts'
import { minimums } from './models.ts'
import { noCalls } from './no-calls.ts'
import { count, dollars, figure, name, numberColumn, shareBar, table, textColumn } from './parts.ts'
import { reasonLabel } from './reasons.ts'
import { type Timeline, timelineOf } from './timeline.ts'
import { filterOf, link, type Visit, withModels } from './visit.ts'

const LEADING_REASONS = 5
const LEADING_ROWS = 20

export async function overviewPage(visit: Visit): Promise<Page> {
  const { ledger, viewer, now } = visit
  const filter = filterOf(visit)
  const [timeline, models, users, tenants, misses, keys, left] = await Promise.all([
    timelineOf(ledger, filter, now),
    ledger.totalsBy(['model'], filter),
    // Too many to list is no reason to fail the page.
    filter.tenant === undefined ? [] : ledger.totalsBy(['label:user'], filter).catch(() => []),
    filter.tenant === undefined ? ledger.totalsBy(['tenant'], filter) : [],
    ledger.browser.missTotals(filter),
    ledger.listKeys(viewer.admin ? {} : { tenant: viewer.tenant }),
    filter.tenant !== undefined && whatIsLeft(visit, filter.tenant),
  ])
  const totals = combineTotals(models)
  const ruled = withModels(
    visit,
    models.map(({ model }) => model),
  )
  const tooShort = misses.some(({ cause }) => cause === 'below_minimum')
  const content =
    totals.calls === 0
      ? await noCalls(visit)
      : html`${advice(ruled, misses)}${tooShort && html`<p><small>${minimums(ruled)}</small></p>`}${headline(totals)}${viewer.admin && unconfirmed(totals)}
        <div class="pair">${[...overTime(timeline), missReasons(misses)].map((chart) => html`<section class="card">${chart}</section>`)}</div>
        ${breakdown(visit, 'model', models)}${tenants.length > 0 && breakdown(visit, 'tenant', tenants)}
        ${users.some((group) => group['label:user']) && breakdown(visit, 'label:user', users)}`
  const bar = toolbar(visit, 'Overview', keys, [...models, ...tenants])
  return { title: 'Overview', tab: 'overview', body: [left, bar, content] }
}

function headline(totals: Totals): Markup {
  const { calls, unpricedCalls, tokens, cost } = totals
  const priced = unpricedCalls < calls
  const saving = Number(cost.saved) / Number(cost.withoutCache) || 0
  const savingNote =
    saving < 0
      ? 'Writing the cache cost more than it saved'
      : `${formatShare(saving)} off ${formatDollars(cost.withoutCache)}`
  return html`<dl class="figures">
    ${figure('Hit rate', formatShare(hitRate(totals) ?? 0), `${formatCompact(tokens.cacheRead)} of ${formatCompact(tokens.input)} input tokens`)}
    ${figure('Spend', priced ? dollars(cost.total) : '–', unpricedCalls > 0 ? `${count(unpricedCalls)} of the calls had no price` : `${formatDollars(Number(cost.total) / calls)} a call`)}
    ${figure('Saved', priced ? html`<span class="${saving < 0 ? 'bad' : 'good'}">${dollars(cost.saved)}</span>` : '–', priced && savingNote)}
    ${figure('Calls', count(calls), `${formatCompact(tokens.billed)} billed tokens`)}</dl>`
}

function unconfirmed({ unconfirmed: { tokens, discount } }: Totals): Content {
  return (
    tokens > 0 &&
    html`<p><small>The engine did not confirm ${dollars(discount)} of this saving: ${formatCompact(tokens)} tokens were billed
      as cached, though it did not report them as cached. Tenants do not see this.</small></p>`
  )
}

function overTime({ unit, labels, points }: Timeline): Markup[] {
  const axis = { labels, labelHeading: 'UTC' }
  const series = (label: string, tone: Series['tone'], value: (point: Totals) => number | null): Series => ({
    name: label,
    tone,
    values: points.map((point) => (point ? value(point) : null)),
  })
  const money = [
    series('Spend', 'accent', ({ cost }) => Number(cost.total)),
    series('Saved', 'cached', ({ cost }) => Number(cost.saved)),
  ]
  const input = [
    series('Cached', 'cached', ({ tokens }) => tokens.cacheRead),
    series('Written to the cache', 'written', ({ tokens }) => tokens.cacheWrite),
    series('Uncached', 'fresh', ({ tokens }) => tokens.input - tokens.cacheRead - tokens.cacheWrite),
  ].filter(({ tone, values }) => tone !== 'written' || values.some(Boolean))
  return [
    timeSeries({ ...axis, title: `Spend and saving by ${unit}`, series: money, format: shortDollars }),
    timeSeries({ ...axis, title: `Input tokens by ${unit}`, series: input, format: formatCompact }),
    timeSeries(
      {
        ...axis,
        title: `Hit rate by ${unit}`,
        series: [series('Hit rate', 'cached', hitRate)],
        format: (share) => formatShare(share).replace('.0', ''),
        max: 1,
      },
      'lines',
    ),
  ]
}

/** Short enough for an axis. */
function shortDollars(value: number): string {
  return value >= 1000 ? `$${formatCompact(value)}` : formatDollars(value).replace(/\.00$/, '')
}

function missReasons(misses: readonly MissTotal[]): Markup {
  const leading = misses.toSorted((a, b) => b.lostTokens - a.lostTokens).slice(0, LEADING_REASONS)
  if (leading.length === 0)
    return html`<h2>Leading miss reasons</h2><p class="muted">No cache misses were recorded.</p>`
  return barChart({
    title: 'Leading miss reasons (lost tokens)',
    labels: leading.map(
      ({ cause, calls }) => `${reasonLabel(cause)} · ${count(calls)} ${calls === 1 ? 'call' : 'calls'}`,
    ),
    series: [{ name: 'Lost tokens', tone: 'written', values: leading.map(({ lostTokens }) => lostTokens) }],
    format: formatCompact,
  })
}

const HEADINGS = { model: 'Model', tenant: 'Tenant', 'label:user': 'User' }

function breakdown<By extends keyof typeof HEADINGS>({ query }: Visit, by: By, groups: readonly Group<By>[]): Markup {
  const ranked = groups.toSorted(
    (a, b) => Number(b.cost.total) - Number(a.cost.total) || b.tokens.input - a.tokens.input,
  )
  const amount = (group: Totals, value: string): Markup => dollars(group.unpricedCalls < group.calls ? value : null)
  const noun = HEADINGS[by].toLowerCase()
  const rows = table<Group<By>>(
    `By ${noun}`,
    [
      textColumn(HEADINGS[by], (group) => {
        const value: string | null = group[by]
        if (value === null) return html`<span class="muted">None named</span>`
        return by === 'label:user' ? name(value) : html`<a href="${link(query, { [by]: value })}">${name(value)}</a>`
      }),
      numberColumn('Calls', ({ calls }) => count(calls)),
      numberColumn('Input tokens', ({ tokens }) => formatCompact(tokens.input)),
      numberColumn('Hit rate', (group) => shareBar(hitRate(group))),
      numberColumn('Output tokens', ({ tokens }) => formatCompact(tokens.output)),
      numberColumn('Spend', (group) => amount(group, group.cost.total)),
      numberColumn('Saved', (group) => amount(group, group.cost.saved)),
    ],
    ranked.slice(0, LEADING_ROWS),
  )
  return html`<section class="card"><div class="row"><h2>By ${noun}</h2>
      ${ranked.length > LEADING_ROWS && html`<small>The first ${LEADING_ROWS} of ${count(ranked.length)}</small>`}
      <small><a href="${link(query, { view: 'export', by })}" aria-label="Export totals by ${noun}">Export</a></small></div>${rows}</section>`
}
