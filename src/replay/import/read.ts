import { CachemeterError } from '../../errors.ts'
import { extend } from '../../prompt/extend.ts'
import { type EntryOptions, type LogEntry, readCall, readEntry, type UsageEntry } from './entry.ts'
import { LogFile } from './file.ts'
import type { FormatName } from './formats/index.ts'
import { Scanner } from './scan.ts'
import { turnsOf } from './turns.ts'

export interface LogOptions extends EntryOptions {
  /** Left out: chosen by each file's content. */
  format?: FormatName | undefined
  /** Reads each line as a whole conversation, and gives the requests that led to it. */
  turns?: boolean | undefined
  /** Told the size of each piece of the file as it is read, before any unzipping. */
  onBytes?: ((count: number) => void) | undefined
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
}

export interface LoggedUsage extends UsageEntry, LogPlace {}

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
  const scanner = new Scanner(log, options)
  for await (const found of scanner.scan()) {
    for (const { line, ...item } of found) {
      if ('problem' in item) yield { file, line, problem: item.problem }
      else yield* itemsOf(item.bytes, { file, line }, options, readEntry) as Iterable<LoggedRequest | LogProblem>
    }
  }
  if (scanner.unknown) yield { file, line: 0, problem: scanner.unknown }
}

/** What one line of our own format holds. */
export function* itemsOf(
  bytes: Buffer,
  { file, line }: LogPlace,
  options: LogOptions,
  read: typeof readCall = readCall,
): Generator<LoggedRequest | LoggedUsage | LogProblem> {
  let call: LogEntry | UsageEntry
  try {
    call = read(bytes, options)
  } catch (error) {
    if (!(error instanceof CachemeterError)) throw error
    return yield { file, line, problem: error.message }
  }
  if (!('body' in call)) return yield Object.assign(call, { file, line })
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
