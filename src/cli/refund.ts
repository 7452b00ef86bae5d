import { Command } from 'commander'
import { type LedgerFlags, usingLedger, withLedgerFlags } from './flags/ledger.ts'
import { BY_CLI } from './flags/limit.ts'
import { print, printable, printJson } from './print/output.ts'

export function command(): Command {
  return withLedgerFlags(new Command('refund'))
    .summary("refund a call's cost")
    .description("Refund a call's cost. A call can be refunded only once, and its receipt is kept.")
    .argument('<id>', "the call's id, as in its x-request-id header")
    .option('--note <text>', 'a note that the tenant sees')
    .addHelpText('after', '\nExample:\n  cachemeter refund 01a2c3d4-5e6f-7a8b-9c0d-1e2f3a4b5c6d --note "cut off"')
    .action((id: string, flags: LedgerFlags & { note?: string }) =>
      usingLedger(flags, {}, async (ledger) => {
        const entry = await ledger.refund(id.trim(), { ...BY_CLI, note: flags.note })
        if (flags.json) return printJson(entry)
        const done = entry.repeated ? 'That call was refunded already:' : 'Refunded'
        print(printable(`${done} $${entry.amount} to ${entry.tenant}.`))
      }),
    )
}
