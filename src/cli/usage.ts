import { Command, Option } from 'commander'
import { CachemeterError } from '../errors.ts'
import { formatCount, formatShare } from '../html/format.ts'
import { copyLedger, type Group, type Grouping, type Ledger, type Totals, type UsageFilter } from '../ledger/index.ts'
import { entriesCsv, totalsCsvPieces } from '../ledger/reports/csv.ts'
import { isPeriod, wallClock } from '../ledger/reports/periods.ts'
import { type FilterText, parseFilter, parseGroupings } from '../ledger/reports/query.ts'
import { combineTotals } from '../ledger/reports/totals.ts'
import { hitRate } from '../ledger/reports/views.ts'
import { type LedgerFlags, ledgerLocation, printExport, usingLedger, withLedgerFlags } from './flags/ledger.ts'
import { formatTable, print, printable, printJson } from './print/output.ts'

interface UsageFlags extends LedgerFlags, FilterText {
  by?: string
  limit?: string
  after?: string
  csv?: boolean
}

const PAGE = 20
const HEADINGS: Partial<Record<Grouping, string>> = {
  tenant: 'Tenant',
  model: 'Model',
  keyId: 'Key',
  missReason: 'Miss reason',
  status: 'Status',
  minute: 'Minute',
  hour: 'Hour',
  day: 'Day',
  month: 'Month',
}
const EXAMPLES = `
A time is 2026-03-01, 2026-03-01T09:30+01:00, or 30m, 24h or 7d ago. Without a zone it is in --tz, or UTC.

Examples:
  cachemeter usage --tenant acme --from 24h
  cachemeter usage --from 2026-03-01 --to 2026-04-01 --by tenant,model
  cachemeter usage --tenant acme --by month,label:user --tz Europe/Berlin
  cachemeter usage --from 2026-03-01 --csv > march.csv`

export function command(): Command {
  const usage = withLedgerFlags(new Command('usage'))
    .summary("show the gateway's calls and their totals")
    .description("Show the gateway's calls and their totals.")
    .option('--from <time>', 'from this time on')
    .option('--to <time>', 'up to this time, exclusive')
    .option('--tz <zone>', 'the time zone of days, months and dates, such as Europe/Berlin (default: UTC)')
    .option('--tenant <name>', "only this tenant's calls")
    .option('--model <name>', 'only calls to this model')
    .option('--key <id>', 'only calls made with this key')
    .option('--reason <name>', 'only calls with this miss reason')
    .option('--status <name>', 'only calls that were completed, cancelled, failed or recovered')
    .addOption(
      new Option(
        '--by <names>',
        'totals by tenant, model, key, reason, status, minute, hour, day, month or label:NAME',
      ).conflicts(['limit', 'after']),
    )
    .option('--limit <count>', `calls in a page, newest first (default: ${PAGE}; with --csv, all)`)
    .option('--after <id>', 'the page after this call')
    .addOption(new Option('--csv', 'print CSV').conflicts('json'))
    .addHelpText('after', EXAMPLES)
    .action((flags: UsageFlags) => {
      refuseEmpty(flags)
      const filter = parseFilter(flags)
      const groupings = flags.by === undefined ? undefined : parseGroupings('by', flags.by)
      return usingLedger(flags, {}, (ledger) =>
        groupings ? showGroups(ledger, filter, groupings, flags) : showCalls(ledger, filter, flags),
      )
    })
  usage
    .command('copy')
    .description(
      "Copy another ledger's keys, tenants, credits and receipts to the one that --ledger or --config names. Run it again to catch up.",
    )
    .argument('<source>', 'an SQLite file or a postgres:// URL')
    .addHelpText('after', '\nExample:\n  cachemeter usage copy cachemeter.db --ledger postgres://billing@db/cachemeter')
    .action((source: string) => copy(source, usage.opts()))
  return usage
}

/** An unset shell variable must not turn one tenant's invoice into everyone's. */
function refuseEmpty(flags: UsageFlags): void {
  const [name] = Object.entries(flags).find(([, value]) => value === '') ?? []
  if (name) throw new CachemeterError('invalid_request', `--${name} is empty`)
}

