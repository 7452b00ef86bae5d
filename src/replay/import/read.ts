import { CachemeterError } from '../../errors.ts'
import type { ReportedCounts } from '../../prompt/counts.ts'
import { extend } from '../../prompt/extend.ts'
import { ImportContext } from './context.ts'
import { type EntryOptions, type LogEntry, NO_PROMPT, readCall, readEntry, type UsageEntry } from './entry.ts'
import { LogFile } from './file.ts'
import { TranscriptRequests } from './formats/claude-code-requests.ts'
import type { FormatName } from './formats/index.ts'
import type { Origin } from './origins.ts'
import { scanFiles } from './scan.ts'
import { turnsOf } from './turns.ts'

export interface LogOptions extends EntryOptions {
  /** If omitted, chosen by each file's content. */
  format?: FormatName | undefined
  /** Reads each line as a whole conversation, and gives the requests that led to it. */
  turns?: boolean | undefined
}

/** Where something stands in a log. Line 0 is the file as a whole. */
export interface LogPlace {
  readonly file: string
  readonly line: number
}

export interface LogProblem extends LogPlace {
  readonly problem: string
}

export interface LoggedRequest extends LogEntry, LogPlace {
  /** The size of its line. */
  readonly bytes: number
  /** US dollars, as its logger worked them out. */
  readonly loggedCost?: number | undefined
}

/** A call whose prompt the log does not hold. */
export interface LoggedUsage extends LogPlace, Pick<LoggedRequest, 'time' | 'replyTime' | 'session' | 'loggedCost'> {
  readonly origin: Origin
  /** Equal for the calls of one tenant's conversation. A subagent has its own. */
  readonly conversation: number | undefined
  readonly reported: Readonly<ReportedCounts>
  /** Whether its usage holds nothing but counts of text, and what its origin says. */
  readonly isPlain: boolean
  /** The output tokens that were estimated from the reply's text, beyond those that were logged. */
  readonly estimatedOutput: number
}

export function formatPlace({ file, line }: LogPlace): string {
  return line > 0 ? `${file} line ${line}` : file
}

/**
 * Streams a file's requests in its own order (`-` is standard input): JSON Lines, one JSON value or an array, zipped or not. What
 * cannot be read comes as a problem, and the rest follows.
 *
 * @example
 * for await (const item of readLog('requests.jsonl.gz')) {
 *   if ('problem' in item) console.error(formatPlace(item), item.problem)
 *   else await meter.record({ endpoint: item.endpoint, body: item.body, tenant: item.tenant ?? 'default' })
 * }
 */
export async function* readLog(
  source: string | LogFile,
  options: LogOptions = {},
): AsyncGenerator<LoggedRequest | LogProblem> {
  const log = typeof source === 'string' ? await LogFile.open(source) : source
  const file = log.name
  const context = new ImportContext()
  const transcripts = new TranscriptRequests(context)
  for await (const { found, unknown } of scanFiles([log], options, context)) {
    for (const one of found) {
      const place = { file, line: one.line }
      if ('problem' in one) yield { ...place, problem: one.problem }
      else {
        const rebuilt = await transcripts.requestAt(place)
        if (rebuilt) yield { ...rebuilt, ...place, bytes: 0 }
        else if (!one.bytes) yield { ...place, problem: `request ${NO_PROMPT}` }
        else yield* itemsOf(one.bytes, place, options, readEntry) as Iterable<LoggedRequest | LogProblem>
      }
    }
    if (unknown) yield { file, line: 0, problem: unknown.message }
  }
  const unfinished = context.leftOut.list().some(({ reason }) => reason === 'unfinished')
  if (unfinished) yield { file, line: 0, problem: 'its last line is cut short' }
}

/** What one line of our own format holds. */
export function* itemsOf(
  bytes: Buffer,
  { file, line }: LogPlace,
  options: LogOptions,
  read: typeof readCall = readCall,
): Generator<LoggedRequest | UsageEntry | LogProblem> {
  let call: LogEntry | UsageEntry
  try {
    call = read(bytes, options)
  } catch (error) {
    if (!(error instanceof CachemeterError)) throw error
    return yield { file, line, problem: error.message }
  }
  if (!('body' in call)) return yield call
  for (const turn of options.turns ? turnsOf(call) : [call]) yield extend(turn, { file, line, bytes: bytes.length })
}

/** The requests of a file that must hold from one to `most` of them, with no bad line. */
export async function readRequests(
  log: LogFile,
  most: number,
  options?: LogOptions,
): Promise<[LoggedRequest, ...LoggedRequest[]]> {
  const requests: LoggedRequest[] = []
  const refuse = (message: string): CachemeterError => new CachemeterError('invalid_request', message)
  for await (const item of readLog(log, options)) {
    if ('problem' in item) throw refuse(`${formatPlace(item)}: ${item.problem}`)
    if (requests.push(item) > most) throw refuse(`${log.name} holds too many requests; replay reads a whole log`)
  }
  const [first, ...rest] = requests
  if (!first) throw refuse(`${log.name} holds no request`)
  return [first, ...rest]
}
