import { once } from 'node:events'
import type { Command } from 'commander'
import { CachemeterError, messageOf } from '../../errors.ts'
import { chooseLedger, DEFAULT_LEDGER, type Ledger, openLedger } from '../../ledger/index.ts'
import { printable } from '../print/output.ts'

export interface LedgerFlags {
  config?: string
  ledger?: string
  json?: boolean
}

export function withLedgerFlags(command: Command): Command {
  return command
    .option('--config <file>', "the gateway's settings, which name the ledger")
    .option(
      '--ledger <path|url>',
      `an SQLite file or a postgres:// URL (default: CACHEMETER_LEDGER, or ${DEFAULT_LEDGER})`,
    )
    .option('--json', 'print JSON')
}

export async function ledgerLocation({ config, ledger }: LedgerFlags): Promise<string> {
  const settings = config === undefined ? undefined : await (await import('../config.ts')).readConfig(config)
  return chooseLedger(ledger, settings?.ledger)
}

/** Opens the ledger for one job. Only a job that adds to it may create it, so that a mistyped path is an error. */
export async function usingLedger(
  flags: LedgerFlags,
  { create = false },
  job: (ledger: Ledger) => Promise<void>,
): Promise<void> {
  const ledger = await openLedger(await ledgerLocation(flags), { create, spool: false })
  try {
    await job(ledger)
  } catch (error) {
    // The operator may see what the gateway's callers may not.
    if (!(error instanceof CachemeterError && error.cause)) throw error
    throw new CachemeterError(error.code, `${error.message}: ${messageOf(error.cause)}`)
  } finally {
    await ledger.close()
  }
}

/** A mistyped name must not become a new tenant, or an empty statement. */
export async function requireTenant(ledger: Ledger, name: string, otherwise = ''): Promise<void> {
  if (await ledger.hasTenant(name)) return
  throw new CachemeterError('not_found', `there is no tenant ${name}: check the name with "tenants list"${otherwise}`)
}

/** A file gets names as they are. A terminal would act on their control characters. */
export async function printExport(pieces: AsyncIterable<string> | Iterable<string>, lineEnd = '\r\n'): Promise<void> {
  for await (const piece of pieces) {
    const text = process.stdout.isTTY ? piece.split(lineEnd).map(printable).join('\n') : piece
    if (!process.stdout.write(text)) await once(process.stdout, 'drain')
  }
}
