import { access, constants, writeFile } from 'node:fs/promises'
import { dirname, resolve } from 'node:path'
import { setFlagsFromString } from 'node:v8'
import type { SingleBar } from 'cli-progress'
import { Command, InvalidArgumentError, Option } from 'commander'
import { Calendar } from '../billing/calendar.ts'
import { CachemeterError } from '../errors.ts'
import { formatShare } from '../html/format.ts'
import type { Endpoint } from '../prompt/conversation.ts'
import type { ViewOptions } from '../replay/bill/bill.ts'
import { STANDARD_INPUT } from '../replay/import/file.ts'
import { agentFolders } from '../replay/import/paths.ts'
import { formatPlace, type LogProblem } from '../replay/import/read.ts'
import { type ReplayOptions, replay } from '../replay/replay.ts'
import type { Report } from '../replay/report/report.ts'
import { counted } from '../replay/report/wording.ts'
import { cachedShare } from '../replay/tally.ts'
import { formatOption } from './flags/format.ts'
import { addModelFlags, endpointOption, type ModelFlags, meterOptionsFrom, parseSeconds } from './flags/model.ts'
import { addViewFlags, type ViewFlags, viewOptionsFrom } from './flags/view.ts'
import { EXIT_BAD_INPUT, EXIT_FAILED_CHECK, print, printError, printJson } from './print/output.ts'
import { formatReport } from './print/replay-text.ts'
import { describeDates, formatGroups } from './print/views-text.ts'
import { checkWritable, isAmong, unwritable, writeWholeFile } from './print/whole-file.ts'

interface Flags extends ModelFlags, ViewFlags {
  turns?: boolean
  endpoint?: Endpoint
  model?: string
  spacing?: number
  findings: boolean
  format?: ReplayOptions['format']
  failUnder?: number
  failOnFindings?: boolean
  writeFixed?: string
  html?: string
  json?: boolean
}

/** A file of the wrong kind has a problem on every line. */
const MAX_PROBLEMS_SHOWN = 100

export function command(): Command {
  const replayCommand = new Command('replay')
    .summary('meter a request log, and explain its misses')
    .description('Meters a request log, says why requests missed the cache, and measures what each fix would save.')
    .argument(
      '[files...]',
      "log files or folders (default: standard input if piped, or else Claude Code's and Codex's logs)",
    )
    .option('--turns', 'read each line as a whole conversation, and replay the requests that led to it')
    .addOption(formatOption())
    .addOption(endpointOption())
    .option('--model <name>', 'the model of requests that do not name one')
    .option(
      '--spacing <duration>',
      'the time to assume between requests without a timestamp (default: 1s)',
      parseSeconds,
    )
    .option('--no-findings', 'only add up tokens and costs, which is faster; do not look for misses')
    .option(
      '--fail-under <percent>',
      'exit with 1 if the cached share of the input is below this, such as 80 or 0.8',
      parseShare,
    )
    .addOption(new Option('--fail-on-findings', 'exit with 1 if a finding needs action').conflicts('findings'))
    .addOption(
      new Option('--write-fixed <file>', 'write a copy of the log with the fixes applied').conflicts('findings'),
    )
    .option('--html <file>', 'also write the report as an HTML page')
    .option('--json', 'print one JSON document')
  return addModelFlags(addViewFlags(replayCommand))
    .addHelpText(
      'after',
      `
A line is a request body, { endpoint?, request, usage?, time?, tenant? }, or a line of a batch file.

Examples:
  cachemeter replay --by day --from 30d
  cachemeter replay ~/.claude/projects --by project,model --csv > costs.csv
  cachemeter replay requests.jsonl.gz --html report.html --write-fixed fixed.jsonl.gz
  cachemeter replay conversations.jsonl --turns --input-price 3.83 --output-price 19.12 --fail-under 80`,
    )
    .action(run)
}

/** Without a percent sign, a number up to 1 is a share. */
function parseShare(text: string): number {
  const digits = /^[\d.]+(?=%?$)/.exec(text)?.[0]
  const share = Number(text.endsWith('%') || Number(digits) > 1 ? `${digits}e-2` : digits)
  if (!(share <= 1)) throw new InvalidArgumentError('Give a percentage up to 100, such as 80, or a share such as 0.8.')
  return share
}

