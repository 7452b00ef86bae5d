import { MISS_REASONS } from '../../billing/miss-reasons.ts'
import { CALL_STATUSES } from '../../billing/receipt.ts'
import { type Content, html, type Markup } from '../../html/markup.ts'
import { needsReceipts } from '../../ledger/reports/list.ts'
import { formatTime } from '../../ledger/reports/views.ts'
import type { ApiKey } from '../../ledger/types.ts'
import { isPattern } from '../../meter/model-patterns.ts'
import { STATUS_WORDS } from './parts.ts'
import { reasonLabel } from './reasons.ts'
import { daysOf, filterOf, link, RANGES, rangeOf, type Visit } from './visit.ts'

type Choice = readonly [value: string, label: string]

/** A longer list is easier to type into than to scroll. */
const MAX_CHOICES = 200

export function keyLabel({ name, hint, id }: ApiKey): string {
  return `${name ?? id} (…${hint})`
}

/** The page's heading, with its range, export and filters. `seen` adds to the names that can be chosen. */
export function toolbar(
  visit: Visit,
  title: string,
  keys: readonly ApiKey[],
  seen: readonly { model?: string; tenant?: string }[],
): Markup {
  const { query, viewer, models } = visit
  const range = rangeOf(query)
  const [first, last] = daysOf(query)
  const ranges = Object.entries(RANGES).map(([name, { label }]) => {
    const href = link(query, { range: name, first: undefined, last: undefined })
    return html`<a href="${href}" title="${label}" ${name === range && html`aria-current="true"`}>${name === 'all' ? 'All' : name}</a>`
  })

  const configured = models.map(({ id }) => id).filter((id) => !isPattern(id))
  const tenantKeys = keys.filter((key) => (viewer.admin ? !query.tenant || key.tenant === query.tenant : !key.admin))
  const form = html`<form class="fields" aria-label="Filters">
    <input type="hidden" name="view" value="${query.view ?? 'overview'}">
    ${range && html`<input type="hidden" name="range" value="${range}">`}
    ${query.sort && html`<input type="hidden" name="sort" value="${query.sort}">`}
    ${viewer.admin && choose('Tenant', 'tenant', query.tenant, names([...keys, ...seen].map(({ tenant }) => tenant)))}
    ${choose('Model', 'model', query.model, names([...configured, ...seen.map(({ model }) => model)]))}
    ${choose(
      'Key',
      'key',
      query.key,
      tenantKeys.map((key) => [key.id, keyLabel(key)]),
    )}
    ${choose(
      'Miss reason',
      'reason',
      query.reason,
      MISS_REASONS.map((reason) => [reason, reasonLabel(reason)]),
    )}
    ${choose(
      'Status',
      'status',
      query.status,
      CALL_STATUSES.map((status) => [status, STATUS_WORDS[status].label]),
    )}
    <label>First day (UTC)<input type="date" name="first" value="${first}"></label>
    <label>Last day (UTC)<input type="date" name="last" value="${last}"></label>
    <button class="primary">Apply</button>
    ${isFiltered(visit) && html`<a class="button" href="${link({ view: query.view, range })}">Clear</a>`}</form>`

  // A narrow screen folds the filters away. Without a script, that takes a second copy.
  return html`<div class="row"><h1>${title}</h1><a class="button" href="${link(query, { view: 'export' })}">Export CSV</a>
      <nav class="ranges" aria-label="Time range">${ranges}</nav></div>
    <p class="period"><small>${describePeriod(visit)}${describeRetention(visit)}${first !== query.first && html` <span role="status">The days were reversed, and have been put in order.</span>`}</small></p>
    <div class="all-filters">${form}</div>
    <details class="card more-filters" ${isFiltered(visit) && html`open`}><summary>Filters</summary>${form}</details>`
}

function describePeriod(visit: Visit): string {
  const { from, to } = filterOf(visit)
  const minute = (time: number): string => formatTime(time).slice(0, -3)
  if (from === undefined) return to === undefined ? 'All time.' : `Up to ${minute(to)} UTC.`
  return `From ${minute(from)} to ${minute(to ?? visit.now)} UTC.`
}

function describeRetention(visit: Visit): Content {
  const filter = filterOf(visit)
  if ((filter.from ?? 0) >= visit.prunedBefore || visit.prunedBefore === 0) return false
  const deleted = ` The retention setting has deleted the calls from before ${formatTime(visit.prunedBefore).slice(0, 10)}.`
  if (needsReceipts(filter)) return `${deleted} This miss reason counts only the later ones.`
  return `${deleted} The overview's totals still count them, but lists, miss reasons and exports of calls do not.`
}

function isFiltered({ query }: Visit): boolean {
  return ['tenant', 'model', 'key', 'reason', 'status', 'first', 'last'].some((name) => query[name])
}

function names(all: readonly (string | undefined)[]): Choice[] {
  return [...new Set(all)]
    .filter((name) => name !== undefined)
    .sort()
    .map((name) => [name, name])
}

function choose(label: string, name: string, chosen: string | undefined, choices: readonly Choice[]): Content {
  if (choices.length > MAX_CHOICES)
    return html`<label>${label}<input name="${name}" value="${chosen}" placeholder="All"></label>`
  const listed = chosen && !choices.some(([value]) => value === chosen) ? [[chosen, chosen], ...choices] : choices
  const options = listed.map(
    ([value, text]) => html`<option value="${value}" ${value === chosen && html`selected`}>${text}</option>`,
  )
  return html`<label>${label}<select name="${name}"><option value="">All</option>${options}</select></label>`
}
