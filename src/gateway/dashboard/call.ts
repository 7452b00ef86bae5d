import { decimalsOf, formatUnits, subtractAmounts, toUnits } from '../../billing/money.ts'
import { CachemeterError } from '../../errors.ts'
import { type Content, html, type Markup } from '../../html/markup.ts'
import { formatTime } from '../../ledger/reports/views.ts'
import type { LedgerEntry } from '../../ledger/types.ts'
import { CAUSES } from '../../misses/causes.ts'
import { lostCostOf } from '../../misses/lost-cost.ts'
import { fixOf, placeOf } from './advice.ts'
import type { Page } from './layout.ts'
import { minimums } from './models.ts'
import { count, dollars, facts, numberColumn, STATUS_WORDS, table, textColumn } from './parts.ts'
import { reasonLabel } from './reasons.ts'
import { listLink, tenantOf, type Visit, withModels } from './visit.ts'

export const BILLED_TOKENS =
  'Billed tokens are the input, weighted by its price, plus the output. For example, if cached input costs a quarter of the input rate, four cached tokens count as one.'
const MILLION_DECIMALS = 6

export async function callPage(visit: Visit, problem?: string): Promise<Page> {
  const { ledger, viewer, query } = visit
  const entry = await ledger.find(query.id?.trim() ?? '', { tenant: tenantOf(visit) })
  if (!entry) throw new CachemeterError('not_found', 'there is no such call')
  const { reported, predicted } = entry
  const reason = entry.miss?.cause ?? entry.missReason
  const ruled = withModels(visit, [entry.model])
  const known = (value: number | null): string => (value === null ? 'not reported' : count(value))
  const details = facts([
    ['Id', html`<code>${entry.id}</code>`],
    ['Time', `${formatTime(entry.time)} UTC`],
    ['Tenant', entry.tenant],
    ['Key', entry.keyId && html`<code>${entry.keyId}</code>`],
    ['Model', entry.model],
    ['Endpoint', entry.endpoint],
    ['Status', entry.status && `${STATUS_WORDS[entry.status].label}. ${STATUS_WORDS[entry.status].meaning}`],
    [
      'Miss reason',
      [`${reasonLabel(reason)}. ${CAUSES[reason]?.meaning ?? ''} `, reason === 'below_minimum' && minimums(ruled)],
    ],
    ['Billed tokens', html`${count(entry.tokens.billed)}<br><small>${BILLED_TOKENS}</small>`],
    ['Reasoning tokens', entry.tokens.reasoning > 0 && `${count(entry.tokens.reasoning)}, included in the output`],
    [
      'Estimated',
      entry.estimated &&
        "A token count is an estimate: it came neither from the engine nor from the model's own tokenizer.",
    ],
    [
      'Degraded',
      entry.degraded && 'Redis could not be reached, so the gateway used its own local index of cached prefixes.',
    ],
    ...Object.entries(entry.labels),
  ])
  const engine =
    viewer.admin &&
    html`<section class="card stack"><h2>The engine's own counts</h2>${facts([
      ['Input', known(reported.input)],
      ['Cached', `${known(reported.cacheRead)}; the index predicted ${count(predicted.cacheRead)}`],
      ['Replica', entry.replica],
      ['Time in our queue', entry.queueMs !== undefined && `${count(entry.queueMs)} ms`],
      ['Time to first token', entry.firstTokenMs !== undefined && `${count(entry.firstTokenMs)} ms`],
    ])}<small>Tenants do not see these.</small></section>`
  const body = html`<div class="row"><h1>Call</h1><a class="button" href="${listLink(query, { view: 'calls' })}">Back to the calls</a></div>${miss(ruled, entry)}
    <div class="pair"><section class="card stack"><h2>Details</h2>${details}</section><div class="stack">${bill(entry)}${await refund(visit, entry, problem)}${engine}</div></div>`
  return { title: 'Call', tab: 'calls', body }
}

async function refund({ ledger, viewer }: Visit, entry: LedgerEntry, problem: string | undefined): Promise<Content> {
  const { id, tenant, cost } = entry
  const given = (await ledger.listEntries(tenant, { reference: id })).findLast(({ kind }) => kind === 'refund')
  if (given) {
    return html`<section class="card notice stack" role="status"><h2>Refunded on ${formatTime(given.time).slice(0, 10)}</h2>
      ${given.note && html`<p>${given.note}</p>`}</section>`
  }
  if (!viewer.admin || !cost || cost.total === '0') return false
  return html`<section class="card stack"><h2>Refund</h2>${problem && html`<p class="bad" role="alert">${problem}</p>`}
    <form class="fields" method="post" action="?action=refund"><input type="hidden" name="id" value="${id}">
      <label>Note (optional)<input name="note" maxlength="1000" autocomplete="off"></label><button>Refund this call</button></form>
    <small>The tenant sees the note. A refund cannot be taken back.</small></section>`
}

function miss(visit: Visit, entry: LedgerEntry): Content {
  if (!entry.miss) return false
  const { cause, lostTokens } = entry.miss
  const cost = lostCostOf(entry, lostTokens)
  const loss = html`It lost ${count(lostTokens)} tokens${cost !== null && html`, which cost ${dollars(cost)} more than if they had been cached`}.`
  return html`<section class="card notice warning stack"><h2>${reasonLabel(cause)}${placeOf(entry.miss)}</h2>
    <p class="muted">${CAUSES[cause].meaning} ${lostTokens > 0 && loss}</p><p>${fixOf(visit, cause, entry.model)}</p></section>`
}

/** Every amount to its last digit. */
function bill({ tokens, rates, cost }: LedgerEntry): Markup {
  type Line = readonly [item: string, tokens: number, rate: string | null | undefined, amount: string | undefined]
  const writes = Object.entries(tokens.cacheWriteByTtl).flatMap(([ttl, written]): Line[] => {
    const rate = rates?.cacheWrite[ttl]
    const scale = decimalsOf(rate ?? '')
    const amount = rate && formatUnits(BigInt(written) * toUnits(rate, scale), scale + MILLION_DECIMALS)
    return written > 0 ? [[`Written for ${ttl}`, written, rate, amount]] : []
  })
  const lines: Line[] = [
    ['Uncached input', tokens.input - tokens.cacheRead - tokens.cacheWrite, rates?.input, cost?.input],
    ['Cached input', tokens.cacheRead, rates?.cachedInput, cost?.cacheRead],
    ...writes,
    ['Output', tokens.output, rates?.output, cost?.output],
    ['Total', tokens.input + tokens.output, undefined, cost?.total],
  ]
  const rows = table<Line>(
    'Bill',
    [
      textColumn('Item', ([item]) => item),
      numberColumn('Tokens', (line) => count(line[1])),
      cost !== null && numberColumn('Per million', ([, , rate]) => rate && `$${rate}`),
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
