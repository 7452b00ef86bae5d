import { formatCompact } from '../../html/format.ts'
import { type Content, html, type Markup } from '../../html/markup.ts'
import { MAX_MISSES_SUMMED, type MissTotal } from '../../ledger/reports/browse.ts'
import { CAUSES, MARK_BEFORE_IT } from '../../misses/causes.ts'
import { count, dollars } from './parts.ts'
import { reasonLabel } from './reasons.ts'
import { link, type Visit } from './visit.ts'

const LEADING_CAUSES = 3

/** The costliest causes of misses, each with its place, its money and its fix. */
export function advice(visit: Visit, misses: readonly MissTotal[]): Content {
  const costly = misses.filter(({ cause, lostTokens }) => lostTokens > 0 || cause === 'cache_off')
  if (costly.length === 0) return false
  const [leading, others] = [costly.slice(0, LEADING_CAUSES), costly.slice(LEADING_CAUSES)]
  const summed = misses.reduce((sum, { calls }) => sum + calls, 0)
  const list = (totals: MissTotal[]): Markup =>
    html`<ul class="advice">${totals.map((total) => item(visit, total))}</ul>`
  return html`<section class="card stack"><h2>What to change</h2>${list(leading)}
    ${others.length > 0 && html`<details><summary>${others.length} more</summary>${list(others)}</details>`}
    <small>Each amount is the extra cost of the tokens that missed the cache${summed >= MAX_MISSES_SUMMED && `, in the newest ${count(summed)} misses`}.
      To measure a fix and get the repaired requests, run <code>cachemeter replay --write-fixed</code> on a log.</small></section>`
}

function item(visit: Visit, total: MissTotal): Markup {
  const { cause, places, calls, lostTokens, lostCost } = total
  const tokens = `${formatCompact(lostTokens)} tokens`
  const href = link(visit.query, { view: 'calls', cause, sort: 'lost' })
  const loss =
    lostTokens > 0 &&
    html`<b class="bad">${lostCost === null ? tokens : html`${dollars(lostCost)} <small>${tokens}</small>`}</b>`
  return html`<li><div class="row"><h3>${reasonLabel(cause)}${placeOf(total)}${places > 1 && html` <small>and elsewhere</small>`}</h3>${loss}</div>
    <p class="muted">${CAUSES[cause].meaning}</p>
    <p>${fixOf(visit, cause, visit.query.model)} <a href="${href}">See ${calls === 1 ? 'the call' : `the ${count(calls)} calls`}</a></p></li>`
}

export function placeOf({ path, offset }: Pick<MissTotal, 'path' | 'offset'>): Content {
  return path !== null && html` at <code>${path}</code>${offset !== null && `, offset ${offset}`}`
}

/** Under the rules of the named model, or else of any that the gateway serves. */
export function fixOf({ models }: Visit, cause: MissTotal['cause'], model: string | undefined): string {
  const { fix, moves } = CAUSES[cause]
  const named = models.filter(({ id }) => id === model)
  const marked = (named.length > 0 ? named : models).map(({ policy }) => policy.stores === 'markers')
  if (!moves || !marked.includes(true)) return fix
  return `${fix} ${marked.includes(false) ? 'On a model that caches at markers: ' : ''}${MARK_BEFORE_IT}`
}
