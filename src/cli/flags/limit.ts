import type { Command } from 'commander'
import { CachemeterError } from '../../errors.ts'
import type { Balance, LimitChanges, Limits } from '../../ledger/index.ts'
import { LIMIT_NAMES, withTypedLimits } from '../../ledger/keys/limits.ts'
import { formatTime } from '../../ledger/reports/views.ts'

export type LimitFlags = Partial<Record<keyof Limits | 'expires', string>>

/** Who the audit log names. */
export const BY_CLI = { actor: 'cli' }

export function withLimitFlags(command: Command): Command {
  return command
    .option('--spend <dollars>', 'the budget for each period. Here and below, "none" lifts a limit')
    .option('--period <name>', 'day, month or total (default: total)')
    .option('--concurrency <calls>', 'calls in progress at once')
    .option('--requests-per-minute <count>', 'calls a minute')
    .option('--tokens-per-minute <count>', 'billed tokens a minute')
    .option('--models <names>', 'the models that may be called, separated by commas')
    .option('--expires <time>', 'when it stops working, such as 2027-03-01 or 30d')
}

/** The limits that the flags do not name stay as in `base`. */
export function changesOf(flags: LimitFlags, base: Limits | null): LimitChanges {
  // An unset shell variable must not lift a limit.
  const empty = [...LIMIT_NAMES, 'expires' as const].find((name) => flags[name]?.trim() === '')
  if (empty) throw new CachemeterError('invalid_request', `${empty} is empty: give a value, or none to lift the limit`)
  return { limits: withTypedLimits(base, flags), expiresAt: flags.expires === 'none' ? null : flags.expires }
}

export function describeBalance({ spent, remaining, resetsAt }: Balance): string {
  const until = resetsAt === null ? '' : ` until ${formatTime(resetsAt)} UTC`
  return `Spent $${spent}${remaining === null ? '' : `, with $${remaining} left${until}`}.`
}
