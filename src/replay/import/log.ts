import { hash } from 'node:crypto'
import { CachemeterError } from '../../errors.ts'
import { formatCount } from '../../html/format.ts'
import { entryOf } from '../tally.ts'
import { LogFile } from './file.ts'
import { Lines } from './lines.ts'
import { filesOf } from './paths.ts'
import { itemsOf, type LoggedRequest, type LoggedUsage, type LogOptions, type LogProblem } from './read.ts'
import { type Scanned, Scanner } from './scan.ts'
import { Slots } from './slots.ts'
import { SpanTree } from './span-tree.ts'

export interface SortedLogOptions extends LogOptions {
  /** The time from one request to the next, for lines without one. */
  spacingSeconds?: number | undefined
}

/** Before any real time, and small enough to add a spacing to. */
const NO_TIME = -(2 ** 50)

/**
 * Files and folders in any format, as one log in order of time, with each call once. Only the place of each line is
 * held in memory.
 */
export class Log {
  /** The bytes of one reading. */
  size = 0
  readonly #options: SortedLogOptions
  readonly #lines = new Lines()
  readonly #slots = new Slots()
  /** The numbers of the slots that are read, in order. */
  readonly #order: number[] = []
  #hasLines = false
  readonly #byId = new Map<string, number>()
  #at = NO_TIME
  readonly #formats = new Set<string>()
  readonly #counts = { repeatedFiles: 0, skippedFiles: 0, copies: 0, twins: 0 }
  #firstSkipped = ''

  private constructor(options: SortedLogOptions) {
    this.#options = options
  }

