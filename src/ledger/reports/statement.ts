import Big from 'big.js'
import { sql } from 'kysely'
import type { Amount } from '../../billing/money.ts'
import { listEntries, prepaidBalance } from '../accounts/entries.ts'
import type { Database } from '../database/database.ts'
import { type BilledRates, encodeRates } from '../receipts/dimensions.ts'
import type { Statement, StatementLine, Tenant, Totals } from '../types.ts'
import { scanReceipts } from './list.ts'
import { calendarOf, monthInterval } from './periods.ts'
import { combineTotals, sumTotals } from './totals.ts'

export const LINE_KINDS: Record<StatementLine['kind'], string> = {
  input: 'Uncached input',
  cached_input: 'Cached input',
  cache_write: 'Cache write',
  output: 'Output',
  other: 'Other charges',
  refund: 'Refunds',
}

type ExactLine = Omit<StatementLine, 'amount'> & { exact: Big }
type UsageAtRates = { model: string; rates: string; calls: number; tokens: Totals['tokens'] }

/** One month of a tenant's own calendar. Left out, it is the present one. */
export async function statementOf(
  database: Database,
  { name: tenant, timeZone }: Tenant,
  asked: string | undefined,
  now: number,
): Promise<Statement> {
  const calendar = calendarOf(timeZone)
  const month = asked ?? calendar.dayOf(now).slice(0, 7)
  const [from, to] = monthInterval(calendar, month)
  const filter = { tenant, from, to }
  const groups = await sumTotals<'model' | 'rates'>(database, ['model', 'rates'], filter)
  const lines = new Map<string, ExactLine>()
  for (const group of groups) if (group.rates) addUsage(lines, group as UsageAtRates)
  if (groups.some(({ rates, cost }) => !rates && cost.total !== '0')) {
    // Totals from before schema 5 have no rates. Their receipts do, unless retention has deleted them.
    for await (const page of scanReceipts(database.reports, filter, sql`rates = ''`)) {
      for (const receipt of page) addUsage(lines, { ...receipt, rates: encodeRates(receipt), calls: 1 })
    }
  }
  const rest = new Map<string | null, Big>()
  for (const { model, cost } of groups) rest.set(model, new Big(cost.total).plus(rest.get(model) ?? 0))
  for (const { model, exact } of lines.values()) rest.set(model, new Big(rest.get(model) ?? 0).minus(exact))

  const entries = (await listEntries(database.reports, tenant, { from, to, limit: Infinity })).reverse()
  const refunded = entries.reduce((sum, { kind, amount }) => (kind === 'refund' ? sum.minus(amount) : sum), new Big(0))
  const lumpSum = (kind: StatementLine['kind'], model: string | null, exact: Big): ExactLine[] =>
    exact.eq(0) ? [] : [{ model, kind, tokens: null, rate: null, exact }]
  const charges = [...lines.values(), ...[...rest].flatMap(([model, exact]) => lumpSum('other', model, exact))]
  const { calls, unpricedCalls, cost } = combineTotals(groups)
  const closing = await prepaidBalance(database, tenant, to)
  const opening = closing && ((await prepaidBalance(database, tenant, from)) ?? '0')
  return {
    tenant,
    month,
    timeZone: timeZone ?? 'UTC',
    from,
    to,
    ...inCents([...charges.sort(inReadingOrder), ...lumpSum('refund', null, refunded)]),
    saved: cents(new Big(cost.saved)),
    calls,
    unpricedCalls,
    entries,
    balance: opening && closing ? { opening, closing } : null,
  }
}

function addUsage(lines: Map<string, ExactLine>, { model, rates, calls, tokens }: UsageAtRates): void {
  if (rates === '') return
  const add = (kind: StatementLine['kind'], rate: Amount, count: number): void => {
    const key = JSON.stringify([model, kind, rate])
    const all = count + (lines.get(key)?.tokens ?? 0)
    if (count > 0) lines.set(key, { model, kind, tokens: all, rate, exact: new Big(rate).times(all).times('1e-6') })
  }
  const [input, cachedInput, output, write = input, ...otherWrites] = JSON.parse(rates) as BilledRates
  add('input', input, tokens.input - tokens.cacheRead - tokens.cacheWrite)
  add('cached_input', cachedInput, tokens.cacheRead)
  add('cache_write', write, tokens.cacheWrite - otherWrites.reduce((sum, [, count]) => sum + count * calls, 0))
  for (const [rate, count] of otherWrites) add('cache_write', rate, count * calls)
  add('output', output, tokens.output)
}

function inReadingOrder(a: ExactLine, b: ExactLine): number {
  const kinds = Object.keys(LINE_KINDS)
  if (a.model !== b.model) return (a.model ?? '') < (b.model ?? '') ? -1 : 1
  return kinds.indexOf(a.kind) - kinds.indexOf(b.kind) || Number(b.rate) - Number(a.rate)
}

/** Rounded first, so that a tiny negative amount is not `-0.00`. */
const cents = (amount: Big): string => amount.round(2, Big.roundHalfUp).toFixed(2)

/** The total is rounded once. Each line is rounded down, and the cents that are left go to the largest remainders. */
function inCents(exactLines: readonly ExactLine[]): Pick<Statement, 'lines' | 'total'> {
  const total = cents(exactLines.reduce((sum, { exact }) => sum.plus(exact), new Big(0)))
  const floored = exactLines.map(({ exact, ...line }) => {
    const amount = exact.round(2, exact.lt(0) ? Big.roundUp : Big.roundDown)
    return { line, amount, remainder: exact.minus(amount) }
  })
  const left = floored.reduce((rest, { amount }) => rest.minus(amount), new Big(total))
  const largest = floored.toSorted((a, b) => b.remainder.cmp(a.remainder))
  for (const row of largest.slice(0, left.times(100).toNumber())) row.amount = row.amount.plus('0.01')
  return { lines: floored.map(({ line, amount }) => ({ ...line, amount: cents(amount) })), total }
}
