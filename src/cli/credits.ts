import { Command } from 'commander'
import { typedNumber } from '../ledger/keys/limits.ts'
import { DEFAULT_PAGE } from '../ledger/reports/list.ts'
import { formatTime } from '../ledger/reports/views.ts'
import { requireTenant, usingLedger, withLedgerFlags } from './flags/ledger.ts'
import { BY_CLI } from './flags/limit.ts'
import { formatTable, print, printable, printJson } from './print/output.ts'

const EXAMPLES = `
Each credits command takes --config, --ledger and --json.

Examples:
  cachemeter credits add acme 20 --reference invoice-1042
  cachemeter credits list acme`

export function command(): Command {
  const credits: Command = withLedgerFlags(new Command('credits'))
    .summary('add prepaid credit, and show a balance')
    .description("Add prepaid credit, and show a tenant's balance.")
    .addHelpText('afterAll', EXAMPLES)
  credits
    .command('add')
    .description('Add to a balance. From its first credit on, a tenant can spend only what it has been given.')
    .argument('<name>', 'the tenant')
    .argument('<dollars>')
    .option('--reference <text>', "a unique id, such as the payment's; repeating it adds no credit")
    .option('--note <text>', 'a note that the tenant sees')
    .option('--create', 'create the tenant if it does not exist')
    .action((name: string, dollars: string, { create, ...texts }: { create?: boolean }) =>
      usingLedger(credits.opts(), {}, async (ledger) => {
        if (!create) await requireTenant(ledger, name, ', or add --create')
        const entry = await ledger.addCredit(name, { amount: typedNumber(dollars), ...texts }, BY_CLI)
        const balance = await ledger.prepaidBalance(name)
        if (credits.opts().json) return printJson({ ...entry, balance })
        const done = entry.repeated ? 'That reference was credited already' : `Added $${entry.amount}`
        print(printable(`${done}. The balance of ${name} is $${balance}.`))
      }),
    )
  credits
    .command('list')
    .description('Show the balance, and the credits and refunds, newest first.')
    .argument('<name>', 'the tenant')
    .option('--limit <count>', 'entries in a page', String(DEFAULT_PAGE))
    .option('--after <id>', 'the page after this entry')
    .action((name: string, { limit, after }: { limit: string; after?: string }) =>
      usingLedger(credits.opts(), {}, async (ledger) => {
        await requireTenant(ledger, name)
        const entries = await ledger.listEntries(name, { limit: Number(limit), after })
        const balance = await ledger.prepaidBalance(name)
        if (credits.opts().json) return printJson({ balance, entries })
        print(printable(balance === null ? `${name} is not prepaid.` : `The balance of ${name} is $${balance}.`))
        const rows = entries.map((e) => [formatTime(e.time), e.id, e.kind, e.reference ?? '', e.note ?? '', e.amount])
        if (rows.length > 0)
          print(formatTable(['Time (UTC)', 'Id', 'Kind', 'Reference', 'Note', 'Amount ($)'], rows, 5))
        if (rows.length === Number(limit)) print(`For older entries, add --after ${entries.at(-1)?.id}`)
      }),
    )
  return credits
}
