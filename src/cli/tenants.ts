import { Command } from 'commander'
import { CachemeterError } from '../errors.ts'
import { describeTerms, typedTerms } from '../ledger/accounts/terms.ts'
import type { Ledger, Tenant, TenantChanges } from '../ledger/index.ts'
import { describeLimits } from '../ledger/keys/limits.ts'
import { formatTime } from '../ledger/reports/views.ts'
import { type LedgerFlags, requireTenant, usingLedger, withLedgerFlags } from './flags/ledger.ts'
import { BY_CLI, changesOf, type LimitFlags, withLimitFlags } from './flags/limit.ts'
import { formatTable, print, printable, printJson } from './print/output.ts'

const EXAMPLES = `
Each tenants command takes --config, --ledger and --json.

Examples:
  cachemeter tenants set acme --spend 500 --period month --concurrency 20
  cachemeter tenants set acme --discount 15% --time-zone Europe/Berlin
  cachemeter tenants set acme --prices '{"large": {"input": 3, "output": 15}}'
  cachemeter tenants show acme
  cachemeter tenants erase acme --yes`

type SetFlags = LimitFlags &
  Partial<Record<'discount' | 'prices' | 'timeZone' | 'weight', string>> & { create?: boolean }

export function command(): Command {
  const tenants: Command = withLedgerFlags(new Command('tenants'))
    .summary('limit, inspect and erase tenants')
    .description("Limit, inspect and erase the gateway's tenants.")
    .addHelpText('afterAll', EXAMPLES)
  const run = (job: (ledger: Ledger, flags: LedgerFlags) => Promise<void>): Promise<void> =>
    usingLedger(tenants.opts(), {}, (ledger) => job(ledger, tenants.opts()))

  tenants
    .command('list')
    .description('List the tenants that have a key, a setting or a credit.')
    .action(() => run(async (ledger, flags) => show(ledger, flags, await ledger.listTenants())))
  tenants
    .command('show')
    .description("Show a tenant's limits, terms and balance, and what it has spent.")
    .argument('<name>')
    .action((name: string) => run(async (ledger, flags) => show(ledger, flags, await ledger.getTenant(name))))
  withLimitFlags(tenants.command('set'))
    .description("Change a tenant's discount, prices or time zone, and the limits that all of its keys share.")
    .argument('<name>')
    .option('--discount <share>', 'taken off list prices, such as 0.15 or 15%')
    .option('--prices <json>', "its own prices by model; null removes a model's price")
    .option('--time-zone <zone>', 'the time zone of its monthly statements, such as Europe/Berlin (default: UTC)')
    .option('--weight <number>', 'its share of the engines while calls queue, relative to other tenants (default: 1)')
    .option('--create', 'create the tenant if it does not exist')
    .action((name: string, set: SetFlags) =>
      run(async (ledger, flags) => {
        const changes = { ...changesOf(set, (await ledger.getTenant(name)).limits), ...termsOf(set) }
        if (!set.create) await requireTenant(ledger, name, ', or add --create')
        await show(ledger, flags, await ledger.updateTenant(name, changes, BY_CLI))
      }),
    )
  tenants
    .command('erase')
    .description("Remove a tenant's keys, credits, receipts, stored responses and cached text for good.")
    .argument('<name>')
    .option('--yes', 'confirm it')
    .action((name: string, { yes }: { yes?: boolean }) => {
      if (!yes)
        throw new CachemeterError(
          'invalid_request',
          'erasing a tenant cannot be undone, and deletes its receipts too: add --yes to confirm',
        )
      return run(async (ledger, { json }) => {
        const erased = await ledger.eraseTenant(name, BY_CLI)
        if (json) printJson({ name, ...erased })
        else print(printable(`Erased ${name}. Keys: ${erased.keys}. Receipts: ${erased.receipts}.`))
      })
    })
  return tenants
}

function termsOf(flags: SetFlags): TenantChanges {
  const empty = (['discount', 'prices', 'timeZone', 'weight'] as const).find((name) => flags[name]?.trim() === '')
  if (empty) throw new CachemeterError('invalid_request', `${empty} is empty: give a value, or none to remove it`)
  const { prices } = flags
  try {
    return { ...typedTerms(flags), prices: prices === 'none' ? null : prices && JSON.parse(prices) }
  } catch {
    throw new CachemeterError('invalid_request', 'prices must be JSON such as {"large": {"input": 3, "output": 15}}')
  }
}

async function show(ledger: Ledger, { json }: LedgerFlags, shown: Tenant | Tenant[]): Promise<void> {
  const tenants = []
  for (const tenant of [shown].flat()) {
    const budget = await ledger.balance({ tenant: tenant.name }, tenant.limits)
    tenants.push({ ...tenant, ...budget, balance: await ledger.prepaidBalance(tenant.name) })
  }
  if (json) return printJson(Array.isArray(shown) ? tenants : tenants[0])
  if (tenants.length === 0) return print('No tenants.')
  const rows = tenants.map(({ name, limits, expiresAt, spent, remaining, balance, ...terms }) => [
    name,
    describeLimits(limits) || 'none',
    describeTerms(terms),
    expiresAt === null ? '' : formatTime(expiresAt),
    spent,
    remaining ?? '-',
    balance ?? '-',
  ])
  print(formatTable(['Tenant', 'Limits', 'Terms', 'Expires (UTC)', 'Spent ($)', 'Left ($)', 'Balance ($)'], rows, 4))
}
