import { Command, InvalidArgumentError } from 'commander'
import { LRUCache } from 'lru-cache'
import type { Receipt } from '../billing/receipt.ts'
import { formatCount, formatDollars } from '../html/format.ts'
import { checkTenant } from '../meter/request.ts'
import { appendPrivately } from '../providers/fetch/log-file.ts'
import type { CallDetails } from '../providers/fetch/options.ts'
import { parseUpstream, startProxy } from '../providers/fetch/proxy.ts'
import { Recorder } from '../providers/fetch/recorder.ts'
import { addModelFlags, type ModelFlags, meterOptionsFrom } from './flags/model.ts'
import { print, printable, printError } from './print/output.ts'

interface Flags extends ModelFlags {
  upstream: string
  port: number
  log: string | false
  tenant: string
}

function parsePort(typed: string): number {
  if (!/^\d+$/.test(typed) || Number(typed) > 65_535) throw new InvalidArgumentError('Give a port from 0 to 65535.')
  return Number(typed)
}

export function command(): Command {
  const record = new Command('record')
    .summary("meter and log a program's calls to a provider")
    .description("Run a local proxy that forwards a program's calls to a provider, and meters and logs them.")
    .requiredOption('--upstream <url>', "the provider's base URL")
    .option('--port <port>', 'the port on 127.0.0.1; 0 takes a free one', parsePort, 8788)
    .option('--log <file>', 'the file to append calls to, for replay', 'cachemeter-log.jsonl')
    .option('--no-log', 'only print each call')
    .option('--tenant <name>', 'whose cache the calls use', 'default')
    .addHelpText(
      'after',
      `
Example:
  cachemeter record --upstream https://api.anthropic.com --log calls.jsonl
  ANTHROPIC_BASE_URL=http://127.0.0.1:8788 python agent.py
  cachemeter replay calls.jsonl`,
    )
    .action(run)
  return addModelFlags(record)
}

async function run({ port, tenant, ...flags }: Flags): Promise<void> {
  const upstream = parseUpstream(flags.upstream)
  checkTenant(tenant)
  const settings = await meterOptionsFrom(flags)
  const log = flags.log === false ? undefined : flags.log
  // A log that cannot be written is better found now than after a day's work.
  if (log !== undefined) await appendPrivately(log, '')

  const onError = (error: Error): void => printError(error.message)
  const recorder = new Recorder({ ...settings, log, tenant, onReceipt: receiptPrinter(), onError })
  const proxy = await startProxy(upstream, port, recorder)
  const stopped = new Promise<void>((resolve) => {
    let asked = false
    const stop = (): void => {
      if (asked) proxy.cut()
      asked = true
      resolve()
    }
    process.on('SIGINT', stop).on('SIGTERM', stop)
  })
  print(`Listening on ${proxy.url}, for ${upstream.origin}.${log ? ` Logging to ${printable(log)}.` : ''}`)

  await stopped
  print('Stopping after the calls in progress. Press Ctrl-C again to abort them.')
  await proxy.close()
  await recorder.close()
}

/** Prints a line for each call, and each assumption the first time that it is made. */
function receiptPrinter(): (receipt: Receipt, details: CallDetails) => void {
  const notesSaid = new LRUCache<string, number>({ max: 256 })
  return ({ model, tokens, cost, estimated, notes: own = [] }, { reason, misses, assumed }) => {
    const notes = assumed?.notes ?? []
    for (const note of notes.slice(notesSaid.get(model) ?? 0)) print(printable(`Assumed for ${model}: ${note}`))
    notesSaid.set(model, notes.length)

    const counts = `${formatCount(tokens.input)} in, ${formatCount(tokens.cacheRead)} read, ${formatCount(tokens.cacheWrite)} written, ${formatCount(tokens.output)} out`
    const price = cost ? formatDollars(cost.total) : 'no price'
    print(
      printable(
        `${model}  ${counts}  ${price}${estimated ? ' (estimated)' : ''}${reason === 'none' ? '' : `  ${reason}`}`,
      ),
    )
    for (const note of own) if (!notes.includes(note)) print(printable(`  ${note}`))
    for (const { cause, path, fix } of misses) print(printable(`  ${cause}${path ? ` at ${path}` : ''}: ${fix}`))
  }
}
