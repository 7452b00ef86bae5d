import { pipeline, Readable } from 'node:stream'
import { createGunzip } from 'node:zlib'
import { CachemeterError, messageOf } from '../../errors.ts'
import { type EntryOptions, type LogEntry, readEntry } from './entry.ts'
import { LogFile } from './file.ts'
import { type RawRecord, RecordSplitter } from './records.ts'
import { turnsOf } from './turns.ts'

export interface LogOptions extends EntryOptions {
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

const GZIP = 0x1f
/** The first byte of a UTF-16 byte order mark, which Windows PowerShell writes for `>`. */
const UTF_16 = [0xff, 0xfe]
const UNZIPPED_CHUNK_BYTES = 256 * 1024

export function formatPlace({ file, line }: LogPlace): string {
  return line > 0 ? `${file} line ${line}` : file
}

/**
 * Streams the requests of a file (`-` is standard input): JSON Lines, one JSON value or an array, zipped or not. What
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
  for await (const record of recordsOf(log, options)) {
    if ('problem' in record) {
      yield { file, ...record }
      continue
    }
    const { line, bytes } = record
    const entry = entryOrProblem(bytes, options)
    if (typeof entry === 'string') yield { file, line, problem: entry }
    else for (const turn of options.turns ? turnsOf(entry) : [entry]) yield { ...turn, file, line, bytes: bytes.length }
  }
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

function entryOrProblem(bytes: Buffer, options: EntryOptions): LogEntry | string {
  try {
    return readEntry(bytes, options)
  } catch (error) {
    if (error instanceof CachemeterError) return error.message
    throw error
  }
}

async function* recordsOf(log: LogFile, { onBytes }: LogOptions): AsyncGenerator<RawRecord> {
  const splitter = new RecordSplitter(!/\.json(\.gz)?$/i.test(log.name))
  let first = true
  try {
    for await (const chunk of unzipped(log.chunks(), onBytes)) {
      if (first && UTF_16.includes(chunk[0] as number)) {
        yield { line: 0, problem: 'this is UTF-16 text; save it as UTF-8' }
        return
      }
      first = false
      yield* splitter.push(chunk)
    }
  } catch (error) {
    if (error instanceof CachemeterError) throw error
    yield { line: 0, problem: `the gzip data is damaged: ${messageOf(error)}` }
  }
  yield* splitter.end()
}

async function* unzipped(chunks: AsyncGenerator<Buffer>, onBytes: LogOptions['onBytes']): AsyncGenerator<Buffer> {
  const first = await chunks.next()
  async function* counted(): AsyncGenerator<Buffer> {
    try {
      for (let next = first; !next.done; next = await chunks.next()) {
        onBytes?.(next.value.length)
        yield next.value
      }
    } finally {
      await chunks.return(undefined)
    }
  }
  if (first.value?.[0] !== GZIP) return yield* counted()
  const gunzip = createGunzip({ chunkSize: UNZIPPED_CHUNK_BYTES })
  try {
    // A failure reaches the reader of the last stream, so the callback has nothing to do.
    yield* pipeline(Readable.from(counted(), { objectMode: false }), gunzip, () => {})
  } catch (error) {
    // The iterator drops what was unzipped before the failure, as in a log that is still being written.
    for (let left = gunzip.read(); left !== null; left = gunzip.read()) yield left
    throw error
  }
}
