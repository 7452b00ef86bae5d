import { Command, Option } from 'commander'
import { statementDocument } from '../gateway/dashboard/statement.ts'
import { formatCount } from '../html/format.ts'
import type { Statement } from '../ledger/index.ts'
import { statementCsv } from '../ledger/reports/csv.ts'
import { LINE_KINDS } from '../ledger/reports/statement.ts'
import { type LedgerFlags, printExport, requireTenant, usingLedger, withLedgerFlags } from './flags/ledger.ts'
import { formatTable, print, printable, printJson } from './print/output.ts'

export function command(): Command {
  return withLedgerFlags(new Command('statement'))
    .summary("print a tenant's monthly statement")
    .description('Show what a tenant was charged in a month of its own time zone.')
    .argument('<name>', 'the tenant')
    .option('--month <month>', 'such as 2027-01 (default: this month)')
    .addOption(new Option('--csv', 'print CSV').conflicts('json'))
    .addOption(new Option('--html', 'print the statement as an HTML page').conflicts(['json', 'csv']))
    .addHelpText('after', '\nExample:\n  cachemeter statement acme --month 2027-01 --html > acme-2027-01.html')
    .action((name: string, flags: LedgerFlags & { month?: string; csv?: boolean; html?: boolean }) =>
      usingLedger(flags, {}, async (ledger) => {
        await requireTenant(ledger, name)
        const statement = await ledger.statement(name, flags.month)
        if (flags.json) printJson(statement)
        else if (flags.csv) await printExport([statementCsv(statement)])
        else if (flags.html) await printExport([statementDocument(statement)], '\n')
        else show(statement)
      }),
    )
}

function show({ tenant, month, timeZone, lines, total, saved, calls, unpricedCalls, balance }: Statement): void {
  print(printable(`${tenant}, ${month} (${timeZone})`))
  const rows = lines.map(({ model, kind, tokens, rate, amount }) => {
    return [model ?? '', LINE_KINDS[kind], tokens === null ? '' : formatCount(tokens), rate ?? '', amount]
  })
  const header = ['Model', 'Item', 'Tokens', 'Per million ($)', 'Amount ($)']
  print(`\n${formatTable(header, [...rows, ['Total', '', '', '', total]], 2)}\n`)
  print(`Calls: ${formatCount(calls)}${unpricedCalls > 0 ? `, ${formatCount(unpricedCalls)} without a price` : ''}`)
  print(`Saved by the cache: $${saved}`)
  if (balance) print(`Balance: $${balance.opening} at the start, $${balance.closing} at the end`)
}
