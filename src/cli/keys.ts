import { Command } from 'commander'
import type { KeyRequest } from '../ledger/index.ts'
import { formatTime } from '../ledger/views.ts'
import { type LedgerFlags, usingLedger, withLedgerFlags } from './ledger-flags.ts'
import { formatTable, print, printable, printJson } from './output.ts'

const EXAMPLES = `
Each keys command takes --config, --ledger and --json.

Examples:
  cachemeter keys create --tenant acme --name "support bot"
  cachemeter keys list
  cachemeter keys revoke key_3f9c0a71be42`

export function command(): Command {
  const keys: Command = withLedgerFlags(new Command('keys'))
    .description("Create, list and revoke the gateway's keys.")
    .addHelpText('afterAll', EXAMPLES)
  const flags = (): LedgerFlags => keys.opts()

  keys
    .command('create')
    .description('Make a key, and print it. It is stored hashed, so it cannot be shown again.')
    .requiredOption('--tenant <name>', 'whose cache and bill its calls belong to')
    .option('--name <text>', 'a note on what it is for')
    .option('--admin', 'let it see every tenant and manage keys on the dashboard')
    .action((request: KeyRequest) => create(flags(), request))
  keys
    .command('list')
    .description('List the keys, revoked ones included.')
    .option('--tenant <name>', "only this tenant's")
    .action(({ tenant }: { tenant?: string }) => list(flags(), tenant))
  keys
    .command('revoke')
    .description('Stop a key on every gateway. Its receipts stay.')
    .argument('<key>', 'its id, or the key itself')
    .action((key: string) => revoke(flags(), key))
  return keys
}

function create(flags: LedgerFlags, request: KeyRequest): Promise<void> {
  return usingLedger(flags, { create: true }, async (ledger) => {
    const key = await ledger.createKey(request)
    if (flags.json) return printJson(key)
    print(key.secret)
    const note = `Created ${key.id} for ${key.tenant} in ${ledger.location}. The key is not shown again.`
    process.stderr.write(`${printable(note)}\n`)
  })
}

function list(flags: LedgerFlags, tenant: string | undefined): Promise<void> {
  return usingLedger(flags, {}, async (ledger) => {
    const keys = await ledger.listKeys({ tenant })
    if (flags.json) return printJson(keys)
    if (keys.length === 0) return print('No keys.')
    const rows = keys.map((key) => [
      key.id,
      key.tenant,
      key.name ?? '',
      `...${key.hint}`,
      key.admin ? 'admin' : 'tenant',
      formatTime(key.created),
      key.revoked === null ? 'active' : `revoked ${formatTime(key.revoked)}`,
    ])
    const header = ['Id', 'Tenant', 'Name', 'Key', 'Role', 'Created (UTC)', 'Status']
    print(formatTable(header, rows, header.length))
  })
}

function revoke(flags: LedgerFlags, idOrSecret: string): Promise<void> {
  return usingLedger(flags, {}, async (ledger) => {
    const key = await ledger.revokeKey(idOrSecret.trim())
    if (flags.json) printJson(key)
    else print(printable(`Revoked ${key.id} of ${key.tenant}.`))
  })
}
