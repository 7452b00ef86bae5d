import { hash } from 'node:crypto'
import { resolve } from 'node:path'
import { CachemeterError } from '../../errors.ts'
import { formatCount } from '../../html/format.ts'
import { extend } from '../../prompt/extend.ts'
import { entryOf } from '../tally.ts'
import { CallIds } from './call-ids.ts'
import { CallTable, Flag } from './call-table.ts'
import { ImportContext } from './context.ts'
import type { LogEntry, UsageEntry } from './entry.ts'
import type { LogFile } from './file.ts'
import type { Scanned } from './file-scanner.ts'
import { isBodyFile } from './formats/bedrock.ts'
import { TranscriptRequests } from './formats/claude-code-requests.ts'
import type { ImportedCall } from './formats/format.ts'
import type { FoundCall } from './found-call.ts'
import { Lines } from './lines.ts'
import { type Origin, Origins } from './origins.ts'
import { filesOf } from './paths.ts'
import {
  itemsOf,
  type LoggedRequest,
  type LoggedUsage,
  type LogOptions,
  type LogPlace,
  type LogProblem,
} from './read.ts'
import { scanFiles } from './scan.ts'

export interface SortedLogOptions extends LogOptions {
  /** The time from one request to the next, for lines without one. */
  spacingSeconds?: number | undefined
  /** Told how many of the files' bytes have been scanned. */
  onScanned?: ((done: number, total: number) => void) | undefined
}

/** Before any real time, and small enough to add a spacing to. */
const NO_TIME = -(2 ** 50)
/** Two spans of one call begin within this of each other. */
const SAME_CALL_MS = 10_000
const MINUTE_MS = 60_000
const LOG_NAME = /\.(?:har|jsonl|ndjson)(?:\.gz|\.zst)?$/i

/**
 * Files and folders in any format, as one log in order of time, with each call once. Memory holds a call's counts, or
 * the place of its line.
 */
export class RequestLog {
  /** The bytes of the lines that one reading reads. */
  size = 0
  readonly context: ImportContext = new ImportContext()
  readonly #options: SortedLogOptions
  readonly #lines = new Lines()
  readonly #table = new CallTable()
  readonly #origins = new Origins()
  readonly #problems = new Map<number, string>()
  readonly #ids = new CallIds()
  readonly #transcripts = new TranscriptRequests(this.context)
  #order: Uint32Array = new Uint32Array(0)
  #at = NO_TIME
  #twins = 0

  private constructor(options: SortedLogOptions) {
    this.#options = options
  }

  /** `-` is standard input. */
  static async open(paths: readonly string[], options: SortedLogOptions = {}): Promise<RequestLog> {
    const log = new RequestLog(options)
    try {
      await log.#index(paths)
      return log
    } catch (error) {
      await log.close()
      throw error
    }
  }

