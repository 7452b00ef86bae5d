import { Command } from 'commander'
import { formatTime } from '../ledger/reports/views.ts'
import { type LedgerFlags, usingLedger, withLedgerFlags } from './flags/ledger.ts'
import { formatTable, print, printJson } from './print/output.ts'

interface Flags extends LedgerFlags {
  tenant?: string
  limit?: string
  after?: string
}

export function command(): Command {
  return withLedgerFlags(new Command('audit'))
    .summary('show the changes to keys, tenants and credit')
    .description('Show the changes to keys, tenants and their accounts, newest first.')
    .option('--tenant <name>', "only this tenant's")
    .option('--limit <count>', 'changes in a page (default: 100)')
    .option('--after <id>', 'the page after this change')
    .addHelpText('after', '\nExample:\n  cachemeter audit --tenant acme')
    .action((flags: Flags) =>
      usingLedger(flags, {}, async (ledger) => {
        const changes = await ledger.audit({
          ...flags,
          limit: flags.limit === undefined ? undefined : Number(flags.limit),
        })
        if (flags.json) return printJson(changes)
        if (changes.length === 0) return print('No changes.')
        const header = ['Time (UTC)', 'Id', 'By', 'Change', 'Tenant', 'Key', 'Details']
        const rows = changes.map(({ time, id, actor, action, tenant, keyId, details }) => [
          formatTime(time),
          id,
          actor,
          action,
          tenant,
          keyId ?? '',
          JSON.stringify(details),
        ])
        print(formatTable(header, rows, header.length))
      }),
    )
}
