import { type Command, InvalidArgumentError, Option } from 'commander'
import { Calendar } from '../../billing/calendar.ts'
import { CachemeterError } from '../../errors.ts'
import type { ViewOptions } from '../../replay/bill/bill.ts'
import { GROUP_NAMES, type GroupName } from '../../replay/bill/group.ts'

export interface ViewFlags {
  by?: GroupName[]
  tz?: string
  from?: string
  to?: string
  csv?: boolean
}

/** A date, or a date and a time, that names no zone. */
const WALL_TIME = /^\d{4}-\d\d-\d\d(?:[T ]\d\d:\d\d(?::[\d.]+)?)?$/i

export function addViewFlags(command: Command): Command {
  return command
    .optionsGroup('Views:')
    .option('--by <names>', `totals by ${GROUP_NAMES.join(', ')}, or several such as day,model`, parseNames)
    .option('--tz <zone>', "the time zone of days and dates, such as Europe/Berlin (default: this machine's)")
    .option('--from <time>', 'from this time on, such as 2026-03-01 or 7d (ago)')
    .option('--to <time>', 'up to this time, exclusive')
    .addOption(new Option('--csv', 'print the totals as CSV (default: by day)').conflicts('json'))
}

function parseNames(text: string): GroupName[] {
  const names = text.split(',').map((typed) => {
    const name = GROUP_NAMES.find((known) => known === typed.trim().toLowerCase())
    if (!name) throw new InvalidArgumentError(`Give one or more of ${GROUP_NAMES.join(', ')}.`)
    return name
  })
  return [...new Set(names)]
}

export async function viewOptionsFrom(flags: ViewFlags): Promise<ViewOptions> {
  const { by = flags.csv ? ['day' as const] : undefined, tz: timeZone } = flags
  if ((timeZone ?? flags.from ?? flags.to) === undefined) return { by }
  const calendar = new Calendar(timeZone)
  const { parseTime } = await import('../../ledger/reports/query.ts')
  const [from, to] = (['from', 'to'] as const).map((name) => {
    const text = flags[name]?.trim()
    if (!text) return undefined
    const time = parseTime(`--${name}`, text, Date.now())
    return WALL_TIME.test(text) ? calendar.instantOf(time) : time
  })
  if (from !== undefined && to !== undefined && from >= to) {
    throw new CachemeterError('invalid_request', '--from must be earlier than --to, which is exclusive')
  }
  return { by, timeZone, from, to }
}