  /** `-` is standard input. */
  static async open(paths: readonly string[], options: SortedLogOptions = {}): Promise<Log> {
    const log = new Log(options)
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
    for (const number of this.#order) {
      const slot = this.#slots.get(number)
      const { file, line, problem, timed, at } = slot
      onBytes?.(slot.length)
      if (problem !== undefined) yield { file, line, problem }
      else {
        for (const item of itemsOf(this.#lines.read(slot), slot, this.#options)) {
          // The copy that was kept may be later than the call's first line.
          yield timed && slot.rank >= 0 && 'time' in item && item.time !== undefined
            ? Object.assign(item, { time: at })
            : item
        }
      }
    }
  }

  /** What was done to the files, in whole sentences. */
  assumptions(): string[] {
    const { repeatedFiles, skippedFiles, copies, twins } = this.#counts
    const some = (count: number, noun: string): string => `${formatCount(count)} ${noun}${count === 1 ? '' : 's'}`
    return [
      this.#formats.size > 0 && `Read as ${[...this.#formats].sort().join(' and ')}.`,
      repeatedFiles > 0 && `Read once: ${some(repeatedFiles, 'file')} given again.`,
      copies > 0 && `Left out: ${some(copies, 'line')} repeating a call that stands on another.`,
      twins > 0 &&
        `Counted again: ${some(twins, 'line')} the same as another of its file, time and all. Give lines an id to count them once.`,
      skippedFiles > 0 && `Left out: ${some(skippedFiles, 'file')} in no known format, such as ${this.#firstSkipped}.`,
    ].filter((sentence) => sentence !== false)
  }

  close(): Promise<void> {
    return this.#lines.close()
  }

  async #index(paths: readonly string[]): Promise<void> {
    const { files, repeated } = await filesOf(paths)
    this.#counts.repeatedFiles = repeated
    const spans = new SpanTree()
    let refusal: CachemeterError | undefined
    for (const { path, found } of files) {
      const file = await LogFile.open(path)
      const scanner = new Scanner(file, { ...this.#options, onBytes: undefined }, spans)
      for await (const scanned of scanner.scan()) {
        for (const one of scanned) this.#add(one, file.name)
        await this.#lines.drain(file.name)
      }
      for (const { title } of scanner.readers.keys()) this.#formats.add(title)
      if (scanner.unknown === undefined) continue
      const unknown = new CachemeterError('invalid_request', `${file.name}: ${scanner.unknown}`)
      if (!found) throw unknown
      refusal ??= unknown
      // In a folder, a file with a log's name is a log that is damaged or too large, and the bill lacks it.
      if (/\.(?:har|jsonl|ndjson)(?:\.gz)?$/i.test(path)) this.#add({ line: 0, problem: scanner.unknown }, file.name)
      else if (this.#counts.skippedFiles++ === 0) this.#firstSkipped = file.name
    }
    if (refusal && !this.#hasLines) throw refusal
    const wrappers = new Set([...spans.wrappers()].map((id) => this.#byId.get(id)))
    this.#counts.copies += wrappers.size
    this.#byId.clear()
    this.#sort(
      Array.from({ length: this.#slots.count }, (_, number) => number).filter((number) => !wrappers.has(number)),
    )
    for (const number of this.#order) this.size += this.#slots.get(number).length
  }

  #add(scanned: Scanned, file: string): void {
    const slots = this.#slots
    const { line } = scanned
    if ('problem' in scanned) {
      const { problem } = scanned
      slots.set(slots.count, {
        file,
        spooled: true,
        offset: 0,
        length: 0,
        line,
        at: this.#at,
        timed: false,
        rank: -1,
        problem,
      })
      return
    }
    const { bytes, time, id, rank = -1 } = scanned
    this.#hasLines = true
    this.#at = time ?? this.#at + (this.#options.spacingSeconds ?? 1) * 1000
    const number = (id === undefined ? undefined : this.#byId.get(id)) ?? slots.count
    const copy = number < slots.count ? slots.get(number) : undefined
    const at = Math.min(copy?.at ?? Infinity, this.#at)
    if (copy) {
      this.#counts.copies++
      slots.setTime(number, at)
      if ((rank - copy.rank || this.#lines.read(copy).compare(bytes)) <= 0) return
    } else if (id !== undefined) this.#byId.set(id, number)
    const spooled = scanned.offset === undefined
    const offset = scanned.offset ?? this.#lines.spool(bytes)
    slots.set(number, {
      file,
      spooled,
      offset,
      length: bytes.length,
      line,
      at,
      timed: time !== undefined,
      rank,
      problem: undefined,
    })
  }

  /** The sort is stable, so lines without a time keep their order. */
  #sort(numbers: number[]): void {
    const slots = this.#slots
    numbers.sort(slots.compare)
    for (let start = 0, end = 1; start < numbers.length; start = end++) {
      const first = numbers[start] as number
      while (end < numbers.length && slots.isTimed(first) && slots.compare(first, numbers[end] as number) === 0) end++
      if (end === start + 1) this.#order.push(first)
      else this.#addTied(numbers.slice(start, end))
    }
  }

  /**
   * Lines of one time and length go by their content, so that their order in the files cannot matter. A line that two files
   * hold is one call. One that a file holds twice, with no id, may be two calls that were sent together.
   */
  #addTied(tied: number[]): void {
    const groups = grouped(tied, (number) => hash('sha256', this.#lines.read(this.#slots.get(number)), 'base64'))
    for (const digest of [...groups.keys()].sort()) {
      const equal = groups.get(digest) as number[]
      const kept = equal.length === 1 ? equal : this.#distinct(equal)
      this.#counts.copies += equal.length - kept.length
      for (const number of kept) this.#order.push(number)
    }
  }

  #distinct(equal: number[]): number[] {
    const first = this.#slots.get(equal[0] as number)
    if (first.rank >= 0) return equal
    if (hasId(this.#lines.read(first))) return equal.slice(0, 1)
    const byFile = grouped(equal, (number) => this.#slots.get(number).file)
    const most = [...byFile.values()].reduce((a, b) => (b.length > a.length ? b : a))
    this.#counts.twins += most.length - 1
    return most
  }
}

function grouped(numbers: readonly number[], keyOf: (number: number) => string): Map<string, number[]> {
  const groups = new Map<string, number[]>()
  for (const number of numbers) entryOf(groups, keyOf(number), () => []).push(number)
  return groups
}

function hasId(line: Buffer): boolean {
  try {
    const { id, custom_id, response } = JSON.parse(line.toString())
    return (id ?? custom_id ?? response?.id) != null
  } catch {
    return false
  }
}