async function showCalls(ledger: Ledger, filter: UsageFilter, { limit, after, csv, json }: UsageFlags): Promise<void> {
  if (csv && limit === undefined && after === undefined) return printExport(entriesCsv(ledger.scan(filter), 'operator'))
  const { entries, hasMore } = await ledger.list({ ...filter, limit: Number(limit ?? PAGE), after })
  if (csv) return printExport(entriesCsv([entries], 'operator'))
  const totals = await ledger.totals(filter)
  if (json) return printJson({ data: entries, has_more: hasMore, totals })
  if (entries.length === 0) return print('No calls.')

  const local = wallClock(filter.timeZone)
  const rows = entries.map(({ time, id, tenant, model, status, missReason, tokens, cost }) => [
    local(time),
    id,
    tenant,
    model,
    status ?? '-',
    missReason === 'none' ? '' : missReason,
    ...[tokens.input, tokens.cacheRead, tokens.output, tokens.billed].map(formatCount),
    cost?.total ?? '-',
  ])
  print(
    formatTable(
      [
        `Time (${filter.timeZone ?? 'UTC'})`,
        'Id',
        'Tenant',
        'Model',
        'Status',
        'Miss',
        'Input',
        'Cached',
        'Output',
        'Billed',
        'Cost ($)',
      ],
      rows,
      6,
    ),
  )
  if (hasMore) print(printable(`For older calls, add --after ${entries.at(-1)?.id}`))
  print(`\n${summary(totals)}`)
}

async function showGroups(
  ledger: Ledger,
  filter: UsageFilter,
  groupings: Grouping[],
  flags: UsageFlags,
): Promise<void> {
  const groups = await ledger.totalsBy(groupings, filter)
  if (flags.csv) return printExport(totalsCsvPieces(groups, groupings, 'operator', filter.timeZone))
  const totals = combineTotals(groups)
  if (flags.json) return printJson({ data: groups, totals })
  if (groups.length === 0) return print('No calls.')

  const local = wallClock(filter.timeZone)
  const heading = (name: Grouping): string =>
    (HEADINGS[name] ?? name) + (isPeriod(name) ? ` (${filter.timeZone ?? 'UTC'})` : '')
  const row = (group: Group): string[] => [
    ...groupings.map((name) => (isPeriod(name) ? local(group[name], name) : (group[name] ?? '-'))),
    ...[group.calls, group.tokens.input, group.tokens.cacheRead].map(formatCount),
    formatShare(hitRate(group) ?? 0),
    formatCount(group.tokens.output),
    group.cost.total,
    group.cost.saved,
    group.unconfirmed.discount,
  ]
  const figures = ['Calls', 'Input', 'Cached', 'Hit rate', 'Output', 'Cost ($)', 'Saved ($)', 'Unconfirmed ($)']
  print(formatTable([...groupings.map(heading), ...figures], groups.map(row), groupings.length))
  print(`\n${summary(totals)}`)
}

function summary(totals: Totals): string {
  const { calls, unpricedCalls, tokens, cost, unconfirmed } = totals
  const lines = {
    Calls: formatCount(calls) + (unpricedCalls > 0 ? `, ${formatCount(unpricedCalls)} without a price` : ''),
    Input: `${formatCount(tokens.input)} tokens, ${formatCount(tokens.cacheRead)} cached (${formatShare(hitRate(totals) ?? 0)})`,
    Output: `${formatCount(tokens.output)} tokens`,
    Cost: `$${cost.total}, against $${cost.withoutCache} without the cache`,
    Unconfirmed: `$${unconfirmed.discount} of discount, on ${formatCount(unconfirmed.tokens)} tokens that the engine did not report as cached`,
  }
  return Object.entries(lines)
    .map(([name, value]) => name.padEnd(13) + value)
    .join('\n')
}

async function copy(source: string, flags: LedgerFlags): Promise<void> {
  const stray = Object.keys(flags).find((name) => !['config', 'ledger', 'json'].includes(name))
  if (stray)
    throw new CachemeterError(
      'invalid_request',
      `copy takes everything, to the ledger that --ledger names: it has no --${stray}`,
    )
  const progress = (count: number): void => void process.stderr.write(`${formatCount(count)} receipts\r`)
  const result = await copyLedger(source, await ledgerLocation(flags), process.stderr.isTTY ? progress : undefined)
  if (flags.json) return printJson(result)
  const counted = (count: number, noun: string): string => `${formatCount(count)} ${noun}${count === 1 ? '' : 's'}`
  print(`Copied ${counted(result.keys, 'key')} and ${counted(result.receipts, 'receipt')}.`)
  const rows = [result.source, result.destination].map(({ location, totals }) => [
    location,
    formatCount(totals.calls),
    totals.cost.total,
  ])
  print(formatTable(['Ledger', 'Calls', 'Cost ($)'], rows))
}
