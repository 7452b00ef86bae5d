import { html, type Markup } from '../../html/markup.ts'
import { calendarOf } from '../../ledger/reports/periods.ts'
import { LINE_KINDS } from '../../ledger/reports/statement.ts'
import type { AccountEntry, Statement, StatementLine } from '../../ledger/types.ts'
import { render } from './layout.ts'
import { count, exactDollars, facts, name, numberColumn, table, textColumn } from './parts.ts'

const MONTHS = new Intl.DateTimeFormat('en-US', { timeZone: 'UTC', month: 'long', year: 'numeric' })

/** `2027-01` gives `January 2027`. */
export const monthName = (month: string): string => MONTHS.format(Date.parse(month))

/** A whole page that needs nothing else, to send or to print. */
export function statementDocument(statement: Statement): string {
  return render({ title: `Statement for ${monthName(statement.month)}`, body: statementBody(statement) })
}

export function statementBody(statement: Statement): Markup {
  const { tenant, month, timeZone, from, to, lines, total, saved, calls, unpricedCalls, entries, balance } = statement
  const calendar = calendarOf(timeZone)
  const charges = table<StatementLine>(
    'Charges',
    [
      textColumn('Item', ({ model, kind }) => [LINE_KINDS[kind], model !== null && html` · ${name(model)}`]),
      numberColumn('Tokens', ({ tokens }) => tokens !== null && count(tokens)),
      numberColumn('Per million', ({ rate }) => rate && exactDollars(rate)),
      numberColumn('Amount', ({ amount }) => exactDollars(amount)),
    ],
    lines,
  )
  const saving = saved.startsWith('-')
    ? `Writing the cache cost ${exactDollars(saved.slice(1))} more than reading it saved.`
    : `The cache saved ${exactDollars(saved)}.`
  return html`<h1>Statement for ${monthName(month)}</h1>
    <section class="card">${facts([
      ['Customer', name(tenant)],
      ['Period', `${calendar.dayOf(from)} to ${calendar.dayOf(to - 1)}, ${timeZone}`],
      ['Calls', [count(calls), unpricedCalls > 0 && `, of which ${count(unpricedCalls)} had no price`]],
      ['Opening balance', balance && exactDollars(balance.opening)],
      ['Closing balance', balance && exactDollars(balance.closing)],
    ])}</section>
    <section class="card stack"><h2>Charges</h2>${lines.length > 0 ? charges : html`<p class="muted">Nothing was charged.</p>`}
      <p class="row total"><b>Total</b><b>${exactDollars(total)}</b></p>
      <small>Amounts are US dollars, rounded so that the lines add up to the total. ${lines.length > 0 && saving}</small></section>
    ${entries.length > 0 && html`<section class="card stack"><h2>Credits and refunds</h2>${entriesTable(entries, timeZone)}</section>`}`
}

export function entriesTable(entries: readonly AccountEntry[], timeZone: string | null): Markup {
  const calendar = calendarOf(timeZone)
  return table<AccountEntry>(
    'Credits and refunds',
    [
      textColumn('Date', ({ time }) => calendar.dayOf(time)),
      textColumn('Kind', ({ kind }) => (kind === 'credit' ? 'Credit' : 'Refund')),
      textColumn('Reference', ({ reference }) => reference && name(reference)),
      textColumn('Note', ({ note }) => note && name(note)),
      numberColumn('Amount', ({ amount }) => exactDollars(amount)),
    ],
    entries,
  )
}
