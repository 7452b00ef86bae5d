import { Command } from 'commander'
import type { ApiKey, KeyChanges, KeyRequest, Tenant } from '../ledger/index.ts'
import { describeLimits } from '../ledger/keys/limits.ts'
import { expiryOf, formatTime, roleOf } from '../ledger/reports/views.ts'
import { type LedgerFlags, usingLedger, withLedgerFlags } from './flags/ledger.ts'
import { BY_CLI, changesOf, describeBalance, type LimitFlags, withLimitFlags } from './flags/limit.ts'
import { formatTable, print, printable, printJson } from './print/output.ts'

const EXAMPLES = `
Each keys command takes --config, --ledger and --json.

Examples:
  cachemeter keys create --tenant acme --name "support bot" --spend 25 --period month
  cachemeter keys update key_3f9c0a71be42 --spend 50 --concurrency none
  cachemeter keys list
  cachemeter keys revoke key_3f9c0a71be42`

export function command(): Command {
  const keys: Command = withLedgerFlags(new Command('keys'))
    .summary('create, list, limit and revoke API keys')
    .description("Create, list, limit and revoke the gateway's keys.")
    .addHelpText('afterAll', EXAMPLES)
  const flags = (): LedgerFlags => keys.opts()

  withLimitFlags(keys.command('create'))
    .description('Make a key, and print it. It is stored hashed, so it cannot be shown again.')
    .requiredOption('--tenant <name>', 'whose cache and bill its calls belong to')
    .option('--name <text>', 'a note on what it is for')
    .option('--admin', 'let it see every tenant and manage keys and limits')
    .option('--owner', "let it make and revoke its own tenant's keys")
    .action((request: KeyRequest & LimitFlags) => create(flags(), { ...request, ...changesOf(request, null) }))
  withLimitFlags(keys.command('update'))
    .description("Change a key's name, role or limits, and show what it has spent.")
    .argument('<key>', 'its id, or the key itself')
    .option('--name <text>', 'a note on what it is for')
    .option('--admin', 'make it an admin key')
    .option('--no-admin', 'take away its admin rights')
    .option('--owner', "let it make and revoke its own tenant's keys")
    .option('--no-owner', "stop it from managing its tenant's keys")
    .action((key: string, changes: KeyChanges & LimitFlags) => update(flags(), key.trim(), changes))
  keys
    .command('list')
    .description('List the keys, revoked ones included.')
    .option('--tenant <name>', "only this tenant's")
    .action(({ tenant }: { tenant?: string }) => list(flags(), tenant))
  keys
    .command('revoke')
    .description('Revoke a key on every gateway. Its receipts are kept.')
    .argument('<key>', 'its id, or the key itself')
    .action((key: string) => revoke(flags(), key))
  return keys
}

function create(flags: LedgerFlags, request: KeyRequest): Promise<void> {
  return usingLedger(flags, { create: true }, async (ledger) => {
    const key = await ledger.createKey(request, BY_CLI)
    if (flags.json) return printJson(key)
    print(key.secret)
    const note = `Created ${key.id} for ${key.tenant} in ${ledger.location}. The key is not shown again.`
    process.stderr.write(`${printable(note)}\n`)
  })
}

function update(flags: LedgerFlags, id: string, changes: KeyChanges & LimitFlags): Promise<void> {
  return usingLedger(flags, {}, async (ledger) => {
    let key = await ledger.getKey(id)
    if (Object.keys(changes).length > 0)
      key = await ledger.updateKey(id, { ...changes, ...changesOf(changes, key.limits) }, BY_CLI)
    const balance = await ledger.balance({ tenant: key.tenant, keyId: key.id }, key.limits)
    if (flags.json) return printJson({ ...key, ...balance })
    const limits = describeLimits(key.limits) || 'no limits'
    print(
      printable(
        `${key.id} of ${key.tenant} is ${statusOf(key, await ledger.getTenant(key.tenant))}, with ${limits}. ${describeBalance(balance)}`,
      ),
    )
  })
}

function statusOf(key: ApiKey, tenant: Tenant | undefined): string {
  const [{ revoked }, expiresAt] = [key, expiryOf(key, tenant)]
  if (revoked !== null) return `revoked ${formatTime(revoked)}`
  if (expiresAt === null) return 'active'
  return `${expiresAt > Date.now() ? 'active until' : 'expired'} ${formatTime(expiresAt)}`
}

function list(flags: LedgerFlags, tenant: string | undefined): Promise<void> {
  return usingLedger(flags, {}, async (ledger) => {
    const keys = await ledger.listKeys({ tenant })
    if (flags.json) return printJson(keys)
    if (keys.length === 0) return print('No keys.')
    const tenants = new Map((await ledger.listTenants()).map((each) => [each.name, each]))
    const rows = keys.map((key) => [
      key.id,
      key.tenant,
      key.name ?? '',
      `...${key.hint}`,
      roleOf(key),
      formatTime(key.created),
      statusOf(key, tenants.get(key.tenant)),
      describeLimits(key.limits),
    ])
    const header = ['Id', 'Tenant', 'Name', 'Key', 'Role', 'Created (UTC)', 'Status', 'Limits']
    print(formatTable(header, rows, header.length))
  })
}

function revoke(flags: LedgerFlags, idOrSecret: string): Promise<void> {
  return usingLedger(flags, {}, async (ledger) => {
    const key = await ledger.revokeKey(idOrSecret.trim(), BY_CLI)
    if (flags.json) printJson(key)
    else print(printable(`Revoked ${key.id} of ${key.tenant}.`))
  })
}