  /** Gives the same items in the same order each time. */
  *read(onBytes?: (count: number) => void): Generator<LoggedRequest | LoggedUsage | LogProblem> {
    const table = this.#table
    const order = this.#order
    for (let index = 0; index < order.length; index++) {
      const row = order[index] as number
      const flags = table.flags.get(row)
      if (flags & Flag.dropped) continue
      const origin = this.#originOf(row)
      if (flags & Flag.problem) {
        yield { file: origin.file, line: table.line.get(row), problem: this.#problems.get(row) as string }
      } else if (flags & Flag.line) {
        onBytes?.(table.length.get(row))
        yield* this.#readLine(row, origin)
      } else yield this.#usageOf(row, origin, table.conversation.get(row), table.counts(row, origin.served), true)
    }
  }

  /** The request of a call that is billed from its usage, where its transcript holds the pieces. */
  promptAt(place: LogPlace): Promise<LogEntry | undefined> {
    return this.#transcripts.requestAt(place)
  }

  /** What was done to the files, in whole sentences. */
  assumptions(): string[] {
    const { formats } = this.context
    const twins = `${formatCount(this.#twins)} line${this.#twins === 1 ? '' : 's'}`
    return [
      formats.size > 0 && `Read as ${[...formats].sort().join(' and ')}.`,
      this.#twins > 0 &&
        `Possible duplicates are counted as separate calls: ${twins} with the same content and time as another in the same file. Give each line an id to count duplicates once.`,
    ].filter((sentence) => sentence !== false)
  }

  close(): Promise<void> {
    return this.#lines.close()
  }

  *#readLine(row: number, { file }: Origin): Generator<LoggedRequest | LoggedUsage | LogProblem> {
    const table = this.#table
    for (const item of itemsOf(this.#bytesOf(row), { file, line: table.line.get(row) }, this.#options)) {
      if ('problem' in item) yield item
      else if (!('body' in item)) {
        const origin = this.#origins.of(file, item)
        origin.project = this.#projectName(origin.project)
        yield this.#usageOf(row, origin, this.#origins.conversationOf(item), item.reported, false, item)
      } else if (!table.has(row, Flag.imported)) yield item
      else {
        // The copy that was kept may be later than the call's first line.
        const time = item.time === undefined ? undefined : table.timeOf(row)
        yield extend(item, { time, loggedCost: table.loggedCost.get(row) || undefined })
      }
    }
  }

  #usageOf(
    row: number,
    origin: Origin,
    conversation: number,
    reported: UsageEntry['reported'],
    isPlain: boolean,
    entry?: UsageEntry,
  ): LoggedUsage {
    const table = this.#table
    return {
      file: origin.file,
      line: table.line.get(row),
      time: table.has(row, Flag.timed) ? table.timeOf(row) : undefined,
      replyTime: entry?.replyTime ?? (table.replyTime.get(row) || undefined),
      origin,
      conversation: conversation || undefined,
      session: this.#origins.conversations[conversation]?.session,
      reported,
      isPlain,
      estimatedOutput: table.estimatedOutput.get(row),
      loggedCost: table.loggedCost.get(row) || undefined,
    }
  }

