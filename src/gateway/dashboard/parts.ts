import type { CallStatus } from '../../billing/receipt.ts'
import { formatDollars, formatShare } from '../../html/format.ts'
import { type Content, html, type Markup } from '../../html/markup.ts'

export interface Column<Row> {
  readonly heading: string
  readonly cell: (row: Row) => Content
  readonly number?: boolean
}

export function textColumn<Row>(heading: string, cell: (row: Row) => Content): Column<Row> {
  return { heading, cell }
}

export function numberColumn<Row>(heading: string, cell: (row: Row) => Content): Column<Row> {
  return { heading, cell, number: true }
}

/** The first column names each row. On a narrow screen, rows become cards whose cells carry their headings. */
export function table<Row>(label: string, columns: readonly (Column<Row> | false)[], rows: readonly Row[]): Markup {
  const shown = columns.filter((column) => column !== false)
  const align = (column: Column<Row>): Content => column.number && html` class="number"`
  const cells = (row: Row): Markup[] =>
    shown.map((column, index) =>
      index === 0
        ? html`<th scope="row">${column.cell(row)}</th>`
        : html`<td${align(column)} data-label="${column.heading}">${column.cell(row)}</td>`,
    )
  return html`<div class="scroll"><table class="data" aria-label="${label}">
    <thead><tr>${shown.map((column) => html`<th scope="col"${align(column)}>${column.heading}</th>`)}</tr></thead>
    <tbody>${rows.map((row) => html`<tr>${cells(row)}</tr>`)}</tbody></table></div>`
}

/** Users' text of any length or direction, kept from disturbing what stands beside it. */
export function name(text: string): Markup {
  return html`<bdi class="name" title="${text}">${text}</bdi>`
}

export function count(value: number): string {
  return WHOLE.format(value)
}
const WHOLE = new Intl.NumberFormat('en-US')

/** Rounded for reading, with the exact amount as its tip. */
export function dollars(amount: string | null | undefined): Markup {
  return amount == null
    ? html`<span class="muted">no price</span>`
    : html`<span title="$${amount}">${formatDollars(amount)}</span>`
}

/** To its last digit, and at least to the cent: `-$1,204.50`. */
export function exactDollars(amount: string): string {
  const [whole = '', fraction = ''] = amount.replace('-', '').split('.')
  return `${amount.startsWith('-') ? '-' : ''}$${WHOLE.format(BigInt(whole))}.${fraction.padEnd(2, '0')}`
}

/** One of the cards in a `<dl class="figures">`. */
export function figure(label: string, value: Content, note: Content): Markup {
  return html`<div class="card"><dt>${label}</dt><dd><b>${value}</b><small>${note}</small></dd></div>`
}

export function facts(pairs: readonly (readonly [string, Content])[]): Markup {
  return html`<dl class="facts">${pairs.map(([term, value]) => value && html`<dt>${term}</dt><dd>${value}</dd>`)}</dl>`
}

export function shareBar(share: number | null): Content {
  if (share === null) return '–'
  return html`${formatShare(share)}<svg class="share" aria-hidden="true" width="48" height="6"><rect width="${formatShare(share)}" height="6"/></svg>`
}

export function emptyState(heading: string, advice: Content): Markup {
  return html`<section class="card empty"><h2>${heading}</h2><p class="muted">${advice}</p></section>`
}

export const STATUS_WORDS: Record<CallStatus, { label: string; meaning: string }> = {
  completed: { label: 'Completed', meaning: 'The reply finished.' },
  cancelled: { label: 'Cancelled', meaning: 'The client left. The input and the output so far are billed.' },
  failed: { label: 'Failed', meaning: 'The reply broke off. The input and the output so far are billed.' },
  recovered: {
    label: 'Recovered',
    meaning: 'The gateway stopped in mid-stream. The call is billed for the usage that it had saved by then.',
  },
}
