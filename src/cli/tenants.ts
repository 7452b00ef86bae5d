import { Command } from 'commander'
import { CachemeterError } from '../errors.ts'
import type { Ledger, Tenant } from '../ledger/index.ts'
import { describeLimits } from '../ledger/keys/limits.ts'
import { formatTime } from '../ledger/reports/views.ts'
import { type LedgerFlags, usingLedger, withLedgerFlags } from './ledger-flags.ts'
import { BY_CLI, changesOf, type LimitFlags, withLimitFlags } from './limit-flags.ts'
import { formatTable, print, printable, printJson } from './output.ts'

const EXAMPLES = `
Each tenants command takes --config, --ledger and --json.

Examples:
  cachemeter tenants set acme --spend 500 --period month --concurrency 20
  cachemeter tenants show acme
  cachemeter tenants erase acme --yes`

export function command(): Command {
  const tenants: Command = withLedgerFlags(new Command('tenants'))
    .description("Limit, inspect and erase the gateway's tenants.")
    .addHelpText('afterAll', EXAMPLES)
  const run = (job: (ledger: Ledger, flags: LedgerFlags) => Promise<void>): Promise<void> =>
    usingLedger(tenants.opts(), {}, (ledger) => job(ledger, tenants.opts()))

  tenants
    .command('list')
    .description('List the tenants that have a key or a limit.')
    .action(() => run(async (ledger, flags) => show(ledger, flags, await ledger.listTenants())))
  tenants
    .command('show')
    .description("Show a tenant's limits and what it has spent.")
    .argument('<name>')
    .action((name: string) => run(async (ledger, flags) => show(ledger, flags, await ledger.getTenant(name))))
  withLimitFlags(tenants.command('set'))
    .description("Change the limits that hold over all of a tenant's keys.")
    .argument('<name>')
    .action((name: string, limits: LimitFlags) =>
      run(async (ledger, flags) => {
        const changes = changesOf(limits, (await ledger.getTenant(name)).limits)
        await show(ledger, flags, await ledger.updateTenant(name, changes, BY_CLI))
      }),
    )
  tenants
    .command('erase')
    .description("Remove a tenant's keys, receipts, stored responses and cached text for good.")
    .argument('<name>')
    .option('--yes', 'confirm it')
    .action((name: string, { yes }: { yes?: boolean }) => {
      if (!yes)
        throw new CachemeterError('invalid_request', 'this cannot be undone, and takes the bills too: add --yes')
      return run(async (ledger, { json }) => {
        const erased = await ledger.eraseTenant(name, BY_CLI)
        if (json) printJson({ name, ...erased })
        else print(printable(`Erased ${name}. Keys: ${erased.keys}. Receipts: ${erased.receipts}.`))
      })
    })
  return tenants
}

async function show(ledger: Ledger, { json }: LedgerFlags, shown: Tenant | Tenant[]): Promise<void> {
  const tenants = []
  for (const tenant of [shown].flat()) {
    tenants.push({ ...tenant, ...(await ledger.balance({ tenant: tenant.name }, tenant.limits)) })
  }
  if (json) return printJson(Array.isArray(shown) ? tenants : tenants[0])
  if (tenants.length === 0) return print('No tenants.')
  const rows = tenants.map(({ name, limits, expiresAt, spent, remaining }) => [
    name,
    describeLimits(limits) || 'none',
    expiresAt === null ? '' : formatTime(expiresAt),
    spent,
    remaining ?? '-',
  ])
  print(formatTable(['Tenant', 'Limits', 'Expires (UTC)', 'Spent ($)', 'Left ($)'], rows, 3))
}