async function run(named: string[], flags: Flags, self: Command): Promise<void> {
  const paths = named.length > 0 ? named : process.stdin.isTTY ? agentFolders() : [STANDARD_INPUT]
  if (paths.length === 0) self.error('error: found no Claude Code or Codex logs; name a log, or pipe one in')
  if (named.length === 0 && process.stdin.isTTY) printError(`reading ${paths.join(' and ')}`)
  const views = await viewOptionsFrom(flags)
  if (paths.filter((path) => path === STANDARD_INPUT).length > 1) self.error('error: standard input can be read once')
  await checkDestinations(flags, paths)
  // On a machine with much memory, V8 lets the heap grow to four times what is live. Half again is no slower.
  setFlagsFromString('--heap-growing-percent=50')
  // Recent requests are kept for a while, from which V8 concludes that all like them will be. That costs a tenth.
  setFlagsFromString('--no-allocation-site-pretenuring')

  const report = await (flags.writeFixed === undefined
    ? replayWithProgress(paths, flags, views)
    : repair(paths, flags, views, flags.writeFixed))
  const { summary, badLines } = report
  if (badLines.count > MAX_PROBLEMS_SHOWN)
    printError(`and ${counted(badLines.count - MAX_PROBLEMS_SHOWN, 'more bad line')}`)
  if (flags.json) printJson(report)
  else if (summary.requests > 0) await (flags.csv ? printCsv(report, views) : printText(report, views))
  if (summary.requests === 0) {
    const leftOut = report.leftOut.map(({ description }) => description).join('; ')
    throw new CachemeterError('invalid_request', `there is no request to meter${leftOut && `. Skipped ${leftOut}`}`)
  }
  if (flags.html !== undefined) await writePage(flags.html, report, paths)

  const share = cachedShare(summary)
  if (share < (flags.failUnder ?? 0)) {
    printError(`${formatShare(share)} of the input is cached, which is under ${formatShare(flags.failUnder ?? 0)}`)
    process.exitCode = EXIT_FAILED_CHECK
  }
  const { length: actionable } = report.findings.filter((finding) => finding.actionable !== false)
  if (flags.failOnFindings && actionable > 0) {
    printError(`${counted(actionable, 'finding')} to act on`)
    process.exitCode = EXIT_FAILED_CHECK
  }
  if (badLines.count > 0) {
    printError(`the figures leave out ${counted(badLines.count, 'bad line')}`)
    process.exitCode = EXIT_BAD_INPUT
  }
}

function printText(report: Report, { by, timeZone }: ViewOptions): void {
  const dates = describeDates(report)
  if (by) {
    if (dates) print(`${dates}\n`)
    const calendar = new Calendar(timeZone)
    print(`${formatGroups(report, by, (at) => calendar.dayOf(at))}\n`)
  }
  print(formatReport(report))
  if (dates && !by) print(`\n${dates} Add --by day, --by project or --by session for their totals.`)
}

/** A spreadsheet has no room for what the figures leave out, so that goes to standard error. */
async function printCsv({ groups, leftOut }: Report, { by = [] }: ViewOptions): Promise<void> {
  const { groupsCsv } = await import('./print/views-csv.ts')
  process.stdout.write(groupsCsv(groups, by))
  if (leftOut.length > 0) printError(`left out: ${leftOut.map(({ description }) => description).join('; ')}`)
}

function repair(paths: string[], flags: Flags, views: ViewOptions, file: string): Promise<Report> {
  return writeWholeFile(file, async (add) => {
    let written = 0
    const report = await replayWithProgress(paths, flags, views, (line) => {
      written++
      return add(line)
    })
    if (written === 0) unwritable(file, 'the log holds no prompt to repair')
    const lacking = report.summary.requests - written
    if (lacking > 0) printError(`${file} leaves out ${counted(lacking, 'call')} without a prompt`)
    return report
  })
}

async function replayWithProgress(
  paths: string[],
  flags: Flags,
  views: ViewOptions,
  onFixed?: ReplayOptions['onFixed'],
): Promise<Report> {
  const { turns, endpoint, format: logFormat, model, findings, spacing: spacingSeconds } = flags
  const meter = await meterOptionsFrom(flags)
  const bar = process.stderr.isTTY ? await progressBar() : undefined
  let problems = 0
  const onProblem = (problem: LogProblem): void => {
    if (++problems > MAX_PROBLEMS_SHOWN) return
    if (process.stderr.isTTY) process.stderr.cursorTo(0) && process.stderr.clearLine(0)
    printError(`${formatPlace(problem)}: ${problem.problem}`)
  }
  const onProgress = (done: number, total: number): void => {
    bar?.setTotal(total)
    bar?.update(done)
  }
  bar?.start(1, 0)
  try {
    return await replay(paths, {
      ...views,
      meter,
      turns,
      endpoint,
      format: logFormat,
      model,
      findings,
      spacingSeconds,
      onProblem,
      onProgress,
      onFixed,
    })
  } finally {
    bar?.stop()
  }
}

async function progressBar(): Promise<SingleBar> {
  const { SingleBar } = await import('cli-progress')
  // With wrapping left on, an interrupt leaves nothing to put right in the terminal.
  const format = 'Replaying [{bar}] {percentage}% | {eta_formatted} left'
  return new SingleBar({ format, barsize: 30, clearOnComplete: true, linewrap: true, forceRedraw: true })
}

/** Before the replay, which may be long. `--html *.jsonl` would otherwise put the page over the first log. */
async function checkDestinations({ html, writeFixed }: Flags, logs: string[]): Promise<void> {
  const inputs = logs.map((log) => (log === STANDARD_INPUT ? 0 : log))
  if (html !== undefined) {
    await access(dirname(html), constants.W_OK).catch((cause) => unwritable(html, cause))
    const isLog = /\.(jsonl?|ndjson|gz|zst)$/i.test(html) || (await isAmong(html, inputs, !/\.html?$/i.test(html)))
    if (isLog) unwritable(html, '--html takes the name of the page, not of a log')
  }
  if (writeFixed === undefined) return
  await checkWritable(writeFixed)
  if (await isAmong(writeFixed, inputs)) unwritable(writeFixed, 'it is a log that is being read; name another file')
  if (html !== undefined && resolve(html) === resolve(writeFixed)) unwritable(writeFixed, '--html names it too')
}

async function writePage(path: string, report: Report, logs: string[]): Promise<void> {
  const names = logs.map((log) => (log === STANDARD_INPUT ? 'standard input' : log))
  const { renderPage } = await import('../replay/report/page.ts')
  await writeFile(path, renderPage(report, names)).catch((cause) => unwritable(path, cause))
}
