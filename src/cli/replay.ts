import { access, constants, stat, writeFile } from 'node:fs/promises'
import { dirname } from 'node:path'
import { SingleBar } from 'cli-progress'
import { Command, InvalidArgumentError } from 'commander'
import { CachemeterError } from '../errors.ts'
import { formatShare } from '../html/format.ts'
import type { Endpoint } from '../prompt/conversation.ts'
import { reasonOf, STANDARD_INPUT } from '../replay/log/file.ts'
import { formatPlace, type LogProblem } from '../replay/log/read.ts'
import { replay } from '../replay/replay.ts'
import { renderPage } from '../replay/report/page.ts'
import type { Report } from '../replay/report/report.ts'
import { counted } from '../replay/report/wording.ts'
import { cachedShare } from '../replay/tally.ts'
import { addModelFlags, endpointOption, type ModelFlags, meterOptionsFrom, parseSeconds } from './model-flags.ts'
import { EXIT_BAD_INPUT, EXIT_FAILED_CHECK, print, printError, printJson } from './output.ts'
import { formatReport } from './replay-text.ts'

interface Flags extends ModelFlags {
  turns?: boolean
  endpoint?: Endpoint
  model?: string
  spacing?: number
  findings: boolean
  failUnder?: number
  html?: string
  json?: boolean
}

/** A file of the wrong kind has a problem on every line. */
const MAX_PROBLEMS_SHOWN = 100

export function command(): Command {
  const replayCommand = new Command('replay')
    .summary('meter a request log, and explain its misses')
    .description('Meters a request log, says why requests missed the cache, and measures what each fix would save.')
    .argument('[files...]', 'JSON Lines or JSON, gzipped or not; left out or -: standard input')
    .option('--turns', 'read each line as a whole conversation, and replay the requests that led to it')
    .addOption(endpointOption())
    .option('--model <name>', 'for requests that name none')
    .option('--spacing <duration>', 'the time between requests that have none (default: 1s)', parseSeconds)
    .option('--no-findings', 'only meter the log, in one reading')
    .option('--fail-under <share>', 'exit with 1 if less of the input is cached, such as 0.8', parseShare)
    .option('--html <file>', 'also write the report as one page')
    .option('--json', 'print one JSON document')
  return addModelFlags(replayCommand)
    .addHelpText(
      'after',
      `
A line is a request body, { endpoint?, request, usage?, time?, tenant? }, or a line of a batch file.

Examples:
  cachemeter replay requests.jsonl.gz --html report.html
  cachemeter replay conversations.jsonl --turns --input-price 3.83 --output-price 19.12 --fail-under 0.8`,
    )
    .action(run)
}

function parseShare(text: string): number {
  const share = /^[\d.]+%?$/.test(text) ? Number(text.replace('%', 'e-2')) : Number.NaN
  if (!(share <= 1)) throw new InvalidArgumentError('Give a share from 0 to 1, such as 0.8 or 80%.')
  return share
}

async function run(named: string[], flags: Flags, self: Command): Promise<void> {
  if (named.length === 0 && process.stdin.isTTY) self.error('error: name a log, or pipe one in')
  const paths = named.length === 0 ? [STANDARD_INPUT] : named
  if (paths.filter((path) => path === STANDARD_INPUT).length > 1) self.error('error: standard input can be read once')
  if (flags.html !== undefined) await checkDestination(flags.html, paths)

  const report = await replayWithProgress(paths, flags)
  const { summary, badLines } = report
  if (badLines.count > MAX_PROBLEMS_SHOWN)
    printError(`and ${counted(badLines.count - MAX_PROBLEMS_SHOWN, 'more bad line')}`)
  if (flags.json) printJson(report)
  else if (summary.requests > 0) print(formatReport(report))
  if (summary.requests === 0) throw new CachemeterError('invalid_request', 'there is no request to meter')
  if (flags.html !== undefined) await writePage(flags.html, report, paths)

  const share = cachedShare(summary)
  if (share < (flags.failUnder ?? 0)) {
    printError(`${formatShare(share)} of the input is cached, which is under ${formatShare(flags.failUnder ?? 0)}`)
    process.exitCode = EXIT_FAILED_CHECK
  }
  if (badLines.count > 0) {
    printError(`the figures leave out ${counted(badLines.count, 'bad line')}`)
    process.exitCode = EXIT_BAD_INPUT
  }
}

async function replayWithProgress(paths: string[], flags: Flags): Promise<Report> {
  const { turns, endpoint, model, findings, spacing: spacingSeconds } = flags
  const meter = await meterOptionsFrom(flags)
  // With wrapping left on, an interrupt leaves nothing to put right in the terminal.
  const format = 'Replaying [{bar}] {percentage}% | {eta_formatted} left'
  const bar = new SingleBar({ format, barsize: 30, clearOnComplete: true, linewrap: true, forceRedraw: true })
  let problems = 0
  const onProblem = (problem: LogProblem): void => {
    if (++problems > MAX_PROBLEMS_SHOWN) return
    if (process.stderr.isTTY) process.stderr.cursorTo(0) && process.stderr.clearLine(0)
    printError(`${formatPlace(problem)}: ${problem.problem}`)
  }
  const onProgress = (done: number, total: number): void => {
    bar.setTotal(total)
    bar.update(done)
  }
  bar.start(1, 0)
  try {
    return await replay(paths, { meter, turns, endpoint, model, findings, spacingSeconds, onProblem, onProgress })
  } finally {
    bar.stop()
  }
}

function unwritable(path: string, cause: unknown): never {
  throw new CachemeterError('invalid_request', `cannot write ${path}: ${reasonOf(cause)}`, { cause })
}

/** Before the replay, which may be long. `--html *.jsonl` would otherwise put the page over the first log. */
async function checkDestination(page: string, logs: string[]): Promise<void> {
  await access(dirname(page), constants.W_OK).catch((cause) => unwritable(page, cause))
  const [target, ...sources] = await Promise.all([page, ...logs].map((path) => stat(path).catch(() => undefined)))
  const isSource = target && sources.some((source) => source?.ino === target.ino && source.dev === target.dev)
  if (isSource || /\.(jsonl?|ndjson|gz)$/i.test(page))
    unwritable(page, '--html takes the name of the page, not of a log')
}

async function writePage(path: string, report: Report, logs: string[]): Promise<void> {
  const names = logs.map((log) => (log === STANDARD_INPUT ? 'standard input' : log))
  await writeFile(path, renderPage(report, names)).catch((cause) => unwritable(path, cause))
}