  #originOf(row: number): Origin {
    return this.#origins.all[this.#table.origin.get(row)] as Origin
  }

  #projectName(project: string | undefined): string | undefined {
    return project && (this.context.projectPaths.get(project) ?? project)
  }

  #bytesOf(row: number): Buffer {
    const table = this.#table
    const [offset, length] = [table.offset.get(row), table.length.get(row)]
    return this.#lines.read({ file: this.#originOf(row).file, spooled: table.has(row, Flag.spooled), offset, length })
  }

  async #index(paths: readonly string[]): Promise<void> {
    const { leftOut, spans, joinedFiles } = this.context
    const all = filesOf(paths, leftOut)
    await this.#scan(all.filter(({ path }) => !isBodyFile(path)))
    const unjoined = all.filter(({ path }) => isBodyFile(path) && !joinedFiles.has(resolve(path)))
    leftOut.add('unjoined_body', unjoined.length, unjoined[0]?.name)
    this.#ids.clear()
    const wrappers = spans.wrappers()
    for (const row of wrappers) this.#table.drop(row)
    leftOut.add('wrapper', wrappers.size)
    for (const origin of this.#origins.all) origin.project = this.#projectName(origin.project)
    this.#sort()
  }

  async #scan(files: readonly LogFile[]): Promise<void> {
    const total = files.reduce((sum, { size = 0 }) => sum + size, 0)
    let refusal: CachemeterError | undefined
    for await (const { file, found, unknown, scanned } of scanFiles(files, this.#options, this.context)) {
      this.#addAll(file.name, found)
      await this.#lines.drain(file.name)
      this.#options.onScanned?.(scanned, total)
      if (!unknown) continue
      const error = new CachemeterError('invalid_request', `${file.name}: ${unknown.message}`)
      if (!file.inFolder) throw error
      refusal ??= error
      // A file with a log's name that is damaged or too large may hold calls, which the bill then lacks.
      if (!unknown.isJson && LOG_NAME.test(file.path)) this.#addProblem(file.name, 0, unknown.message)
      else this.context.leftOut.add('unknown_file', 1, file.name)
    }
    if (refusal && this.#table.count === this.#problems.size && this.context.formats.size === 0) throw refusal
  }

  #addAll(file: string, found: readonly Scanned[]): void {
    const imported: ImportedCall[] = []
    for (const one of found) if (!('problem' in one) && one.imported) imported.push(one.imported)
    const ids = this.#ids.numbersOf(imported)
    let next = 0
    for (const one of found) {
      if ('problem' in one) this.#addProblem(file, one.line, one.problem)
      else this.#add(file, one, one.imported ? (ids[next++] as number) : 0)
    }
  }

  #addProblem(file: string, line: number, problem: string): void {
    const table = this.#table
    const row = table.add(this.#at)
    table.flags.set(row, Flag.problem)
    table.line.set(row, line)
    table.origin.set(row, this.#origins.of(file, undefined).number)
    this.#problems.set(row, problem)
  }

  #add(file: string, call: FoundCall, idNumber: number): void {
    const table = this.#table
    const { imported, entry } = call
    this.#at = call.time ?? this.#at + (this.#options.spacingSeconds ?? 1) * 1000
    const row = imported && entry ? this.#rowFor(idNumber, imported, entry) : table.count
    if (row === table.count) {
      table.add(this.#at)
      this.#write(row, file, call)
    } else {
      this.context.leftOut.add('duplicate')
      table.at[row] = Math.min(table.timeOf(row), this.#at)
      if (this.#isBetter(call, entry as UsageEntry, row)) this.#write(row, file, call)
    }
    if (imported?.span && entry) {
      const { input, output } = entry.reported
      this.context.spans.addCall(imported.span, row, { input: input ?? 0, output: output ?? 0 })
    }
  }

  /** That of an earlier copy of this call, or else the next. */
  #rowFor(idNumber: number, call: ImportedCall, entry: UsageEntry): number {
    const next = this.#table.count
    let row = this.#ids.rowOf(idNumber, next)
    // Some engines and proxies give different replies one id, which then needs more to it.
    for (let tries = 0; tries < 2 && row !== next && !this.#isCopy(call, entry, row); tries++) {
      const more = tries === 0 && call.span ? Math.round(this.#at / MINUTE_MS) : call.requestId
      row = this.#ids.rowOf(this.#ids.numbersOf([{ id: `${call.id} ${more}` }])[0] as number, next)
    }
    return row
  }

  /** A second span of a call, and a side chain's copy of one, have a request id of their own. */
  #isCopy({ requestId, span }: ImportedCall, { agent, reported }: UsageEntry, row: number): boolean {
    const table = this.#table
    if (table.checksum.get(row) === checksumOf(requestId)) return true
    if (span) return Math.abs(table.timeOf(row) - this.#at) < SAME_CALL_MS
    const isSideChain = (agent ?? this.#origins.conversations[table.conversation.get(row)]?.agent) !== undefined
    return isSideChain && table.input.get(row) === reported.input
  }

  /** Whether a copy is more complete than the row's. Between equals, a rule that the order of files cannot change decides. */
  #isBetter({ imported, bytes }: FoundCall, { reported, session = '', agent }: UsageEntry, row: number): boolean {
    const table = this.#table
    const kept = this.#origins.conversations[table.conversation.get(row)]
    const order =
      Number(imported?.final === true) - Number(table.has(row, Flag.final)) ||
      table.estimatedOutput.get(row) -
        table.output.get(row) +
        (reported.output ?? 0) -
        (imported?.estimatedOutput ?? 0) ||
      (reported.output ?? 0) - table.output.get(row) ||
      (reported.input ?? 0) - table.input.get(row) ||
      (reported.cacheRead ?? 0) + (reported.cacheWrite ?? 0) - table.cacheRead.get(row) - table.cacheWrite.get(row) ||
      Number(bytes !== undefined) - Number(table.has(row, Flag.line)) ||
      Number(agent === undefined) - Number(kept?.agent === undefined) ||
      (bytes ? this.#bytesOf(row).compare(bytes) : Number(session < (kept?.session ?? '')))
    return order > 0
  }

  #write(row: number, file: string, call: FoundCall): void {
    const table = this.#table
    const { entry, bytes, offset, imported } = call
    let flags = (call.time === undefined ? 0 : Flag.timed) | (call.hasId ? Flag.hasId : 0)
    table.line.set(row, call.line)
    table.origin.set(row, this.#origins.of(file, bytes ? undefined : entry).number)
    table.checksum.set(row, imported ? checksumOf(imported.requestId) : call.checksum)
    if (entry) {
      flags |= table.setCounts(row, entry.reported)
      table.conversation.set(row, this.#origins.conversationOf(entry))
      table.replyTime.set(row, entry.replyTime ?? 0)
    }
    if (bytes) {
      flags |= Flag.line | (offset === undefined ? Flag.spooled : 0)
      table.offset.set(row, offset ?? this.#lines.spool(bytes))
      this.size += bytes.length - table.length.get(row)
      table.length.set(row, bytes.length)
    }
    if (imported) {
      flags |= Flag.imported | (imported.final ? Flag.final : 0)
      table.estimatedOutput.set(row, imported.estimatedOutput ?? 0)
      table.loggedCost.set(row, dollarsIn(imported.cost))
    }
    table.flags.set(row, flags)
  }

  /** Lines without a time keep their order. */
  #sort(): void {
    const table = this.#table
    const order = table.inOrder()
    for (let start = 0, end = 1; start < order.length; start = end++) {
      const at = table.timeOf(order[start] as number)
      while (end < order.length && table.timeOf(order[end] as number) === at) end++
      if (end > start + 1) this.#sortInstant(order.subarray(start, end))
    }
    this.#order = order
  }

  /** Calls of one instant go shortest first, and then by their content, so that their order in the files cannot matter. */
  #sortInstant(rows: Uint32Array): void {
    const table = this.#table
    const columns = [table.length, table.input, table.cacheRead, table.cacheWrite, table.output, table.checksum]
    const compare = (a: number, b: number): number => {
      const timed = table.has(a, Flag.timed)
      if (timed !== table.has(b, Flag.timed)) return timed ? -1 : 1
      for (const column of timed ? columns : [])
        if (column.get(a) !== column.get(b)) return column.get(a) - column.get(b)
      return 0
    }
    rows.sort(compare)
    for (let start = 0, end = 1; start < rows.length; start = end++) {
      const first = rows[start] as number
      while (end < rows.length && table.has(first, Flag.timed) && compare(first, rows[end] as number) === 0) end++
      if (end > start + 1) this.#sortAlike(rows.subarray(start, end))
    }
  }

  #sortAlike(rows: Uint32Array): void {
    const table = this.#table
    const groups = grouped(rows, (row) => {
      if (table.has(row, Flag.line)) return hash('sha256', this.#bytesOf(row), 'base64')
      const { model, tenant, project, served } = this.#originOf(row)
      return JSON.stringify([model, tenant, project, served, this.#origins.conversations[table.conversation.get(row)]])
    })
    const sorted = [...groups.keys()].sort().map((key) => groups.get(key) as number[])
    rows.set(sorted.flat())
    for (const equal of sorted) if (equal.length > 1) this.#dropCopies(equal)
  }

  /** A line that two files hold is one call. One that a file holds twice, with no id, may be two that were sent together. */
  #dropCopies(equal: number[]): void {
    const table = this.#table
    const first = equal[0] as number
    if (table.has(first, Flag.imported)) return
    const byFile = grouped(equal, (row) => this.#originOf(row).file)
    const most = [...byFile.values()].reduce((a, b) => (b.length > a.length ? b : a))
    const kept = new Set(table.has(first, Flag.hasId) ? [first] : most)
    this.#twins += kept.size - 1
    this.context.leftOut.add('duplicate', equal.length - kept.size)
    for (const row of equal) if (!kept.has(row)) table.drop(row)
  }
}

function grouped(rows: Iterable<number>, keyOf: (row: number) => string): Map<string, number[]> {
  const groups = new Map<string, number[]>()
  for (const row of rows) entryOf(groups, keyOf(row), () => []).push(row)
  return groups
}

/** FNV-1a. A call to zlib's CRC-32 would take several times as long for so short a text. */
function checksumOf(text = ''): number {
  let sum = 0x811c9dc5
  for (let at = 0; at < text.length; at++) sum = Math.imul(sum ^ text.charCodeAt(at), 0x01000193)
  return sum >>> 0
}

function dollarsIn(cost: unknown): number {
  const dollars = typeof cost === 'string' ? Number(cost) : cost
  return typeof dollars === 'number' && dollars > 0 && Number.isFinite(dollars) ? dollars : 0
}
